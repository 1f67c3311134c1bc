package sim

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/store"
)

func (h *host) fill(keys, size int) {
	value := strings.Repeat("v", size)
	for i := range keys {
		h.expect(store.OK, set(fmt.Sprint("pin:", i), value))
	}
}

func TestFollowerCatchesUpOverANarrowLink(t *testing.T) {
	const bandwidth = 100_000
	for name, test := range map[string]struct {
		keys, size, writeSize int
		retainBytes           int64
		installs              int
	}{
		"by snapshot":   {keys: 100, size: 10_000, writeSize: 5000, retainBytes: 1000, installs: 1},
		"large entries": {keys: 2, size: 900_000, writeSize: 300_000, retainBytes: 4 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.retainBytes = test.retainBytes
				leader, followers := w.startCluster(3)
				slow := followers[0]
				slow.crash()
				w.runFor(3 * time.Second)
				leader.fill(test.keys, test.size)
				w.runFor(time.Second)

				// New writes take 70% of the link.
				pause := time.Duration(test.writeSize) * time.Second / (bandwidth * 7 / 10)
				stop := leader.keepCalling(set("pin:busy", strings.Repeat("w", test.writeSize)), pause)
				w.network.link(leader, slow).bandwidth = bandwidth
				installs, term := w.ledger.installs, leader.status().Term
				slow.start()
				w.runFor(time.Second)
				slow.awaitProblem(0, raftnode.ErrBehind)

				best := time.Duration(test.keys*test.size) * time.Second / (bandwidth * 3 / 10)
				w.await(3*best, "the follower should catch up", func() error {
					behind := leader.node.Applied() - slow.node.Applied()
					if behind > 0 {
						return fmt.Errorf("it is %d entries behind", behind)
					}
					return nil
				})
				stop()
				if w.ledger.installs-installs != test.installs || leader.status().Term != term {
					w.failf("it took %d snapshots and %d elections", w.ledger.installs-installs, leader.status().Term-term)
				}
			})
		})
	}
}

func TestFollowerThatWasDownBrieflyNeedsNoSnapshot(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.retainBytes = 10_000
		leader, followers := w.startCluster(3)
		leader.fill(50, 10_000)
		w.runFor(time.Second)
		installs := w.ledger.installs
		followers[0].crash()
		leader.fill(10, 10_000)
		w.runFor(time.Minute)
		followers[0].start()
		w.awaitWell(time.Second)
		if w.ledger.installs != installs {
			w.failf("it got all the data again")
		}
	})
}

func TestLeaderKeepsABoundedLogForAFollowerThatCannotKeepUp(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.retainBytes = 10_000
		leader, followers := w.startCluster(3)
		w.network.link(leader, followers[0]).bandwidth = 1000
		stop := leader.keepCalling(set("pin:k", strings.Repeat("v", 10_000)), 50*ms)
		w.runFor(10 * time.Second)
		written := 10_000 * stop()
		kept := leader.status().LogBytes
		if kept > 25*w.retainBytes {
			w.failf("it keeps %d of %d bytes", kept, written)
		}
		followers[0].awaitProblem(0, raftnode.ErrBehind)
	})
}

// changeAndWait returns the outcome of a change of members.
func (h *host) changeAndWait(change raftnode.Change) error {
	var outcome error
	done := false
	h.change(change, func(err error) { outcome, done = err, true })
	for !done {
		h.world.runFor(ms)
	}
	return outcome
}

func TestNewMemberVotesOnlyOnceItHasCaughtUp(t *testing.T) {
	scenario(t, 3, func(w *world) {
		leader, _ := w.startCluster(1)
		leader.fill(50, 10_000)
		h := w.addHost()
		w.network.link(leader, h).bandwidth = 100_000
		h.start()
		h.awaitProblem(0, raftnode.ErrNotMember)
		w.must(leader.changeAndWait(raftnode.Change{ID: h.id, Addr: h.name}))
		w.runFor(4 * time.Second)
		m, _ := w.members.Find(h.id)
		if m.Voter {
			w.failf("it votes before it has the snapshot")
		}
		leader.expect(store.OK, set("pin:k", "v"))
		w.awaitWell(3 * time.Second)
		h.expect(store.OK, get("pin:49"))
	})
}

