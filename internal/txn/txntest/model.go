// Package txntest has a plain model of a [store.Replica], and a random workload on
// which the two must agree.
//
// The model is slow and has no index. It copies its whole state for each transaction,
// and tries every waiter again after every change. It has no budgets and no limits
// on sizes, so compare it with a replica that has room.
package txntest

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// A Model has the methods of a [store.Replica] that decide anything. Of the plain
// operations it knows Get, Set, Add, Replace, Delete, Incr and Decr, with the modes
// IfToken and, for a Get, SetTTL.
type Model struct {
	state   *state
	answers map[name]*answer
	waiters []*waiter // in order of arrival
}

// A name is that of a receipt, or of a session.
type name struct {
	user, key string
	session   uint64
}

type answer struct {
	seq     uint64
	form    []byte
	decided bool
	result  store.Result // with the receipt as its value
	expires time.Duration
}

type waiter struct {
	name     name
	op       store.Op
	txn      txn.Txn
	origin   uint64
	deadline time.Duration
	forgetAt time.Duration // zero while attached
	failure  txn.Receipt

	// At its last attempt:
	lacks    []claim
	reserves map[claim]uint64
}

// New returns an empty model.
func New() *Model {
	return &Model{state: &state{keys: map[string]entry{}, spared: map[claim]uint64{}}, answers: map[name]*answer{}}
}

func nameOf(op *store.Op, user string) name {
	if op.Request.Session != 0 {
		return name{user: user, session: op.Request.Session}
	}
	return name{user: user, key: string(op.Key)}
}

// Apply is like [store.Replica.Apply].
func (m *Model) Apply(b *store.Batch, now time.Duration, floor uint64) {
	s := m.state
	s.now, s.token = max(s.now, now), max(s.token, floor)
	s.expire()
	maps.DeleteFunc(m.answers, func(_ name, a *answer) bool { return a.expires <= s.now })
	for _, w := range slices.Clone(m.waiters) {
		if w.forgetAt != 0 && w.forgetAt <= s.now && w.forgetAt < w.deadline {
			m.forget(w)
		} else if w.deadline <= s.now {
			m.timeOut(w)
		}
	}
	m.grant()
	for b != nil && len(b.Results) < len(b.Ops) {
		b.Results = append(b.Results, m.apply(b, &b.Ops[len(b.Results)]))
		m.grant()
	}
}

// grant runs the waiters that can succeed, in order, and notes what the others lack.
func (m *Model) grant() {
	clear(m.state.spared)
	for _, w := range m.waiters {
		if w.forgetAt != 0 {
			w.lacks, w.reserves = nil, nil
			continue
		}
		receipt, waits := m.attempt(w)
		if !waits {
			m.decide(w, &receipt)
			m.grant()
			return
		}
		w.failure = receipt
	}
}

// attempt commits a transaction if it succeeds, and reports whether it must wait.
func (m *Model) attempt(w *waiter) (r txn.Receipt, waits bool) {
	s, t := m.state.clone(), &w.txn
	reserves := map[claim]uint64{} // for the claims that w has waited for, before the first that it lacks now
	for i := range t.Steps {
		step := &t.Steps[i]
		res, reason := s.step(step)
		r.Results = append(r.Results, res)
		c := claim{step.Op, string(step.Key)}
		if reason == txn.OK && len(s.lacks) == 0 && (slices.Contains(w.lacks, c) || w.reserves[c] > 0) {
			reserves[c] += step.Amount()
		}
		if reason != txn.OK && r.Reason == txn.OK {
			r.Reason, r.Step, r.RetryAfter = reason, i, s.retryAfter
			waits = t.Wait > 0 && !isFinal(step, reason)
		}
	}
	if r.Reason == txn.OK {
		m.state = s
	}
	if len(s.lacks) == 0 {
		reserves = nil
	}
	if waits {
		w.lacks, w.reserves = s.lacks, reserves
		w.makeOthersSpare(m.state.spared)
	}
	return r, waits
}

// makeOthersSpare adds what later transactions must leave for w: all of a key that
// it lacks, and its reservation unless an earlier waiter has one.
func (w *waiter) makeOthersSpare(spared map[claim]uint64) {
	for c, amount := range w.reserves {
		spared[c] = cmp.Or(spared[c], amount)
	}
	for _, c := range w.lacks {
		spared[c] = math.MaxUint64
	}
}

func isFinal(step *txn.Step, reason txn.Reason) bool {
	return reason == txn.WrongType || reason == txn.NotNumber ||
		step.Gives(txn.Of) && (reason == txn.Conflict || step.Amount() > step.Of)
}

func (m *Model) waiter(n name) *waiter {
	if i := slices.IndexFunc(m.waiters, func(w *waiter) bool { return w.name == n }); i >= 0 {
		return m.waiters[i]
	}
	return nil
}

