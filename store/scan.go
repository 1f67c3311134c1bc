package store

import (
	"iter"
	"time"

	"github.com/memcas/memcas/store/internal/index"
	"github.com/memcas/memcas/store/internal/layout"
)

// scanStep is about the most bytes that are copied under a lock at once.
const scanStep = 1 << 20

// A scanner walks a table in the order of its keys' hashes, which no write
// changes. So it can let go of the lock between steps and still meet each
// lasting key exactly once.
type scanner struct {
	table  *table
	values bool
	shard  int
	stride int    // from one shard to the next
	next   uint64 // the first position in the shard that has not been visited
	found  []scanned
}

type scanned struct {
	hash hash
	addr address
	cost int // about the bytes that visiting it copies
}

func (sc *scanner) done() bool { return sc.shard >= len(sc.table.shards) }

// step visits the next few live items, under their shard's lock.
func (sc *scanner) step(visit func(s *shard, h hash, it item, hd *layout.Header, now time.Duration)) error {
	s, now := &sc.table.shards[sc.shard], sc.table.now()
	open := s.locked(func() {
		s.flushIfDue(now)
		sc.next = sc.visitFrom(s, sc.next, now, func(h hash, it item, hd *layout.Header) { visit(s, h, it, hd, now) })
	})
	if !open {
		return ErrClosed
	}
	if sc.next == index.End {
		sc.shard, sc.next = sc.shard+sc.stride, 0
	}
	return nil
}

// visitFrom visits a few live items of a locked shard, from a position on. It
// returns the first position that it has not covered.
func (sc *scanner) visitFrom(s *shard, from uint64, now time.Duration, visit func(hash, item, *layout.Header)) uint64 {
	if s.items == 0 {
		return index.End
	}
	last := sc.collect(s, from)
	for i, e := range sc.found {
		if uint64(e.hash.Position()) > last {
			continue
		}
		if next := i + prefetchDistance; next < len(sc.found) {
			s.item(sc.found[next].addr).prefetchValue(sc.found[next].cost)
		}
		it := s.item(e.addr)
		it.Decode(&s.visited)
		if !s.visited.Deadline.Passed(now) {
			visit(e.hash, it, &s.visited)
		}
	}
	return last + 1
}

// collect lists the items of one leaf of the index, from a position on. It returns the last
// position that this step should visit, so that the step copies about scanStep bytes at most.
func (sc *scanner) collect(s *shard, from uint64) (last uint64) {
	sc.found = sc.found[:0]
	leafEnd := s.index.VisitLeaf(uint32(from), func(addr uint32) {
		it := s.item(address(addr))
		if h := sc.table.hash(it.Key()); uint64(h.Position()) >= from {
			cost := it.HeaderLen()
			if sc.values {
				cost = it.Length()
			}
			sc.found = append(sc.found, scanned{h, it.addr, cost})
		}
	})
	for last = uint64(leafEnd); ; last = from + (last-from)/2 {
		count, cost := 0, 0
		for _, e := range sc.found {
			if uint64(e.hash.Position()) <= last {
				count, cost = count+1, cost+e.cost
			}
		}
		if cost <= scanStep || count == 1 || last == from {
			return last
		}
	}
}

// Scan yields the table's items, holding no lock while it does.
func (t *table) Scan(values bool) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var items []Item
		for sc := (scanner{table: t, values: values, stride: 1}); !sc.done(); items = items[:0] {
			err := sc.step(func(s *shard, h hash, it item, hd *layout.Header, now time.Duration) {
				item := Item{
					Key: string(it.Key()), Size: hd.Size, Flags: hd.Flags, Token: hd.Token,
					TTL: hd.Deadline.Left(now), Idle: s.idle(h, hd, now), State: stateOf(hd.Marks),
				}
				if values {
					item.Value = s.appendValue(nil, it, hd.Size)
				}
				items = append(items, item)
			})
			if err != nil {
				yield(Item{}, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}
