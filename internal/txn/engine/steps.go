package engine

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// attempt runs a transaction's steps in a new draft, and returns that with its
// receipt. The caller must then commit it or discard it. w is nil for a new transaction.
func (e *Engine) attempt(t *txn.Txn, w *waiter, resultRoom int) *draft {
	if e.expiries.firstTime() <= e.now {
		for key := range t.Keys() {
			e.Expire(key)
		}
	}
	d := e.begin()
	d.resultRoom, d.mayWait = resultRoom, t.Wait > 0
	if w != nil {
		d.arrival = w.arrival
	}
	r := &d.receipt
	r.Results = slices.Grow(r.Results, len(t.Steps))[:len(t.Steps)]
	for i := range t.Steps {
		step, res, growth := &t.Steps[i], &r.Results[i], d.growth
		*res = txn.Result{Op: step.Op, Messages: res.Messages[:0]}
		r.Reason = d.step(step, res)
		if r.Reason == txn.OK && d.growth > max(growth, 0) && !e.host.Fits(d.growth) {
			r.Reason = txn.NoMemory
		}
		if r.Reason != txn.OK {
			r.Step = i
			if d.mayWait && d.blocked.key != nil {
				d.findBlocks(t.Steps[i+1:], w)
			}
			break
		}
	}
	return d
}

// step runs one step. If that fails, the draft must be discarded.
func (d *draft) step(step *txn.Step, res *txn.Result) txn.Reason {
	d.blocked = blocker{}
	s := d.slot(step.Key)
	switch step.Op {
	case txn.Get:
		return d.get(s, res)
	case txn.Check:
		return d.check(s, step)
	case txn.Set, txn.Add, txn.Replace:
		return d.store(s, step, res)
	case txn.Delete, txn.Touch:
		return d.deleteOrTouch(s, step)
	case txn.Incr, txn.Decr:
		return d.count(s, step, res)
	case txn.Hold:
		return d.hold(s, step, res)
	case txn.Confirm:
		return d.confirm(s, step)
	case txn.Limit:
		return d.limit(s, step)
	}
	if !s.isAbsentOr(Queue) {
		return txn.WrongType
	}
	switch step.Op {
	case txn.Put:
		return d.put(s, step, res)
	case txn.Take:
		return d.take(s, step, res)
	}
	return d.ackOrDefer(s, step)
}

// addResult counts n more bytes of results, unless they do not fit.
func (d *draft) addResult(n int) txn.Reason {
	switch {
	case d.resultBytes+n > txn.MaxResults:
		return txn.TooLarge
	case d.resultBytes+n > d.resultRoom:
		return txn.NoMemory
	}
	d.resultBytes += n
	return txn.OK
}

// size returns the length of a present key's value, and does not read a long one.
func (d *draft) size(s *slot) int {
	if s.hasItem {
		return s.head.Size
	}
	return len(d.value(s))
}

func (d *draft) get(s *slot, res *txn.Result) txn.Reason {
	if !s.exists() {
		return txn.OK
	}
	if reason := d.addResult(d.size(s)); reason != txn.OK {
		return reason
	}
	res.Found, res.Value, res.Token, res.TTL = true, d.value(s), s.token(), d.host.Left(d.now, s.deadline())
	if s.hasItem {
		res.Flags = s.head.Flags
	}
	return txn.OK
}

func (d *draft) check(s *slot, step *txn.Step) txn.Reason {
	switch {
	case s.exists() == step.Absent,
		step.Gives(txn.Token) && s.token() != step.Token,
		step.Gives(txn.Value) && (d.size(s) != len(step.Value) || !bytes.Equal(d.value(s), step.Value)):
		return d.block(s, step, txn.Conflict)
	}
	return txn.OK
}

// require fails unless the key is present, with the step's token if that is given.
func (d *draft) require(s *slot, step *txn.Step) txn.Reason {
	switch {
	case !s.exists():
		return d.block(s, step, txn.NotFound)
	case step.Gives(txn.Token) && s.token() != step.Token:
		return d.block(s, step, txn.Conflict)
	}
	return txn.OK
}

