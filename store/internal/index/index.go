// Package index maps the hashes of keys to the 32-bit addresses of their items. It
// holds no keys, and takes about 7 bytes an item.
//
// A directory leads from a hash to a leaf, which is one page. In the leaf, a key is
// in one of two buckets. Like the leaves of a B*-tree, a full leaf passes part of
// its range to a neighbour or splits, and two sparse ones merge. So the index grows
// and shrinks by one page at a time, and stays about four fifths full.
package index

import (
	"fmt"
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/memcas/memcas/store/internal/pagepool"
)

// End follows the last position.
const End = math.MaxUint32 + 1

// An Owner holds the items of an index, and gives it memory.
type Owner interface {
	// HashAt returns the hash of the key of the item at addr.
	HashAt(addr uint32) Hash
	// PrefetchKey starts to load what HashAt reads.
	PrefetchKey(addr uint32)
	// TakePage returns a page with any content.
	TakePage() *pagepool.Page
	// PutPage takes a page back.
	PutPage(*pagepool.Page)
	// HasPlenty reports whether so much memory is free that speed matters more than size.
	HasPlenty() bool
}

// An Index needs a lock around every call except Leaf. The zero value is
// empty, and is ready once it has an Owner. No address may be 0.
type Index struct {
	directory atomic.Pointer[directory] // nil until the first entry
	Owner     Owner
	leaves    int64
}

// Leaf returns the page that has the buckets of h, or nil if the index has no pages.
// Without the lock, the page may be out of date or in use for something else.
func (x *Index) Leaf(h Hash) *pagepool.Page {
	if d := x.directory.Load(); d != nil {
		return d.leaf(h.Position()).page
	}
	return nil
}

func (x *Index) leaf(h Hash) *leaf { return x.directory.Load().leaf(h.Position()) }

// Pages returns the number of pages that the index holds.
func (x *Index) Pages() int64 { return x.leaves }

// Prefetch starts to load both buckets of h.
func (x *Index) Prefetch(h Hash) {
	x.Leaf(h).Prefetch(int(h.FirstBucket())*bucketSize, int(h.SecondBucket())*bucketSize)
}

// Insert adds an entry. The Owner must already hold the item's key.
func (x *Index) Insert(h Hash, addr uint32) {
	if x.leaves == 0 {
		x.Presize(1)
	}
	l := x.leaf(h)
	for l.count >= leafFull {
		x.rebalance(l, x.Owner.HasPlenty())
		l = x.leaf(h)
	}
	// Random keys always find a slot. Keys that were picked from a listing can have
	// similar hashes, and may not.
	if unplaced := l.add(h.FirstBucket(), h.Tag(), addr); unplaced != 0 {
		x.rebalance(l, true)
		x.Insert(x.Owner.HashAt(unplaced), unplaced)
	}
}

// Update changes the address of an entry.
func (x *Index) Update(h Hash, from, to uint32) {
	b, slot := x.leaf(h).slotOf(h, from)
	b.set(slot, h.Tag(), to)
}

// Delete removes an entry.
func (x *Index) Delete(h Hash, addr uint32) {
	l := x.leaf(h)
	b, slot := l.slotOf(h, addr)
	b[slot] = 0
	l.count--
	x.mergeIfSparse(l)
}

// AddGhost remembers for a while that the key of h, which has an entry, is being evicted.
func (x *Index) AddGhost(h Hash) { x.leaf(h).bucket(h.FirstBucket()).addGhost(h.Tag()) }

// HasGhost reports whether the key of h has probably been evicted lately.
func (x *Index) HasGhost(h Hash) bool {
	return x.leaves > 0 && x.leaf(h).bucket(h.FirstBucket()).hasGhost(h.Tag())
}

// VisitLeaf visits the entries of the leaf that covers a position, in no particular
// order, and returns that leaf's last position. The index must have pages.
func (x *Index) VisitLeaf(position uint32, visit func(addr uint32)) (last uint32) {
	l := x.directory.Load().leaf(position)
	l.eachEntry(x.Owner, func(_ *Bucket, addr uint32) { visit(addr) })
	return l.last
}

// PagesFor returns about how many pages an index of so many entries holds.
func PagesFor(entries int) int { return entries / leafRoomy }

// Presize gives an index that has no pages n empty ones.
func (x *Index) Presize(n int) {
	depth := uint(bits.Len(uint(n*minLeafCells - 1)))
	d := &directory{cells: make([]atomic.Pointer[leaf], 1<<depth), shift: 32 - depth}
	for i := range n {
		l := x.newLeaf()
		l.first = uint32(i * len(d.cells) / n << d.shift)
		l.last = uint32((i+1)*len(d.cells)/n<<d.shift - 1)
		d.assign(l.first, l.last, l)
	}
	x.directory.Store(d)
}

// Shrink merges the leaf that covers a position with a neighbour, if it is sparse.
// It returns the position that follows the leaf, which may be [End].
func (x *Index) Shrink(position uint32) (next uint64) {
	if x.leaves <= 1 {
		return End
	}
	l := x.directory.Load().leaf(position)
	x.mergeIfSparse(l)
	return uint64(l.last) + 1
}

// Clear removes every entry, and gives the pages back.
func (x *Index) Clear() {
	for l := range x.directory.Swap(nil).leaves {
		x.Owner.PutPage(l.page)
	}
	x.leaves = 0
}

// Abandon is like Clear, but does not look at the pages or give them back.
func (x *Index) Abandon() {
	x.directory.Store(nil)
	x.leaves = 0
}

// Check verifies the structure, and returns the number of entries.
func (x *Index) Check() (entries int64, err error) {
	d := x.directory.Load()
	var leaves int64
	var next uint64
	for l := range d.leaves {
		count := 0
		l.eachEntry(x.Owner, func(*Bucket, uint32) { count++ })
		if count != l.count || uint64(l.first) != next || l.last < l.first {
			return 0, fmt.Errorf("the leaf at %d has %d entries, but says %d from %d to %d", next, count, l.count, l.first, l.last)
		}
		for ; next <= uint64(l.last); next += 1 << d.shift {
			if d.leaf(uint32(next)) != l {
				return 0, fmt.Errorf("position %d leads to the wrong leaf", next)
			}
		}
		leaves++
		entries += int64(count)
	}
	if leaves != x.leaves || d != nil && next != End {
		return 0, fmt.Errorf("the index has %d leaves up to position %d, but says %d", leaves, next, x.leaves)
	}
	return entries, nil
}
