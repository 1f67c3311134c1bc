package pagepool

// The first touch of a huge page makes the kernel clear 2 MiB. In a virtual
// machine that can take 4 ms, and a writer would hold its shard's lock meanwhile.
// So while a pool grows, a goroutine faults the next huge pages in ahead of the
// writers. Huge pages lie within the limit, so that costs no memory beyond it.

// maxLead bounds how far ahead of the writers pages are faulted in.
const maxLead = 8 << 20

// firstUntouched returns the offset of the first huge page that nobody has touched.
func (p *Pool) firstUntouched() int64 {
	return max(p.prefaulted, minRegion, (p.taken+hugePageSize-1)&^(hugePageSize-1))
}

// needsPrefault reports whether the writers are near the end of what is faulted
// in. The lead grows with the pool, so that a small pool stays small.
func (p *Pool) needsPrefault() bool {
	next := p.firstUntouched()
	return canPrefault && next < p.taken+min(p.taken/4, maxLead) && next+hugePageSize <= p.limit.Load()*PageSize
}

// startPrefault needs the lock. The goroutine ends as soon as it is far enough ahead.
func (p *Pool) startPrefault() {
	if !p.prefaulting && p.needsPrefault() && p.Refusal() == nil {
		p.prefaulting = true
		p.prefaulter.Go(func() {
			for mem := p.nextHugePage(); mem != nil; mem = p.nextHugePage() {
				prefault(mem)
			}
		})
	}
}

// nextHugePage returns the memory to fault in next, or nil if the goroutine must end.
func (p *Pool) nextHugePage() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := p.firstUntouched()
	if p.closed || !p.needsPrefault() || next == p.mapped && !p.tryMapRegion() {
		p.prefaulting = false
		return nil
	}
	p.prefaulted = next + hugePageSize
	return p.locate(next)[:hugePageSize]
}