func (m *Model) forget(w *waiter) {
	m.waiters = slices.DeleteFunc(m.waiters, func(other *waiter) bool { return other == w })
}

// timeOut ends a wait with the failure that it has now, even if it is detached and
// has not been tried for long. If it would succeed, its last failure stands.
func (m *Model) timeOut(w *waiter) {
	s := m.state.clone()
	s.spared = map[claim]uint64{}
	for _, earlier := range m.waiters[:slices.Index(m.waiters, w)] {
		earlier.makeOthersSpare(s.spared)
	}
	for i := range w.txn.Steps {
		_, reason := s.step(&w.txn.Steps[i])
		if reason != txn.OK {
			w.failure = txn.Receipt{Reason: reason, Step: i, RetryAfter: s.retryAfter}
			break
		}
	}
	m.decide(w, &w.failure)
}

func (m *Model) decide(w *waiter, r *txn.Receipt) {
	m.forget(w)
	m.keep(w.name, &w.op, store.Result{Value: r.AppendJSON(nil)}).decided = true
}

func (m *Model) keep(n name, op *store.Op, result store.Result) *answer {
	ttl := max(op.TTL, time.Minute)
	if n.session != 0 {
		ttl = 20 * time.Minute
	}
	m.answers[n] = &answer{seq: op.Request.Seq, form: bytes.Clone(op.Value), result: result, expires: roundUp(m.state.after(ttl), time.Second)}
	return m.answers[n]
}

func (m *Model) apply(b *store.Batch, op *store.Op) store.Result {
	n := nameOf(op, b.User)
	a, w := m.answers[n], m.waiter(n)
	switch {
	case op.Kind == store.Detach:
		hasMoved := w != nil && w.origin != 0 && b.Origin != 0 && w.origin != b.Origin
		if w != nil && w.op.Request == op.Request && !hasMoved && w.forgetAt == 0 {
			w.forgetAt = m.state.after(5 * time.Second)
		}
		if result, decided := m.Decided(op, b.User); decided {
			return result
		}
		return store.Result{Status: store.Unavailable}
	case op.Kind != store.Txn && n.session == 0:
		return m.plain(op, b.User)
	case w != nil && w.op.Request == op.Request:
		return m.repeat(w, b, op)
	case a != nil && op.Request.Seq < a.seq, w != nil && op.Request.Seq < w.op.Request.Seq:
		return store.Result{Status: store.Superseded}
	case a != nil && n.session == 0 && !bytes.Equal(a.form, op.Value):
		return store.Result{Status: store.Reused}
	case a != nil && a.decided && op.Request.Seq == a.seq:
		if n.session != 0 {
			m.keep(n, op, a.result).decided = true
		}
		return m.result(op, b.User)
	}
	m.forget(w)
	m.grant()
	if op.Kind != store.Txn {
		m.keep(n, op, m.plain(op, b.User)).decided = true
		return m.answers[n].result
	}
	m.start(n, b, op)
	return m.result(op, b.User)
}

func (m *Model) repeat(w *waiter, b *store.Batch, op *store.Op) store.Result {
	switch {
	case w.name.session != 0 && !txn.Waits(op.Value):
		m.timeOut(w)
	case w.name.session == 0 && !bytes.Equal(w.op.Value, op.Value):
		return store.Result{Status: store.Reused}
	default:
		w.origin, w.forgetAt = b.Origin, 0
		m.grant()
	}
	return m.result(op, b.User)
}

func (m *Model) start(n name, b *store.Batch, op *store.Op) {
	w := &waiter{name: n, op: *op, origin: b.Origin}
	w.op.Value = bytes.Clone(op.Value)
	if err := w.txn.Decode(w.op.Value); err != nil {
		m.decide(w, &txn.Receipt{Reason: txn.Invalid, Error: err.Error()})
		return
	}
	receipt, waits := m.attempt(w)
	if !waits {
		m.decide(w, &receipt)
		return
	}
	w.failure, w.deadline = receipt, m.state.after(w.txn.Wait)
	m.waiters = append(m.waiters, w)
	if n.session != 0 {
		m.keep(n, op, store.Result{})
	}
}

func (m *Model) result(op *store.Op, user string) store.Result {
	result, _ := m.Decided(op, user)
	return result
}

// Decided is like [store.Replica.Decided].
func (m *Model) Decided(op *store.Op, user string) (store.Result, bool) {
	n := nameOf(op, user)
	a, w := m.answers[n], m.waiter(n)
	switch {
	case a != nil && a.seq > op.Request.Seq, w != nil && w.op.Request.Seq > op.Request.Seq:
		return store.Result{Status: store.Superseded}, true
	case w != nil && w.op.Request == op.Request && w.forgetAt == 0:
		return store.Result{Status: store.Pending}, false
	case a == nil || a.seq < op.Request.Seq || !a.decided:
		return store.Result{Status: store.NotFound}, false
	case n.session == 0:
		return store.Result{}, true
	}
	return a.result, true
}

