package sim

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

// scenario runs a test under several seeds. Times in it are simulated, so its limits are exact.
func scenario(t *testing.T, seeds uint64, run func(w *world)) {
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			w.verbose = testing.Verbose()
			run(w)
		})
	}
}

// startCluster returns the leader and the followers of a new cluster that is well.
func (w *world) startCluster(size int) (leader *host, followers []*host) {
	w.found(size)
	w.awaitWell(10 * time.Second)
	w.runFor(w.between(0, 2*time.Second))
	leader = w.leader()
	return leader, without(w.hosts, leader)
}

func (w *world) awaitWell(limit time.Duration) {
	w.t.Helper()
	w.await(limit, "all members should be well", w.allWell)
}

// awaitProblem waits until a host reports a cause.
func (h *host) awaitProblem(limit time.Duration, cause error) {
	h.world.t.Helper()
	h.world.await(limit, fmt.Sprintf("%s should report %q", h.name, cause), func() error {
		problem := h.status().Problem
		if errors.Is(problem, cause) {
			return nil
		}
		return fmt.Errorf("it reports %q", fmt.Sprint(problem))
	})
}

// expect runs an operation, which must give this status.
func (h *host) expect(status store.Status, op store.Op) *call {
	h.world.t.Helper()
	c := h.do(op)
	if c.result.Status != status {
		h.world.failf("want %q: %v", status, c)
	}
	return c
}

func get(key string) store.Op  { return store.Op{Key: []byte(key)} }
func incr(key string) store.Op { return store.Op{Kind: store.Incr, Key: []byte(key), Delta: 1} }

func set(key, value string) store.Op {
	return store.Op{Kind: store.Set, Key: []byte(key), Value: []byte(value)}
}

// keepCalling makes one call after another, all of which must succeed, until stop
// is called. That returns how many there were.
func (h *host) keepCalling(op store.Op, pause time.Duration) (stop func() int) {
	w := h.world
	count, stopped := 0, false
	last := new(call)
	var next func()
	next = func() {
		if stopped {
			return
		}
		count++
		last = h.call(op, func(c *call) {
			if c.result.Status != store.OK {
				w.failf("a client saw an error: %v", c)
			}
			w.after(c.calledAt+max(pause, w.now-c.calledAt)-w.now, next)
		})
	}
	next()
	return func() int {
		stopped = true
		for last.open {
			w.runFor(ms)
		}
		w.runFor(0)
		return count
	}
}
