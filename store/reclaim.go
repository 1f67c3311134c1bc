package store

import (
	"time"

	"github.com/memcas/memcas/store/internal/layout"
)

// Room comes from three sources, in this order: expired items, holes, and eviction.

const (
	// moveLimit is about how many pages of items are moved, at most, to free one page.
	moveLimit = 6

	// sweepLimit bounds the pages that are swept in order to free one.
	sweepLimit = 12

	// cheapGain is the compactionGain from which a page is always worth compacting.
	cheapGain = 0.25

	// compactSamples is how many pages are compared to find one to compact.
	compactSamples = 48

	// maxCompactSearch bounds the search for them. In a shard that was once much
	// larger, most page ids are unused.
	maxCompactSearch = 8192
)

// makeRoom frees pages until the pool uses no more than its limit, and no more than the
// system grants. It reports whether it could. The caller holds no shard's lock.
func (t *table) makeRoom(now time.Duration) bool {
	for t.pool.MustFree() {
		freed := t.reclaim(now) || t.evicts && t.evict(now)
		if !freed {
			return false
		}
	}
	return true
}

// reclaim tries to free a page without evicting. It goes on with the same shard for
// as long as that shard frees pages.
func (t *table) reclaim(now time.Duration) (freed bool) {
	tries := len(t.shards)
	if t.evicts {
		tries = min(tries, 2)
	}
	// The cursor is read once, or other writers would make this one skip shards.
	for next := t.reclaimCursor.Load(); tries > 0; tries-- {
		s := &t.shards[next%uint32(len(t.shards))]
		s.locked(func() { freed = s.reclaim(now) })
		if freed {
			return true
		}
		next++
		t.reclaimCursor.Store(next)
	}
	return false
}

func (s *shard) heldPages() int64 { return s.logPages + s.index.Pages() }

// waste returns the bytes in holes. It leaves out the unused ends of the logs.
func (s *shard) waste() int64 { return (s.logPages-2*int64(queues))*pageSize - s.bytes }

// reclaim drops expired items and compacts, and reports whether that freed a page.
func (s *shard) reclaim(now time.Duration) bool {
	held := s.heldPages()
	s.setTime(now)
	s.flushIfDue(now)
	for n := 0; n < sweepLimit && s.heldPages() >= held; n++ {
		id := s.sweepNext(now)
		if id == 0 {
			break
		}
		if s.compactionGain(id) >= cheapGain {
			s.compact(id)
		}
	}
	for range moveLimit {
		if s.heldPages() < held || s.waste() <= 0 || !s.compactBest(cheapGain) {
			break
		}
	}
	// Fuller pages cost several moves for each hole, so some waste is tolerated. Small
	// items may waste a larger share, because each item that moves has a fixed cost.
	tolerated, minGain, moves, searches := s.bytes/32+12*s.items, 1.0/16, 2*moveLimit, int64(1)
	if !s.table.evicts {
		// A table that cannot evict tries harder. One search is too few, since all its
		// samples may lie within large items. But the work still needs a bound: long keys
		// leave gaps at the ends of pages, which look like holes and always come back.
		tolerated, minGain, moves, searches = s.bytes/64, 1.0/64, 2*64, 1+s.logPages/compactSamples
	}
	for n := 0; n < moves && searches > 0 && s.heldPages() >= held && s.waste() > tolerated; n++ {
		if !s.compactBest(minGain) {
			searches--
		}
	}
	return s.heldPages() < held
}

// compactIfWasteful keeps a shard's holes smaller than its items, even far below the limit.
// It runs after a write that took a page.
func (s *shard) compactIfWasteful() {
	for range moveLimit {
		if s.waste() <= s.bytes || !s.compactBest(1) {
			break
		}
	}
	s.addedPage = false
}

// compactionGain returns the bytes that compacting a page would free for each that it would copy.
func (s *shard) compactionGain(id pageID) float64 {
	p := &s.infos[id]
	if p.live == 0 || p.next == 0 {
		return 0
	}
	return float64(pageSize-p.live) / float64(p.itemBytes)
}

// compactBest compacts the best of the next few pages, if it gains enough.
func (s *shard) compactBest(minGain float64) bool {
	var best pageID
	for n, samples := min(maxCompactSearch, len(s.infos)), 0; n > 0 && samples < compactSamples; n-- {
		s.compactCursor++
		if int(s.compactCursor) >= len(s.infos) {
			s.compactCursor = 0
		}
		if s.infos[s.compactCursor].live == 0 {
			continue
		}
		samples++
		if g := s.compactionGain(s.compactCursor); g >= minGain {
			best, minGain = s.compactCursor, g
		}
	}
	if best != 0 {
		s.compact(best)
	}
	return best != 0
}

func (s *shard) compact(id pageID) {
	q := s.infos[id].queue
	s.evacuate(id, func(h hash, it item, hd *layout.Header) {
		if hd.Deadline.Passed(s.now) {
			s.expire(h, it, hd.Marks)
		} else {
			s.move(h, it, hd, q, nil, nil)
		}
	})
}

// evacuate frees a page. It calls visit for each item that has a part there, and visit
// must move or remove that item.
func (s *shard) evacuate(id pageID, visit func(hash, item, *layout.Header)) {
	var buf [maxPageItems]address
	list := buf[:0]
	if spill := s.infos[id].spill; spill != 0 {
		list = append(list, spill)
	}
	s.evacuating = id
	s.eachItem(s.itemsStartingIn(list, id), visit)
}

// eachItem visits items, fetching their index entries ahead of the visit.
func (s *shard) eachItem(list []address, visit func(hash, item, *layout.Header)) {
	var hashes [prefetchWindow]hash
	for len(list) > 0 {
		group := list[:min(len(list), prefetchWindow)]
		for i, addr := range group {
			hashes[i] = s.table.hash(s.item(addr).Key())
			s.index.Prefetch(hashes[i])
		}
		for i, addr := range group {
			it := s.item(addr)
			it.Decode(&s.visited)
			visit(hashes[i], it, &s.visited)
		}
		list = list[len(group):]
	}
}
