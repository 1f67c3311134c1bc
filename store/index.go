package store

import (
	"bytes"
	"math"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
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

	// minLeafCells is how finely a leaf's range can be cut.
	minLeafCells = 16
)

// A directory finds the leaf of a position by its top bits.
type directory struct {
	cells []atomic.Pointer[leaf]
	shift uint
}

func (d *directory) leaf(position uint32) *leaf {
	return d.cells[uint64(position)>>(d.shift&63)].Load()
}

func (d *directory) assign(first, last uint32, l *leaf) {
	for i := uint64(first) >> d.shift; i <= uint64(last)>>d.shift; i++ {
		d.cells[i].Store(l)
	}
}

func (d *directory) doubled() *directory {
	next := &directory{cells: make([]atomic.Pointer[leaf], 2*len(d.cells)), shift: d.shift - 1}
	for i := range next.cells {
		next.cells[i].Store(d.cells[i/2].Load())
	}
	return next
}

// leaves yields each leaf once, in order. d may be nil.
func (d *directory) leaves(yield func(*leaf) bool) {
	if d == nil {
		return
	}
	for l := d.leaf(0); yield(l) && l.last != math.MaxUint32; l = d.leaf(l.last + 1) {
	}
}

// emptierNeighbour returns nil for the only leaf.
func (d *directory) emptierNeighbour(l *leaf) *leaf {
	var best *leaf
	if l.first > 0 {
		best = d.leaf(l.first - 1)
	}
	if l.last < math.MaxUint32 {
		if right := d.leaf(l.last + 1); best == nil || right.count < best.count {
			best = right
		}
	}
	return best
}

func (l *leaf) bucket(i uint8) *bucket { return (*bucket)(l.mem.from(int(i) * bucketSize)) }

// add enters an address in bucket i or its other one, pushing entries aside if both are full.
func (l *leaf) add(i uint8, tag byte, addr address) {
	l.count++
	if l.bucket(i).add(tag, addr) {
		return
	}
	// Below leafFull a few steps find a free slot, short of a broken hash function.
	for range 100 * leafSlots {
		i = otherBucket(i, tag)
		b := l.bucket(i)
		if b.add(tag, addr) {
			return
		}
		slot := rand.IntN(bucketSlots)
		pushedTag, pushedAddr := b[slot], b.address(slot)
		b.set(slot, tag, addr)
		tag, addr = pushedTag, pushedAddr
	}
	panic("store: no room in the index")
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

// roomyLeaf returns h's leaf, once that has room for another entry.
func (s *shard) roomyLeaf(h hash) *leaf {
	if s.directory.Load() == nil {
		s.makeIndex(1)
	}
	for {
		l := s.leaf(h)
		if l.count < leafFull {
			return l
		}
		s.relieve(l)
	}
}

// makeIndex gives a shard that has no index one of n equal leaves.
func (s *shard) makeIndex(n int) {
	depth := uint(bits.Len(uint(n*minLeafCells - 1)))
	d := &directory{cells: make([]atomic.Pointer[leaf], 1<<depth), shift: 32 - depth}
	for i := range n {
		l := s.newLeaf()
		l.first = uint32(i * len(d.cells) / n << d.shift)
		l.last = uint32((i+1)*len(d.cells)/n<<d.shift - 1)
		d.assign(l.first, l.last, l)
	}
	s.directory.Store(d)
}

func (s *shard) newLeaf() *leaf {
	l := &leaf{mem: s.takePage()}
	clear(l.mem[:])
	s.leaves++
	return l
}

// relieve moves part of a full leaf's range to a neighbour or to a new leaf.
func (s *shard) relieve(l *leaf) {
	d := s.directory.Load()
	for (uint64(l.last-l.first)+1)>>d.shift < minLeafCells {
		d = d.doubled()
		s.directory.Store(d)
	}
	// Splitting costs less time and more memory, so it is the choice while memory is plenty.
	to := d.emptierNeighbour(l)
	if pool := s.table.pool; to == nil || to.count > leafRoomy || pool.used.Load() < pool.limit.Load()/4 {
		to = s.newLeaf()
		to.first, to.last = l.last, l.last
		for i := range leafBuckets {
			copy(to.bucket(uint8(i))[ghostsAt:addressesAt], l.bucket(uint8(i))[ghostsAt:])
		}
	}
	cells := int((uint64(l.last-l.first) + 1) >> d.shift)
	width := uint32(max(1, cells*(l.count-to.count)/(2*l.count))) << d.shift
	if to.first < l.first {
		d.assign(l.first, l.first+width-1, to)
		l.first += width
		to.last = l.first - 1
	} else {
		d.assign(l.last-width+1, l.last, to)
		l.last -= width
		to.first = l.last + 1
	}
	displaced := make([]scanned, 0, leafSlots/4)
	s.eachEntry(l, func(b *bucket, slot int, it item) {
		switch h := s.table.hash(it.key()); {
		case h.position() < l.first || h.position() > l.last:
			b[slot] = 0
			l.count--
			to.add(h.bucket(), h.tag(), it.addr)
		case b != l.bucket(h.bucket()):
			displaced = append(displaced, scanned{hash: h, addr: it.addr})
		}
	})
	// There may be room now in their first bucket, where lookups start.
	for _, e := range displaced {
		if b, slot := l.entry(e.hash, e.addr); l.bucket(e.hash.bucket()).add(e.hash.tag(), e.addr) {
			b[slot] = 0
		}
	}
}

// eachEntry visits a leaf's entries, fetching their items ahead of the visit.
func (s *shard) eachEntry(l *leaf, visit func(b *bucket, slot int, it item)) {
	const group = 4 // buckets
	for start := 0; start < leafBuckets; start += group {
		for i := range group {
			b := l.bucket(uint8(start + i))
			for m := b.taken(); m != 0; m = m.rest() {
				addr := b.address(m.first())
				s.page(addr.page()).prefetch(addr.offset(), addr.offset()+bucketSize/2)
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
	if l.count < leafMerged/2 && s.leaves > 1 {
		s.merge(l)
	}
}

// merge hands a sparse leaf's entries and range to a neighbour, if they fit well.
func (s *shard) merge(l *leaf) {
	d := s.directory.Load()
	to := d.emptierNeighbour(l)
	if l.count+to.count > leafMerged && l.count > 0 {
		return
	}
	for i := range leafBuckets {
		b := l.bucket(uint8(i))
		for m := b.taken(); m != 0; m = m.rest() {
			to.add(uint8(i), b[m.first()], b.address(m.first()))
		}
	}
	d.assign(l.first, l.last, to)
	to.first, to.last = min(to.first, l.first), max(to.last, l.last)
	s.table.pool.put(l.mem)
	s.leaves--
}
