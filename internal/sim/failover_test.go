package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/store"
)

func TestFailoverIsOnlyAPause(t *testing.T) {
	for name, test := range map[string]struct {
		syncTime time.Duration
		strike   func(leader *host)
	}{
		"crash":                 {ms, (*host).crash},
		"crash with slow syncs": {250 * ms, (*host).crash},
		"stop":                  {ms, func(h *host) { h.stop(func() {}) }},
		"partition":             {ms, func(h *host) { h.world.network.partition(h) }},
		"hung disk":             {ms, func(h *host) { h.stalledUntil = time.Hour }},
		"failed disk":           {ms, func(h *host) { h.failingUntil = time.Hour }},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 10, func(w *world) {
				w.syncTime = test.syncTime
				leader, followers := w.startCluster(3)
				leader.expect(store.OK, set("pin:n", "0"))
				stopFirst := followers[0].keepCalling(incr("pin:n"), 0)
				stopSecond := followers[1].keepCalling(incr("pin:n"), 0)
				stopReader := followers[0].keepCalling(get("pin:n"), 0)
				w.runFor(w.about(20 * test.syncTime))
				test.strike(leader)
				w.runFor(300 * ms)
				want := strconv.Itoa(stopFirst() + stopSecond())
				stopReader()
				c := followers[1].expect(store.OK, get("pin:n"))
				if string(c.result.Value) != want {
					w.failf("after %s increments: %v", want, c)
				}
			})
		})
	}
}

func TestLeaderThatStopsHandsOverAtOnce(t *testing.T) {
	scenario(t, 10, func(w *world) {
		leader, followers := w.startCluster(3)
		followers[0].crash() // so the successor needs the vote of the one that stops
		w.runFor(time.Second)
		leader.stop(func() {})
		w.runFor(100 * ms)
		if w.leader() != followers[1] || leader.node != nil {
			w.failf("%s has not taken over", followers[1].name)
		}
	})
}

func TestElectionsSucceedHoweverSlowTheDisks(t *testing.T) {
	for _, syncTime := range []time.Duration{250 * ms, 800 * ms} {
		scenario(t, 20, func(w *world) {
			leader, followers := w.startCluster(pick(w, 3, 5))
			for _, h := range followers[w.rng.IntN(2):] {
				h.syncTime = syncTime
			}
			leader.crash()
			w.await(16*syncTime, "a write should succeed", func() error {
				c := followers[0].do(set("pin:k", "v"))
				if !c.hasOutcome() {
					return fmt.Errorf("%v", c)
				}
				return nil
			})
			term := followers[0].status().Term
			w.runFor(10 * time.Second)
			now := followers[0].status().Term
			if now != term {
				w.failf("the term went from %d to %d without a fault", term, now)
			}
		})
	}
}

func TestNodeWithoutAQuorumSaysSo(t *testing.T) {
	scenario(t, 10, func(w *world) {
		w.startCluster(3)
		h := pick(w, w.hosts...)
		mend := w.network.partition(h)
		h.awaitProblem(time.Second, raftnode.ErrNoQuorum)
		h.expect(store.Unavailable, set("pin:k", "waits for a leader"))
		c := h.expect(store.Unavailable, set("pin:k", "is refused at once"))
		if c.answeredAt != c.calledAt {
			w.failf("it waited: %v", c)
		}
		mend()
		w.awaitWell(2 * time.Second)
		h.expect(store.NotFound, get("pin:k"))
	})
}

func TestLoneNodeReadsWhileItsDiskFailsAndThenResumes(t *testing.T) {
	scenario(t, 5, func(w *world) {
		h, _ := w.startCluster(1)
		h.expect(store.OK, set("pin:k", "v"))
		h.failingUntil = w.now + 8*time.Second
		h.awaitProblem(2*time.Second, errDiskFailed)
		h.expect(store.Unavailable, set("pin:k", "w"))
		c := h.expect(store.OK, get("pin:k"))
		if c.answeredAt != c.calledAt {
			w.failf("a lone node's read waited: %v", c)
		}
		w.awaitWell(9 * time.Second)
		h.expect(store.OK, set("pin:k", "w"))
	})
}

func TestReadsWriteNothing(t *testing.T) {
	scenario(t, 3, func(w *world) {
		leader, _ := w.startCluster(3)
		leader.expect(store.OK, set("pin:k", "v"))
		w.runFor(10 * ms)
		for _, h := range w.hosts {
			syncs := h.syncs
			for range 50 {
				h.call(get("pin:k"), nil)
			}
			c := h.expect(store.OK, get("pin:k"))
			// The first read starts a round, and all others share the second.
			if h.syncs != syncs || c.answeredAt-c.calledAt > 2*4*2*w.network.delay {
				w.failf("%d syncs, and %v", h.syncs-syncs, c)
			}
		}
	})
}

