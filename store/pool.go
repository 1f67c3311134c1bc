package store

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	pageBits = 14
	pageSize = 1 << pageBits

	// pageCost is what a page counts toward a limit: itself and its bookkeeping.
	pageCost = pageSize + 64

	// Memory is mapped in regions that double from minRegion to maxRegion. The
	// first gets no huge pages, so that a store that holds little stays small.
	minRegion = 4 << 20
	maxRegion = 256 << 20
)

// A page is the unit of memory. It holds either a stretch of a log or a leaf of an index.
type page [pageSize]byte

// from returns the page from an offset on.
func (p *page) from(offset int) []byte {
	// The compiler's own test for nil would read the page's first byte, which is a cache miss.
	if p == nil {
		return nil
	}
	return p[offset:]
}

// A pool is the memory of one table, outside the Go heap.
//
// Pages stay mapped for as long as the pool is reachable, also after close, so
// reading one without a lock may give nonsense but never faults.
type pool struct {
	used  atomic.Int64 // pages in use or promised
	limit atomic.Int64 // writers make room when used is above it

	mu      sync.Mutex // guards the rest
	free    []*page    // resident
	trimmed []*page    // given back to the system
	fresh   []byte     // the part of the newest region that was never used
	regions [][]byte
	mapped  int64 // pages in regions
}

func (p *pool) over() bool { return p.used.Load() > p.limit.Load() }

// promise counts n pages as used if they fit.
func (p *pool) promise(n int64) bool {
	for {
		used := p.used.Load()
		if used+n > p.limit.Load() {
			return false
		}
		if p.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// take returns a page, with any content, that the caller has counted as used.
func (p *pool) take() *page {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.free) > 0:
		return pop(&p.free)
	case len(p.trimmed) > 0:
		return pop(&p.trimmed)
	case len(p.fresh) == 0:
		p.grow()
	}
	pg := (*page)(p.fresh)
	p.fresh = p.fresh[pageSize:]
	return pg
}

func (p *pool) grow() {
	size := min(max(p.mapped*pageSize, minRegion), maxRegion)
	// A huge page that reached past the limit would be resident but unusable.
	left := (p.limit.Load() - p.mapped) * pageSize
	huge := p.mapped > 0 && left >= minRegion/2
	if huge {
		size = min(size, left)
	}
	region, err := mapRegion(int(size))
	if err != nil {
		panic(fmt.Errorf("store: mapping %d bytes: %w", size, err))
	}
	adviseHuge(region, huge)
	runtime.AddCleanup(p, unmapRegion, region)
	p.regions = append(p.regions, region)
	p.fresh = region
	p.mapped += size / pageSize
}

func (p *pool) put(pg *page) {
	p.recycle(pg)
	p.used.Add(-1)
}

// recycle takes a page back, and leaves it counted as used.
func (p *pool) recycle(pg *page) {
	p.mu.Lock()
	p.free = append(p.free, pg)
	p.mu.Unlock()
}

// trim gives the free pages beyond the limit back to the system.
func (p *pool) trim() {
	for first := true; p.trimOne(first); first = false {
	}
}

func (p *pool) trimOne(first bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 || p.used.Load()+int64(len(p.free)) <= p.limit.Load() {
		return false
	}
	if first {
		for _, region := range p.regions {
			adviseHuge(region, false) // or the kernel would fill the gaps again
		}
	}
	pg := pop(&p.free)
	discard(pg[:])
	p.trimmed = append(p.trimmed, pg)
	return true
}

// close gives all memory back to the system. No page may be in use.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, region := range p.regions {
		discard(region)
	}
	p.free, p.trimmed, p.fresh, p.regions = nil, nil, nil, nil
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}
