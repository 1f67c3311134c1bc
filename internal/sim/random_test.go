package sim

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn/txntest"
	"github.com/memcas/memcas/store"
)

// seeds returns the range in MEMCAS_SIM_SEEDS, or the usual one.
func seeds(t *testing.T) (first, last uint64) {
	text := os.Getenv("MEMCAS_SIM_SEEDS")
	if text == "" {
		return 1, 300
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(from, 10, 64)
	last, errLast := strconv.ParseUint(to, 10, 64)
	if errFirst != nil || errLast != nil || first > last {
		t.Fatalf("MEMCAS_SIM_SEEDS is %q; give one seed, or a range such as 1-1000", text)
	}
	return first, last
}

func TestRandomFaults(t *testing.T) {
	first, last := seeds(t)
	var calls, outcomes, entries, installs int
	for seed := first; seed <= last; seed++ {
		passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			w.verbose = first == last
			w.runRandomFaults()
			calls += len(w.ledger.calls)
			outcomes += len(slices.DeleteFunc(w.ledger.calls, func(c *call) bool { return !c.hasOutcome() }))
			entries += len(w.ledger.log)
			installs += w.ledger.installs
		})
		if !passed {
			t.Fatalf("to replay it: MEMCAS_SIM_SEEDS=%d go test ./internal/sim -run TestRandomFaults -v", seed)
		}
	}
	t.Logf("seeds %d to %d passed: %d calls, %d of them with an outcome, %d entries, %d snapshots installed",
		first, last, calls, outcomes, entries, installs)
}

func TestSeedReplaysExactly(t *testing.T) {
	for seed := range uint64(10) {
		var histories [2]string
		for i := range histories {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				w := newWorld(t, seed)
				w.runRandomFaults()
				histories[i] = fmt.Sprint(w.now, w.scheduled, w.ledger.calls)
			})
		}
		if histories[0] != histories[1] {
			t.Errorf("seed %d gave two histories:\n%s\n%s", seed, histories[0], histories[1])
		}
	}
}

// runRandomFaults runs clients against a cluster under faults, lets the faults end, and checks everything.
func (w *world) runRandomFaults() {
	w.syncTime = pick(w, ms/10, ms, 10*ms, 40*ms)
	w.network.delay = pick(w, ms/10, ms, 10*ms)
	w.retainBytes = pick[int64](w, 1, 1000, 1<<20)
	w.clockDrift = pick(w, 0, 0, 0.02)
	w.found(pick(w, 1, 3, 3, 3, 5))
	w.runFor(w.between(0, time.Second))

	span := pick(w, 2*time.Second, 3*time.Second, 6*time.Second)
	nextOp := w.randomWorkload()
	kinds := []fault{pick(w, faults...), pick(w, faults...), pick(w, faults...), pick(w, faults...)}
	if w.chance(0.3) {
		disturbNetwork(w, span)
	}
	for range 2 + w.rng.IntN(11) {
		at := w.between(0, span)
		strike := pick(w, kinds...)
		lasting := w.about(pick(w, ms, 50*ms, 600*ms, 1200*ms, span/2, span))
		w.after(at, func() { strike(w, lasting) })
		w.crowdAround(at, nextOp) // most bugs need a call that is under way when a fault strikes
	}
	for range 8 {
		w.crowdAround(w.between(0, span), nextOp)
	}
	for range w.rng.IntN(4) {
		w.after(w.between(0, span), func() {
			h := pick(w, w.hosts...)
			h.run(h.takeSnapshot)
		})
	}
	w.runFor(span)

	w.checkServiceReturns()
	w.checkReplicas()
	w.checkRegisters()
	w.checkLeases()
}

// randomWorkload returns a source of operations on registers and on a lease. In half
// of the seeds, most operations are transactions, with receipts, holds, queues and waits.
func (w *world) randomWorkload() func() store.Op {
	leaseTTL := pick(w, 100*ms, 400*ms, 1500*ms)
	transactions := txntest.NewWorkload(w.seed, w.ledger.model)
	share := pick(w, 0, 0.8)
	return func() store.Op {
		switch {
		case w.chance(share):
			return transactions.Op()
		case w.chance(0.3):
			return w.randomLeaseOp(leaseTTL)
		}
		return w.randomRegisterOp()
	}
}

// crowdAround schedules a few clients close to one time. Each makes a few calls, one after another.
func (w *world) crowdAround(at time.Duration, nextOp func() store.Op) {
	spread := pick(w, 2*(w.syncTime+w.network.delay), 300*ms)
	clients := 1 + w.rng.IntN(3)
	if w.chance(0.005) {
		clients = 12 // enough for a node to gather them
	}
	for range clients {
		left := 1 + w.rng.IntN(6)
		var next func(*call)
		next = func(*call) {
			up := w.running()
			if left == 0 || len(up) == 0 || w.clientsStopped {
				return
			}
			left--
			pick(w, up...).call(nextOp(), next)
		}
		w.after(max(at+w.between(-spread, spread), 0), func() { next(nil) })
	}
}

// recoveryLimit is how long the cluster may take to be well again. It includes the rest of the last fault.
const recoveryLimit = 20 * time.Second

// checkServiceReturns waits until all members are well, and then uses each of them.
func (w *world) checkServiceReturns() {
	w.clientsStopped = true
	w.await(recoveryLimit, "service should return", func() error {
		err := w.allWell()
		if err != nil {
			return err
		}
		for _, m := range w.members {
			h := w.host(m.ID)
			for _, op := range []store.Op{w.randomRegisterOp(), {Key: []byte(pick(w, registerKeys...))}} {
				if h.node == nil {
					return fmt.Errorf("%s is down", h.name)
				}
				c := h.do(op)
				if !c.hasOutcome() {
					return fmt.Errorf("%v", c)
				}
			}
		}
		return nil
	})
}

// allWell returns nil if every member is up, has a vote and reports no problem.
func (w *world) allWell() error {
	for _, m := range w.members {
		h := w.host(m.ID)
		switch {
		case h.node == nil:
			return fmt.Errorf("%s is down", h.name)
		case !m.Voter:
			return fmt.Errorf("%s has no vote", h.name)
		case len(h.calls) > 0:
			return fmt.Errorf("%s has not answered %v", h.name, h.calls[0])
		}
		err := h.status().Problem
		if err != nil {
			return fmt.Errorf("%s: %w", h.name, err)
		}
	}
	return nil
}

// checkReplicas waits until all members have applied the same entries, and compares their states.
func (w *world) checkReplicas() {
	w.await(recoveryLimit, "all members should catch up", func() error {
		for _, m := range w.members {
			h := w.host(m.ID)
			if h.node == nil || h.node.Applied() != uint64(len(w.ledger.log))+1 {
				return fmt.Errorf("%s is down or behind", h.name)
			}
		}
		return nil
	})
	first := w.host(w.members[0].ID)
	want := first.describeState()
	for _, m := range w.members {
		h := w.host(m.ID)
		h.checkStateAgainstModel()
		got := h.describeState()
		if got != want {
			w.failf("the replicas differ. %s has\n%s\nand %s has\n%s", first.name, want, h.name, got)
		}
	}
	for _, h := range w.running() {
		h.checkNotHalted()
	}
}

func (h *host) describeState() string {
	replica := h.machine.Replica()
	lines := []string{fmt.Sprint(" time ", replica.Now(), ", last token ", replica.LastToken(), ", members ", h.node.Members())}
	for item, err := range replica.Scan(true) {
		h.world.must(err)
		lines = append(lines, fmt.Sprintf("%s = %q, token %d, TTL %v", item.Key, item.Value, item.Token, item.TTL))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
