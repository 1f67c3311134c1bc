package sim

import (
	"errors"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/store"
)

// The docs promise these limits. Half a second of the second one is left for
// package cluster, which writes the cause to the log.
const (
	giveWayLimit = 3 * time.Second
	healthLimit  = 5*time.Second - 500*ms
)

// addLoad keeps half of the clusters busy with calls that may fail.
func (w *world) addLoad() {
	if w.chance(0.5) {
		return
	}
	op := pick(w, get("pin:load"), set("pin:load", "v"))
	for _, h := range w.hosts {
		var next func(*call)
		next = func(*call) {
			w.after(w.about(100*ms), func() {
				if h.node != nil && !w.clientsStopped {
					h.call(op, next)
				}
			})
		}
		next(nil)
	}
	w.runFor(w.about(200 * ms))
}

func hangDisk(h *host)  { h.stalledUntil = h.world.now + 10*time.Second }
func breakDisk(h *host) { h.failingUntil = h.world.now + 10*time.Second }

func TestLeaderWithABadDiskGivesWayInTime(t *testing.T) {
	scenario(t, 40, func(w *world) {
		w.syncTime = pick(w, ms, 50*ms)
		leader, followers := w.startCluster(pick(w, 3, 5))
		w.addLoad()
		pick(w, hangDisk, breakDisk)(leader)
		took := w.await(giveWayLimit, "another node should lead", func() error {
			next := w.leader()
			if next == leader || next == nil {
				return errors.New("none does")
			}
			return nil
		})
		leader.awaitProblem(healthLimit-took, raftnode.ErrDisk)
		leader.expect(store.Unavailable, set("pin:k", "refused"))
		followers[0].expect(store.OK, set("pin:k", "v"))
		w.clientsStopped = true
		w.awaitWell(12 * time.Second)
		leader.expect(store.OK, set("pin:k", "w"))
	})
}

func TestNodeThatCannotServeSaysWhyInTime(t *testing.T) {
	toOthers := func(strike func(*host)) func(*host) {
		return func(h *host) {
			for _, other := range without(h.world.hosts, h) {
				strike(other)
			}
		}
	}
	cutOut := func(h *host) { h.world.network.cut([]*host{h}, h.world.hosts) }
	cutIn := func(h *host) { h.world.network.cut(h.world.hosts, []*host{h}) }
	for name, test := range map[string]struct {
		sizes  []int
		strike func(*host)
		cause  error
	}{
		"its disk hangs":         {[]int{1, 3, 5}, hangDisk, raftnode.ErrDisk},
		"its disk fails":         {[]int{1, 3, 5}, breakDisk, errDiskFailed},
		"the others' disks hang": {[]int{2, 3, 5}, toOthers(hangDisk), raftnode.ErrNoQuorum},
		"the others' disks fail": {[]int{2, 3, 5}, toOthers(breakDisk), raftnode.ErrNoQuorum},
		"the others crash":       {[]int{2, 3, 5}, toOthers((*host).crash), raftnode.ErrNoQuorum},
		"it cannot send":         {[]int{3, 5}, cutOut, raftnode.ErrNoQuorum},
		"it cannot receive":      {[]int{3, 5}, cutIn, raftnode.ErrNoQuorum},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 20, func(w *world) {
				w.startCluster(pick(w, test.sizes...))
				w.addLoad()
				h := w.victim()
				test.strike(h)
				w.runFor(healthLimit)
				for range 20 { // it goes on saying so
					h.awaitProblem(0, test.cause)
					w.runFor(100 * ms)
				}
			})
		})
	}
}