func TestRemovalsKeepAQuorum(t *testing.T) {
	scenario(t, 5, func(w *world) {
		leader, followers := w.startCluster(3)
		dead, alive := followers[0], followers[1]
		dead.crash()
		w.runFor(3 * time.Second)
		err := leader.changeAndWait(raftnode.Change{ID: alive.id, Remove: true})
		if !errors.Is(err, store.ErrUnavailable) {
			w.failf("the removal of the only other live voter gave %v", err)
		}
		w.must(leader.changeAndWait(raftnode.Change{ID: dead.id, Remove: true}))

		// A leader hands over, and leaves its own removal to its successor.
		err = leader.changeAndWait(raftnode.Change{ID: leader.id, Remove: true})
		if !errors.Is(err, raftnode.ErrNotLeader) {
			w.failf("the leader's removal of itself gave %v", err)
		}
		w.runFor(100 * ms)
		w.must(alive.changeAndWait(raftnode.Change{ID: leader.id, Remove: true}))
		leader.crash()
		alive.crash()
		alive.start()
		alive.expect(store.OK, set("pin:k", "v"))
	})
}

func TestOldCopyOfAFolderIsRefused(t *testing.T) {
	for name, newLeader := range map[string]bool{"by its leader": false, "by a former leader": true} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 5, func(w *world) {
				leader, followers := w.startCluster(3)
				h := followers[0]
				old := h.folder.clone()
				leader.fill(5, 1)
				w.runFor(100 * ms)
				h.crash()
				if newLeader {
					w.runFor(time.Second)
					handOver(w, 0)
					w.runFor(time.Second)
				}
				h.folder = old
				h.start()
				h.awaitProblem(time.Second, raftnode.ErrOldCopy)
				h.expect(store.Unavailable, get("pin:0"))
				leader.expect(store.OK, set("pin:k", "v"))
			})
		})
	}
}

func TestOldCopyIsRefusedByAFollowerThatWasDown(t *testing.T) {
	scenario(t, 10, func(w *world) {
		leader, followers := w.startCluster(3)
		h, witness := followers[0], followers[1]
		old := h.folder.clone()
		leader.fill(5, 1)
		w.runFor(time.Second)
		witness.folder.Promises = witness.node.Promises()
		for _, each := range w.hosts {
			each.crash()
		}
		h.folder = old
		h.start()
		witness.start()
		h.awaitProblem(time.Second, raftnode.ErrOldCopy)
	})
}

func TestNodeStopsAtAFeatureLevelThatItDoesNotKnow(t *testing.T) {
	scenario(t, 1, func(w *world) {
		h, _ := w.startCluster(1)
		r := &raftnode.Request{Command: machine.RaiseLevel(machine.Level + 1), Done: func() {}}
		h.run(func() { h.node.Submit(h.now(), r) })
		w.runFor(time.Second)
		s := h.status()
		if !s.Halted || !strings.Contains(s.Problem.Error(), "feature level") || !errors.Is(r.Err, store.ErrUnknown) {
			w.failf("the request gave %v, and the status is %+v", r.Err, s)
		}
		h.expect(store.Unavailable, get("pin:k"))
	})
}

// A removed node that knows of its removal stands in no election. If it also had the longer
// log, it would refuse its vote to a survivor that does not know yet.
func TestLastOfTwoVotersIsNeverStranded(t *testing.T) {
	scenario(t, 40, func(w *world) {
		w.syncTime, w.network.delay = 10*ms, ms
		survivor, followers := w.startCluster(2)
		removed := followers[0]
		until := func(happened func() bool) {
			for end := w.now + 5*time.Second; w.now < end && !happened(); {
				w.runFor(ms / 4)
			}
		}
		lastIndex := func(h *host) uint64 { return h.folder.Snapshot.Index + uint64(len(h.folder.Entries)) }
		crashBeforeItsSync := func() {
			survivor.stalledUntil = w.now + 30*ms
			w.runFor(25 * ms)
			survivor.crash()
			survivor.start()
		}

		survivor.change(raftnode.Change{ID: removed.id, Remove: true}, func(error) {})
		if w.chance(0.3) {
			// The survivor commits the change, but does not get to save that.
			w.runFor(ms)
			survivor.call(set("pin:k", "v"), nil)
			until(func() bool { return len(survivor.node.Members()) == 1 })
		} else {
			// The other node may become the leader and commit it, while the survivor hears nothing.
			w.runFor(ms)
			mend := w.network.partition(removed)
			until(func() bool { return w.leader() == nil })
			mend()
			before := lastIndex(survivor)
			until(func() bool { return lastIndex(survivor) > before })
			mend = w.network.cut([]*host{removed}, []*host{survivor})
			w.runFor(100 * ms)
			mend()
			until(func() bool { return w.leader() == survivor })
		}
		crashBeforeItsSync()
		w.awaitWell(10 * time.Second)
		survivor.expect(store.OK, set("pin:k", "v"))
	})
}
