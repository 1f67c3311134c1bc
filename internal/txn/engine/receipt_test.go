package engine_test

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

func inSession(op store.Op, session, seq uint64) store.Op {
	op.Request = store.RequestID{Session: session, Seq: seq}
	return op
}

func TestAnIDRunsOnce(t *testing.T) {
	r := newRig(t, 1<<20)
	fails, counts, lasts := txnOp("fails", "decr n"), txnOp("counts", "incr n initial=0"), txnOp("lasts", "")
	lasts.TTL = time.Hour
	for range 2 {
		for _, op := range []store.Op{fails, counts, lasts} {
			r.wantStatus(op, store.OK)
		}
		r.wantValue("n", "1")
		r.wantOutcomes("fails", "0 not_found", "counts", "ok")
		r.reload()
	}
	r.wantStatus(txnOp("counts", "incr n initial=1"), store.Reused)

	r.user = "ann"
	r.wantOutcomes("counts", "")
	r.wantStatus(counts, store.OK)
	r.wantValue("n", "2")

	r.wantStatus(store.Op{Kind: store.Delete, Key: counts.Key, Mode: store.IfToken, Token: 99}, store.Conflict)
	remove := store.Op{Kind: store.Delete, Key: counts.Key}
	r.wantStatus(remove, store.OK)
	r.wantStatus(remove, store.NotFound)
	r.wantStatus(store.Op{Kind: store.Append, Key: counts.Key}, store.Forbidden)
	r.pass(time.Minute - 1)
	r.wantStatus(counts, store.OK)
	r.wantOutcomes("counts", "")
	r.wantValue("n", "2")

	r.user = ""
	r.wantOutcomes("counts", "ok")
	r.pass(1)
	r.wantOutcomes("counts", "", "lasts", "ok")
}

func TestReceiptLastsFromTheDecision(t *testing.T) {
	r := newRig(t, 1<<20)
	r.wait("w", "take q ttl=1; wait=100")
	r.pass(159 * time.Second)
	r.wantOutcomes("w", "0 empty")
}

