package store

import (
	"time"

	"github.com/memcas/memcas/internal/decimal"
	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/counter"
	"github.com/memcas/memcas/store/internal/layout"
)

// apply runs an operation under its shard's lock. This file holds every rule of
// what operations do.
func (r *run) apply(op *Op, p *probe, res *Result) {
	*res = Result{Status: r.admit(op)}
	if res.Status != OK {
		return
	}
	expired := r.lookup(op.Key, p)
	if r.stopped {
		res.Status = r.stop()
		return
	}
	found := r.item.found()
	if found && op.Mode&Details != 0 {
		r.describePrior(res)
	}
	switch op.Kind {
	case Get:
		res.Status = r.get(op, res)
	case Set, Add, Replace, Append, Prepend:
		res.Status = r.store(op, res)
		if res.Status != OK {
			r.dropOutdated(op, res.Status)
		}
	case Delete:
		res.Status = r.delete(op)
	case Incr, Decr:
		res.Status = r.incrDecr(op, res)
	default:
		res.Status = Forbidden
		return
	}
	if r.needsRoom || r.stopped {
		return
	}
	if res.Status == OK {
		r.describe(res)
		if op.Mode&Details != 0 {
			res.TTL = r.header.Deadline.Left(r.now())
		}
	}
	switch {
	case op.Mode&Uncounted != 0:
	case r.readOnly:
		r.optimistic.add(found)
	default:
		r.shard.counts.add(op, res.Status, found, expired)
	}
}

// admit gives OK if op may run, whatever its key holds.
func (r *run) admit(op *Op) Status {
	switch {
	case r.table.closed.Load():
		return Closed
	case r.readOnly && op.alwaysWrites():
		return r.stop()
	case op.Mode&SetToken != 0 && r.table.pinned:
		return Forbidden
	}
	return OK
}

// stop ends the run before the present operation. Nobody sees the status that it returns.
func (r *run) stop() Status {
	r.stopped = true
	return Unavailable
}

// describe tells of the present item, as the operation leaves it.
func (r *run) describe(res *Result) {
	res.Token, res.Flags, res.Size = r.header.Token, r.header.Flags, r.header.Size
}

// giveValue gives res its value. values is r.values with that value appended.
func (r *run) giveValue(res *Result, values []byte) {
	res.Value, r.values = values[len(r.values):len(values):len(values)], values
}

func (r *run) describePrior(res *Result) {
	res.PriorTTL = r.header.Deadline.Left(r.now())
	res.Idle = r.shard.idle(r.hash, &r.header, r.now())
	if !r.readOnly {
		r.shard.setTime(r.now())
	}
}

func (r *run) deadline(ttl time.Duration) clock.Deadline {
	switch {
	case ttl == 0:
		return clock.Never
	case ttl < 0:
		return clock.Past
	}
	return clock.DeadlineAfter(r.now(), ttl)
}

func (r *run) conflicts(op *Op) bool { return op.Mode&IfToken != 0 && op.Token != r.header.Token }

func (r *run) get(op *Op, res *Result) Status {
	if !r.item.found() {
		if op.Mode&Create == 0 {
			return NotFound
		}
		if r.readOnly {
			return r.stop()
		}
		res.State = Won
		return r.create(op, res, &layout.Header{Marks: layout.Won | layout.Fetched}, nil)
	}
	s, h := r.shard, &r.header
	wins := r.wins(op)
	if wins && r.readOnly {
		return r.stop()
	}
	if op.Mode&NoValue == 0 && (op.Mode&IfToken == 0 || op.Token != h.Token) {
		if r.overReadLimit(h.Size) {
			r.unread = h.Size
			return r.stop()
		}
		if h.Size <= len(r.value) {
			r.giveValue(res, append(r.values, r.value[:h.Size]...))
		} else {
			r.giveValue(res, s.appendValue(r.values, r.item, h.Size))
		}
	}
	res.State = stateOf(h.Marks)
	m := h.Marks
	if op.Mode&Peek == 0 && !r.table.pinned { // most reads of pinned keys reach only one replica
		m = m.Used() | layout.Fetched
		s.recordAccess(r.hash)
	}
	if wins {
		m |= layout.Won
		res.State |= Won
	}
	if op.Mode&SetTTL != 0 {
		touched := *h
		touched.Marks, touched.Deadline = m, r.deadline(op.TTL)
		status := r.storeItem(op.Key, &touched, keepValue, nil)
		if status != OK {
			r.values, res.Value = r.values[:len(r.values)-len(res.Value)], nil
		}
		return status
	}
	if m != h.Marks {
		s.preserve(r.hash, op.Key, r.item)
		r.item.SetMarks(m)
	}
	return OK
}

// wins reports whether a Get wins the right to refresh the present item.
func (r *run) wins(op *Op) bool {
	h := &r.header
	if op.Mode&Revalidate == 0 || h.Marks&layout.Won != 0 {
		return false
	}
	return h.Marks&layout.Stale != 0 || h.Deadline != clock.Never && h.Deadline.Left(r.now()) < op.Recache
}

