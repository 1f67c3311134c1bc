package store

import (
	"container/heap"
	"math"
	"time"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/layout"
)

// A dueHeap orders a shard's pages by their earliest deadline, so that expired
// items are found without a search and without any memory per item.
type dueHeap struct {
	shard *shard
	ids   []pageID
}

func (h *dueHeap) info(i int) *pageInfo { return &h.shard.infos[h.ids[i]] }
func (h *dueHeap) Len() int             { return len(h.ids) }
func (h *dueHeap) Less(i, j int) bool   { return h.info(i).due < h.info(j).due }

func (h *dueHeap) Swap(i, j int) {
	h.ids[i], h.ids[j] = h.ids[j], h.ids[i]
	h.info(i).dueSlot, h.info(j).dueSlot = int32(i), int32(j)
}

// Push and Pop only resize the heap, since passing an id as any would allocate.
func (h *dueHeap) Push(any) { h.ids = append(h.ids, 0) }
func (h *dueHeap) Pop() any { pop(&h.ids); return nil }

// earliest returns the page whose deadline is next, and that deadline.
func (h *dueHeap) earliest() (pageID, clock.Deadline) {
	if len(h.ids) == 0 {
		return 0, clock.Never
	}
	return h.ids[0], h.info(0).due
}

// lowerDue makes a page due at d, unless it is due sooner already.
func (s *shard) lowerDue(id pageID, d clock.Deadline) {
	if d != clock.Never && d.Before(s.infos[id].due) {
		s.setDue(id, d)
		s.infos[id].dueIsExact = true
	}
}

func (s *shard) setDue(id pageID, d clock.Deadline) {
	p := &s.infos[id]
	if p.due == d {
		return
	}
	if p.due == clock.Never {
		p.dueSlot = int32(s.due.Len())
		s.due.Push(nil)
		s.due.ids[p.dueSlot] = id
	}
	if d == clock.Never {
		heap.Remove(&s.due, int(p.dueSlot))
	}
	p.due = d
	if d != clock.Never {
		heap.Fix(&s.due, int(p.dueSlot))
	}
	_, earliest := s.due.earliest()
	s.table.due[s.number].Store(int64(earliest))
}

func (s *shard) expire(h hash, it item, m layout.Marks) {
	s.counts.expired++
	if m&layout.Fetched == 0 {
		s.counts.expiredUnfetched++
	}
	s.remove(h, it)
}

// sweep drops the expired items that start in a page. The page is then due at the earliest
// deadline of the others.
func (s *shard) sweep(id pageID, now time.Duration) {
	var buf [maxPageItems]address
	var hd layout.Header
	due, expired := clock.Never, buf[:0]
	for _, addr := range s.itemsStartingIn(buf[:0], id) {
		s.item(addr).Decode(&hd)
		if hd.Deadline.Passed(now) {
			expired = append(expired, addr)
		} else if hd.Deadline.Before(due) {
			due = hd.Deadline
		}
	}
	s.eachItem(expired, func(h hash, it item, hd *layout.Header) { s.expire(h, it, hd.Marks) })
	if s.infos[id].live > 0 {
		s.setDue(id, due)
		s.infos[id].dueIsExact = true
	}
}

// sweepNext sweeps one page that is due, and returns it, or 0 if none is.
func (s *shard) sweepNext(now time.Duration) pageID {
	id, due := s.due.earliest()
	if !due.Passed(now) {
		return 0
	}
	s.sweep(id, now)
	return id
}

// nextDeadline returns the earliest deadline of any item, or one that has passed.
func (s *shard) nextDeadline(now time.Duration) clock.Deadline {
	for {
		id, due := s.due.earliest()
		if id == 0 || s.infos[id].dueIsExact || due.Passed(now) {
			return due
		}
		// The item that made the page due may have been renewed or removed.
		s.sweep(id, now)
	}
}

// earliestShard returns the shard with the earliest page deadline, and that deadline.
func (t *table) earliestShard() (*shard, clock.Deadline) {
	number, earliest := 0, clock.Never
	for i := range t.due {
		if d := clock.Deadline(t.due[i].Load()); d.Before(earliest) {
			number, earliest = i, d
		}
	}
	return &t.shards[number], earliest
}

// dueBound returns a deadline before which no item expires. It takes no lock.
func (t *table) dueBound() clock.Deadline {
	_, bound := t.earliestShard()
	return bound
}

// nextDeadline returns the earliest deadline of any item, or one that has passed
// if items wait to be swept. No write may be under way.
func (t *table) nextDeadline() clock.Deadline {
	for {
		s, bound := t.earliestShard()
		exact := clock.Never
		if bound == clock.Never || !s.locked(func() { exact = s.nextDeadline(t.now()) }) {
			return clock.Never
		}
		if exact == bound {
			return exact
		}
	}
}

// expire drops some of what has expired by now, and takes no lock if nothing has.
// Its work is bounded. The expired items that it leaves count as absent, and a
// write that does not fit drops them first.
func (t *table) expire(now time.Duration) { t.expirePages(now, 2) }

// expireAll is like expire, but leaves nothing.
func (t *table) expireAll(now time.Duration) { t.expirePages(now, math.MaxInt) }

// expirePages sweeps at most the given number of pages in each shard.
func (t *table) expirePages(now time.Duration, pages int) {
	for i := range t.due {
		s := &t.shards[i]
		for n := 0; n < pages && clock.Deadline(t.due[i].Load()).Passed(now); n++ {
			if !s.locked(func() { s.sweepNext(now) }) {
				return
			}
		}
	}
}

// sweep drops what has expired by now, locking a shard for one page at a time.
// It stops after the given number of pages in each shard. It calls pause, unless
// that is nil, after each.
func (t *table) sweep(now time.Duration, pages int, pause func()) (finished bool) {
	finished = true
	for i := range t.shards {
		s := &t.shards[i]
		more := true
		for n := 0; more && n < pages; n++ {
			more = false
			s.locked(func() {
				s.setTime(now)
				s.flushIfDue(now)
				more = s.sweepNext(now) != 0
			})
			if more && pause != nil {
				pause()
			}
		}
		finished = finished && !more
	}
	return finished
}

// changeDue records that the deadline of an item which starts in a page has changed.
func (s *shard) changeDue(id pageID, from, to clock.Deadline) {
	if from != to {
		s.infos[id].dueIsExact = false
		s.lowerDue(id, to)
	}
}
