package pagepool

import (
	"fmt"
	"runtime"
	"sync"
	"time"
)

const (
	hugePageSize = 2 << 20

	// Memory is mapped in regions that double from minRegion to maxRegion. The
	// first gets no huge pages, so that a store that holds little stays small.
	minRegion = 4 << 20
	maxRegion = 256 << 20

	// retryAfter is how long the system is left alone after it has refused memory.
	retryAfter = time.Second
)

// A region is one mapping. It is unmapped when it is no longer reachable.
type region struct {
	mem  []byte
	huge bool
}

// firstRegions keeps the first regions of closed pools until the next garbage
// collections, so that making many small pools in turn needs no system calls.
var firstRegions sync.Pool

// Refusal returns the system's error if it refused the last request for memory.
func (p *Pool) Refusal() error {
	if err := p.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

// MustFree asks the system for all that is used, and reports whether pages must be
// freed: because the system refuses, or because more is used than the limit allows.
func (p *Pool) MustFree() bool { return !p.Prepare(0) || p.Used() > p.Limit() }

// Prepare asks the system for n pages more than are used, and reports whether it has granted them.
func (p *Pool) Prepare(n int64) bool {
	if p.grants(n) {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.grants(n) {
		if !p.tryMapRegion() {
			return false
		}
	}
	return true
}

// tryMapRegion adds a region, unless the system refuses or has just refused.
func (p *Pool) tryMapRegion() bool {
	if p.closed || p.Refusal() != nil && time.Since(p.refusedAt) < retryAfter {
		return false
	}
	headroom := p.headroom
	if p.granted.Load() <= 0 {
		headroom = 0 // or a pool could hold nothing at all
	}
	if err := p.mapRegion(headroom); err != nil {
		p.refusal.Store(&err)
		p.refusedAt = time.Now()
		return false
	}
	p.refusal.Store(nil)
	return true
}

// mapRegion adds a region. If the system refuses the usual size, it tries smaller ones.
func (p *Pool) mapRegion(headroom int) error {
	if p.mapped == 0 {
		if r, ok := firstRegions.Get().(*region); ok {
			p.addRegion(r)
			return nil
		}
	}
	// A huge page that reached past the limit would be resident but unusable.
	size := min(p.mapped, maxRegion, p.limit.Load()*PageSize-p.mapped) &^ (hugePageSize - 1)
	huge := size > 0
	if !huge {
		size = minRegion
	}
	mem, err := mapMemory(int(size), headroom)
	for err != nil && size > minRegion {
		size = size / 2 &^ (hugePageSize - 1)
		mem, err = mapMemory(int(size), headroom)
	}
	if err != nil {
		return fmt.Errorf("the system refuses more than %d MiB: %w", p.mapped>>20, err)
	}
	adviseHuge(mem, huge)
	r := &region{mem, huge}
	runtime.AddCleanup(r, unmapMemory, mem)
	p.addRegion(r)
	return nil
}

func (p *Pool) addRegion(r *region) {
	p.regions = append(p.regions, r)
	p.mapped += int64(len(r.mem))
	p.updateCeiling()
}

// locate returns the memory from a mapped offset to the end of its region.
func (p *Pool) locate(offset int64) []byte {
	i, start := len(p.regions), p.mapped
	for start > offset {
		i--
		start -= int64(len(p.regions[i].mem))
	}
	return p.regions[i].mem[offset-start:]
}

// giveUpHugePages discards what was never used, and keeps the kernel from filling
// the gaps that trimming leaves with huge pages.
func (p *Pool) giveUpHugePages() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.regions {
		if r.huge {
			r.huge = false
			adviseHuge(r.mem, false)
		}
	}
	for offset := p.taken; offset < p.mapped; {
		unused := p.locate(offset)
		discard(unused)
		offset += int64(len(unused))
	}
	p.prefaulted = 0
}
