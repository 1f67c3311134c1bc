package store

import (
	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/counter"
	"github.com/memcas/memcas/store/internal/layout"
)

// This file has two fast paths. Each must give the same answers as apply, which does all else.
//
// applyInPlace runs the common operations on cache keys, if they find their item where the
// probe guessed it, succeed, and leave its length as it is. That takes half the instructions.
//
// optimisticGet runs reads that change nothing: they miss, or find an item whose marks
// already say that it is in use. It takes no lock, and a whole batch of such reads writes
// shared memory only once, for the statistics. So cores can read side by side.
// It copies the item while a writer may be changing it, and keeps the copy only if
// the shard's seqlock shows that none was. In any doubt, the read takes the lock.

// optimisticGet answers a plain Get without the lock, and reports whether it could.
func (r *run) optimisticGet(op *Op, p *probe, res *Result) bool {
	s := p.shard
	before, free := s.mu.BeginRead()
	if !free || s.version.Load() != p.version || s.flushTime() != clock.Never || r.table.closed.Load() {
		return false
	}
	if p.page == nil {
		if p.leaf == nil {
			return false
		}
		*res = Result{Status: NotFound}
		r.optimistic.misses++
		r.optimisticShard = s
		return true
	}

	// A header that is half written can claim any length, so the page must have room for the longest.
	it := p.item()
	if len(it.Bytes) < layout.MaxHeaderLen || !r.keepsMarks(it.Marks()) || string(it.Key()) != string(op.Key) {
		return false
	}
	h := &r.header
	value := it.Decode(h)
	if h.Size > len(value) || r.overReadLimit(h.Size) || h.Deadline != clock.Never && h.Deadline.Passed(r.now()) {
		return false
	}
	values := append(r.values, value[:h.Size]...) //nolint:gocritic // kept only if no writer came between
	if !s.mu.Validate(before) {
		return false
	}
	*res = Result{State: stateOf(h.Marks), Flags: h.Flags, Size: h.Size, Token: h.Token}
	res.Value, r.values = values[len(r.values):len(values):len(values)], values
	if slot := uint32(1) << accessSlot(p.hash); s.slotsWritten.Load()&slot == 0 && !r.readOnly {
		s.slotsWritten.Or(slot)
		s.recordAccess(p.hash)
	}
	r.optimistic.hits++
	r.optimisticShard = s
	return true
}

// plainGet reports whether op is a Get that leaves an item in use as it is.
func plainGet(op *Op) bool { return op.Kind == Get && op.Mode&^Revalidate == 0 && op.Recache == 0 }

// keepsMarks reports whether a plain Get leaves these marks as they are.
func (r *run) keepsMarks(m layout.Marks) bool {
	return m == layout.InUse || r.readOnly && m&layout.RefreshMarks == 0
}

// countOptimistic adds the run's optimistic Gets to the statistics, where any shard will do.
func (r *run) countOptimistic() {
	if r.readOnly {
		r.table.reads.add(r.optimistic)
	} else if r.optimisticShard != nil {
		r.optimisticShard.optimistic.add(r.optimistic)
	}
}

// applyInPlace runs op under its shard's lock, and reports whether it could. If not, it has changed nothing.
func (r *run) applyInPlace(op *Op, p *probe, res *Result) bool {
	s, t := p.shard, r.table
	if p.page == nil || p.version != s.version.Load() || t.pinned || s.flushTime() != clock.Never || t.closed.Load() {
		return false
	}
	it, h := p.item(), &r.header
	if string(it.Key()) != string(op.Key) {
		return false
	}
	value := it.Decode(h)
	if h.Size > len(value) || h.Marks&layout.RefreshMarks != 0 || h.Deadline != clock.Never && h.Deadline.Passed(r.now()) {
		return false
	}
	value = value[:h.Size]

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
	p.item().SetMarks(h.Marks.Used() | layout.Fetched)
	s.recordAccess(p.hash)
	s.counts.get.hits++
	*res = Result{State: stateOf(h.Marks), Flags: h.Flags, Size: h.Size, Token: h.Token}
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
	oldDeadline := h.Deadline
	h.Flags, h.Deadline = op.Flags, r.deadline(op.TTL)
	if h.Options()&^it.Options() != 0 {
		return false
	}
	copy(value, op.Value)
	s.changeDue(it.addr.page(), oldDeadline, h.Deadline)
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
	h.Token, h.Marks = p.shard.nextToken(), h.Marks.Used()&layout.UsesMask
	it.Encode(len(op.Key), h, it.Options())
	*res = Result{Flags: h.Flags, Size: h.Size, Token: h.Token}
	r.table.observers.notify(op.Key)
}