func TestInvalidTransactionsGetReceipts(t *testing.T) {
	r := newRig(t, 1<<20)
	r.SetPrefixes([]string{"shop:", "memcas"})
	r.SetCluster("ours")
	r.reload()
	for body, want := range map[string]string{
		`{"cluster":"ours","steps":[{"op":"set","key":"shop:a"}]}`:          `{ok:true,results:[{token:1}]}`,
		`{"cluster":"theirs","steps":[]}`:                                   `it is for the cluster \theirs\, and this is \ours\`,
		`{"steps":[{"op":"set","key":"pin:a"},{"op":"get","key":"cache"}]}`: `step 1: the key \cache\ is not pinned`,
		`{"steps":[{"op":"hold","key":"pin:a","as":"cache","ttl":1}]}`:      `step 0: the key \cache\ is not pinned`,
		`{"steps":[{"op":"get","key":"memcas:txn:x"}]}`:                     `step 0: the key \memcas:txn:x\ is that of a transaction`,
		`{"steps":[{"op":"set","key":"pin:a","vlaue":""}]}`:                 `step 0: unknown field \vlaue\`,
	} {
		form, _ := txn.Compile(nil, []byte(body), 0)
		r.wantStatus(store.Op{Kind: store.Txn, Key: []byte(txn.KeyPrefix + body), Value: form}, store.OK)
		if want[0] != '{' {
			want = "{ok:false,reason:invalid,error:" + want + "}"
		}
		r.equal(r.receipt(body), want)
	}
	r.wantStatus(store.Op{Kind: store.Txn, Mode: store.Oversize, Key: []byte(txn.KeyPrefix + "big")}, store.OK)
	r.wantOutcomes("big", "0 invalid")
	r.equal(len(r.items()), 1)
}

func TestFullReceiptsStopOnlyNewIDs(t *testing.T) {
	r := newRig(t, 10_000)
	r.run("add lock", "ok")
	r.wait("w", "add lock; wait=30")
	for i := 0; r.Stats().Txn.Refused == 0; i++ {
		r.wantStatus(txnOp(fmt.Sprint("id", i), "incr n initial=0"), store.OK)
	}
	st := r.Stats()
	r.wantValue("n", fmt.Sprint(st.Txn.Receipts-1))
	r.equal(st.Txn.ReceiptBytes <= st.Limit && st.Txn.ReceiptBytes > st.Limit*9/10, true)
	r.equal(r.receipt("new"), "{retry:true,reason:busy}")
	r.wantOutcomes("id0", "ok", "w", "")

	r.wantStatus(store.Op{Kind: store.Set, Key: []byte("pin:big"), Value: make([]byte, 9000)}, store.OK)
	res := r.wantStatus(inSession(txnOp("go", "delete lock"), 1, 1), store.OK)
	r.equal(string(res.Value), `{"ok":true,"results":[{}]}`)
	r.wantOutcomes("w", "ok")
	r.pass(time.Minute)
	r.run("incr n", "ok")
}

// The replica answers a get that directly follows its set from the transaction's draft.
func TestGetInTheSameBatchGivesTheStoredReceipt(t *testing.T) {
	r := newRig(t, 1<<20)
	var b store.Batch
	for i, short := range []string{"set a value=1; get a; put q value=m", "take q ttl=1", "add a", "get a nonsense=1", "set a value=1; get a; put q value=m"} {
		op := txnOp(fmt.Sprint(i%4), short)
		b.Ops = append(b.Ops, op, store.Op{Key: op.Key})
	}
	r.Apply(&b, 0, 0)
	for i := 0; i < len(b.Ops); i += 2 {
		r.equal(b.Results[i], store.Result{Token: 1})
		r.equal(b.Results[i+1], r.do(b.Ops[i+1]))
	}
	r.equal(r.Stats().Txn.Repeated, uint64(1))
}

func TestBatchThatStopsEarlyLeavesNothingPrepared(t *testing.T) {
	r := newRig(t, 1<<20)
	first := txnOp("1", "set a")
	b := store.Batch{Ops: []store.Op{first, {Key: first.Key}, txnOp("2", "set b value=old")}, ValueLimit: 1}
	r.Apply(&b, 0, 0)
	r.equal(len(b.Results), 2)
	b.Ops[2], b.ValueLimit = txnOp("2", "set b value=new"), 0
	r.Apply(&b, 0, 0)
	r.wantValue("b", "new")
}

// The documented rate of transactions follows from this size.
func TestSizeOfAPurchasesReceipt(t *testing.T) {
	r := newRig(t, 1<<20)
	r.Apply(nil, 0, store.TokenAt(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
	r.wantStatus(store.Op{Kind: store.Set, Key: []byte("pin:n"), Value: []byte("100000")}, store.OK)
	r.wantStatus(txnOp(strings.Repeat("long", 50), "add buyer value=x; hold n as=h ttl=9; put q id=1000000"), store.OK)
	r.equal(r.Stats().Txn.ReceiptBytes, int64(52))
}

func TestSessions(t *testing.T) {
	r := newRig(t, 1<<20)
	incr := store.Op{Kind: store.Incr, Key: []byte("pin:n"), Mode: store.Create, Initial: 1, Delta: 1}
	first := r.wantStatus(inSession(incr, 7, 5), store.OK)
	for range 3 {
		r.pass(20*time.Minute - time.Second)
		r.reload()
		r.equal(r.do(inSession(incr, 7, 5)), first)
	}
	r.wantStatus(inSession(incr, 7, 4), store.Superseded)
	r.wantStatus(inSession(txnOp("t", "incr n"), 7, 5), store.Reused)
	r.wantValue("n", "1")

	op := inSession(txnOp("t", "incr n"), 7, 6)
	for range 2 {
		r.equal(string(r.do(op).Value), `{"ok":true,"results":[{"number":2,"token":2}]}`)
	}
	r.wantOutcomes("t", "")
	r.user = "ann"
	r.equal(r.do(inSession(incr, 7, 1)).Number, uint64(3))
}

func TestLateRepeatNeverRunsTwice(t *testing.T) {
	r := newRig(t, 1<<20)
	r.pass(time.Hour)
	r.run("set other", "ok")
	until := uint64(r.Stats().Txn.Clock) + 20*60
	late := func(session uint64) store.Op {
		op := txnOp("t", "incr n initial=0")
		op.Request = store.RequestID{Session: session, Seq: 1, Until: until}
		return op
	}
	r.wantStatus(late(1), store.OK)
	r.wantStatus(late(2), store.OK)
	r.pass(20*time.Minute - time.Second)
	r.wantStatus(late(2), store.OK) // this keeps the session
	r.wantStatus(late(3), store.OK)
	r.pass(2 * time.Second)
	r.wantStatus(late(1), store.Superseded)
	r.wantStatus(late(2), store.OK)
	r.wantStatus(late(4), store.Superseded)
	r.wantValue("n", "3")
}

func TestSessionEndsItsWait(t *testing.T) {
	r := newRig(t, 1<<20)
	take := func(seq uint64) store.Op { return inSession(txnOp("t", "take q ttl=1; wait=60"), 1, seq) }
	r.wantStatus(take(1), store.Pending)
	r.wantStatus(take(2), store.Pending)
	r.wantDecided(take(1), store.Superseded)
	r.equal(string(r.do(inSession(txnOp("t", ""), 1, 2)).Value), `{"ok":false,"step":0,"reason":"empty"}`)
	r.wantStatus(take(3), store.Pending)
	r.run("put q value=a", "ok")
	r.equal(string(r.wantDecided(take(3), store.OK).Value), `{"ok":true,"results":[{"messages":[{"id":1,"value":"a","deliveries":1}]}]}`)
}

func TestSessionsHaveABudget(t *testing.T) {
	r := newRig(t, 2<<20)
	key := []byte("pin:big")
	r.wantStatus(store.Op{Kind: store.Set, Key: key, Value: make([]byte, 1<<20)}, store.OK)
	touch := store.Op{Key: key, Mode: store.SetTTL}
	for session := range uint64(16) {
		r.wantStatus(inSession(touch, session+1, 1), store.OK)
	}
	r.wantStatus(inSession(touch, 17, 1), store.NoMemory)
	r.wantStatus(inSession(touch, 1, 2), store.OK)
}

func TestRestoreKeepsLinks(t *testing.T) {
	from := newRig(t, 1<<20)
	from.now = time.Hour
	from.fill()
	from.pass(4 * time.Second)
	from.Apply(nil, from.now, 500)
	backup, want := from.save(), from.items()

	var restored []map[string]store.Item
	for _, now := range []time.Duration{0, 0, 5 * time.Hour} {
		r := newRig(t, 2<<20)
		r.now = now
		r.run("set gone; put other id=70", "ok")
		r.wantError(r.Restore(bytes.NewReader(backup), 100), nil)
		restored = append(restored, r.items())
		for key, item := range r.items() {
			r.equal(item.Token > 500, true)
			item.Token, item.Waiters = want[key].Token, want[key].Waiters
			r.equal(item, want[key])
		}
		r.equal([]int64{r.Stats().Items, r.Stats().Limit, r.Stats().Txn.Waiters}, []int64{6, 2 << 20, 0})
		r.reload()
		r.wantOutcomes("filled", "ok")
		r.run("limit l rate=0.1 burst=1", "0 limited")
		r.pass(6 * time.Second)
		r.run("check stock value=6; check sem value=0; take q ttl=1", "2 empty")
		r.pass(30 * time.Second)
		r.run("take q ttl=1 count=9; put q", "{messages:[{id:1,value:a,deliveries:2},{id:2,value:b,deliveries:1}]},{id:71}")
	}
	from.equal(restored[0], restored[1])

	small := newRig(t, 1000)
	small.run("set kept", "ok")
	small.wantError(small.Restore(bytes.NewReader(backup), 0), store.ErrNoMemory)
	small.run("check kept token=1", "ok")
}

func TestSnapshotShowsOneInstant(t *testing.T) {
	r := newRig(t, 1<<20)
	r.fill()
	want, snapshot := r.items(), r.Snapshot()
	defer snapshot.Close()
	r.run("delete q; delete permit; confirm order; put new", "ok")
	var saved bytes.Buffer
	_, err := snapshot.WriteTo(&saved)
	r.wantError(err, nil)
	r.wantError(r.Load(&saved), nil)
	r.equal(r.items(), want)
	r.wantOutcomes("waiting", "")
}

// The sample is the state that fill leaves, as the first release with transactions saved it.
func TestStoredSnapshotLoads(t *testing.T) {
	sample, err := os.ReadFile("testdata/replica-v2.snapshot")
	r, want := newRig(t, 1), newRig(t, 1<<20)
	r.wantError(err, nil)
	r.wantError(r.Load(bytes.NewReader(sample)), nil)
	want.fill()
	r.equal(r.items(), want.items())
	r.equal(r.receipt("filled"), want.receipt("filled"))
	r.equal(r.do(inSession(store.Op{Kind: store.Incr, Key: []byte("pin:stock")}, 7, 1)).Number, uint64(4))
	r.pass(30 * time.Second)
	r.wantOutcomes("waiting", "ok")
	r.run("take q ttl=1", "{messages:[{id:2,value:b,deliveries:1}]}")
}
