package store

import "github.com/memcas/memcas/store/internal/prefetch"

// A batch runs in stages, so that its operations wait for memory together and
// not in turn: load all buckets, load all heads, and execute, with the values
// loading a few operations ahead.
//
// This file runs without any lock. What it reads may be out of date or half
// written, so it only decides what to prefetch, and makes a guess: where the item
// is, or that there is none. That counts only if the shard's version is the same
// later, which is why every change of the index must end by raising the version.

// window is how many operations or items are in flight at most.
const window = 32

// A probe is what is known of a key before its shard is locked.
type probe struct {
	hash    hash
	shard   *shard
	leaf    *page   // of the index, or nil
	version uint64  // of the shard, from before anything else was read
	guess   address // where the item probably is
	page    *page   // the guess's, or nil if there is none
}

func (t *table) aim(p *probe, key []byte) {
	p.hash = t.hash(key)
	p.shard, p.page = t.shard(p.hash), nil
}

func (p *probe) findLeaf() {
	p.version, p.leaf = p.shard.version.Load(), nil
	if d := p.shard.directory.Load(); d != nil {
		p.leaf = d.leaf(p.hash.position()).mem
	}
}

func prefetchBuckets(leaf *page, h hash) {
	leaf.Prefetch(int(h.bucket())*bucketSize, int(h.otherBucket())*bucketSize)
}

func prefetchHead(p *page, addr address) { p.Prefetch(addr.offset(), addr.offset()+bucketSize-1) }

// overlap starts to load the buckets and items of up to window keys.
func overlap(probes []probe) {
	for i := range probes {
		p := &probes[i]
		p.findLeaf()
		first := int(p.hash.bucket()) * bucketSize
		p.leaf.Prefetch(first, first)
	}
	// Most keys are in their first bucket, so the second is loaded only for the others.
	var others [window]*probe
	n := 0
	for i := range probes {
		if p := &probes[i]; p.leaf != nil && !p.findItem(p.hash.bucket()) {
			prefetchBuckets(p.leaf, p.hash)
			others[n] = p
			n++
		}
	}
	for _, p := range others[:n] {
		p.findItem(p.hash.otherBucket())
	}
}

// valueLead is how many operations ahead a value is loaded, and valueReach how
// much of it. The processor itself follows a longer one.
const valueLead, valueReach = 8, maxHeadLen + 4<<10

// prefetchRest starts to load what op needs besides the item's head, which has come.
func (p *probe) prefetchRest(op *Op) {
	it := p.item()
	if len(it.mem) < maxHeadLen {
		return
	}
	length := it.length()
	if op.Kind == Delete || op.Kind == Set && len(op.Value) != it.valueLen() {
		prefetch.Span(p.shard.shared.Load().infos[it.addr.page()].bytes()) // for the hole that it leaves
	} else {
		it.prefetchValue(length)
	}
}

// prefetchValue starts to load an item of this length, past the line that has come.
func (it item) prefetchValue(length int) {
	if end := min(length, len(it.mem), valueReach); end > bucketSize {
		prefetch.Span(it.mem[bucketSize:end])
	}
}

// item returns the guess, whose mem is empty if there is none.
func (p *probe) item() item { return item{p.page.From(p.guess.offset()), p.guess} }

// findItem guesses that the key's item is the first in a bucket with its tag. It
// starts to load the others too, since a wrong guess would wait for them alone.
func (p *probe) findItem(i uint8) bool {
	b := (*bucket)(p.leaf.From(int(i) * bucketSize))
	m := b.match(p.hash.tag())
	if m == 0 {
		return false
	}
	p.guess = b.address(m.first())
	p.page = p.shard.peekPage(p.guess.page())
	prefetchHead(p.page, p.guess)
	for m = m.rest(); m != 0; m = m.rest() {
		other := b.address(m.first())
		prefetchHead(p.shard.peekPage(other.page()), other)
	}
	return true
}

// peekPage is page for those without the lock, who may have a wrong id.
func (s *shard) peekPage(id pageID) *page {
	if t := s.shared.Load(); t != nil && int(id) < len(t.pages) {
		return t.pages[id].Load()
	}
	return nil
}
