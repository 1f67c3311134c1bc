package store

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/store/internal/layout"
)

// Eviction is S3-FIFO, across all shards. A new item starts in the probation log. If it
// reaches that log's head unused, it is evicted and leaves a ghost in the index. If it
// was used, it moves to the protected log, where each use keeps it for one more pass.
// A key that returns while its ghost lasts skips probation.

// The probation log keeps 1/probationShare of the memory.
const probationShare = 10

// queueState describes one queue across all shards.
type queueState struct {
	pages        atomic.Int64
	lastSequence atomic.Int64   // counts the pages that ever joined
	heads        []atomic.Int64 // by shard: the sequence of its head page, or MaxInt64
}

// oldest returns the shard with the oldest head, or -1, and how many pages have joined since.
func (q *queueState) oldest() (shard int, age int64) {
	shard, sequence := -1, int64(math.MaxInt64)
	for i := range q.heads {
		if b := q.heads[i].Load(); b < sequence {
			shard, sequence = i, b
		}
	}
	return shard, q.lastSequence.Load() - sequence
}

// evict frees about a page, and reports whether there was anything to evict.
//
// One write must not pay for moving a long row of used items. So after moveLimit pages,
// evict turns to the other log. If that fails too, an item needs more and more uses to
// be kept, until none is kept.
func (t *table) evict(now time.Duration) bool {
	var moved [queues]int
	for gained := 0; gained < pageSize; {
		q, number := t.victim(moved)
		if number < 0 {
			return false
		}
		s := &t.shards[number]
		minUses := layout.Marks(1 + min(moved[q]/(moveLimit*pageSize), int(layout.UsesMask)))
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
		if !t.pool.MustFree() {
			break
		}
	}
	return true
}

// victim chooses the queue to evict from, and returns the shard that has its oldest page,
// or -1 if both are empty. It takes probation while that has more than its share. But it
// avoids the queue in which this eviction has already moved more used items.
func (t *table) victim(moved [queues]int) (queue, int) {
	share := t.pool.Capacity() / probationShare
	young, age := t.queues[probation].oldest()
	old, _ := t.queues[protected].oldest()
	overruns := func(q queue) int { return moved[q] / (moveLimit * pageSize) }
	switch {
	case young < 0:
		return protected, old
	case old < 0 || overruns(protected) > overruns(probation) && age > share/4:
		return probation, young
	case overruns(probation) > overruns(protected) || min(age, t.queues[probation].pages.Load()) < share:
		return protected, old
	}
	return probation, young
}

// evictHead frees the oldest page of a log, and keeps the items with at least
// minUses. It returns the bytes that it moved and that it dropped.
func (s *shard) evictHead(q queue, minUses layout.Marks, now time.Duration) (moved, dropped int) {
	// A small item gives a hit for less memory. So while the protected log has room,
	// an item of less than half the average size joins it even if it was not used.
	small := 0
	if t := s.table; q == probation && minUses == 1 && t.queues[protected].pages.Load() < t.pool.Capacity()*4/5 {
		small = int(s.bytes / s.items / 2)
	}
	s.evacuate(s.logs[q].head, func(h hash, it item, hd *layout.Header) {
		switch {
		case hd.Deadline.Passed(now):
			dropped += it.Length()
			s.expire(h, it, hd.Marks)
		case (hd.Marks&layout.UsesMask >= minUses || it.Length() < small) && s.canMove(it):
			moved += it.Length()
			if q == probation {
				hd.Marks &^= layout.UsesMask
			} else {
				hd.Marks--
			}
			s.move(h, it, hd, protected, nil, nil)
		default:
			dropped += it.Length()
			if q == probation {
				s.index.AddGhost(h)
			}
			s.counts.evictions++
			if hd.Marks&layout.Fetched == 0 {
				s.counts.evictedUnfetched++
			}
			s.remove(h, it)
		}
	})
	return moved, dropped
}

// canMove reports whether eviction may move an item. An item on loan keeps its old pages
// as well, so moving a large one would take the pool far past its limit.
func (s *shard) canMove(it item) bool {
	return !s.onLoan(it) || int64(it.Length()/pageSize) <= s.table.pool.Capacity()/32
}
