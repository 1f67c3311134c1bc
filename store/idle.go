package store

import "time"

// accessSlots is how many keys a shard has a time of reading for. With so few,
// access times cost the items nothing.
const accessSlots = 16

func accessSlot(h hash) uint8 { return h.FirstBucket() % accessSlots }

// recordAccess needs no lock.
func (s *shard) recordAccess(h hash) {
	s.accessTimes[accessSlot(h)].Store(uint64(h.Position())<<32 | uint64(s.second.Load()))
}

// idle estimates how long an item has gone unused: since its last read if that
// is still on record, and otherwise since its last write, which its token dates.
func (s *shard) idle(h hash, it *itemHeader, now time.Duration) time.Duration {
	latest := s.table.clock.token(now)
	if r := s.table.replica; r != nil {
		latest = r.LastToken()
	} else if r := s.accessTimes[accessSlot(h)].Load(); uint32(r>>32) == h.Position() && it.marks&markFetched != 0 {
		return max(now.Truncate(time.Second)-time.Duration(uint32(r))*time.Second, 0)
	}
	if it.token > latest {
		return 0
	}
	idle := time.Duration(latest-it.token) * tokenTick
	if s.table.replica == nil {
		idle = min(idle, now) // a token may be loaded, or a client's choice
	}
	return idle
}
