package store

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/prefetch"
)

// A pageID names one of a shard's log pages. 0 is no page.
type pageID uint32

// An address is a page and an offset in it. 0 is no address.
type address uint32

const maxShardPages = 1 << (32 - pageBits)

func (id pageID) at(offset int) address { return address(id)<<pageBits | address(offset) }
func (a address) page() pageID          { return pageID(a >> pageBits) }
func (a address) offset() int           { return int(a % pageSize) }

// A queue names one of a shard's two logs. New items start on probation, and
// those that prove useful move to the protected log.
type queue uint8

const (
	probation queue = iota
	protected
	queues
)

// A log is a list of pages, oldest first. Items are written end to end at its
// tail, across page boundaries, so no size of value wastes space.
type log struct{ head, tail pageID }

// pageInfo describes a log page. A page is freed as soon as live is 0, wherever
// in the log it is.
type pageInfo struct {
	sequence   int64          // how many pages had joined its queue when it did, in all shards
	due        clock.Deadline // no item that starts here expires sooner
	dueSlot    int32          // its place in the shard's dueHeap, unless due is never
	prev, next pageID
	spill      address // the live item that runs in from prev, if any
	loans      uint32  // how many loans hold it; it is not reused before they end
	itemBytes  uint32  // the whole length of all items with a part here
	live       uint16  // the bytes here that belong to items
	first, end uint16  // items and holes that start here lie between these offsets
	queue      queue
	dueIsExact bool // an item that starts here expires at due; false if unknown
}

// A pageTable lets a goroutine without the lock find a shard's pages. It may
// prefetch the infos, but must not read them.
type pageTable struct {
	pages []atomic.Pointer[page]
	infos []pageInfo
}

func (s *shard) page(id pageID) *page { return s.pages[id].Load() }

func (s *shard) item(addr address) item {
	return item{s.page(addr.page()).From(addr.offset()), addr}
}

// usedIDs counts the pages in the logs, and those that only loans still hold.
func (s *shard) usedIDs() int64 { return int64(max(len(s.infos)-1, 0) - len(s.freeIDs)) }

func (s *shard) takePage() *page {
	pg := s.table.pool.Take()
	if s.reserved > 0 {
		s.reserved--
	} else {
		s.table.pool.Reserve(1)
	}
	return pg
}

func (s *shard) newPageID() pageID {
	if len(s.freeIDs) > 0 {
		return pop(&s.freeIDs)
	}
	id := max(len(s.infos), 1)
	if id >= len(s.pages) {
		// Room for the shard's share of the limit costs nothing until it is
		// used, and saves copying while the table fills.
		share := int(s.table.pool.Limit()) / len(s.table.shards)
		n := min(max(id+id/2, min(share+share/8, 64*id))+8, maxShardPages)
		pages := make([]atomic.Pointer[page], n)
		for i := range s.pages {
			pages[i].Store(s.pages[i].Load())
		}
		s.pages = pages
		s.infos = append(make([]pageInfo, 0, n), s.infos...)
		s.shared.Store(&pageTable{pages, s.infos[:n]})
	}
	s.infos = s.infos[:id+1]
	return pageID(id)
}

// addPage adds a page to a log, as an empty one.
func (s *shard) addPage(q queue, pg *page) *pageInfo {
	id, l := s.newPageID(), &s.logs[q]
	s.pages[id].Store(pg)
	s.infos[id] = pageInfo{prev: l.tail, queue: q, sequence: s.table.queues[q].lastSequence.Add(1)}
	if l.tail == 0 {
		l.head = id
		s.publishHeadAge(q)
	} else {
		s.infos[l.tail].next = id
	}
	l.tail = id
	s.logPages++
	s.addedPage = true
	s.table.queues[q].pages.Add(1)
	return &s.infos[id]
}

func (s *shard) freePage(id pageID) {
	p := &s.infos[id]
	l := &s.logs[p.queue]
	if p.prev == 0 {
		l.head = p.next
		s.publishHeadAge(p.queue)
	} else {
		s.infos[p.prev].next = p.next
	}
	if p.next == 0 {
		l.tail = p.prev
	} else {
		s.infos[p.next].prev = p.prev
	}
	if s.evacuating == id {
		s.evacuating = 0
	}
	s.setDue(id, clock.Never)
	s.logPages--
	s.table.queues[p.queue].pages.Add(-1)
	*p = pageInfo{loans: p.loans}
	if p.loans > 0 {
		return // see endLoan
	}
	s.freeIDs = append(s.freeIDs, id)
	if s.keepFreedPages {
		s.reserved++
		s.table.pool.PutReserved(s.page(id))
	} else {
		s.table.pool.Put(s.page(id))
	}
}

