// Package pagepool hands out pages of memory that lie outside the Go heap, and
// counts them against a limit.
//
// A page is counted first and taken later. A writer calls [Pool.TryReserve] or
// tests [Pool.Over] before it changes anything, and these also fail if the system
// has not granted the memory yet. So the writer learns of a refusal while it can
// still evict or give up, and [Pool.Take] has no error to return.
//
// Pages stay mapped for as long as their pool is reachable, also after
// [Pool.Close]. So a read of a page without a lock may give wrong bytes, but it
// never crashes.
package pagepool

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Pool is the memory of one table. Its methods are safe for concurrent use.
// All numbers in them are numbers of pages.
type Pool struct {
	spare    int64
	headroom int

	used    atomic.Int64 // taken or reserved
	limit   atomic.Int64
	ceiling atomic.Int64 // the lower of limit and granted
	granted atomic.Int64 // mapped, less spare
	refusal atomic.Pointer[error]

	mu        sync.Mutex // guards the rest
	free      []*Page    // were used before, and are resident
	trimmed   []*Page    // were used before, and were given back to the system
	regions   []*region
	fresh     []byte // the rest of the region that unused pages come from
	refusedAt time.Time
	closed    bool

	// These are offsets in bytes into the regions, laid end to end.
	mapped     int64
	taken      int64 // no page after it has ever been used
	prefaulted int64

	prefaulting bool
	prefaulter  sync.WaitGroup
}

// New returns a pool with a limit of zero.
//
// Callers may take up to spare pages more than they have checked for; the pool
// keeps that many mapped. It maps more memory only if the system would then still
// grant headroom bytes, because the Go runtime dies if it is refused memory.
func New(spare int64, headroom int) *Pool {
	p := &Pool{spare: spare, headroom: headroom}
	p.updateCeiling()
	return p
}

// updateCeiling needs the lock.
func (p *Pool) updateCeiling() {
	p.granted.Store(p.mapped/PageSize - p.spare)
	p.ceiling.Store(min(p.limit.Load(), p.granted.Load()))
}

// Used returns the pages that are taken or reserved.
func (p *Pool) Used() int64 { return p.used.Load() }

// Limit returns what SetLimit was given.
func (p *Pool) Limit() int64 { return p.limit.Load() }

// SetLimit changes the limit. It frees nothing.
func (p *Pool) SetLimit(limit int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit.Store(limit)
	p.updateCeiling()
}

// Capacity is the limit, or less while the system refuses memory.
func (p *Pool) Capacity() int64 {
	if p.Refusal() != nil {
		return p.ceiling.Load()
	}
	return p.limit.Load()
}

// Over reports whether more is used than the limit allows or the system has
// granted. The caller should then free pages for as long as MustFree says so.
func (p *Pool) Over() bool { return p.used.Load() > p.ceiling.Load() }

// Granted reports whether the system has granted all that is used.
func (p *Pool) Granted() bool { return p.grants(0) }

func (p *Pool) grants(more int64) bool { return p.used.Load()+more <= p.granted.Load() }

// TryReserve counts n pages as used, unless that would make the pool Over.
func (p *Pool) TryReserve(n int64) bool {
	for {
		used := p.used.Load()
		if used+n > p.ceiling.Load() {
			return false
		}
		if p.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// Reserve counts n pages as used, even if that makes the pool Over.
func (p *Pool) Reserve(n int64) { p.used.Add(n) }

// Unreserve gives up n reserved pages.
func (p *Pool) Unreserve(n int64) { p.used.Add(-n) }

// Take returns a page, with any content, for one that the caller has reserved.
// It panics if the spare pages are used up and the system refuses more.
func (p *Pool) Take() *Page {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.free) > 0:
		return pop(&p.free)
	case len(p.trimmed) > 0:
		return pop(&p.trimmed)
	case p.taken == p.mapped:
		if err := p.mapRegion(0); err != nil {
			panic(err)
		}
	}
	if len(p.fresh) == 0 {
		p.fresh = p.locate(p.taken)
	}
	page := (*Page)(p.fresh)
	p.fresh = p.fresh[PageSize:]
	p.taken += PageSize
	p.startPrefault()
	return page
}

// Put takes a page back.
func (p *Pool) Put(page *Page) {
	p.PutReserved(page)
	p.Unreserve(1)
}

// PutReserved takes a page back, and leaves the caller a reservation in its place.
func (p *Pool) PutReserved(page *Page) {
	p.mu.Lock()
	p.free = append(p.free, page)
	p.mu.Unlock()
}

// Resident returns the pages that are used, or are free and have not been given
// back to the system.
func (p *Pool) Resident() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.resident()
}

func (p *Pool) resident() int64 {
	return p.used.Load() + int64(len(p.free)) + max(p.prefaulted-p.taken, 0)/PageSize
}

// Trim gives the free pages beyond the limit back to the system.
func (p *Pool) Trim() {
	if p.Resident() > p.Limit() {
		p.giveUpHugePages()
		for p.trimOne() {
		}
	}
}

func (p *Pool) trimOne() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 || p.resident() <= p.limit.Load() {
		return false
	}
	page := pop(&p.free)
	discard(page[:])
	p.trimmed = append(p.trimmed, page)
	return true
}

// Close gives all memory back. No page may be in use, and Close may be called only once.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.free, p.trimmed, p.fresh = nil, nil, nil
	regions := p.regions
	p.mu.Unlock()
	p.prefaulter.Wait()
	for i, r := range regions {
		if i == 0 {
			firstRegions.Put(r)
		} else {
			discard(r.mem)
		}
	}
}

func pop(stack *[]*Page) *Page {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}
