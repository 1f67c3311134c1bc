package store

import (
	"unsafe"

	"github.com/memcas/memcas/store/internal/index"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/prefetch"
)

// A batch runs in stages, so that its operations wait for memory together and not
// one after the other. It loads all their buckets, then all their items' headers,
// and then executes them, while it loads the values a few operations ahead.
//
// The code in this file holds no lock. What it reads may be out of date or half
// written. So it only decides what to prefetch, and guesses where each item is, or
// that there is none. A guess counts only if the shard's version is still the same
// later. That is why every change of the index must end by raising the version.

const (
	cacheLine = 64

	// prefetchWindow is how many operations or items are loaded together.
	prefetchWindow = 32

	// prefetchDistance is how many operations ahead a value is loaded.
	prefetchDistance = 8

	// maxItemPrefetch is how much of an item is loaded. The processor follows a longer one by itself.
	maxItemPrefetch = layout.MaxHeaderLen + 4<<10

	// maxInfoPrefetch is for how many pages of an item the pageInfo is loaded.
	maxInfoPrefetch = 8
)

// A probe is what is known of a key before its shard is locked.
type probe struct {
	hash    hash
	shard   *shard
	leaf    *page   // of the index, or nil
	version uint64  // of the shard, from before anything else was read
	guess   address // where the item probably is
	page    *page   // the page of guess, or nil if there is no guess
}

// locate hashes a key and finds its shard. The probe then has no guess, so an operation
// with it searches the index under the lock.
func (t *table) locate(p *probe, key []byte) {
	p.hash = t.hash(key)
	p.shard, p.page = t.shard(p.hash), nil
}

// startProbe locates a key, and starts to load its first bucket.
func (t *table) startProbe(p *probe, key []byte) {
	h := t.hash(key)
	s := t.shard(h)
	p.hash, p.shard, p.page, p.version = h, s, nil, s.version.Load()
	p.leaf = s.index.Leaf(h)
	p.leaf.PrefetchLine(index.BucketOffset(h.FirstBucket()))
}

// guessItems is the stage after startProbe, for up to prefetchWindow probes. It reads their
// buckets, and starts to load their items' headers.
func guessItems(probes []probe) {
	// Most keys are in their first bucket, so the second is loaded only for the others.
	var others [prefetchWindow]*probe
	n := 0
	for i := range probes {
		p := &probes[i]
		if p.leaf != nil && !p.guessItem(p.hash.FirstBucket()) {
			p.leaf.PrefetchLine(index.BucketOffset(p.hash.SecondBucket()))
			others[n] = p
			n++
		}
	}
	for _, p := range others[:n] {
		p.guessItem(p.hash.SecondBucket())
	}
}

// guessItem guesses that the key's item is the first in a bucket with its tag, and
// reports whether there is one. It starts to load the headers of all with that tag,
// since after a wrong guess nothing else would overlap with the wait for them.
func (p *probe) guessItem(bucket uint8) bool {
	b := index.BucketAt(p.leaf, bucket)
	m := b.Match(p.hash.Tag())
	if m == 0 {
		return false
	}
	p.guess = address(b.Address(m.First()))
	p.page = p.shard.pageUnlocked(p.guess.page())
	p.page.Prefetch(p.guess.offset(), p.guess.offset()+cacheLine-1)
	for m = m.Rest(); m != 0; m = m.Rest() {
		other := address(b.Address(m.First()))
		p.shard.pageUnlocked(other.page()).PrefetchLine(other.offset())
	}
	return true
}

// item returns the guess. It has no bytes if there is none.
func (p *probe) item() item { return item{p.page.From(p.guess.offset()), p.guess} }

// prefetchRest starts to load what op needs besides the item's header, which has arrived.
func (p *probe) prefetchRest(op *Op) {
	it := p.item()
	if len(it.Bytes) < layout.MaxHeaderLen {
		return
	}
	size := it.ValueLen()
	if op.Kind == Delete || op.Kind == Set && len(op.Value) != size {
		p.prefetchInfos(1) // to record the hole that it leaves
		return
	}
	length := it.HeaderLen() + size
	if length > len(it.Bytes) {
		p.prefetchInfos(min(2+length/pageSize, maxInfoPrefetch)) // to find its other pages
	}
	it.prefetchValue(length)
}

// prefetchInfos starts to load the pageInfos of the guess's page and of the next numbers, n
// in all. The pages of one item often have numbers that follow each other.
func (p *probe) prefetchInfos(n int) {
	infos := p.shard.shared.Load().infos[p.guess.page():]
	n = min(n, len(infos))
	prefetch.Span(unsafe.Slice((*byte)(unsafe.Pointer(&infos[0])), n*int(unsafe.Sizeof(infos[0]))))
}

// prefetchValue starts to load an item of this length, after its first cache line.
func (it item) prefetchValue(length int) {
	if end := min(length, len(it.Bytes), maxItemPrefetch); end > cacheLine {
		prefetch.Span(it.Bytes[cacheLine:end])
	}
}

// pageUnlocked is like page, for a caller without the lock, whose id may be wrong.
func (s *shard) pageUnlocked(id pageID) *page {
	if t := s.shared.Load(); t != nil && int(id) < len(t.pages) {
		return t.pages[id].Load()
	}
	return nil
}
