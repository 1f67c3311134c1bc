package store

import (
	"errors"
	"fmt"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/layout"
)

// check verifies that each shard's index, logs and totals agree with each other.
func (t *table) check() (err error) {
	for i := range t.shards {
		s := &t.shards[i]
		if !s.locked(func() { err = errors.Join(s.checkLogs(), s.checkIndex(), s.checkDue()) }) {
			return ErrClosed
		}
		if err != nil {
			return fmt.Errorf("store: shard %d: %w", i, err)
		}
	}
	return nil
}

// A shardTotals is what a walk through a shard's logs finds.
type shardTotals struct{ items, bytes, charged, pages int64 }

func (s *shard) checkLogs() error {
	var c shardTotals
	for q := range queues {
		if err := s.checkLog(q, &c); err != nil {
			return err
		}
	}
	if s.table.evicts {
		c.charged = 0
	}
	if want := (shardTotals{s.items, s.bytes, s.charged, s.logPages}); c != want {
		return fmt.Errorf("the logs hold %+v, but the totals say %+v", c, want)
	}
	ids := s.usedIDs()
	for _, info := range s.infos {
		if info.live == 0 && info.loans > 0 {
			ids--
		}
	}
	if ids != c.pages {
		return fmt.Errorf("%d pages are in use, but %d are in the logs", ids, c.pages)
	}
	return nil
}

func (s *shard) checkLog(q queue, c *shardTotals) error {
	var prev pageID
	var spill item // the item that runs on from prev,
	var left int   // by so many bytes
	for id := s.logs[q].head; id != 0; prev, id = id, s.infos[id].next {
		p := s.infos[id]
		want := p
		want.prev, want.queue, want.spill, want.live, want.itemBytes = prev, q, 0, 0, 0
		if left > 0 {
			want.first = uint16(min(left, pageSize))
			want.spill, want.live, want.itemBytes = spill.addr, want.first, uint32(spill.Length())
			left -= int(want.first)
		}
		for _, addr := range s.itemsStartingIn(nil, id) {
			it := s.item(addr)
			if err := s.checkItem(it); err != nil {
				return err
			}
			here := min(it.Length(), len(it.Bytes))
			spill, left = it, it.Length()-here
			want.live += uint16(here)
			want.itemBytes += uint32(it.Length())
			c.items++
			c.bytes += int64(it.Length())
			c.charged += it.charge()
		}
		c.pages++
		if p != want || p.live == 0 || c.pages > s.logPages {
			return fmt.Errorf("page %d is described as %+v, but holds %+v", id, p, want)
		}
	}
	if prev != s.logs[q].tail || left != 0 {
		return fmt.Errorf("log %d ends at page %d with %d bytes missing, but its tail is %d", q, prev, left, s.logs[q].tail)
	}
	return nil
}

func (s *shard) checkItem(it item) error {
	var hd layout.Header
	it.Decode(&hd)
	h := s.table.hash(it.Key())
	switch {
	case s.table.shard(h) != s || s.find(h, it.Key()).addr != it.addr:
		return fmt.Errorf("the index does not lead to key %q", it.Key())
	case hd.Token == 0:
		return fmt.Errorf("key %q has no token", it.Key())
	case hd.Deadline.Before(s.infos[it.addr.page()].due):
		return fmt.Errorf("key %q expires before its page is due", it.Key())
	}
	return nil
}

func (s *shard) checkIndex() error {
	entries, err := s.index.Check()
	if err == nil && entries != s.items {
		return fmt.Errorf("the index has %d entries, but the totals say %d", entries, s.items)
	}
	return err
}

func (s *shard) checkDue() error {
	for id, p := range s.infos {
		slot := int(p.dueSlot)
		if p.due != clock.Never && (slot >= s.due.Len() || s.due.ids[slot] != pageID(id) || s.due.Less(slot, (slot-1)/2)) {
			return fmt.Errorf("page %d is out of place among the pages that are due", id)
		}
	}
	return nil
}
