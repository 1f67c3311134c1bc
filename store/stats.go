package store

import "sync/atomic"

// Stats describes both sides of a [Store].
type Stats struct{ Cache, Pinned TableStats }

// TableStats describes the cache keys or the pinned keys. The counts start at
// zero and never fall.
type TableStats struct {
	Items int64 // includes expired items that have not been reclaimed yet
	Bytes int64 // that the items take; for pinned keys, what counts toward the budget
	Limit int64

	IndexBytes int64
	ArenaBytes int64 // the pages that hold items, with their holes

	GetHits, GetMisses uint64 // without touches
	GetExpired         uint64 // misses that met an expired item
	GetFlushed         uint64 // always 0, since a flush leaves nothing to meet

	TouchHits, TouchMisses uint64

	Sets   uint64 // storage commands, whatever their outcome, compare-and-swap too
	Stored uint64 // those that succeeded, and items made under Create

	CASHits, CASMisses, CASConflicts uint64
	DeleteHits, DeleteMisses         uint64
	IncrHits, IncrMisses             uint64
	DecrHits, DecrMisses             uint64

	TooLarge, NoMemory uint64 // refused writes

	Evictions, EvictedUnfetched uint64
	Expired, ExpiredUnfetched   uint64

	Txn TxnStats // zero for cache keys
}

// TxnStats describes transactions, and what they have left behind.
type TxnStats struct {
	// These count events, and never fall.
	Committed, Failed, Invalid uint64 // transactions, by their receipt
	Repeated                   uint64 // requests that were answered from a receipt or a session
	Refused                    uint64 // requests that did not run, because receipts or sessions were full
	Waits                      uint64 // transactions that began to wait
	ExpiredHolds               uint64

	// These describe the present. Holds, semaphores, queues and limits are part of
	// the table's Items, and with their messages, part of its Bytes.
	Holds, Semaphores, Queues, Limits int64
	Messages, Waiters                 int64
	Receipts, ReceiptBytes            int64 // their budget is as large as the table's Limit
	Sessions, SessionBytes            int64
	Clock                             int64 // in seconds; see [RequestID]
}

// counts are one shard's part of TableStats. The busiest come first, to share
// the cache line of the shard's lock.
type counts struct {
	sets, stored uint64
	get, cas     hitCounts
	incr, decr   hitCounts
	touch        hitCounts
	deletes      hitCounts
	casConflicts uint64
	getExpired   uint64
	tooLarge     uint64
	noMemory     uint64
	evictions    uint64
	expired      uint64

	evictedUnfetched, expiredUnfetched uint64
}

type hitCounts struct{ hits, misses uint64 }

// atomicHitCounts are hitCounts that need no lock.
type atomicHitCounts struct{ hits, misses atomic.Uint64 }

func (s *atomicHitCounts) add(t hitCounts) {
	if t.hits > 0 {
		s.hits.Add(t.hits)
	}
	if t.misses > 0 {
		s.misses.Add(t.misses)
	}
}

func (s *atomicHitCounts) load() hitCounts { return hitCounts{s.hits.Load(), s.misses.Load()} }

func (t *hitCounts) add(hit bool) {
	if hit {
		t.hits++
	} else {
		t.misses++
	}
}

// add counts an operation, given whether it found the key, or found it expired.
func (c *counts) add(op *Op, status Status, found, expired bool) {
	settled := status == OK || status == NotFound
	switch op.Kind {
	case Get:
		if op.Mode&SetTTL != 0 {
			c.touch.add(found)
		} else {
			c.get.add(found)
		}
		if expired {
			c.getExpired++
		}
	case Delete:
		c.deletes.add(status == OK)
	case Incr:
		if settled {
			c.incr.add(found)
		}
	case Decr:
		if settled {
			c.decr.add(found)
		}
	default:
		c.sets++
		if status == OK && found {
			c.stored++
		}
		if op.Mode&IfToken != 0 && (op.Kind == Set || op.Kind == Replace) {
			if settled {
				c.cas.add(found)
			} else if status == Conflict {
				c.casConflicts++
			}
		}
	}
	switch {
	case status == OK && !found:
		c.stored++
	case status == TooLarge:
		c.tooLarge++
	case status == NoMemory:
		c.noMemory++
	}
}

// Stats sums the shards' figures, locking one at a time.
func (t *table) Stats() TableStats {
	st := TableStats{Limit: t.limit.Load()}
	for i := range t.shards {
		t.shards[i].addStats(&st)
	}
	t.reads.load().addTo(&st.GetHits, &st.GetMisses)
	if t.pinned {
		st.Bytes = t.charged.Load()
	}
	return st
}

// inheritCounts makes a replica's new table, which is not in use yet, go on from
// the counts of the table that it replaces. Only read may run on old meanwhile.
func (t *table) inheritCounts(old *table) {
	t.reads = old.reads
	for i := range t.shards {
		from, to := &old.shards[i], &t.shards[i]
		from.mu.Lock()
		to.counts = from.counts
		to.optimistic.add(from.optimistic.load())
		from.mu.Unlock()
	}
}

func (s *shard) addStats(st *TableStats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st.Items += s.items
	st.Bytes += s.bytes
	st.IndexBytes += s.index.Pages() * pageSize
	st.ArenaBytes += s.logPages * pageSize

	c := &s.counts
	c.get.addTo(&st.GetHits, &st.GetMisses)
	s.optimistic.load().addTo(&st.GetHits, &st.GetMisses)
	c.touch.addTo(&st.TouchHits, &st.TouchMisses)
	c.cas.addTo(&st.CASHits, &st.CASMisses)
	c.deletes.addTo(&st.DeleteHits, &st.DeleteMisses)
	c.incr.addTo(&st.IncrHits, &st.IncrMisses)
	c.decr.addTo(&st.DecrHits, &st.DecrMisses)
	st.GetExpired += c.getExpired
	st.Sets += c.sets
	st.Stored += c.stored
	st.CASConflicts += c.casConflicts
	st.TooLarge += c.tooLarge
	st.NoMemory += c.noMemory
	st.Evictions += c.evictions
	st.EvictedUnfetched += c.evictedUnfetched
	st.Expired += c.expired
	st.ExpiredUnfetched += c.expiredUnfetched
}

func (t hitCounts) addTo(hits, misses *uint64) {
	*hits += t.hits
	*misses += t.misses
}
