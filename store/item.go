package store

import (
	"bytes"
	"time"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/index"
	"github.com/memcas/memcas/store/internal/layout"
)

// An item is a key and its value in one of a shard's logs. The zero value is no item.
type item struct {
	layout.Bytes
	addr address
}

func (it item) found() bool { return it.addr != 0 }

// stateOf returns what an item's marks tell a reader.
func stateOf(m layout.Marks) State {
	var s State
	if m&layout.Fetched != 0 {
		s |= Fetched
	}
	if m&layout.Stale != 0 {
		s |= Stale
	}
	if m&layout.Won != 0 {
		s |= Taken
	}
	return s
}

// A hash of a key chooses its shard and its place in the shard's index.
type hash = index.Hash

// find returns the item with this key, expired or not.
func (s *shard) find(h hash, key []byte) item {
	leaf := s.index.Leaf(h)
	if leaf == nil {
		return item{}
	}
	for _, i := range [...]uint8{h.FirstBucket(), h.SecondBucket()} {
		b := index.BucketAt(leaf, i)
		for m := b.Match(h.Tag()); m != 0; m = m.Rest() {
			it := s.item(address(b.Address(m.First())))
			if bytes.Equal(it.Key(), key) {
				return it
			}
		}
	}
	return item{}
}

// updateIndex makes the entry of the item at from lead to another address.
func (s *shard) updateIndex(h hash, from, to address) {
	s.index.Update(h, uint32(from), uint32(to))
	s.version.Add(1)
}

// An indexOwner is a shard as its index sees it.
type indexOwner struct{ *shard }

func (s indexOwner) HashAt(addr uint32) hash { return s.table.hash(s.item(address(addr)).Key()) }

func (s indexOwner) PrefetchKey(addr uint32) {
	a := address(addr)
	s.page(a.page()).Prefetch(a.offset(), a.offset()+cacheLine/2)
}

func (s indexOwner) TakePage() *page  { return s.takePage() }
func (s indexOwner) PutPage(pg *page) { s.table.pool.Put(pg) }
func (s indexOwner) HasPlenty() bool  { return s.table.pool.Used() < s.table.pool.Limit()/4 }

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
func (s *shard) idle(h hash, it *layout.Header, now time.Duration) time.Duration {
	latest := s.table.clock.Token(now)
	access := s.accessTimes[accessSlot(h)]
	position, second := uint32(access>>32), uint32(access)
	if r := s.table.replica; r != nil {
		latest = r.LastToken()
	} else if position == h.Position() && it.Marks&layout.Fetched != 0 {
		return max(now.Truncate(time.Second)-time.Duration(second)*time.Second, 0)
	}
	if it.Token > latest {
		return 0
	}
	idle := time.Duration(latest-it.Token) * clock.TokenTick
	if s.table.replica == nil {
		idle = min(idle, now) // a token may be loaded, or a client's choice
	}
	return idle
}
