package engine_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/internal/txn/txntest"
	"github.com/memcas/memcas/store"
)

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	seeds := uint64(4)
	if os.Getenv("MEMCAS_LONG") != "" {
		seeds = 100
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed) })
	}
}

func describe(op *store.Op) string {
	var t txn.Txn
	if op.Kind == store.Txn && t.Decode(op.Value) == nil {
		return fmt.Sprintf("%s %v %s", op.Key, op.Request, t.AppendJSON(nil))
	}
	return fmt.Sprintf("%s %+v", op.Key, *op)
}

func randomBatch(random *rand.Rand, w *txntest.Workload) store.Batch {
	b := store.Batch{Origin: random.Uint64N(3)}
	if random.IntN(10) == 0 {
		b.User = "ann"
	}
	for range random.IntN(3) {
		b.Ops = append(b.Ops, w.Op())
	}
	return b
}

func randomPause(random *rand.Rand) time.Duration {
	longest := 100 * time.Millisecond
	switch n := random.IntN(1000); {
	case n == 0:
		longest = 30 * time.Minute
	case n < 10:
		longest = 8 * time.Second
	}
	return time.Duration(random.Int64N(int64(longest)))
}

func TestReplicaFollowsTheModel(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(t *testing.T, seed uint64) {
		r, m := newRig(t, 1<<20), txntest.New()
		random, w := rand.New(rand.NewPCG(seed, 1)), txntest.NewWorkload(seed, m)
		for step := range 3000 {
			got := randomBatch(random, w)
			want := got
			r.now += randomPause(random)
			// A read may come before a waiter that is due, but the model grants that first.
			next, _ := r.NextDeadline()
			if next > r.now || r.Stats().Txn.Waiters == 0 {
				r.Read(&got, r.now)
			}
			r.Apply(&got, r.now, uint64(step))
			m.Apply(&want, r.now, uint64(step))
			for i := range got.Ops {
				op, got, want := &got.Ops[i], got.Results[i], want.Results[i]
				if !txntest.Agree(op, got, want) {
					t.Fatalf("step %d: %s\n got %v %d %s\nwant %v %d %s",
						step, describe(op), got.Status, got.Token, got.Value, want.Status, want.Token, want.Value)
				}
			}
			switch random.IntN(100) {
			case 0:
				r.Disconnect(got.Origin)
				m.Disconnect(got.Origin)
			case 1, 2:
				r.reload()
			}
			if step%4 != 0 {
				continue
			}
			if err := m.Compare(r.Replica); err != nil {
				t.Fatalf("step %d: %v", step, err)
			}
		}
		if st := r.Stats().Txn; min(st.Committed, st.Failed, st.Invalid, st.Repeated, st.Waits, st.ExpiredHolds) == 0 {
			t.Errorf("the workload left something out: %+v", st)
		}
	})
}

// The model has no budgets. Here they are often full, and one of two replicas is
// built again from a snapshot now and then.
func TestFullReplicasDecideAlike(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(t *testing.T, seed uint64) {
		limit := int64(2000 + 1500*(seed%6))
		a, b := newRig(t, limit), newRig(t, limit)
		random, w := rand.New(rand.NewPCG(seed, 1)), txntest.NewWorkload(seed, txntest.New())
		for step := range 3000 {
			first := randomBatch(random, w)
			second := first
			a.now += 3 * randomPause(random)
			a.Apply(&first, a.now, 0)
			b.Apply(&second, a.now, 0)
			_, used := a.Usage()
			if !reflect.DeepEqual(first.Results, second.Results) || a.LastToken() != b.LastToken() || used > limit {
				t.Fatalf("step %d, with %d bytes: %+v differs from %+v", step, used, first.Results, second.Results)
			}
			if random.IntN(50) == 0 {
				b.reload()
			}
		}
		if st := a.Stats().Txn; st != b.Stats().Txn || limit < 5000 && st.Refused == 0 {
			t.Errorf("the statistics are %+v and %+v", st, b.Stats().Txn)
		}
	})
}

func TestDamagedSnapshotChangesNothing(t *testing.T) {
	r := newRig(t, 1<<20)
	r.fill()
	before, snapshot := r.items(), r.save()
	for i := range snapshot {
		damaged := bytes.Clone(snapshot)
		damaged[i] ^= 0x10
		for _, err := range []error{r.Load(bytes.NewReader(damaged)), r.Restore(bytes.NewReader(snapshot[:i]), 0)} {
			r.wantError(err, store.ErrDamaged, store.ErrVersion)
		}
	}
	r.equal(r.items(), before)
}
