package sim

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/memcas/memcas/internal/raftnode"
)

const ms = time.Millisecond

// A world is the real time, the hosts, and all that happens between them.
type world struct {
	t       *testing.T
	seed    uint64
	rng     *rand.Rand
	verbose bool

	now       time.Duration
	events    eventQueue
	scheduled uint64

	hosts   []*host          // every one that there has been
	members raftnode.Members // as last committed
	network network
	ledger  ledger

	clientsStopped bool

	// For new hosts.
	syncTime    time.Duration
	retainBytes int64
	clockDrift  float64 // how much faster or slower than real time a monotonic clock may run
}

func newWorld(t *testing.T, seed uint64) *world {
	cryptotest.SetGlobalRandom(t, seed) // the Raft library draws its election timeouts from crypto/rand
	w := &world{t: t, seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), syncTime: ms}
	w.network = network{world: w, delay: ms, links: map[route]*link{}}
	w.ledger = newLedger(w)
	t.Cleanup(func() {
		for _, h := range w.hosts {
			h.free()
		}
	})
	return w
}

// found starts a cluster. As in a real one, only the first node has a snapshot with the members.
func (w *world) found(size int) {
	for range size {
		h := w.addHost()
		w.members = append(w.members, raftnode.Member{ID: h.id, Addr: h.name, Voter: true})
	}
	w.hosts[0].folder.found(w, w.members)
	for _, h := range w.hosts {
		h.start()
	}
}

func (w *world) host(id uint64) *host {
	for _, h := range w.hosts {
		if h.id == id {
			return h
		}
	}
	return nil
}

// leader returns the running host that leads in the highest term, or nil.
func (w *world) leader() *host {
	var leader *host
	var term uint64
	for _, h := range w.hosts {
		if h.node == nil {
			continue
		}
		s := h.status()
		if s.Leader == h.id && s.Term > term && !s.Halted {
			leader, term = h, s.Term
		}
	}
	return leader
}

func (w *world) logf(format string, args ...any) {
	if w.verbose {
		fmt.Fprintf(w.t.Output(), "%10.4f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *world) failf(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("seed %d, at %v: %s", w.seed, w.now, fmt.Sprintf(format, args...))
}

func (w *world) must(err error) {
	if err != nil {
		w.t.Helper()
		w.failf("%v", err)
	}
}

func (w *world) chance(p float64) bool { return p > 0 && w.rng.Float64() < p }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rng.Int64N(int64(most-least)+1))
}

// about returns between a half and one and a half times d.
func (w *world) about(d time.Duration) time.Duration { return w.between(d/2, d+d/2) }

func pick[T any](w *world, choices ...T) T { return choices[w.rng.IntN(len(choices))] }

// after schedules f. Events at the same time run in the order of these calls.
func (w *world) after(d time.Duration, f func()) {
	w.scheduled++
	heap.Push(&w.events, &event{at: w.now + d, number: w.scheduled, run: f})
}

// runFor lets time pass.
func (w *world) runFor(d time.Duration) {
	end := w.now + d
	for len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(*event)
		w.now = e.at
		e.run()
	}
	w.now = end
}

// await lets time pass until check returns nil, and returns how long that took.
func (w *world) await(limit time.Duration, what string, check func() error) time.Duration {
	w.t.Helper()
	began := w.now
	for {
		err := check()
		if err == nil {
			return w.now - began
		}
		if w.now-began >= limit {
			w.failf("%s, but after %v: %v", what, limit, err)
		}
		w.runFor(min(50*ms, began+limit-w.now))
	}
}

type event struct {
	at     time.Duration
	number uint64
	run    func()
}

// An eventQueue is a heap with the next event first.
type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].number < q[j].number
}

func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
