package engine_test

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// A runner applies transactions as a client without a session does: a set and a get.
type runner struct {
	*rig
	batch store.Batch
	bytes []byte // the keys and forms of the batch
}

// run applies the transactions in batches, as those of a pipelining client come.
func (r *runner) run(t *txn.Txn) {
	const depth = 32
	r.count++
	start := len(r.bytes)
	r.bytes = strconv.AppendInt(append(r.bytes, txn.KeyPrefix...), int64(r.count), 10)
	key := r.bytes[start:]
	r.bytes = t.AppendForm(r.bytes)
	r.batch.Ops = append(r.batch.Ops, store.Op{Kind: store.Txn, Key: key, Value: r.bytes[start+len(key):]}, store.Op{Key: key})
	if r.count%depth == 0 {
		r.flush()
	}
}

func (r *runner) flush() {
	r.now += 5 * time.Millisecond
	r.Apply(&r.batch, r.now, 0)
	r.batch.Reset()
	r.bytes = r.bytes[:0]
}

func (r *runner) wantNoFailures() {
	r.flush()
	r.equal(r.Stats().Txn.Committed, uint64(r.count))
}

func BenchmarkPurchase(b *testing.B) {
	for _, op := range []txn.Op{txn.Decr, txn.Hold} {
		b.Run(op.String(), func(b *testing.B) {
			r := runner{rig: newRig(b, 4<<30)}
			r.do(store.Op{Kind: store.Set, Key: []byte("pin:stock"), Value: []byte("1000000000")})
			t := txn.Txn{Steps: []txn.Step{
				{Op: txn.Add, Value: []byte("order-7")},
				{Op: op, Key: []byte("pin:stock")},
				{Op: txn.Put, Key: []byte("pin:orders"), Value: []byte("order-7")},
			}}
			b.ReportAllocs()
			for b.Loop() {
				t.Steps[0].Key = strconv.AppendInt(append(t.Steps[0].Key[:0], "pin:buyer/"...), int64(r.count), 10)
				if op == txn.Hold {
					t.Steps[1].As, t.Steps[1].TTL = append(append(t.Steps[1].As[:0], t.Steps[0].Key...), "/hold"...), 10*time.Second
				}
				r.run(&t)
			}
			r.wantNoFailures()
		})
	}
}

// Each round puts, takes and acknowledges one message, in three transactions.
func BenchmarkQueue(b *testing.B) {
	for _, c := range []struct {
		backlog int
		delay   time.Duration
	}{{0, 0}, {1e6, 0}, {1e6, 1000 * time.Hour}} {
		b.Run(fmt.Sprint(c.backlog, "/", c.delay), func(b *testing.B) {
			r, key := runner{rig: newRig(b, 4<<30)}, []byte("pin:q")
			put := txn.Txn{Steps: []txn.Step{{Op: txn.Put, Key: key, Value: bytes.Repeat([]byte("m"), 32), Delay: c.delay}}}
			take := txn.Txn{Steps: []txn.Step{{Op: txn.Take, Key: key, TTL: time.Minute}}}
			ack := txn.Txn{Steps: []txn.Step{{Op: txn.Ack, Key: key}}}
			for range c.backlog {
				r.run(&put)
			}
			put.Steps[0].Delay = 0
			if c.delay > 0 {
				ack.Steps[0].ID = uint64(c.backlog)
			}
			b.ReportAllocs()
			for b.Loop() {
				ack.Steps[0].ID++
				r.run(&put)
				r.run(&take)
				r.run(&ack)
			}
			r.wantNoFailures()
		})
	}
}

func BenchmarkPlainIncr(b *testing.B) {
	for _, session := range []uint64{0, 1} {
		b.Run(fmt.Sprint("session ", session), func(b *testing.B) {
			r := newRig(b, 64<<20)
			r.fill()
			var batch store.Batch
			op := store.Op{Kind: store.Incr, Key: []byte("pin:n"), Mode: store.Create, Delta: 1}
			b.ReportAllocs()
			for seq := uint64(1); b.Loop(); seq++ {
				batch.Reset()
				batch.Ops = append(batch.Ops, inSession(op, session, seq))
				r.Apply(&batch, 0, 0)
			}
		})
	}
}

// BenchmarkLongestApply reports how long the largest jobs hold up the replica at a time.
func BenchmarkLongestApply(b *testing.B) {
	const count = 200_000
	steps := func(format string) func(int) string {
		return func(first int) string {
			list := make([]string, txn.MaxSteps)
			for i := range list {
				list[i] = fmt.Sprintf(format, first+i)
			}
			return strings.Join(list, ";")
		}
	}
	for name, c := range map[string]struct {
		fill func(first int) string
		last string
	}{
		"holds expire":  {steps("hold s as=h%d of=1000000 ttl=1"), ""},
		"keys expire":   {steps("set k%d ttl=1"), ""},
		"queue deleted": {steps("put q value=%d"), "delete q"},
		"messages due":  {steps("put q value=%d delay=1"), "take q ttl=9 count=1000"},
		"most lines":    {steps("set k%d"), steps("add k%d")(0) + "; wait=60"},
		"most steps":    {steps("put q value=%d"), steps("hold s as=h%d of=1000000 ttl=9")(0)},
	} {
		b.Run(name, func(b *testing.B) {
			var longest time.Duration
			for b.Loop() {
				r := newRig(b, 1<<30)
				for first := 0; first < count; first += txn.MaxSteps {
					r.do(txnOp(fmt.Sprint(first), c.fill(first)))
				}
				batch := store.Batch{Ops: []store.Op{txnOp("last", c.last)}}
				for next := &batch; ; next = nil {
					start := time.Now()
					r.Apply(next, time.Second, 0)
					longest = max(longest, time.Since(start))
					if due, ok := r.NextDeadline(); !ok || due > time.Second {
						break
					}
				}
			}
			b.ReportMetric(float64(longest.Microseconds()), "µs/longest")
		})
	}
}
