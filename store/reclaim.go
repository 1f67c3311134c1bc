package store

import (
	"math"
	"sync/atomic"
	"time"
)

// Space comes from three sources, in this order: expired items, holes, and
// eviction. Eviction is S3-FIFO, across all shards: an item that reaches the head
// of probation unused is evicted and leaves a ghost, a used one moves to the
// protected log, and there each use buys another round. A key that returns while
// its ghost lasts skips probation.

const (
	// probationShare is the inverse of the share of memory that probation keeps.
	probationShare = 10

	// moveLimit bounds the pages' worth of items that are spared from one log
	// in order to free one page.
	moveLimit = 6

	// sweepLimit bounds the pages that are swept in order to free one.
	sweepLimit = 12

	// cheapGain is the gain at which a page is worth compacting however few holes there are.
	cheapGain = 0.25

	// compactSamples is how many pages compete to be compacted.
	compactSamples = 48

	// compactReach bounds the search for them. In a shard that was once much
	// larger, most page ids are unused.
	compactReach = 8192
)

// queueState describes one queue across all shards.
type queueState struct {
	pages atomic.Int64
	born  atomic.Int64   // counts the pages that ever joined
	heads []atomic.Int64 // by shard: when its head page joined, or MaxInt64
}

// oldest returns the shard with the oldest head, or -1, and how many pages have joined since.
func (q *queueState) oldest() (shard int, age int64) {
	shard, born := -1, int64(math.MaxInt64)
	for i := range q.heads {
		if b := q.heads[i].Load(); b < born {
			shard, born = i, b
		}
	}
	return shard, q.born.Load() - born
}

// makeRoom gets memory from the system and frees pages until the pool is no longer
// over, and reports whether it could. The caller holds no shard's lock.
func (t *table) makeRoom(now time.Duration) bool {
	for t.pool.Over() {
		freed := t.pool.Grow() || t.tidy(now) || t.evicts && t.evict(now)
		if !freed {
			return false
		}
	}
	return true
}

// tidy tries to free a page without evicting. It stays with a shard for as long
// as that pays.
func (t *table) tidy(now time.Duration) (freed bool) {
	tries := len(t.shards)
	if t.evicts {
		tries = min(tries, 2)
	}
	// The cursor is read once, or other writers would make this one skip shards.
	for next := t.tidyCursor.Load(); tries > 0; tries-- {
		s := &t.shards[next%uint32(len(t.shards))]
		if s.locked(func() { freed = s.tidy(now) }); freed {
			return true
		}
		next++
		t.tidyCursor.Store(next)
	}
	return false
}

func (s *shard) heldPages() int64 { return s.logPages + s.index.Pages() }

// waste returns the bytes in holes, short of what the ends of the logs leave unused.
func (s *shard) waste() int64 { return (s.logPages-2*int64(queues))*pageSize - s.bytes }

func (s *shard) tidy(now time.Duration) bool {
	held := s.heldPages()
	s.tick(now)
	s.flushIfDue(now)
	for n := 0; n < sweepLimit && s.heldPages() >= held; n++ {
		id := s.sweepNext(now)
		if id == 0 {
			break
		}
		if s.gain(id) >= cheapGain {
			s.compact(id)
		}
	}
	for n := 0; n < moveLimit && s.heldPages() >= held && s.waste() > 0 && s.compactBest(cheapGain); n++ {
	}
	// Keeping holes this rare costs several moves for each write that makes one.
	// Small items are allowed a larger share, since a move costs by the item.
	tolerated, minGain, moves, looks := s.bytes/32+12*s.items, 1.0/16, 2*moveLimit, int64(1)
	if !s.table.evicts {
		// Even so there is a bound: the gaps that long keys leave at the ends of
		// pages look like holes, and come back however often they are compacted.
		// But one look is too few, as all its samples may lie within large items.
		tolerated, minGain, moves, looks = s.bytes/64, 1.0/64, 2*64, 1+s.logPages/compactSamples
	}
	for n := 0; n < moves && looks > 0 && s.heldPages() >= held && s.waste() > tolerated; n++ {
		if !s.compactBest(minGain) {
			looks--
		}
	}
	return s.heldPages() < held
}

// curbWaste keeps a shard's memory near its data even far below the limit.
// It runs after a write that took a page.
func (s *shard) curbWaste() {
	for n := 0; n < moveLimit && s.waste() > s.bytes && s.compactBest(1); n++ {
	}
	s.grew = false
}

// gain returns the bytes that compacting a page would free for each that it would copy.
func (s *shard) gain(id pageID) float64 {
	p := &s.infos[id]
	if p.live == 0 || p.next == 0 {
		return 0
	}
	return float64(pageSize-p.live) / float64(p.load)
}

