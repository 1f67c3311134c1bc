package store

import (
	"fmt"

	"github.com/memcas/memcas/store/internal/pagepool"
)

// A page holds either a part of a log or a leaf of an index.
type page = pagepool.Page

const (
	pageBits = pagepool.PageBits
	pageSize = pagepool.PageSize

	// pageCost is what a page counts toward a limit: itself and its bookkeeping.
	pageCost = pageSize + 64

	// A table takes no memory from the system unless this much is left for the rest
	// of the process. Cache keys stop first, since they can be evicted.
	cacheHeadroom  = 96 << 20
	pinnedHeadroom = 24 << 20

	// unreservedPages bounds what the holder of a shard's lock takes without a
	// reservation: for the two ends of an item, for the index, and to compact.
	unreservedPages = 8
)

func newPool(c tableConfig) *pagepool.Pool {
	headroom := cacheHeadroom
	if c.pinned {
		headroom = pinnedHeadroom
	}
	return pagepool.New(unreservedPages*int64(c.shards), headroom)
}

// yieldsToRefusal decides about a write for which the system refuses memory, when
// nothing more can be freed. It reports whether the write must give up.
func (r *run) yieldsToRefusal() bool {
	replica := r.table.replica
	if replica != nil && !replica.alone {
		// Its peers accept the write, and it must not answer differently.
		r.table.fail(fmt.Errorf("%w for pinned keys: %w", ErrNoMemory, r.refusal))
		return true
	}
	return !r.inTransaction // a transaction cannot end halfway, so it uses the spare pages
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}

// reserveRoom decides whether the key's value may take size bytes in a new place, and
// if so, charges for it. It refuses with short set if room has to be made first.
func (r *run) reserveRoom(keyLen, size int) bool {
	t, s := r.table, r.shard
	growth, charge := size, chargeFor(keyLen, size)
	if r.item.found() {
		charge -= chargeFor(keyLen, r.header.size)
		if !s.onLoan(r.item) {
			growth -= r.header.size
		}
	}
	pages := int64(max(growth, 0) / pageSize)
	if s.usedIDs()+pages > maxShardPages-16 {
		return false
	}
	if r.upload != nil {
		pages = 0 // it brings its own
	}
	if r.refusal != nil && r.yieldsToRefusal() {
		return false
	}
	charge = max(charge, 0)
	if !t.evicts && !s.charge(charge) { // see refund
		r.needsRoom, r.wantedPages = !r.swept, 0 // something may have expired
		return false
	}
	switch {
	case pages == 0 && (!t.pool.Over() || r.cannotFree):
	case pages > 0 && r.reserved >= pages:
		s.reserved, r.reserved = int32(pages), r.reserved-pages
	case pages > 0 && t.pool.TryReserve(pages):
		s.reserved = int32(pages)
	default:
		if !t.evicts {
			s.charge(-charge)
		}
		r.needsRoom, r.wantedPages = true, pages
		return false
	}
	return true
}

func (r *run) makeRoom() {
	t := r.table
	r.endRetry()
	r.needsRoom, r.retried = false, true
	if !t.evicts {
		r.swept = t.sweep(r.now(), sweepLimit+int(r.wantedPages), nil)
	}
	if r.wantedPages > 0 {
		// One at a time, or many large writes would evict everything between them.
		t.largeWrite.Lock()
		r.holdsLargeWrite, r.reserved = true, r.wantedPages
		t.pool.Reserve(r.wantedPages)
	}
	r.cannotFree = !t.makeRoom(r.now())
	if r.cannotFree && !t.pool.Granted() {
		r.refusal = t.pool.Refusal()
	}
}
