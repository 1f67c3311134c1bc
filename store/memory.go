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

// refusedMemory handles a write for which the system refuses memory, and for which
// nothing more can be freed. Other replicas would accept that write, so a replica stops.
func (t *table) refusedMemory(cause error) {
	if t.replica != nil {
		t.fail(fmt.Errorf("%w for pinned keys: %w", ErrNoMemory, cause))
	}
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}
