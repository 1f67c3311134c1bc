package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

func (r *rig) detach(op store.Op) store.Status {
	op.Kind, op.Value = store.Detach, nil
	return r.do(op).Status
}

func (r *rig) wantDecided(op store.Op, want store.Status) store.Result {
	r.t.Helper()
	res, decided := r.Decided(&op, r.user)
	r.equal(res.Status, want)
	r.equal(decided, want != store.Pending && want != store.NotFound)
	return res
}

func TestLockGoesToWaitersInOrder(t *testing.T) {
	r := newRig(t, 1<<20)
	var heard []string
	r.Observe(func(key []byte) { heard = append(heard, string(key)) })
	r.run("add lock ttl=10", "ok")
	first := r.wait("first", "add lock value=1 ttl=2; wait=60")
	r.wait("second", "add lock value=2 ttl=2; wait=60")
	r.wait("third", "add lock value=3 ttl=2; wait=1")
	r.wantDecided(first, store.Pending)
	r.run("touch lock ttl=20 token=1", "ok")

	heard = nil
	r.wantStatus(store.Op{Kind: store.Delete, Key: []byte("pin:lock")}, store.OK)
	r.wantOutcomes("first", "ok", "second", "", "third", "") // with no further Apply
	r.wantDecided(first, store.OK)
	r.equal(heard, []string{"pin:lock", "pin:lock", txn.KeyPrefix + "first"})

	r.pass(time.Second)
	r.wantOutcomes("second", "", "third", "0 exists")
	r.pass(time.Second)
	r.wantOutcomes("second", "ok")
	r.wantValue("lock", "2")
}

func TestReadersCannotStarveAWriter(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("hold rw as=r1 of=100 ttl=60", "ok")
	r.wait("writer", "hold rw as=w of=100 by=100 ttl=60; wait=60")
	r.run("hold rw as=r2 of=100 ttl=60", "0 out_of_range")
	r.wait("r3", "hold rw as=r3 of=100 ttl=60; wait=60")
	r.wait("r4", "hold rw as=r4 of=100 ttl=60; wait=60")
	r.run("touch r1 ttl=60", "ok")
	r.run("delete r1", "ok")
	r.wantOutcomes("writer", "ok", "r3", "")
	r.run("delete w", "ok")
	r.wantOutcomes("r3", "ok", "r4", "ok")

	// Those behind a writer go on when it gives up.
	r.wait("hasty", "hold rw as=w of=100 by=100 ttl=60; wait=1")
	r.wait("r5", "hold rw as=r5 of=100 ttl=60; wait=60")
	r.pass(time.Second)
	r.wantOutcomes("hasty", "0 out_of_range", "r5", "ok")
}

func TestOneOrderAcrossKeys(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("add a", "ok")
	r.wait("both", "add a; add b; hold s as=all of=2 by=2 ttl=9; wait=60")
	r.run("add b; hold s as=one of=2 ttl=9", "ok") // the waiter lacks neither
	r.run("hold s as=two of=2 ttl=9", "0 out_of_range")
	r.wait("later", "add b; wait=60")
	r.run("delete a; delete one", "ok")
	r.run("delete b", "ok")
	r.wantOutcomes("both", "ok", "later", "")
}

// Others use each of two locks in turn, so the two are never free together.
func TestWaiterForSeveralLocksDoesNotStarve(t *testing.T) {
	for name, c := range map[string]struct{ theirs, mine string }{
		"mutexes":          {"add %s", "add a; add b"},
		"permits":          {"hold %[1]s-s as=%[1]s of=2 by=2 ttl=99", "hold a-s as=wa of=2 ttl=9; hold b-s as=wb of=2 ttl=9"},
		"stock":            {"hold %[1]s-n as=%[1]s ttl=99", "get x; hold a-n as=wa ttl=9; decr b-n"},
		"read-write locks": {"hold %[1]s-rw as=%[1]s of=9 ttl=99", "hold a-rw as=wa of=9 by=9 ttl=9; hold b-rw as=wb of=9 by=9 ttl=9"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1<<20)
			lockA, lockB := fmt.Sprintf(c.theirs, "a"), fmt.Sprintf(c.theirs, "b")
			r.run("set a-n value=1; set b-n value=1;"+lockA+";"+lockB, "ok")
			r.wait("both", c.mine+"; wait=60")
			r.run("delete a", "ok")
			r.wait("later", lockA+"; wait=60")
			r.reload()
			r.run("delete b", "ok")
			r.wantOutcomes("both", "ok", "later", "")
		})
	}
}

func TestWaiterForSeveralLocksLetsThemBeTakenInItsOrder(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("add a; add b", "ok")
	r.wait("both", "add a; add b; wait=60")
	r.run("delete b", "ok")
	r.run("add b", "ok") // by the holder of a, which would otherwise deadlock
	r.run("delete a", "ok")
	r.run("add a", "0 exists")
	r.pass(time.Minute)
	r.run("add a", "ok")
}