// create makes an absent item under [Create].
func (r *run) create(op *Op, res *Result, h *layout.Header, value []byte) Status {
	h.Deadline = r.deadline(op.CreateTTL)
	res.State |= Created
	status := r.write(op, h, setValue, value)
	if status != OK {
		res.State = 0
	}
	return status
}

// dropOutdated follows a storage command that failed. If the caller meant to replace
// the old value, a cache must not go on serving it.
func (r *run) dropOutdated(op *Op, status Status) {
	if (status == TooLarge || status == NoMemory && !r.needsRoom) &&
		op.Kind == Set && op.Mode&IfToken == 0 && !r.table.pinned && r.item.found() {
		r.shard.remove(r.hash, r.item)
	}
}

func (r *run) store(op *Op, res *Result) Status {
	if op.Mode&Oversize != 0 || r.table.tooLarge(len(op.Value)) {
		return TooLarge
	}
	if op.Kind == Append || op.Kind == Prepend {
		return r.appendPrepend(op, res)
	}
	h := layout.Header{Flags: op.Flags, Deadline: r.deadline(op.TTL)}
	found := r.item.found()
	switch {
	case op.Kind == Add:
		if found {
			res.TTL = r.header.Deadline.Left(r.now())
			res.PriorTTL = res.TTL
			return NotStored
		}
	case !found:
		if op.Mode&IfToken != 0 {
			return NotFound
		}
		if op.Kind == Replace {
			return NotStored
		}
	case r.conflicts(op):
		if op.Mode&Invalidate == 0 || op.Token > r.header.Token {
			return Conflict
		}
		h.Deadline, h.Marks = r.header.Deadline, layout.Stale|r.header.Marks&layout.Won
	case op.Mode&KeepTTL != 0:
		h.Deadline = r.header.Deadline
	}
	return r.write(op, &h, setValue, op.Value)
}

func (r *run) appendPrepend(op *Op, res *Result) Status {
	switch {
	case !r.item.found() && op.Mode&Create != 0:
		return r.create(op, res, &layout.Header{Flags: op.Flags}, op.Value)
	case !r.item.found():
		return NotStored
	case r.conflicts(op):
		return Conflict
	}
	how := appendValue
	if op.Kind == Prepend {
		how = prependValue
	}
	return r.write(op, &layout.Header{Flags: r.header.Flags, Deadline: r.header.Deadline}, how, op.Value)
}

func (r *run) delete(op *Op) Status {
	switch {
	case !r.item.found():
		return NotFound
	case r.conflicts(op):
		return Conflict
	case op.Mode&(Invalidate|Empty) == 0:
		r.shard.remove(r.hash, r.item)
		r.header = layout.Header{}
		return OK
	}
	h, how := layout.Header{Flags: r.header.Flags, Deadline: r.header.Deadline, Marks: r.header.Marks & layout.Fetched}, keepValue
	if op.Mode&Empty != 0 {
		h, how = layout.Header{Flags: op.Flags, Deadline: r.deadline(op.TTL)}, setValue
	}
	if op.Mode&Invalidate != 0 {
		h.Marks |= layout.Stale
		if op.Mode&SetTTL != 0 {
			h.Deadline = r.deadline(op.TTL)
		}
	}
	return r.write(op, &h, how, nil)
}

func (r *run) incrDecr(op *Op, res *Result) Status {
	var digits [counter.MaxDigits]byte
	if !r.item.found() {
		if op.Mode&Create == 0 {
			return NotFound
		}
		res.Number = op.Initial
		return r.create(op, res, &layout.Header{}, decimal.Append(digits[:0], op.Initial))
	}
	if r.conflicts(op) {
		return Conflict
	}
	old, ok := r.readCounter()
	if !ok {
		return NotNumber
	}
	n, outOfRange := old+op.Delta, old+op.Delta < old
	if op.Kind == Decr {
		n, outOfRange = old-min(op.Delta, old), op.Delta > old
	}
	if outOfRange && r.table.pinned {
		return OutOfRange
	}
	h := layout.Header{Flags: r.header.Flags, Deadline: r.header.Deadline}
	if op.Mode&SetTTL != 0 {
		h.Deadline = r.deadline(op.TTL)
	}
	res.Number = n
	return r.write(op, &h, setValue, decimal.Append(digits[:0], n))
}

// readCounter reads the present item's value as a counter.
func (r *run) readCounter() (n uint64, ok bool) {
	if r.header.Size > counter.MaxLen {
		return 0, false
	}
	text := r.value
	if r.header.Size > len(text) {
		text = r.shard.appendValue(nil, r.item, r.header.Size)
	}
	return counter.Parse(text[:r.header.Size], r.table.pinned)
}
