package index

import (
	"math"
	"sync/atomic"
)

// A directory finds the leaf of a position by its top bits. Its cells are read
// without a lock.
type directory struct {
	cells []atomic.Pointer[leaf]
	shift uint
}

// minLeafCells is the least number of cells that a leaf has when its range is cut.
const minLeafCells = 16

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

// extendRange gives a leaf the range of part, which lies next to its own.
func (d *directory) extendRange(l, part *leaf) {
	d.assign(part.first, part.last, l)
	l.first, l.last = min(l.first, part.first), max(l.last, part.last)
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
	l := d.leaf(0)
	for yield(l) && l.last != math.MaxUint32 {
		l = d.leaf(l.last + 1)
	}
}

// emptierNeighbour returns nil for the only leaf.
func (d *directory) emptierNeighbour(l *leaf) *leaf {
	var best *leaf
	if l.first > 0 {
		best = d.leaf(l.first - 1)
	}
	if l.last < math.MaxUint32 {
		right := d.leaf(l.last + 1)
		if best == nil || right.count < best.count {
			best = right
		}
	}
	return best
}
