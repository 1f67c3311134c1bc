package store

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/pagepool"
)

const (
	// minCacheBytes leaves a value of half the limit room beside the index.
	minCacheBytes = 256 << 10

	// maxShardBytes is half of what a shard can address, since shards fill unevenly.
	maxShardBytes = maxShardPages * pageSize / 2
	maxShards     = 1024

	// pinnedAllowance is the memory that a pinned table may use besides five
	// quarters of its budget.
	pinnedAllowance = 2 << 20
)

// A table is a sharded map of items. A [Store] has one for cache keys, and one,
// or another [Backend], for pinned keys.
type table struct {
	shards    []shard
	seed      maphash.Seed
	pool      *pagepool.Pool
	observers *observers
	replica   *Replica // if not nil, the source of time and tokens
	clock     clock.Clock
	options   layout.Options // optional fields that every item gets
	pinned    bool
	evicts    bool
	closed    atomic.Bool      // also set by a failure; operations test it under their shard's lock
	reads     *atomicHitCounts // counts the Gets of read, also for the tables that this one replaced

	// due has each shard's earliest page deadline, for those without its lock.
	due []atomic.Int64

	failure    atomic.Pointer[error]
	closing    sync.Once
	references atomic.Int32 // one until the table closes, and one for each call of retain

	maxValue atomic.Int64
	limit    atomic.Int64 // as the user gave it
	budget   atomic.Int64 // bounds charged, unless the table evicts

	resizing   sync.Mutex // serializes SetLimit
	largeWrite sync.Mutex // held by the one large write that is making room for itself

	lent          atomic.Int64 // the pages that loans and uploads hold
	charged       atomic.Int64
	extra         atomic.Int64 // the part of charged that setExtra gave
	queues        [queues]queueState
	reclaimCursor atomic.Uint32
}

type tableConfig struct {
	limit          int64
	maxValue       int
	shards         int // 0 to follow from the limit
	pinned, evicts bool
	clock          func() time.Time
}

// shardsFor chooses the number of shards. More shards mean less contention, but each
// leaves a few pages partly empty.
func shardsFor(limit int64) int {
	n := max(min(limit>>22, 16), min(limit>>23, int64(max(64, 4*runtime.GOMAXPROCS(0)))), limit>>29, 1)
	return min(1<<(bits.Len64(uint64(n))-1), maxShards)
}

func newTable(c tableConfig) (*table, error) {
	if c.shards == 0 {
		c.shards = shardsFor(c.limit)
	}
	t := &table{
		shards: make([]shard, c.shards), seed: maphash.MakeSeed(), pool: newPool(c), observers: new(observers),
		pinned: c.pinned, evicts: c.evicts, reads: new(atomicHitCounts), due: make([]atomic.Int64, c.shards),
	}
	t.references.Store(1)
	if !t.evicts {
		t.options = layout.HasDeadline // so that a touch never needs memory
	}
	t.maxValue.Store(int64(c.maxValue))
	t.clock.Init(c.clock)
	for q := range t.queues {
		t.queues[q].heads = make([]atomic.Int64, c.shards)
	}
	for i := range t.shards {
		s := &t.shards[i]
		s.table, s.number, s.due.shard, s.lastToken = t, int32(i), s, t.clock.Token(0)
		s.index.Owner = indexOwner{s}
		if t.pinned {
			s.mu.EnableFence() // its observers outlive it, so they do not come through Observe
		}
		s.publishHeadAge(probation)
		s.publishHeadAge(protected)
	}
	return t, t.SetLimit(c.limit)
}

func (t *table) hash(key []byte) hash { return hash(maphash.Bytes(t.seed, key)) }
func (t *table) shard(h hash) *shard  { return &t.shards[h.Shard()&(len(t.shards)-1)] }

func (t *table) tooLarge(size int) bool { return int64(size) > t.maxValue.Load() }

func (t *table) now() time.Duration {
	if t.replica != nil {
		return t.replica.Now()
	}
	return t.clock.Now()
}

