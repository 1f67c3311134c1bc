package store

import "github.com/memcas/memcas/store/internal/counter"

// This file is a fast path for cache keys. It runs the common operations that find their
// item where the probe guessed it, succeed, and leave its length as it is: a Get, a Set or
// compare-and-swap, and an Incr or Decr. That takes half the instructions of apply,
// which does all else and must give the same answers.

// applyInPlace runs op under its shard's lock, and reports whether it could. If not, it has changed nothing.
func (r *run) applyInPlace(op *Op, p *probe, res *Result) bool {
	s, t := p.shard, r.table
	if p.page == nil || p.version != s.version.Load() || t.pinned || s.flushTime() != never || t.closed.Load() {
		return false
	}
	it, h := p.item(), &r.header
	if string(it.key()) != string(op.Key) {
		return false
	}
	value := it.decode(h)
	if h.size > len(value) || h.marks&shapeMarks != 0 || h.deadline != never && h.deadline.passed(r.now()) {
		return false
	}
	value = value[:h.size]

	switch {
	case plainGet(op):
		return r.getInPlace(p, value, res)
	case s.onLoan(it):
		return false
	case op.Kind == Set && op.Mode&^IfToken == 0:
		return r.setInPlace(op, p, value, res)
	case (op.Kind == Incr || op.Kind == Decr) && op.Mode == 0:
		return r.countInPlace(op, p, value, res)
	}
	return false
}

func (r *run) getInPlace(p *probe, value []byte, res *Result) bool {
	s, h := p.shard, &r.header
	if r.overReadLimit(len(value)) {
		return false
	}
	p.item().setMarks(h.marks.used() | markFetched)
	s.recordAccess(p.hash)
	s.counts.get.hits++
	*res = Result{State: h.marks.state(), Flags: h.flags, Size: h.size, Token: h.token}
	start := len(r.values)
	r.values = append(r.values, value...)
	res.Value = r.values[start:len(r.values):len(r.values)]
	return true
}

func (r *run) setInPlace(op *Op, p *probe, value []byte, res *Result) bool {
	s, h, it := p.shard, &r.header, p.item()
	if len(op.Value) != len(value) || op.TTL < 0 || r.conflicts(op) || r.table.tooLarge(len(value)) {
		return false
	}
	oldDeadline := h.deadline
	h.flags, h.deadline = op.Flags, r.deadline(op.TTL)
	if h.options()&^it.options() != 0 {
		return false
	}
	copy(value, op.Value)
	s.changeDue(it.addr.page(), oldDeadline, h.deadline)
	s.counts.sets++
	s.counts.stored++
	if op.Mode&IfToken != 0 {
		s.counts.cas.hits++
	}
	r.finishInPlace(op, p, res)
	return true
}

func (r *run) countInPlace(op *Op, p *probe, value []byte, res *Result) bool {
	old, ok := counter.ParseCanonical(value)
	n, counts := old+op.Delta, &p.shard.counts.incr
	if op.Kind == Decr {
		n, counts = old-min(op.Delta, old), &p.shard.counts.decr
	}
	if !ok || r.table.tooLarge(len(value)) || !counter.Overwrite(value, old, n) {
		return false
	}
	counts.hits++
	r.finishInPlace(op, p, res)
	res.Number = n
	return true
}

// finishInPlace gives an item that has its new value the run's header, with a new token.
func (r *run) finishInPlace(op *Op, p *probe, res *Result) {
	h, it := &r.header, p.item()
	h.token, h.marks = p.shard.nextToken(), h.marks.used()&usesMask
	it.encode(len(op.Key), h, it.options())
	*res = Result{Flags: h.flags, Size: h.size, Token: h.token}
	r.table.observers.notify(op.Key)
}
