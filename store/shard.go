package store

import (
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/index"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/seqlock"
)

// A shard holds the keys of one part of the hash space: an index, and two logs
// of items.
type shard struct {
	// These rarely change, so every core keeps a copy of their cache lines. The
	// atomic ones are also read without the lock.
	table        *table
	shared       atomic.Pointer[pageTable]
	flushAt      atomic.Int64 // a deadline
	number       int32
	slotsWritten atomic.Uint32 // the accessTimes that optimistic Gets have written in this second
	index        index.Index
	pages        []atomic.Pointer[page] // by pageID
	snapshots    []*shardSnapshot       // those that are open
	_            [16]byte

	// Optimistic reads write these without the lock.
	accessTimes [accessSlots]uint64 // a key's position, and then the second
	optimistic  atomicHitCounts
	second      atomic.Uint32 // of now
	_           [cacheLine - 20]byte

	// mu guards all that is not atomic. It shares a cache line with what
	// most writes change, so that only one line moves between cores.
	mu             seqlock.Mutex
	reserved       int32         // pages that are reserved for the present write
	addedPage      bool          // a page was added since the last look for waste
	keepFreedPages bool          // pages that are freed stay reserved for the present write
	everHeld       bool          // the shard has had an item
	version        atomic.Uint64 // rises as the last step of each change of the index
	lastToken      uint64
	tokenLimit     uint64 // what the clock allowed at now
	counts         counts

	infos         []pageInfo // by pageID
	freeIDs       []pageID
	logs          [queues]log
	due           dueHeap
	evacuating    pageID // a page being emptied, which must not be written to
	compactCursor pageID // where the search for a page to compact goes on

	items, bytes int64
	logPages     int64
	charged      int64 // the shard's part of table.charged
	loans        int64 // that have not been released

	visited layout.Header   // the header that visitors get; a local one would be allocated
	now     time.Duration   // the latest time that the shard has been told
	lastKey [MaxKeyLen]byte // of the item being removed, for observers

	_ [shardPadding]byte
}

// shardPadding makes a shard a whole number of cache lines.
const shardPadding = 40

// locked runs f under the lock, and reports whether it did. It does not if the
// table is closed. If f panics, the table fails.
func (s *shard) locked(f func()) (ran bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.table.closed.Load() {
		return false
	}
	defer func() {
		if !ran {
			s.table.fail(errPanic)
		}
	}()
	f()
	return true
}

// insert adds an item whose key is absent. If value is shorter than hd says, the
// caller must write the rest to the draft.
func (s *shard) insert(h hash, key []byte, hd *layout.Header, value []byte, q queue) draft {
	if s.table.evicts && s.index.HasGhost(h) {
		q = protected
	}
	d := s.beginItem(q, key, hd)
	s.writeValue(d, value)
	s.index.Insert(h, uint32(d.addr))
	s.items, s.everHeld = s.items+1, true
	s.version.Add(1)
	return d
}

// move writes an item again at the tail of a log, with a new header and with
// bytes added around its value.
func (s *shard) move(h hash, it item, hd *layout.Header, q queue, before, after []byte) {
	d := s.beginItem(q, it.Key(), hd)
	s.writeValue(d, before)
	s.freeItem(it, &d)
	s.writeValue(d, after)
	s.updateIndex(h, it.addr, d.addr)
}

// replace gives an item a new header and a new value, at the tail of its log. As with
// insert, the caller writes the rest of a short value to the draft.
func (s *shard) replace(h hash, it item, key []byte, hd *layout.Header, value []byte) draft {
	q, charge := s.queueOf(it), it.charge()
	// Only the growth was reserved for this write, so no other write may take the old pages.
	s.keepFreedPages = true
	s.freeItem(it, nil)
	s.keepFreedPages = false
	d := s.beginItem(q, key, hd)
	s.writeValue(d, value)
	s.updateIndex(h, it.addr, d.addr)
	s.refund(charge - chargeFor(len(key), hd.Size))
	return d
}

func (s *shard) queueOf(it item) queue { return s.infos[it.addr.page()].queue }

// remove drops an item and tells the observers.
func (s *shard) remove(h hash, it item) {
	t, key, charge := s.table, it.Key(), it.charge()
	observed := t.observers.any()
	if observed {
		key = s.lastKey[:copy(s.lastKey[:], key)]
	}
	s.preserve(h, key, it)
	s.index.Delete(h, uint32(it.addr))
	s.freeItem(it, nil)
	s.refund(charge)
	s.items--
	s.version.Add(1)
	if observed {
		t.observers.notify(key)
	}
}

// clear drops every item.
func (s *shard) clear() {
	s.index.Clear()
	for q := range s.logs {
		for s.logs[q].tail != 0 {
			s.freePage(s.logs[q].tail)
		}
	}
	s.resetTotals()
}

// resetTotals makes the shard count as empty. It does not free the pages.
func (s *shard) resetTotals() {
	s.index.Abandon()
	s.version.Add(1)
	s.charge(-s.charged)
	s.items, s.bytes, s.logPages = 0, 0, 0
	s.table.due[s.number].Store(int64(clock.Never))
	s.flushAt.Store(int64(clock.Never))
}

func (s *shard) flushTime() clock.Deadline { return clock.Deadline(s.flushAt.Load()) }

// flushIfDue carries out a delayed flush whose time has come.
func (s *shard) flushIfDue(now time.Duration) {
	if s.flushTime().Passed(now) {
		s.clear()
		s.table.observers.notify(nil)
	}
}

// setTime tells the shard the time. That lets it hand out more tokens.
func (s *shard) setTime(now time.Duration) {
	if now >= s.now {
		s.now, s.tokenLimit = now, s.table.clock.Token(now)
		s.lastToken = max(s.lastToken+clock.TokenLag, s.tokenLimit) - clock.TokenLag
		if second := uint32(now / time.Second); second != s.second.Load() {
			s.second.Store(second)
			s.slotsWritten.Store(0)
		}
	}
}

// nextToken returns a token above all that the shard has handed out.
func (s *shard) nextToken() uint64 {
	if r := s.table.replica; r != nil {
		return r.lastToken.Add(1)
	}
	if s.lastToken >= s.tokenLimit {
		s.setTime(s.table.clock.WaitForToken(s.lastToken + 1))
	}
	s.lastToken++
	return s.lastToken
}
