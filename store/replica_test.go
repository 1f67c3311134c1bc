package store

import (
	"bytes"
	"reflect"
	"testing"
	"time"
)

func openReplica(t testing.TB, limit int64) *Replica {
	t.Helper()
	r, err := NewReplica(limit, 30_000)
	noError(t, err)
	t.Cleanup(func() {
		noError(t, r.Check())
		noError(t, r.Close())
	})
	return r
}

func contents(t testing.TB, r *Replica) map[string]Item {
	items := map[string]Item{}
	for item, err := range r.Scan(true) {
		noError(t, err)
		items[item.Key] = item
	}
	return items
}

// The replicas have different hash seeds, and one is rebuilt from snapshots and
// asked for deadlines on the way, so their layouts differ.
func TestReplicasDecideAlike(t *testing.T) {
	a, b := openReplica(t, 200_000), openReplica(t, 200_000)
	w := newWorkload(1, PinPrefix, 300, 40_000)
	tokens := map[string]uint64{}
	w.tokenOf = func(key string) uint64 { return tokens[key] }
	var now time.Duration
	for step := range 1500 {
		var first Batch
		for range w.IntN(20) {
			first.Ops = append(first.Ops, w.op())
		}
		second := Batch{Ops: first.Ops}
		now += time.Duration(w.IntN(5_000_000))
		floor := uint64(w.IntN(20 * (step + 1)))
		a.Apply(&first, now, floor)
		b.Apply(&second, now, floor)
		if !reflect.DeepEqual(first.Results, second.Results) {
			t.Fatalf("step %d: the replicas disagree", step)
		}
		if step%100 == 99 { // Usage drops the expired items, and those should differ meanwhile.
			itemsA, bytesA := a.Usage()
			itemsB, bytesB := b.Usage()
			if itemsA != itemsB || bytesA != bytesB {
				t.Fatalf("step %d: one replica has %d items of %d bytes, and the other %d of %d", step, itemsA, bytesA, itemsB, bytesB)
			}
		}
		for i, res := range first.Results {
			tokens[string(first.Ops[i].Key)] = res.Token
		}
		b.NextDeadline()
		if step%100 == 50 {
			var snapshot bytes.Buffer
			noError(t, b.Save(&snapshot))
			b = openReplica(t, 1)
			noError(t, b.Load(&snapshot))
		}
	}
	if !reflect.DeepEqual(contents(t, a), contents(t, b)) || a.LastToken() != b.LastToken() || a.Now() != b.Now() {
		t.Fatal("the replicas hold different states")
	}
	if a.Stats().NoMemory == 0 {
		t.Fatal("the budget was never full")
	}
}

func TestReplicaTimeAndTokens(t *testing.T) {
	r := openReplica(t, 1<<20)
	var changed []string
	r.Observe(func(key []byte) { changed = append(changed, string(key)) })
	apply := func(now time.Duration, floor uint64, op Op) Result {
		b := Batch{Ops: []Op{op}}
		r.Apply(&b, now, floor)
		return b.Results[0]
	}
	wantDeadline := func(want time.Duration) {
		t.Helper()
		if got, ok := r.NextDeadline(); got != want || ok != (want != 0) {
			t.Fatalf("the next deadline is %v (%v), want %v", got, ok, want)
		}
	}
	key := []byte("pin:a")
	wantDeadline(0)
	first := apply(time.Second, 100, Op{Kind: Set, Key: key, TTL: time.Second})
	wantDeadline(2 * time.Second)
	second := apply(0, 50, Op{Kind: Set, Key: key, TTL: 3 * time.Second}) // neither goes back
	wantDeadline(4 * time.Second)
	if first.Token != 101 || second.Token != 102 {
		t.Fatalf("tokens are %d and %d", first.Token, second.Token)
	}
	r.Apply(nil, 4*time.Second-1, 0)
	wantDeadline(4 * time.Second)
	r.Apply(nil, 4*time.Second, 0)
	wantDeadline(0)
	if len(changed) != 3 || r.Stats().Bytes != 0 {
		t.Fatalf("changes %q, %+v", changed, r.Stats())
	}
}

func TestReplicaLoadIsAllOrNothing(t *testing.T) {
	r, snapshot := openReplica(t, 1000), sample(t, "pinned")
	r.Apply(&Batch{Ops: []Op{{Kind: Set, Key: []byte("pin:old")}}}, time.Hour, 1e9)
	before, resets := contents(t, r), 0
	r.Observe(func(key []byte) {
		if key == nil {
			resets++
		}
	})
	wantError(t, r.Load(bytes.NewReader(snapshot[:len(snapshot)-1])), ErrDamaged)
	wantError(t, r.Load(bytes.NewReader(sample(t, "cache"))), ErrDamaged)
	if !reflect.DeepEqual(contents(t, r), before) || resets != 0 {
		t.Fatal("a failed load changed the replica")
	}
	noError(t, r.Load(bytes.NewReader(snapshot)))
	got := contents(t, r)
	if lock := got["pin:lock"]; len(got) != 2 || string(lock.Value) != "owner" || lock.Token != 1001 || lock.TTL != time.Minute ||
		r.Now() != time.Second || r.LastToken() != 1002 || r.Stats().Limit != 1<<20 || r.MaxValue() != 30_000 || resets != 1 {
		t.Fatalf("loaded %+v", got)
	}
}

func TestCompareAndSwapRunsNoTransaction(t *testing.T) {
	body := []byte(`{"steps":[{"op":"set","key":"pin:a"}]}`)
	b := Batch{Ops: []Op{{Kind: Set, Mode: IfToken, Token: 7, Key: []byte(TxnPrefix + "1"), Value: body}, {Key: []byte("pin:a")}}}
	open(t, Options{}).Do(&b)
	if b.Results[0].Status != Forbidden || b.Results[1].Status != NotFound {
		t.Errorf("the results are %+v", b.Results)
	}
}
