package index

import "sync"

// An entry is an item's hash and address.
type entry struct {
	hash      Hash
	addr      uint32
	displaced bool // it is in its second bucket
}

// scratch keeps the lists of entries off the stack, where one would stay with
// every goroutine that ever split a leaf.
var scratch = sync.Pool{New: func() any { return new([LeafSlots]entry) }}

func (x *Index) newLeaf() *leaf {
	l := &leaf{page: x.Owner.TakePage()}
	clear(l.page[:])
	x.leaves++
	return l
}

// rebalance moves part of a leaf's range to a neighbour or to a new leaf. A new leaf
// costs less time and more memory. With mustSplit, it is the only choice.
func (x *Index) rebalance(l *leaf, mustSplit bool) {
	d := x.directory.Load()
	for d.width(l) < minLeafCells {
		d = d.doubled()
		x.directory.Store(d)
	}
	buf, _ := scratch.Get().(*[LeafSlots]entry)
	defer scratch.Put(buf)
	entries := buf[:0]
	l.eachEntry(x.Owner, func(b *Bucket, addr uint32) {
		h := x.Owner.HashAt(addr)
		entries = append(entries, entry{h, addr, b != l.bucket(h.FirstBucket())})
	})
	if mustSplit || !d.shareRange(l, entries) {
		x.splitRange(d, l)
	}

	leaving := entries[:0]
	for _, e := range entries {
		stays := l.covers(e.hash)
		if stays && !e.displaced {
			continue
		}
		b, slot := l.slotOf(e.hash, e.addr)
		if !stays {
			b[slot] = 0
			l.count--
			leaving = append(leaving, e)
		} else if l.bucket(e.hash.FirstBucket()).add(e.hash.Tag(), e.addr) {
			b[slot] = 0 // it is back in its first bucket, where lookups start
		}
	}
	for _, e := range leaving {
		x.Insert(e.hash, e.addr)
	}
}

// splitRange gives half of a leaf's range to a new leaf. The caller moves the entries.
func (x *Index) splitRange(d *directory, l *leaf) {
	to := x.newLeaf()
	for i := range leafBuckets {
		copy(to.bucket(uint8(i))[ghostsAt:addressesAt], l.bucket(uint8(i))[ghostsAt:])
	}
	to.first, to.last = l.last+1-uint32(d.width(l)/2)<<d.shift, l.last
	l.last = to.first - 1
	d.assign(to.first, to.last, to)
}

// shareRange gives part of a leaf's range to a neighbour, if that evens them out,
// and reports whether it did. The caller moves the entries.
func (d *directory) shareRange(l *leaf, entries []entry) bool {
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
	if moving < LeafSlots/64 || to.count+moving >= leafFull {
		return false
	}
	l.first, l.last = rest.first, rest.last
	d.extendRange(to, &part)
	return true
}

func (x *Index) mergeIfSparse(l *leaf) {
	if l.count < leafMerged/2 && x.leaves > 1 {
		x.merge(l)
	}
}

// merge hands a leaf's entries and range to a neighbour, if they fit well.
func (x *Index) merge(l *leaf) {
	d := x.directory.Load()
	to := d.emptierNeighbour(l)
	if l.count+to.count > leafMerged && l.count > 0 {
		return
	}
	d.extendRange(to, l)
	var unplaced []uint32
	for i := range leafBuckets {
		b := l.bucket(uint8(i))
		for m := b.taken(); m != 0; m = m.Rest() {
			if addr := to.add(uint8(i), b[m.First()], b.Address(m.First())); addr != 0 {
				unplaced = append(unplaced, addr)
			}
		}
	}
	x.Owner.PutPage(l.page)
	x.leaves--
	for _, addr := range unplaced {
		x.Insert(x.Owner.HashAt(addr), addr)
	}
}