func (d *draft) store(s *slot, step *txn.Step, res *txn.Result) txn.Reason {
	switch {
	case len(step.Value) > d.host.MaxValue():
		return txn.TooLarge
	case step.Op == txn.Add && !d.canAdd(s):
		return d.lack(s, txn.Add, txn.Exists)
	case s.object.visible():
		return txn.WrongType
	case step.Op == txn.Replace || step.Gives(txn.Token):
		if reason := d.require(s, step); reason != txn.OK {
			return reason
		}
	}
	if step.Op == txn.Add {
		d.noteFit(s, step)
	}
	d.setObject(s, nil)
	d.write(s, step.Value, uint32(step.Flags), d.deadline(step.TTL))
	res.Token = s.head.Token
	return txn.OK
}

func (d *draft) canAdd(s *slot) bool { return !s.exists() && !d.mustYield(s, txn.Add, 0) }

func (d *draft) deleteOrTouch(s *slot, step *txn.Step) txn.Reason {
	if reason := d.require(s, step); reason != txn.OK {
		return reason
	}
	switch {
	case s.object.is(Semaphore): // its holds would go on, and new ones would not count them
		return txn.WrongType
	case step.Op == txn.Delete:
		d.remove(s)
	case s.hasItem:
		s.head.Deadline, s.dirty = d.deadline(step.TTL), true
	case s.object.is(Limit), s.object.is(Hold) && step.TTL == 0:
		return txn.WrongType
	default:
		s.state.deadline, s.dirty = d.deadline(step.TTL), true
	}
	return txn.OK
}

// number reads the ordinary item in a slot as a counter.
func (d *draft) number(s *slot) (uint64, bool) {
	if s.head.Size > d.host.MaxNumberLen() {
		return 0, false
	}
	return d.host.Number(d.value(s))
}

// setNumber changes a present counter, and keeps its flags, its deadline and its holds.
func (d *draft) setNumber(s *slot, n uint64) { d.write(s, d.format(n), s.head.Flags, s.head.Deadline) }

func (d *draft) count(s *slot, step *txn.Step, res *txn.Result) txn.Reason {
	old, isNumber := step.Initial, true
	switch {
	case s.object.visible():
		return txn.WrongType
	case s.hasItem:
		old, isNumber = d.number(s)
	case !step.Gives(txn.Initial):
		return d.blockCount(s, step, txn.NotFound, true)
	}
	if !isNumber {
		return txn.NotNumber
	}
	by := step.Amount()
	n, wraps := old+by, by > math.MaxUint64-old
	if step.Op == txn.Decr {
		n, wraps = old-by, by > old
	}
	if wraps || step.Gives(txn.Max) && n > step.Max {
		return d.blockCount(s, step, txn.OutOfRange, wraps)
	}
	if step.Op == txn.Decr {
		d.noteFit(s, step)
	}
	if s.hasItem {
		d.setNumber(s, n)
	} else {
		d.setObject(s, nil)
		d.write(s, d.format(n), 0, d.deadline(step.TTL))
	}
	res.Number, res.Token = n, s.head.Token
	return txn.OK
}

// limitSlack keeps the rounding of floats from refusing a step at the time that
// retry_after has named.
const limitSlack = 1e-6

// limit runs a step on a token bucket. It must not compute a*b + c in floats: some
// processors do that in one instruction and round differently, so replicas would differ.
func (d *draft) limit(s *slot, step *txn.Step) txn.Reason {
	if !s.isAbsentOr(Limit) {
		return txn.WrongType
	}
	timeFor := func(tokens float64) time.Duration {
		return time.Duration(min(math.Ceil((tokens-limitSlack/2)*1e9/step.Rate), float64(txn.MaxDuration)))
	}
	refilled := float64(d.now-s.state.countedAt) * step.Rate / 1e9
	used := max(s.state.used-refilled, 0) + float64(step.Amount())
	if excess := used - float64(step.Burst); excess > limitSlack {
		wait := timeFor(excess)
		if s.state.deadline != 0 {
			wait = min(wait, d.host.Left(d.now, s.state.deadline))
		}
		reason := d.block(s, step, txn.Limited)
		d.blocked.until = d.deadline(wait)
		if d.receipt.Reason == txn.OK { // no earlier step has failed
			d.receipt.RetryAfter = d.host.Left(d.now, d.blocked.until)
		}
		return reason
	}
	if !s.exists() {
		d.create(s, &object{kind: Limit})
	}
	d.markChanged(s)
	s.state.used, s.state.countedAt, s.state.deadline = used, d.now, d.deadline(timeFor(used))
	return txn.OK
}
