package store

import "github.com/memcas/memcas/store/internal/prefetch"

// A Loan lets a server send a large value straight from the store's memory,
// without a copy. The bytes stay as they are until Release, even if the item is
// changed or evicted, or the store is closed. Until then they count toward the
// memory limit.
//
// The zero value is an empty loan. It can be used again after Release, and is not
// safe for concurrent use.
type Loan struct {
	pieces
	shard *shard // nil if the loan is empty
	pages []pageID
}

const (
	// warmedParts is how many pages of a loan are loaded ahead. More would not stay in the processor's cache.
	warmedParts = 128
	// prefetchedParts is how many of those are loaded without waiting for them.
	prefetchedParts = 3
)

// pieces is a value that lies in several pages, and a position in it.
type pieces struct {
	parts [][]byte
	next  int // the first part that has not been passed
	left  int // the bytes in parts[next:]
}

// Len returns the number of bytes in Parts.
func (p *pieces) Len() int { return p.left }

// Parts returns the bytes that Advance has not passed, in order. The caller must
// not change the list, and must not use it or its bytes after Release.
func (p *pieces) Parts() [][]byte { return p.parts[p.next:] }

// Advance passes the first n bytes of Parts. n must be at most Len.
func (p *pieces) Advance(n int) {
	p.left -= n
	for n > 0 && n >= len(p.parts[p.next]) {
		n -= len(p.parts[p.next])
		p.next++
	}
	if n > 0 {
		p.parts[p.next] = p.parts[p.next][n:]
	}
}

// add appends as much of mem as a value of the given size still needs.
func (p *pieces) add(mem []byte, size int) {
	if n := min(len(mem), size-p.left); n > 0 {
		p.parts = append(p.parts, mem[:n:n])
		p.left += n
	}
}

func (p *pieces) reset() { *p = pieces{parts: p.parts[:0]} }

// Borrow runs the Get at which b's ReadLimit stopped a run, and appends its result
// to b. In place of a Value in the result, the value is in loan, which must be
// empty. The caller must not write to its bytes, and must release it.
//
// Borrow returns false and does nothing if the key is pinned, or if loans and
// uploads hold too much of the memory. The caller should then read a copy with Do.
func (s *Store) Borrow(b *Batch, loan *Loan) bool {
	op, t := b.Ops[len(b.Results)], s.cache
	dropsItem := op.Mode&SetTTL != 0 && op.TTL < 0
	if op.Kind != Get || dropsItem || !s.goesToCache(&op) || !t.mayLend(b.Unread) {
		return false
	}
	if !t.retain() {
		return false
	}
	defer func() {
		if loan.shard == nil {
			t.release()
		}
	}()
	wantsValue := op.Mode&NoValue == 0
	op.Mode |= NoValue
	var res Result
	r := run{table: t}
	r.doLocked(&op, &res, func() {
		unchanged := op.Mode&IfToken != 0 && op.Token == res.Token
		if wantsValue && !unchanged && res.Size > 0 {
			r.shard.lend(r.shard.find(r.hash, op.Key), res.Size, loan)
		}
	})
	b.Results, b.Unread = append(b.Results, res), 0
	loan.warm()
	return true
}

// warm loads the value into the processor's cache, from which the kernel copies much
// faster than from memory. A processor drops prefetches when too many are under way, so
// only the last parts are prefetched. Those arrive while the server starts to send.
func (l *Loan) warm() {
	parts := l.parts[:min(len(l.parts), warmedParts)]
	for i, part := range parts {
		if i < len(parts)-prefetchedParts {
			prefetch.Read(part)
		} else {
			prefetch.Span(part)
		}
	}
}

// doLocked runs the run's only operation. If that gives OK, it calls onOK before it
// unlocks the shard.
func (r *run) doLocked(op *Op, res *Result, onOK func()) {
	if !validKey(op.Key) {
		*res = Result{Status: BadKey}
		return
	}
	var p probe
	r.table.locate(&p, op.Key)
	defer r.finish()
	for again := true; again; again = r.unlock() {
		r.lock(&p)
		r.apply(op, &p, res)
		if res.Status == OK {
			onOK()
		}
	}
}

// mayLend reports whether a loan or an upload may hold size bytes more. Such pages
// cannot be evicted, so they must leave room for other writes.
func (t *table) mayLend(size int) bool {
	most := t.pool.Capacity() / 2
	if !t.evicts {
		most /= 16 // half of what the budget leaves for holes
	}
	return t.lent.Load()+int64(size/pageSize) < most
}

// lend fills a loan with an item's value, and keeps its pages from being reused.
func (s *shard) lend(it item, size int, loan *Loan) {
	loan.shard = s
	s.loans++
	var newlyLent int64
	for id, mem := it.addr.page(), it.Bytes[it.HeaderLen():]; ; mem = s.page(id).From(0) {
		loan.pages = append(loan.pages, id)
		loan.add(mem, size)
		info := &s.infos[id]
		if info.loans == 0 {
			newlyLent++
		}
		info.loans++
		if loan.Len() == size {
			break
		}
		id = info.next
	}
	s.table.lent.Add(newlyLent)
}

// onLoan reports whether a loan may hold an item's value. It can be true for a
// neighbour of such an item as well.
func (s *shard) onLoan(it item) bool { return s.loans > 0 && s.infos[it.addr.page()].loans > 0 }

// Release gives the memory back, and leaves the loan empty. It does nothing for an empty loan.
func (l *Loan) Release() {
	if s := l.shard; s != nil {
		s.locked(func() { s.endLoan(l.pages) })
		s.table.release()
	}
	l.shard, l.pages = nil, l.pages[:0]
	l.reset()
}

func (s *shard) endLoan(pages []pageID) {
	s.loans--
	var returned int64
	for _, id := range pages {
		info := &s.infos[id]
		info.loans--
		if info.loans > 0 {
			continue
		}
		returned++
		if info.live == 0 { // it has left its log meanwhile
			s.freeIDs = append(s.freeIDs, id)
			s.table.pool.Put(s.page(id))
		}
	}
	s.table.lent.Add(-returned)
}

// goesToCache reports whether op is one for the cache table.
func (s *Store) goesToCache(op *Op) bool { return s.routes.Load().of(op) == toCache }