func TestFollowersApplyACommitAtOnce(t *testing.T) {
	scenario(t, 5, func(w *world) {
		leader, followers := w.startCluster(3)
		leader.expect(store.OK, set("pin:k", "v"))
		w.runFor(2*w.network.delay + w.syncTime)
		for _, h := range followers {
			if h.node.Applied() != leader.node.Applied() {
				w.failf("%s has not heard of the commit", h.name)
			}
		}
	})
}

func TestWaitingWritesShareAnEntry(t *testing.T) {
	scenario(t, 3, func(w *world) {
		leader, _ := w.startCluster(pick(w, 1, 3))
		entries := len(w.ledger.log)
		for range 500 {
			leader.call(set("pin:k", "v"), nil)
		}
		leader.expect(store.OK, set("pin:k", "v"))
		made := len(w.ledger.log) - entries
		if made > 2 {
			w.failf("they took %d entries", made)
		}
	})
}

func TestOnlyWritesThatWereSentHaveAnUnknownOutcome(t *testing.T) {
	scenario(t, 1, func(w *world) {
		leader, _ := w.startCluster(3)
		w.network.partition(leader)
		large := strings.Repeat("v", machine.CommandBytes) // so the last operation does not fit the command
		b := &store.Batch{Ops: []store.Op{get("pin:a"), set("pin:b", large), set("pin:c", "v")}}
		r := &raftnode.Request{Batch: b, Done: func() {}}
		leader.run(func() { leader.node.Submit(leader.now(), r) })
		w.runFor(5 * time.Second)
		var got []store.Status
		for _, result := range b.Results {
			got = append(got, result.Status)
		}
		if !slices.Equal(got, []store.Status{store.Unavailable, store.Unknown, store.Unavailable}) || !errors.Is(r.Err, raftnode.ErrNoQuorum) {
			w.failf("the results are %q, and the error is %v", got, r.Err)
		}
	})
}

// Clients that start at different times would otherwise stay in the groups that chance has put them in.
// A lone node forms two groups on purpose.
func TestBusyClientsShareEntries(t *testing.T) {
	scenario(t, 5, func(w *world) {
		w.syncTime, w.network.delay = ms/5, ms/20
		leader, _ := w.startCluster(pick(w, 1, 3))
		var stops []func() int
		for i := range 60 {
			stops = append(stops, w.hosts[i%len(w.hosts)].keepCalling(set("pin:k", "v"), 0))
			w.runFor(ms / 100)
		}
		w.runFor(5 * ms)
		calls, entries := len(w.ledger.calls), leader.node.Applied()
		w.runFor(10 * ms)
		calls, entries = len(w.ledger.calls)-calls, leader.node.Applied()-entries
		perEntry := 50
		if len(w.hosts) == 1 {
			perEntry = 25
		}
		if calls < perEntry*int(entries) || entries < 10 {
			w.failf("%d calls took %d entries", calls, entries)
		}
		for _, stop := range stops {
			stop()
		}
		// Nobody else comes, and the last client does not wait for long.
		c := leader.expect(store.OK, set("pin:k", "v"))
		if c.answeredAt-c.calledAt > 3*ms {
			w.failf("it was held back: %v", c)
		}
	})
}

func TestLongEntryCausesNoElection(t *testing.T) {
	scenario(t, 10, func(w *world) {
		leader, _ := w.startCluster(pick(w, 1, 3, 5))
		for _, h := range w.hosts {
			h.jobTime = 20 * time.Second
		}
		term, asked := leader.status().Term, pick(w, w.hosts...)
		done := false
		r := &raftnode.Request{Command: machine.Restore(true, 0), Timeout: time.Minute, Done: func() { done = true }}
		asked.run(func() { asked.node.Submit(asked.now(), r) })
		w.runFor(100 * ms)
		for _, h := range w.hosts {
			h.jobTime = ms // for the copies that a follower sends while it waits
		}
		leader.expect(store.Unavailable, set("pin:k", "v"))
		asked.awaitProblem(time.Second, raftnode.ErrBehind)
		w.awaitWell(time.Minute)
		if !done || !strings.Contains(fmt.Sprint(r.Err), "not a memcas backup") || leader.status().Term != term {
			w.failf("the restore gave %v, and the term went from %d to %d", r.Err, term, leader.status().Term)
		}
	})
}
