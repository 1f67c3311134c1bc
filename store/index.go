package store

import (
	"bytes"
	"math/rand/v2"
)

// A leaf is one page of a shard's index: a cuckoo hash table of the keys whose
// position lies in a range. Like the leaves of a B*-tree, a full one passes part
// of its range to a neighbour or splits, and two sparse ones merge. So the index
// grows and shrinks by a page at a time, and stays about four fifths full.
type leaf struct {
	mem         *page
	count       int
	first, last uint32 // the range of positions
}

const (
	leafFull   = leafSlots * 95 / 100
	leafRoomy  = leafSlots * 84 / 100 // a neighbour below this takes over keys
	leafMerged = leafSlots * 70 / 100 // two neighbours below this together merge

	// maxPushes is far more than random keys need below leafFull.
	maxPushes = 1000

	// minLeafCells is how finely a leaf's range can be cut.
	minLeafCells = 16
)

func (l *leaf) bucket(i uint8) *bucket { return (*bucket)(l.mem.From(int(i) * bucketSize)) }

func (l *leaf) covers(h hash) bool { return h.position()-l.first <= l.last-l.first }

// add enters an address in bucket i or its other one, pushing entries aside if
// both are full. It returns 0, or an address that was left without a slot.
func (l *leaf) add(i uint8, tag byte, addr address) address {
	if l.bucket(i).add(tag, addr) {
		l.count++
		return 0
	}
	for range maxPushes {
		i = otherBucket(i, tag)
		b := l.bucket(i)
		if b.add(tag, addr) {
			l.count++
			return 0
		}
		slot := rand.IntN(bucketSlots)
		pushedTag, pushedAddr := b[slot], b.address(slot)
		b.set(slot, tag, addr)
		tag, addr = pushedTag, pushedAddr
	}
	return addr
}

// entry finds the slot that holds addr.
func (l *leaf) entry(h hash, addr address) (*bucket, int) {
	for i, side := h.bucket(), 0; side < 2; i, side = otherBucket(i, h.tag()), side+1 {
		b := l.bucket(i)
		for m := b.match(h.tag()); m != 0; m = m.rest() {
			if b.address(m.first()) == addr {
				return b, m.first()
			}
		}
	}
	return nil, 0
}

// find returns the item with this key, expired or not.
func (s *shard) find(h hash, key []byte) item {
	d := s.directory.Load()
	if d == nil {
		return item{}
	}
	l, tag := d.leaf(h.position()), h.tag()
	for i, side := h.bucket(), 0; side < 2; i, side = otherBucket(i, tag), side+1 {
		b := l.bucket(i)
		for m := b.match(tag); m != 0; m = m.rest() {
			if it := s.item(b.address(m.first())); bytes.Equal(it.key(), key) {
				return it
			}
		}
	}
	return item{}
}

func (s *shard) leaf(h hash) *leaf { return s.directory.Load().leaf(h.position()) }

// index gives the item at addr an entry.
func (s *shard) index(h hash, addr address) {
	if s.directory.Load() == nil {
		s.makeIndex(1)
	}
	l := s.leaf(h)
	for ; l.count >= leafFull; l = s.leaf(h) {
		s.relieve(l, true)
	}
	if homeless := l.add(h.bucket(), h.tag(), addr); homeless != 0 {
		s.rehouse(homeless)
	}
}

// rehouse splits the leaf that had no slot for an entry. Random keys never need
// that, but keys chosen from a listing can crowd into a few buckets.
func (s *shard) rehouse(addr address) {
	h := s.table.hash(s.item(addr).key())
	s.relieve(s.leaf(h), false)
	s.index(h, addr)
}

// eachEntry visits a leaf's entries, fetching their items ahead of the visit.
func (s *shard) eachEntry(l *leaf, visit func(b *bucket, slot int, it item)) {
	const group = 4 // buckets
	for start := 0; start < leafBuckets; start += group {
		for i := range group {
			b := l.bucket(uint8(start + i))
			for m := b.taken(); m != 0; m = m.rest() {
				addr := b.address(m.first())
				s.page(addr.page()).Prefetch(addr.offset(), addr.offset()+bucketSize/2)
			}
		}
		for i := range group {
			b := l.bucket(uint8(start + i))
			for m := b.taken(); m != 0; m = m.rest() {
				visit(b, m.first(), s.item(b.address(m.first())))
			}
		}
	}
}

// repoint makes the entry of the item at from lead to another address.
func (s *shard) repoint(h hash, from, to address) {
	b, slot := s.leaf(h).entry(h, from)
	b.set(slot, h.tag(), to)
	s.version.Add(1)
}

// unindex removes the entry of the item at addr.
func (s *shard) unindex(h hash, addr address) {
	l := s.leaf(h)
	b, slot := l.entry(h, addr)
	b[slot] = 0
	l.count--
	s.mergeIfSparse(l)
}

func (s *shard) mergeIfSparse(l *leaf) {
	if l.count < leafMerged/2 && s.leaves > 1 {
		s.merge(l)
	}
}
