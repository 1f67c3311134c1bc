package store

import (
	"math"
	"math/bits"
	"sync/atomic"
)

// A directory finds the leaf of a position by its top bits.
type directory struct {
	cells []atomic.Pointer[leaf]
	shift uint
}

func (d *directory) leaf(position uint32) *leaf {
	return d.cells[uint64(position)>>(d.shift&63)].Load()
}

// width returns how many cells lead to a leaf.
func (d *directory) width(l *leaf) int { return int((uint64(l.last-l.first) + 1) >> d.shift) }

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

// An entry is an item's hash and address.
type entry struct {
	hash      hash
	addr      address
	displaced bool // it is in its second bucket
}

// relieve moves part of a leaf's range to a new leaf or, if it may share, to a neighbour.
func (s *shard) relieve(l *leaf, mayShare bool) {
	d := s.directory.Load()
	for d.width(l) < minLeafCells {
		d = d.doubled()
		s.directory.Store(d)
	}
	// On the stack, this would stay with every goroutine that ever came here.
	scratch, ok := s.table.scratch.Get().(*[leafSlots]entry)
	if !ok {
		scratch = new([leafSlots]entry)
	}
	defer s.table.scratch.Put(scratch)
	entries := scratch[:0]
	s.eachEntry(l, func(b *bucket, _ int, it item) {
		h := s.table.hash(it.key())
		entries = append(entries, entry{h, it.addr, b != l.bucket(h.bucket())})
	})

	// Splitting costs less time and more memory, so it is the choice while memory is plenty.
	pool := s.table.pool
	if !mayShare || pool.Used() < pool.Limit()/4 || !d.share(l, entries) {
		to := s.newLeaf()
		for i := range leafBuckets {
			copy(to.bucket(uint8(i))[ghostsAt:addressesAt], l.bucket(uint8(i))[ghostsAt:])
		}
		to.first, to.last = l.last+1-uint32(d.width(l)/2)<<d.shift, l.last
		l.last = to.first - 1
		d.assign(to.first, to.last, to)
	}

	leaving := entries[:0]
	for _, e := range entries {
		stays := l.covers(e.hash)
		if stays && !e.displaced {
			continue
		}
		b, slot := l.entry(e.hash, e.addr)
		if !stays {
			b[slot] = 0
			l.count--
			leaving = append(leaving, e)
		} else if l.bucket(e.hash.bucket()).add(e.hash.tag(), e.addr) {
			b[slot] = 0 // back in its first bucket, where lookups start
		}
	}
	for _, e := range leaving {
		s.index(e.hash, e.addr)
	}
}

// share gives part of a leaf's range to a neighbour, if that evens them out.
// The caller moves the entries.
func (d *directory) share(l *leaf, entries []entry) bool {
	to := d.emptierNeighbour(l)
	if to == nil || to.count > leafRoomy {
		return false
	}
	span := uint32(max(1, d.width(l)*(l.count-to.count)/(2*l.count))) << d.shift
	part, rest := *l, *l
	if to.first < l.first {
		part.last, rest.first = l.first+span-1, l.first+span
	} else {
		part.first, rest.last = l.last-span+1, l.last-span
	}
	// Keys need not be spread evenly: they may arrive in the order of a listing.
	moving := 0
	for _, e := range entries {
		if part.covers(e.hash) {
			moving++
		}
	}
	if moving < leafSlots/64 || to.count+moving >= leafFull {
		return false
	}
	l.first, l.last = rest.first, rest.last
	d.annex(to, &part)
	return true
}

// annex extends a leaf's range by an adjacent one.
func (d *directory) annex(to, part *leaf) {
	d.assign(part.first, part.last, to)
	to.first, to.last = min(to.first, part.first), max(to.last, part.last)
}

// merge hands a sparse leaf's entries and range to a neighbour, if they fit well.
func (s *shard) merge(l *leaf) {
	d := s.directory.Load()
	to := d.emptierNeighbour(l)
	if l.count+to.count > leafMerged && l.count > 0 {
		return
	}
	d.annex(to, l)
	var homeless []address
	for i := range leafBuckets {
		b := l.bucket(uint8(i))
		for m := b.taken(); m != 0; m = m.rest() {
			if addr := to.add(uint8(i), b[m.first()], b.address(m.first())); addr != 0 {
				homeless = append(homeless, addr)
			}
		}
	}
	s.table.pool.Put(l.mem)
	s.leaves--
	for _, addr := range homeless {
		s.index(s.table.hash(s.item(addr).key()), addr)
	}
	s.version.Add(1)
}