func TestWaiterReservesOnlyWhatItNeeds(t *testing.T) {
	r := newRig(t, 1<<20)
	r.wait("both", "hold a as=a1 ttl=9; hold a as=a2 ttl=9; hold b as=b1 ttl=9; wait=1")
	r.run("set a value=5", "ok")
	r.reload()
	r.run("hold a as=h1 by=3 ttl=9", "ok")
	r.wait("later", "hold a as=h2 ttl=9; wait=60")
	r.pass(time.Second)
	r.wantOutcomes("both", "2 not_found", "later", "ok")
}

func TestHoldGoesBehindAWaitingDecr(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("set n value=2", "ok")
	r.wait("many", "decr n by=3; wait=60")
	r.run("hold n as=h ttl=9", "0 out_of_range")
	r.wait("later", "hold n as=h ttl=9; wait=60")
	r.equal(r.items()["pin:n"].Waiters, 2)
	r.run("decr n; incr n by=3", "ok")
	r.wantOutcomes("many", "ok", "later", "ok")
}

func TestWaiterWhoseHoldExistsBlocksNobody(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("set n value=1", "ok")
	r.wait("two", "hold n as=h by=2 ttl=9; wait=60")
	r.run("set h", "ok")
	r.run("hold n as=other ttl=9", "ok")
}

// The middle waiter comes back after the last one has found that its hold fits.
func TestWaiterReservesAKeyThatItHasYielded(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("set n value=1; add lock", "ok")
	r.wait("first", "hold n as=h1 ttl=9; check go; wait=60")
	middle := r.wait("middle", "hold n as=h2 by=2 ttl=9; wait=1")
	r.detach(middle)
	r.wait("last", "hold n as=h3 ttl=9; add lock; wait=60")
	r.wantStatus(middle, store.Pending)
	r.pass(time.Second)
	r.run("hold n as=h4 ttl=9", "0 out_of_range")
}

func TestWaiterBlocksOnlyWhatItLacks(t *testing.T) {
	r := newRig(t, 1<<20)
	r.wait("buy", "add buyer; hold stock as=h1 ttl=60; wait=60")
	r.wait("again", "add buyer; hold stock as=h2 ttl=60; wait=60")
	r.run("add stock value=5", "ok")
	r.run("add other; hold stock as=h3 ttl=60", "ok")
	r.wantOutcomes("buy", "ok", "again", "")
	r.pass(time.Minute)
	r.wantOutcomes("again", "0 exists")
}

func TestTimeWakesWaiters(t *testing.T) {
	for setup, waiter := range map[string]string{
		"add k ttl=2":                           "check k absent=true",
		"set n value=1; hold n as=h ttl=2":      "decr n",
		"put q delay=2":                         "take q ttl=1",
		"put q; take q ttl=2":                   "take q ttl=1",
		"put q; touch q ttl=2":                  "put q capacity=1",
		"limit l rate=0.5 burst=9 by=9":         "limit l rate=0.5 burst=9",
		"incr n initial=9 ttl=2; put unrelated": "incr n initial=0 max=10",
	} {
		r := newRig(t, 1<<20)
		r.run(setup, "ok")
		r.wait("w", waiter+"; wait=60")
		r.reload()
		next, _ := r.NextDeadline()
		r.equal(next, 2*time.Second) // waiting costs nothing until then
		r.pass(next)
		r.wantOutcomes("w", "ok")
	}
}

func TestSomeFailuresDoNotWait(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("set a value=x; hold s as=h of=1 ttl=9", "ok")
	r.run("take a ttl=1; wait=9", "0 wrong_type")
	r.run("incr a; wait=9", "0 not_number")
	r.run("hold s as=i of=2 ttl=1; wait=9", "0 conflict")
	r.run("hold s as=i of=1 by=2 ttl=1; wait=9", "0 out_of_range")
}

func TestDetachedWaiterKeepsItsPlace(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("add lock", "ok")
	first := r.wait("first", "add lock; wait=60")
	r.wait("second", "add lock; wait=60")
	r.wait("third", "add lock; wait=60")
	r.wantStatus(txnOp("first", "add other; wait=60"), store.Reused)
	r.equal(r.detach(first), store.Unavailable)
	r.wantDecided(first, store.NotFound)
	r.run("delete lock", "ok")
	r.wantOutcomes("first", "", "second", "ok")

	r.pass(4999 * time.Millisecond)
	r.origin = 2
	r.wantStatus(first, store.Pending)
	r.equal(r.Origins(), []uint64{0, 2})
	r.origin = 1
	r.detach(first) // late, from the node that the client has left
	r.run("delete lock", "ok")
	r.wantOutcomes("first", "ok", "third", "")
	r.equal(r.detach(first), store.OK)
}

