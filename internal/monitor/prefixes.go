package monitor

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/memcas/memcas/store"
)

// maxPrefixes is the number of prefixes that are counted one by one.
const maxPrefixes = 4096

// PrefixCounts counts the requests for the keys with one prefix.
type PrefixCounts struct {
	Prefix                    string // without the delimiter
	Gets, Hits, Sets, Deletes uint64
}

// Prefixes counts requests by the part of their key before the first Delimiter.
// As in memcached, a key without one is not counted.
type Prefixes struct {
	Delimiter byte

	mu     sync.Mutex // guards the fields below
	counts map[string]*PrefixCounts
	others PrefixCounts
}

// Record counts a batch in which every operation has its result.
func (p *Prefixes) Record(b *store.Batch) {
	const touch = store.SetTTL | store.NoValue
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range b.Ops {
		op, status := &b.Ops[i], b.Results[i].Status
		end := bytes.IndexByte(op.Key, p.Delimiter)
		switch {
		case end < 0, status == store.Denied, status == store.BadKey:
		case op.Kind == store.Incr, op.Kind == store.Decr, op.Kind == store.Get && op.Mode&touch == touch:
		case op.Kind == store.Get:
			counts := p.find(op.Key[:end])
			counts.Gets++
			if status == store.OK {
				counts.Hits++
			}
		case op.Kind == store.Delete:
			p.find(op.Key[:end]).Deletes++
		default:
			p.find(op.Key[:end]).Sets++
		}
	}
}

func (p *Prefixes) find(prefix []byte) *PrefixCounts {
	counts := p.counts[string(prefix)]
	switch {
	case counts != nil:
		return counts
	case len(p.counts) == maxPrefixes:
		return &p.others
	case p.counts == nil:
		p.counts = make(map[string]*PrefixCounts)
	}
	counts = &PrefixCounts{Prefix: string(prefix)}
	p.counts[counts.Prefix] = counts
	return counts
}

// Read returns the counts in the order of their prefixes, and the sum for the
// prefixes that came after the first maxPrefixes.
func (p *Prefixes) Read() (all []PrefixCounts, others PrefixCounts) {
	p.mu.Lock()
	for _, counts := range p.counts {
		all = append(all, *counts)
	}
	others = p.others
	p.mu.Unlock()
	slices.SortFunc(all, func(a, b PrefixCounts) int { return cmp.Compare(a.Prefix, b.Prefix) })
	return all, others
}

// Reset forgets all prefixes.
func (p *Prefixes) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts, p.others = nil, PrefixCounts{}
}
