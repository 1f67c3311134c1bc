package store

import (
	"errors"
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

var errShardFull = errors.New("one shard holds all that it can address")

// stopIfReplicated handles a write that fits the budget but gets no memory. A replica's
// peers accept that write, and it must not answer differently, so it fails. The result
// says whether it did.
func (t *table) stopIfReplicated(cause error) bool {
	if t.replica == nil || t.replica.alone {
		return false
	}
	t.fail(fmt.Errorf("%w for pinned keys: %w", ErrNoMemory, cause))
	return true
}

// reserveRoom reports whether the present key may get a value of size bytes in a new
// place. If so, it charges the budget and reserves the pages. If the answer may
// change once room has been made, it also sets needsRoom.
func (r *run) reserveRoom(keyLen, size int) bool {
	t, s := r.table, r.shard
	growth, charge := size, chargeFor(keyLen, size)
	if r.item.found() {
		charge -= chargeFor(keyLen, r.header.Size)
		if !s.onLoan(r.item) {
			growth -= r.header.Size
		}
	}
	pages := int64(max(growth, 0) / pageSize) // the rest of a page needs no reservation
	if s.usedIDs()+pages > maxShardPages-2*unreservedPages {
		t.stopIfReplicated(errShardFull)
		return false
	}
	if r.upload != nil {
		pages = 0 // it brings its own
	}
	// A transaction cannot end halfway, so it goes on in the pool's spare pages.
	if r.refusal != nil && (t.stopIfReplicated(r.refusal) || !r.inTransaction) {
		return false
	}
	charge = max(charge, 0) // a smaller value is refunded after the write
	if !t.evicts && !s.charge(charge) {
		r.needsRoom, r.wantedPages = !r.swept, 0 // something may have expired
		return false
	}
	if r.reservePages(pages) {
		return true
	}
	if !t.evicts {
		s.charge(-charge)
	}
	r.needsRoom, r.wantedPages = true, pages
	return false
}

// reservePages gives the locked shard n pages for the present write, if the pool has room.
func (r *run) reservePages(n int64) bool {
	switch {
	case n == 0:
		return !r.table.pool.Over() || r.cannotFree
	case r.reserved >= n:
		r.reserved -= n
	case !r.table.pool.TryReserve(n):
		return false
	}
	r.shard.reserved = int32(n)
	return true
}

// makeRoom prepares the next attempt at a write that needs room. No shard is locked.
func (r *run) makeRoom() {
	t := r.table
	r.endRetry()
	r.needsRoom, r.retried = false, true
	if !t.evicts {
		r.swept = t.sweep(r.now(), sweepLimit+int(r.wantedPages), nil)
	}
	if r.wantedPages > 0 {
		// Large writes wait in turn. Together, many of them could evict everything.
		t.largeWrite.Lock()
		r.holdsLargeWrite, r.reserved = true, r.wantedPages
		t.pool.Reserve(r.wantedPages)
	}
	r.cannotFree = !t.makeRoom(r.now())
	if r.cannotFree && !t.pool.Granted() {
		r.refusal = t.pool.Refusal()
	}
}

// A table that may not evict is full when the charges of its items reach its
// budget. Charges follow from keys and values alone, not from layout, so that
// replicas decide alike and any write that does not grow an item succeeds.
const (
	itemCharge = 32 // for the header and the index entry

	// minValueCharge is the room for any 64-bit number, so that a counter can always change.
	minValueCharge = 21
)

func chargeFor(keyLen, valueLen int) int64 {
	return int64(itemCharge + keyLen + max(valueLen, minValueCharge))
}

func (it item) charge() int64 { return chargeFor(len(it.Key()), it.ValueLen()) }

// refund gives back n, if that is above zero. It comes after the memory has been
// freed, since another writer may use the room at once.
func (s *shard) refund(n int64) {
	if n > 0 && !s.table.evicts {
		s.charge(-n)
	}
}

// setExtra says how many bytes that are kept outside the table count toward its
// budget. It does not test whether they fit.
func (t *table) setExtra(n int64) { t.charged.Add(n - t.extra.Swap(n)) }

// tryCharge counts n bytes toward the budget, unless they do not fit. A negative n
// gives bytes back.
func (t *table) tryCharge(n int64) bool {
	for {
		held := t.charged.Load()
		if n > 0 && held+n > t.budget.Load() {
			return false
		}
		if t.charged.CompareAndSwap(held, held+n) {
			return true
		}
	}
}

// charge adds n to what the table holds, unless that would grow it beyond its budget.
func (s *shard) charge(n int64) bool {
	if n != 0 && !s.table.tryCharge(n) {
		return false
	}
	s.charged += n
	return true
}