func TestWaiterIsDetachedAfterItsClusterHasGrownOrShrunk(t *testing.T) {
	for before, after := range map[uint64]uint64{0: 1, 1: 0} {
		r := newRig(t, 1<<20)
		r.run("add lock", "ok")
		r.origin = before
		gone := r.wait("gone", "add lock; wait=60")
		r.wait("next", "add lock; wait=60")
		r.origin = after
		r.detach(gone)
		r.run("delete lock", "ok")
		r.wantOutcomes("gone", "", "next", "ok")
	}
}

func TestDetachedWaiterKeepsItsDeadlineForFiveSeconds(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("add lock", "ok")
	r.wait("short", "add lock; wait=3")
	back, gone := r.wait("back", "add lock; wait=6"), r.wait("gone", "add lock; wait=6")
	r.Disconnect(0)
	r.equal(len(r.Origins()), 0)
	r.pass(4 * time.Second)
	r.wantStatus(back, store.Pending)
	r.pass(time.Second)
	r.wantStatus(gone, store.Pending)
	r.pass(time.Second)
	r.wantOutcomes("short", "0 exists", "back", "0 exists", "gone", "")
}

func TestReadStopsAtWhatIsDue(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("set n value=1; hold n as=h ttl=1; set other", "ok")
	r.wait("w", "decr n; wait=9")
	for key, due := range map[string]time.Duration{
		"pin:n": time.Second, "pin:h": time.Second, txn.KeyPrefix + "w": time.Second, txn.KeyPrefix + "1": time.Minute,
	} {
		for now, want := range map[time.Duration]int{due - 1: 2, due: 1} {
			b := store.Batch{Ops: []store.Op{{Key: []byte("pin:other")}, {Key: []byte(key)}, txnOp("x", "")}}
			r.Read(&b, now)
			r.equal(len(b.Results), want)
		}
	}
	r.equal(r.Now(), time.Duration(0))
}

func TestReadSeesNoPartOfATransaction(t *testing.T) {
	r := newRig(t, 1<<20)
	r.run("set a value=5000; set b value=5000", "ok")
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := range 2000 {
			r.do(txnOp(fmt.Sprint("move", i), "decr a; incr b"))
		}
	}()
	for running := true; running; {
		select {
		case <-done:
			running = false
		default:
		}
		b := store.Batch{Ops: []store.Op{{Key: []byte("pin:a")}, {Key: []byte("pin:b")}}}
		r.Read(&b, 0)
		var x, y int
		if _, err := fmt.Sscanf(string(b.Values), "%4d%4d", &x, &y); err != nil || x+y != 10000 {
			t.Errorf("read %s", b.Values)
		}
	}
}

// No Apply does all of a large piece of work, and no result shows that some is left.
func TestLargeWorkIsDoneInParts(t *testing.T) {
	const count = 10_000
	r := newRig(t, 64<<20)
	r.run(fmt.Sprint("set n value=", count), "ok")
	for part := range slices.Chunk(make([]string, count), 500) {
		for i := range part {
			r.count++
			part[i] = fmt.Sprintf("hold n as=h%d ttl=1; put q", r.count)
		}
		r.run(strings.Join(part, ";"), "ok")
	}
	lastHold := fmt.Sprint("h", r.count-1)
	for i := range count / 2 {
		r.wait(fmt.Sprint("w", i), "check go; wait=60")
	}

	r.now = time.Second
	r.run("confirm "+lastHold, "0 not_found")
	r.run("delete q; add go; take q ttl=1", "2 empty")
	r.run("delete q; add go", "ok")
	if st := r.Stats().Txn; st.Holds == 0 || st.Waiters == 0 {
		t.Fatalf("all was done at once: %+v", st)
	}
	r.reload()
	r.pass(0)
	r.wantValue("n", fmt.Sprint(count))
	r.wantOutcomes("w0", "ok", fmt.Sprint("w", count/2-1), "ok")
	r.pass(time.Hour)
	r.Apply(nil, r.now, 0)
	if size := len(r.save()); size > 500 {
		t.Errorf("a snapshot still has %d bytes", size)
	}
}

func TestWaiterCountsForEachOfItsLines(t *testing.T) {
	r := newRig(t, 64<<10)
	var steps []string
	for i := range 100 {
		steps = append(steps, fmt.Sprint("add k", i))
	}
	r.wait("many", strings.Join(steps, ";")+"; check go; wait=60")
	r.reload()
	r.equal(r.receipt("next"), "{retry:true,reason:busy}")
	r.wantStatus(store.Op{Kind: store.Set, Key: []byte("pin:go")}, store.OK)
	r.wantOutcomes("many", "ok", "next", "")
}