// Disconnect is like [store.Replica.Disconnect].
func (m *Model) Disconnect(origin uint64) {
	for _, w := range m.waiters {
		if w.origin == origin && w.forgetAt == 0 {
			w.forgetAt = m.state.after(5 * time.Second)
		}
	}
	m.grant()
}

// Compare returns an error unless a replica has the same keys as the model, with
// the same values, tokens and TTLs, and as many waiters.
func (m *Model) Compare(r *store.Replica) error {
	s, count := m.state, 0
	for item, err := range r.Scan(true) {
		if err != nil {
			return err
		}
		e, found := s.keys[item.Key]
		if !found || e.kind != item.Type || s.value(item.Key) != string(item.Value) || e.token != item.Token || s.left(e.deadline) != item.TTL {
			return fmt.Errorf("the replica has %+v, and the model %+v", item, e)
		}
		count++
	}
	if count != len(s.keys) {
		return fmt.Errorf("the replica has %d keys, and the model %d", count, len(s.keys))
	}
	if got := r.Stats().Txn.Waiters; got != int64(len(m.waiters)) {
		return fmt.Errorf("the replica has %d waiters, and the model %d", got, len(m.waiters))
	}
	return nil
}

// Agree reports whether a replica's result for op is the model's. A transaction
// with several steps that has waited in vain may name any step that has failed.
func Agree(op *store.Op, got, want store.Result) bool {
	if got.Status != want.Status || got.Status != store.OK {
		return got.Status == want.Status
	}
	if !txn.IsKey(op.Key) {
		return got.Token == want.Token && got.Number == want.Number && bytes.Equal(got.Value, want.Value)
	}
	const failed = `{"ok":false,"step":`
	return bytes.Equal(got.Value, want.Value) || bytes.HasPrefix(op.Key, []byte(severalWaitsPrefix)) &&
		bytes.HasPrefix(got.Value, []byte(failed)) && bytes.HasPrefix(want.Value, []byte(failed))
}

var plainSteps = map[store.Kind]txn.Op{
	store.Get: txn.Get, store.Set: txn.Set, store.Add: txn.Add, store.Replace: txn.Replace,
	store.Delete: txn.Delete, store.Incr: txn.Incr, store.Decr: txn.Decr,
}

var plainStatuses = map[txn.Reason]store.Status{
	txn.Conflict: store.Conflict, txn.Exists: store.NotStored, txn.NotFound: store.NotFound,
	txn.OutOfRange: store.OutOfRange, txn.NotNumber: store.NotNumber, txn.WrongType: store.WrongType,
}

// plain runs a plain operation as a step that goes behind nobody.
func (m *Model) plain(op *store.Op, user string) store.Result {
	if txn.IsKey(op.Key) {
		return m.plainOnReceipt(op, name{user: user, key: string(op.Key)})
	}
	step := txn.Step{Op: plainSteps[op.Kind], Has: txn.By, Key: op.Key, Value: op.Value, TTL: op.TTL, By: op.Delta, Token: op.Token}
	if op.Mode&store.IfToken != 0 {
		step.Has |= txn.Token
	}
	if op.Mode&store.SetTTL != 0 {
		step.Op = txn.Touch
	}
	s := m.state
	clear(s.spared)
	res, reason := s.step(&step)
	switch {
	case reason == txn.NotFound && op.Kind == store.Replace && !step.Gives(txn.Token):
		return store.Result{Status: store.NotStored}
	case reason != txn.OK:
		return store.Result{Status: plainStatuses[reason]}
	case step.Op == txn.Touch:
		res, _ = s.step(&txn.Step{Op: txn.Get, Key: op.Key})
	case step.Op == txn.Get && !res.Found:
		return store.Result{Status: store.NotFound}
	}
	return store.Result{Token: res.Token, Number: res.Number, Value: res.Value}
}

func (m *Model) plainOnReceipt(op *store.Op, n name) store.Result {
	if w := m.waiter(n); w != nil && op.Kind == store.Delete {
		m.timeOut(w)
	}
	a := m.answers[n]
	switch {
	case a == nil || a.result.Value == nil:
		return store.Result{Status: store.NotFound}
	case op.Kind == store.Delete:
		a.result.Value = nil
	}
	return a.result
}

func decimal(n uint64) string { return strconv.FormatUint(n, 10) }

func roundUp(t, unit time.Duration) time.Duration { return (t + unit - 1).Truncate(unit) }
