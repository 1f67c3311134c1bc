package store

import (
	"bytes"

	"github.com/memcas/memcas/store/internal/index"
)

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
			if bytes.Equal(it.key(), key) {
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

func (s indexOwner) HashAt(addr uint32) hash { return s.table.hash(s.item(address(addr)).key()) }

func (s indexOwner) PrefetchKey(addr uint32) {
	a := address(addr)
	s.page(a.page()).Prefetch(a.offset(), a.offset()+cacheLine/2)
}

func (s indexOwner) TakePage() *page  { return s.takePage() }
func (s indexOwner) PutPage(pg *page) { s.table.pool.Put(pg) }
func (s indexOwner) HasPlenty() bool  { return s.table.pool.Used() < s.table.pool.Limit()/4 }
