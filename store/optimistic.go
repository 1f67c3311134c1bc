package store

import (
	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/layout"
)

// Most reads change nothing: they miss, or find an item whose marks already say that it
// is in use. Such a read takes no lock, and a whole batch of them writes shared memory
// only once, for the statistics. So cores can read side by side.
//
// The read copies the item while a writer may be changing it, and keeps the copy only if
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
	value := it.Decode(&r.header)
	size := r.header.Size
	if size > len(value) || r.overReadLimit(size) || r.expired() {
		return false
	}
	values := append(r.values, value[:size]...) //nolint:gocritic // kept only if no writer came between
	if !s.mu.Validate(before) {
		return false
	}
	*res = Result{State: stateOf(r.header.Marks)}
	r.giveValue(res, values)
	r.describe(res)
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
