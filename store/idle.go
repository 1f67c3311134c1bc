package store

import "time"

// accessSlots is how many access times a shard keeps. Items have no room for one.
const accessSlots = 16

func accessSlot(h hash) uint8 { return h.FirstBucket() % accessSlots }

// recordAccess notes that the key of h is read in this second. It needs no lock. The
// record is only a hint, so it uses a plain store, which is much cheaper than an atomic one.
//
//go:norace
func (s *shard) recordAccess(h hash) {
	s.accessTimes[accessSlot(h)] = uint64(h.Position())<<32 | uint64(s.second.Load())
}

// idle estimates how long an item has gone unused. That is the time since its last read,
// if the shard still has it. Otherwise it is the time since its last write, which its token tells.
func (s *shard) idle(h hash, it *itemHeader, now time.Duration) time.Duration {
	latest := s.table.clock.token(now)
	access := s.accessTimes[accessSlot(h)]
	position, second := uint32(access>>32), uint32(access)
	if r := s.table.replica; r != nil {
		latest = r.LastToken()
	} else if position == h.Position() && it.marks&markFetched != 0 {
		return max(now.Truncate(time.Second)-time.Duration(second)*time.Second, 0)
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
