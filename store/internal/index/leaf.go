package index

import (
	"math/rand/v2"

	"github.com/memcas/memcas/store/internal/pagepool"
)

// A leaf is one page of the index: a cuckoo hash table of the keys whose position
// lies in a range.
type leaf struct {
	page        *pagepool.Page
	count       int
	first, last uint32 // the range of positions
}

const (
	leafFull   = LeafSlots * 95 / 100
	leafRoomy  = LeafSlots * 84 / 100 // a neighbour below this takes over keys
	leafMerged = LeafSlots * 70 / 100 // two neighbours below this together merge

	// maxKicks is far more than random keys need below leafFull.
	maxKicks = 1000
)

func (l *leaf) bucket(i uint8) *Bucket { return BucketAt(l.page, i) }

func (l *leaf) covers(h Hash) bool { return h.Position()-l.first <= l.last-l.first }

// add enters an address in bucket i or in its other bucket. If both are full, it
// kicks entries to their other buckets. It returns 0, or an address that was left
// without a slot.
func (l *leaf) add(i uint8, tag byte, addr uint32) (unplaced uint32) {
	if l.bucket(i).add(tag, addr) {
		l.count++
		return 0
	}
	for range maxKicks {
		i = otherBucket(i, tag)
		b := l.bucket(i)
		if b.add(tag, addr) {
			l.count++
			return 0
		}
		slot := rand.IntN(bucketSlots)
		kickedTag, kickedAddr := b[slot], b.Address(slot)
		b.set(slot, tag, addr)
		tag, addr = kickedTag, kickedAddr
	}
	return addr
}

// slotOf finds the slot that holds addr.
func (l *leaf) slotOf(h Hash, addr uint32) (*Bucket, int) {
	i := h.FirstBucket()
	for range 2 {
		b := l.bucket(i)
		for m := b.Match(h.Tag()); m != 0; m = m.Rest() {
			if b.Address(m.First()) == addr {
				return b, m.First()
			}
		}
		i = otherBucket(i, h.Tag())
	}
	return nil, 0
}

// eachEntry visits the leaf's entries, and prefetches their items ahead of the visit.
func (l *leaf) eachEntry(owner Owner, visit func(b *Bucket, addr uint32)) {
	const group = 4 // buckets
	for start := 0; start < leafBuckets; start += group {
		for i := range group {
			b := l.bucket(uint8(start + i))
			for m := b.taken(); m != 0; m = m.Rest() {
				owner.PrefetchKey(b.Address(m.First()))
			}
		}
		for i := range group {
			b := l.bucket(uint8(start + i))
			for m := b.taken(); m != 0; m = m.Rest() {
				visit(b, b.Address(m.First()))
			}
		}
	}
}
