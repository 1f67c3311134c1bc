package txntest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// severalWaitsPrefix starts the keys of transactions that wait and have several steps.
const severalWaitsPrefix = txn.KeyPrefix + "several/"

// A Workload makes random operations on a few keys, so that they meet often: plain
// ones, transactions, waits, repeats and hang-ups, with and without sessions.
//
// Most keys are used only as their own type. Any step may use the "any" keys, but
// no waiter does: when such a waiter meets a wrong type depends on when it is tried.
type Workload struct {
	random   *rand.Rand
	model    *Model
	count    int
	sessions [4]uint64  // the last Seq of each
	recent   []store.Op // to be repeated
}

// NewWorkload returns a workload that looks at a model, to pick tokens and ids that
// are often right. It does not change the model.
func NewWorkload(seed uint64, m *Model) *Workload {
	return &Workload{random: rand.New(rand.NewPCG(seed, 0)), model: m}
}

func (w *Workload) oneIn(n int) bool     { return w.random.IntN(n) == 0 }
func (w *Workload) upTo(n uint64) uint64 { return 1 + w.random.Uint64N(n) }
func (w *Workload) ttl() time.Duration   { return time.Duration(w.upTo(3000)) * time.Millisecond }

func (w *Workload) key(kind string) []byte { return fmt.Appendf(nil, "pin:%s/%d", kind, w.upTo(2)) }