// compactBest compacts the best of the next few pages, if it gains enough.
func (s *shard) compactBest(minGain float64) bool {
	var best pageID
	for n, samples := min(compactReach, len(s.infos)), 0; n > 0 && samples < compactSamples; n-- {
		if s.cursor++; int(s.cursor) >= len(s.infos) {
			s.cursor = 0
		}
		if s.infos[s.cursor].live == 0 {
			continue
		}
		samples++
		if g := s.gain(s.cursor); g >= minGain {
			best, minGain = s.cursor, g
		}
	}
	if best != 0 {
		s.compact(best)
	}
	return best != 0
}

func (s *shard) compact(id pageID) {
	q := s.infos[id].queue
	s.vacate(id, func(h hash, it item, hd *head) {
		if hd.deadline.passed(s.now) {
			s.expire(h, it, hd.marks)
		} else {
			s.move(h, it, hd, q, nil, nil)
		}
	})
}

// vacate frees a page by calling clear, which must move or remove it, for each
// item with a part there.
func (s *shard) vacate(id pageID, clear func(hash, item, *head)) {
	var buf [maxPageItems]address
	list := buf[:0]
	if spill := s.infos[id].spill; spill != 0 {
		list = append(list, spill)
	}
	s.vacating = id
	s.eachItem(s.starts(list, id), clear)
}

// eachItem visits items, fetching their index entries ahead of the visit.
func (s *shard) eachItem(list []address, visit func(hash, item, *head)) {
	var hashes [prefetchWindow]hash
	for len(list) > 0 {
		group := list[:min(len(list), prefetchWindow)]
		for i, addr := range group {
			hashes[i] = s.table.hash(s.item(addr).key())
			s.index.Prefetch(hashes[i])
		}
		for i, addr := range group {
			it := s.item(addr)
			it.decode(&s.visited)
			visit(hashes[i], it, &s.visited)
		}
		list = list[len(group):]
	}
}

// evict frees about a page, and reports whether there was anything to evict.
//
// A long run of used items would make one write pay for moving them all. So
// after moveLimit pages it turns to the other log, and if that fails too, it
// asks for more uses of the items that it spares, and at last spares none.
func (t *table) evict(now time.Duration) bool {
	var moved [queues]int
	for gained := 0; gained < pageSize; {
		q, number := t.victim(moved)
		if number < 0 {
			return false
		}
		s := &t.shards[number]
		minUses := marks(1 + min(moved[q]/(moveLimit*pageSize), int(usesMask)))
		open := s.locked(func() {
			if s.logs[q].head != 0 {
				kept, dropped := s.evictHead(q, minUses, now)
				moved[q] += kept
				gained += dropped
			}
		})
		if !open {
			return false
		}
		if !t.pool.Over() {
			break
		}
	}
	return true
}

// victim chooses a queue and the shard that has its oldest page, or -1.
func (t *table) victim(moved [queues]int) (queue, int) {
	share := t.pool.Capacity() / probationShare
	young, age := t.queues[probation].oldest()
	old, _ := t.queues[protected].oldest()
	spent := func(q queue) int { return moved[q] / (moveLimit * pageSize) }
	switch {
	case young < 0:
		return protected, old
	case old < 0 || spent(protected) > spent(probation) && age > share/4:
		return probation, young
	case spent(probation) > spent(protected) || min(age, t.queues[probation].pages.Load()) < share:
		return protected, old
	}
	return probation, young
}

// evictHead frees the oldest page of a log, sparing the items with at least
// minUses. It returns the bytes that it moved and that it dropped.
func (s *shard) evictHead(q queue, minUses marks, now time.Duration) (moved, dropped int) {
	// A hit on a small item costs less memory. So while the protected log has
	// room to spare, one of under half the average size joins it unproven.
	small := 0
	if t := s.table; q == probation && minUses == 1 && t.queues[protected].pages.Load() < t.pool.Capacity()*4/5 {
		small = int(s.bytes / s.items / 2)
	}
	s.vacate(s.logs[q].head, func(h hash, it item, hd *head) {
		switch {
		case hd.deadline.passed(now):
			dropped += it.length()
			s.expire(h, it, hd.marks)
		case (hd.marks&usesMask >= minUses || it.length() < small) && s.canMove(it):
			moved += it.length()
			if q == probation {
				hd.marks &^= usesMask
			} else {
				hd.marks--
			}
			s.move(h, it, hd, protected, nil, nil)
		default:
			dropped += it.length()
			if q == probation {
				s.index.AddGhost(h)
			}
			s.counts.evictions++
			if hd.marks&markFetched == 0 {
				s.counts.evictedUnfetched++
			}
			s.remove(h, it)
		}
	})
	return moved, dropped
}

// canMove reports whether moving an item keeps the pool near its limit. The old
// pages of an item on loan are not freed by the move.
func (s *shard) canMove(it item) bool {
	return !s.onLoan(it) || int64(it.length()/pageSize) <= s.table.pool.Capacity()/32
}