// publishHeadAge lets other shards' writers see how old a log's head is.
func (s *shard) publishHeadAge(q queue) {
	sequence := int64(math.MaxInt64)
	if head := s.logs[q].head; head != 0 {
		sequence = s.infos[head].sequence
	}
	s.table.queues[q].heads[s.number].Store(sequence)
}

// A draft is an item at the tail of a log whose value is being written.
type draft struct {
	addr   address
	length uint32
	queue  queue
}

// beginItem writes an item's header. Exactly h.size bytes must follow through writeValue.
func (s *shard) beginItem(q queue, key []byte, h *layout.Header) draft {
	options := h.Options() | s.table.options
	n := layout.HeaderLen(len(key), options)
	l := &s.logs[q]
	if l.tail == 0 || l.tail == s.evacuating || int(s.infos[l.tail].end)+n > pageSize {
		s.addPage(q, s.takePage())
	}
	p := &s.infos[l.tail]
	d := draft{l.tail.at(int(p.end)), uint32(n + h.Size), q}
	it := s.item(d.addr)
	copy(it.Bytes[layout.FixedHeaderSize:], key)
	it.Encode(len(key), h, options)
	p.end += uint16(n)
	p.live += uint16(n)
	p.itemBytes += d.length
	s.bytes += int64(d.length)
	s.lowerDue(l.tail, h.Deadline)
	if d.length > pageSize {
		// A long item's age counts from its last page. Otherwise it would be old at once.
		p.sequence = s.table.queues[q].lastSequence.Load() + int64(d.length/pageSize)
		s.publishHeadAge(q)
	}
	return d
}

// maxTailPrefetch is how far ahead of a log's tail is loaded at most.
const maxTailPrefetch = 1 << 10

func (s *shard) writeValue(d draft, data []byte) {
	l := &s.logs[d.queue]
	for len(data) > 0 {
		if s.infos[l.tail].end == pageSize {
			added := s.addPage(d.queue, s.takePage())
			added.spill, added.itemBytes = d.addr, d.length
		}
		p := &s.infos[l.tail]
		room := s.page(l.tail).From(int(p.end))
		n := copy(room, data)
		// There are too many tails for the processor to predict, so load the next write's place.
		prefetch.Span(room[n:min(len(room), n+min(int(d.length), maxTailPrefetch)+cacheLine)])
		p.end += uint16(n)
		p.live += uint16(n)
		if p.spill == d.addr {
			p.first = p.end
		}
		data = data[n:]
	}
}

// freeItem gives up an item's space. If into is not nil, the value is copied
// there on the way, so that moving a value of any size needs only a page or two.
func (s *shard) freeItem(it item, into *draft) {
	length, skip := it.Length(), it.HeaderLen()
	s.bytes -= int64(length)
	id, offset := it.addr.page(), it.addr.offset()
	s.infos[id].dueIsExact = false
	it.MakeHole(min(length, pageSize-offset))
	for left := length; left > 0; offset, skip = 0, 0 {
		n := min(left, pageSize-offset)
		if into != nil {
			s.writeValue(*into, s.page(id).From(offset)[skip:n])
		}
		p := &s.infos[id]
		if left < length {
			p.spill = 0
		}
		left -= n
		p.live -= uint16(n)
		p.itemBytes -= uint32(length)
		next := p.next
		if p.live == 0 {
			s.freePage(id)
		}
		id = next
	}
}

// appendValue appends the first size bytes of an item's value to dst.
func (s *shard) appendValue(dst []byte, it item, size int) []byte {
	part := it.Bytes[it.HeaderLen():]
	if size <= len(part) {
		return append(dst, part[:size]...)
	}
	dst = slices.Grow(dst, size)
	for id := it.addr.page(); size > len(part); part = s.page(id)[:] {
		dst = append(dst, part...)
		size -= len(part)
		id = s.infos[id].next
	}
	return append(dst, part[:size]...)
}

// overwriteSpill replaces the part of a value that runs on beyond the page id.
func (s *shard) overwriteSpill(id pageID, part []byte) {
	for len(part) > 0 {
		id = s.infos[id].next
		part = part[copy(s.page(id)[:], part):]
	}
}

// maxPageItems is the most items that can have a part in one page.
const maxPageItems = pageSize/(layout.FixedHeaderSize+1) + 1

// itemsStartingIn appends the addresses of the items that start in a page.
func (s *shard) itemsStartingIn(list []address, id pageID) []address {
	p, pg := &s.infos[id], s.page(id)
	// Each header tells where the next one is, so in a cold page the walk would wait
	// for memory at every item. Unless items are few, it is cheaper to fetch it all.
	if s.bytes < s.items*(pageSize/16) {
		prefetch.Span(pg[p.first:p.end])
	}
	for offset := int(p.first); offset < int(p.end); {
		it := item{Bytes: pg[offset:]}
		if it.IsHole() {
			offset += it.HoleLen()
			continue
		}
		list = append(list, id.at(offset))
		offset += it.Length()
	}
	return list
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}