// holdKey returns the key of a present hold, if there is one.
func (w *Workload) holdKey() []byte {
	var keys []string
	for key, e := range w.model.state.keys {
		if e.kind == store.HoldItem {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return w.key("any")
	}
	slices.Sort(keys)
	return []byte(keys[w.random.IntN(len(keys))])
}

func (w *Workload) token(key []byte) uint64 {
	if w.oneIn(4) {
		return 1
	}
	return w.model.state.keys[string(key)].token
}

// Op returns the next operation.
func (w *Workload) Op() store.Op {
	if len(w.recent) > 0 && w.oneIn(4) {
		return w.again(w.recent[w.random.IntN(len(w.recent))])
	}
	op := w.plain()
	if !w.oneIn(4) {
		op = w.transaction()
	}
	if w.oneIn(3) {
		i := w.random.IntN(len(w.sessions))
		w.sessions[i]++
		op.Request = store.RequestID{Session: uint64(i + 1), Seq: w.sessions[i]}
	}
	if op.Kind == store.Txn || op.Request.Session != 0 {
		w.recent = append(w.recent[max(len(w.recent)-12, 0):], op)
	}
	return op
}

// again returns an operation that is about an earlier one.
func (w *Workload) again(op store.Op) store.Op {
	if op.Kind != store.Txn {
		return op
	}
	switch w.random.IntN(10) {
	case 0, 1:
		op.Kind, op.Value = store.Detach, nil
	case 2, 3, 4, 5:
		return store.Op{Key: op.Key}
	case 6:
		if w.oneIn(2) {
			return store.Op{Kind: store.Delete, Key: op.Key}
		}
		op.Value = new(txn.Txn).AppendForm(nil)
	}
	return op
}

func (w *Workload) plain() store.Op {
	op := store.Op{Key: w.key([]string{"any", "counter", "lock"}[w.random.IntN(3)])}
	switch w.random.IntN(8) {
	case 0:
		op.Key = w.key([]string{"any", "counter", "queue", "permits"}[w.random.IntN(4)])
	case 1:
		op.Kind, op.Key = store.Delete, w.holdKey()
	case 2:
		op.Mode, op.TTL = store.SetTTL, w.ttl()
	case 3:
		op.Kind, op.Delta = store.Incr+store.Kind(w.random.IntN(2)), w.upTo(4)
	case 4:
		op.Kind = store.Delete
	default:
		op.Kind, op.Value = store.Set+store.Kind(w.random.IntN(3)), []byte(decimal(w.upTo(6)))
		if op.Kind != store.Add && w.oneIn(2) {
			op.Mode, op.Token = store.IfToken, w.token(op.Key)
		}
	}
	return op
}

func (w *Workload) transaction() store.Op {
	var t txn.Txn
	prefix, next := txn.KeyPrefix, w.step
	count := w.upTo(3)
	if w.oneIn(3) {
		t.Wait, next = 2*w.ttl(), w.waitingStep
		if count > 1 {
			prefix = severalWaitsPrefix
		}
		if w.oneIn(4) {
			next = w.claimStep
		}
	}
	for range count {
		t.Steps = append(t.Steps, next())
	}
	w.count++
	op := store.Op{Kind: store.Txn, Key: fmt.Appendf(nil, "%s%d", prefix, w.count)}
	op.Value, _ = txn.Compile(nil, t.AppendJSON(nil), 0)
	return op
}

func (w *Workload) claimStep() txn.Step {
	for {
		step := w.waitingStep()
		if step.Op == txn.Add || step.Op == txn.Hold || step.Op == txn.Decr {
			return step
		}
	}
}

// waitingStep returns a step that never meets a wrong type.
func (w *Workload) waitingStep() txn.Step {
	w.count++
	as := fmt.Appendf(nil, "pin:hold/%d", w.count)
	switch w.random.IntN(8) {
	case 0:
		return txn.Step{Op: txn.Add, Key: w.key("lock"), Value: []byte("1"), TTL: w.ttl()}
	case 1:
		return txn.Step{Op: txn.Hold, Key: w.key("counter"), As: as, By: w.upTo(3), TTL: w.ttl()}
	case 2, 3:
		return txn.Step{Op: txn.Hold, Key: w.key("permits"), As: as, By: w.upTo(3), Of: 3, TTL: w.ttl()}
	case 4:
		return txn.Step{Op: txn.Take, Key: w.key("queue"), Count: w.upTo(2), TTL: w.ttl()}
	case 5:
		put := txn.Step{Op: txn.Put, Key: w.key("queue"), Value: fmt.Appendf(nil, "%c\xff%d", w.upTo(127), w.count), Capacity: 2 * w.upTo(2)}
		if w.oneIn(2) {
			put.Delay, put.Value = w.ttl(), as
		}
		return put
	case 6:
		return txn.Step{Op: txn.Decr, Key: w.key("counter"), By: w.upTo(2)}
	}
	return txn.Step{Op: txn.Incr, Key: w.key("counter"), By: w.upTo(4), Max: 8, Initial: 2, TTL: 10 * w.ttl()}
}

func (w *Workload) step() txn.Step {
	s := txn.Step{Op: txn.Get + txn.Op(w.random.IntN(int(txn.Limit))), Key: w.key("any")}
	switch s.Op {
	case txn.Check:
		s.Absent = w.oneIn(3)
		if !s.Absent && w.oneIn(2) {
			s.Value = []byte("1")
		}
	case txn.Set, txn.Add, txn.Replace:
		s.Value, s.Flags = []byte([]string{"1", "5", "a text that is too long to be read with its head"}[w.random.IntN(3)]), w.upTo(2)-1
		s.TTL = w.ttl()
	case txn.Delete, txn.Touch, txn.Confirm:
		s.Key = [][]byte{s.Key, w.holdKey(), w.holdKey(), w.key("lock"), w.key("queue")}[w.random.IntN(5)]
		if s.Op == txn.Touch {
			s.Has, s.TTL = txn.TTL, w.ttl()*time.Duration(w.random.IntN(4))
		}
		if w.oneIn(2) {
			s.Has, s.Token = s.Has|txn.Token, w.token(s.Key)
		}
	case txn.Ack, txn.Defer:
		return w.ackOrDefer(s.Op)
	case txn.Limit:
		s.Rate, s.Burst, s.By = float64(w.upTo(30))/10, 2, w.upTo(2)
	case txn.Hold:
		s.As, s.Of, s.TTL = w.key("any/as"), 2*(w.upTo(3)-1), w.ttl()
		if w.oneIn(2) {
			s.As = w.key("any") // now and then the same as its key, which is invalid
		}
	default:
		if s.Op != txn.Get {
			s = w.waitingStep()
		}
		if w.oneIn(5) {
			s.Key = w.key("any")
		}
	}
	return s
}

func (w *Workload) ackOrDefer(op txn.Op) txn.Step {
	s := txn.Step{Op: op, Key: w.key("queue"), ID: w.model.state.id + 1}
	if messages := w.model.state.keys[string(s.Key)].messages; len(messages) > 0 {
		s.ID = messages[w.random.IntN(len(messages))].ID
	}
	if w.oneIn(2) {
		s.Deliveries = w.upTo(2)
	}
	if op == txn.Defer && w.oneIn(2) {
		s.Delay = w.ttl()
	}
	return s
}