// sizes returns the pages and the budget that a limit allows.
func (t *table) sizes(limit int64) (pages, budget int64) {
	if t.pinned {
		return (limit + limit/4 + pinnedAllowance) / pageCost, limit
	}
	// A few pages are kept spare, for two reasons. A write may take a page and leave
	// it to the next write to make room, and a move takes a page before it frees one.
	// And when a full cache is saved and loaded, its logs end at other places in their
	// pages. The extra pages for that grow with the square root of the number of logs.
	spare := max(2*min(len(t.shards), runtime.GOMAXPROCS(0)), int(2.5*math.Sqrt(float64(len(t.shards)))))
	pages = limit/pageCost - int64(spare)
	// Without eviction, holes and the ends of logs need room of their own.
	return pages, (pages - 3*int64(len(t.shards))) * pageSize * 15 / 16
}

// SetLimit changes the limit, and returns once the table is within it.
func (t *table) SetLimit(limit int64) error {
	t.resizing.Lock()
	defer t.resizing.Unlock()
	least, most := int64(1), int64(len(t.shards))*maxShardBytes
	if !t.pinned {
		least = max(minCacheBytes*int64(len(t.shards)+1)/2, 2*t.maxValue.Load())
	}
	if limit < least || limit > most {
		return fmt.Errorf("%w: %d bytes is not between %d and %d", ErrBadOption, limit, least, most)
	}
	if t.closed.Load() {
		return ErrClosed
	}
	pages, budget := t.sizes(limit)
	if t.charged.Load() > budget {
		t.sweep(t.now(), math.MaxInt, runtime.Gosched)
	}
	if held := t.charged.Load(); held > budget {
		return fmt.Errorf("%w: %d bytes is too little for items that take %d and may not be evicted", ErrNoMemory, limit, held)
	}
	t.limit.Store(limit)
	t.budget.Store(budget)
	// The limit comes down in steps, so that no writer meets more than a step's work.
	const step = 4
	for next := t.pool.Used() - step; next > pages; next = min(next, t.pool.Used()) - step {
		t.pool.SetLimit(next)
		t.makeRoom(t.now())
		runtime.Gosched()
	}
	t.pool.SetLimit(pages)
	if t.pool.Used() > pages {
		t.makeRoom(t.now())
	}
	t.pool.Trim()
	return nil
}

// flush drops every item after a delay. It replaces a flush that is still to come.
func (t *table) flush(delay time.Duration) error {
	now := t.now()
	for i := range t.shards {
		s := &t.shards[i]
		open := s.locked(func() {
			if delay > 0 {
				s.flushIfDue(now)
				s.flushAt.Store(int64(clock.DeadlineAfter(now, delay)))
			} else {
				s.clear()
			}
		})
		if !open {
			return ErrClosed
		}
	}
	if delay <= 0 {
		t.observers.notify(nil)
	}
	return nil
}

// Observe is [Store.Observe] for one table.
func (t *table) Observe(f func(key []byte)) (cancel func()) {
	for i := range t.shards {
		t.shards[i].mu.EnableFence()
	}
	return t.observers.add(f)
}

// errPanic is why a table stops when a panic interrupts the holder of a shard's lock.
var errPanic = errors.New("a panic interrupted a change, so the items may be damaged")

// fail stops the table for good: every later operation gives [Closed]. The caller
// may hold a shard's lock. Only the first cause is kept.
func (t *table) fail(cause error) {
	err := fmt.Errorf("store: stopped: %w", cause)
	t.failure.CompareAndSwap(nil, &err)
	t.closed.Store(true)
}

// err returns why the table has failed, or nil if it has not. Closing is no failure.
func (t *table) err() error {
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// close makes every later operation give [Closed]. It frees the memory, unless
// somebody has retained the table. Closing again does nothing.
func (t *table) close() {
	t.closed.Store(true)
	t.closing.Do(t.release)
}

// retain keeps the items in memory until release is called, even if the table is
// closed meanwhile. It returns false if the memory has been freed already.
func (t *table) retain() bool {
	for n := t.references.Load(); n > 0; n = t.references.Load() {
		if t.references.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (t *table) release() {
	if t.references.Add(-1) > 0 {
		return
	}
	// Taking each lock waits for the operations that began before the table closed.
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		s.resetTotals()
		s.mu.Unlock()
	}
	t.pool.Close()
}
