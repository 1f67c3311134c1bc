package store

import (
	"math"
	"runtime"
	"slices"
	"time"
)

const (
	// window is how many operations have their cache misses overlapped.
	window = 32

	// cachedPages is the size up to which a table is likely to be in the
	// processor's cache, where prefetching would only cost time.
	cachedPages = 64
)

// A run is one caller's way through its operations.
type run struct {
	table  *table
	values []byte        // collects what is read
	time   time.Duration // valid if timed
	timed  bool

	// The present operation.
	shard *shard // locked, unless nil
	hash  hash
	item  item // what the key holds now, if found
	head  head // that item's

	// A write that needs room ends unchanged, with short set, and runs again
	// once the room has been made, with retried set.
	short, retried bool
	wanted         int64 // the pages that it asks for
	promised       int64 // the pages that it has been promised
	waiting        bool  // it holds table.waiting
}

// now reads the clock at most once in a run.
func (r *run) now() time.Duration {
	if !r.timed {
		r.time, r.timed = r.table.now(), true
	}
	return r.time
}

// finish must be deferred, so that a panic leaves nothing locked.
func (r *run) finish() {
	if r.shard != nil {
		r.shard.mu.Unlock()
	}
	r.settle()
	runtime.KeepAlive(r.table) // its pages are read without a lock
}

func (r *run) settle() {
	if r.promised > 0 {
		r.table.pool.used.Add(-r.promised)
	}
	if r.waiting {
		r.table.waiting.Unlock()
	}
	r.promised, r.waiting, r.retried = 0, false, false
}

// Do runs the operations of b that have no result yet.
func (t *table) Do(b *Batch) { t.do(b, len(b.Ops)) }

// do is Do for the operations before end.
func (t *table) do(b *Batch, end int) {
	r := run{table: t, values: b.Values}
	defer r.finish()
	valueLimit := b.ValueLimit
	if valueLimit <= 0 {
		valueLimit = math.MaxInt
	}
	b.Results = slices.Grow(b.Results, max(end-len(b.Results), 0))
	var hashes [window]hash
	for len(b.Results) < end && len(r.values) < valueLimit {
		ops := b.Ops[len(b.Results):min(end, len(b.Results)+window)]
		t.prepare(ops, &hashes)
		for i := 0; i < len(ops) && len(r.values) < valueLimit; i++ {
			results := b.Results[:len(b.Results)+1]
			r.do(&ops[i], hashes[i], &results[len(results)-1])
			b.Results = results
		}
	}
	b.Values = r.values
}

// prepare hashes the keys and starts to load their buckets, and then their
// items, so that the operations wait for memory together and not in turn.
func (t *table) prepare(ops []Op, hashes *[window]hash) {
	for i := range ops {
		hashes[i] = t.hash(ops[i].Key)
	}
	if t.pool.used.Load() <= cachedPages {
		return
	}
	if len(ops) == 1 {
		t.shard(hashes[0]).prefetchBuckets(hashes[0])
		return
	}
	var leaves [window]*leaf
	for i, h := range hashes[:len(ops)] {
		leaves[i] = t.shard(h).prefetchBuckets(h)
	}
	for i, h := range hashes[:len(ops)] {
		if l := leaves[i]; l != nil {
			t.shard(h).prefetchItem(l.guess(h), bucketSize-1)
		}
	}
}

// doOne runs one operation, and appends what it reads to values.
func (t *table) doOne(op *Op, res *Result, values []byte) []byte {
	r := run{table: t, values: values}
	defer r.finish()
	h := t.hash(op.Key)
	t.shard(h).prefetchBuckets(h)
	r.do(op, h, res)
	return r.values
}

func (r *run) do(op *Op, h hash, res *Result) {
	for {
		*res = Result{}
		if len(op.Key) == 0 || len(op.Key) > MaxKeyLen {
			res.Status = BadKey
			return
		}
		s := r.lock(h)
		if s.closed {
			res.Status = Closed
		} else {
			res.Status = r.apply(op, res)
		}
		if !r.unlock() {
			return
		}
	}
}

func (r *run) lock(h hash) *shard {
	s := r.table.shard(h)
	s.mu.Lock()
	r.shard, r.hash = s, h
	return s
}

// unlock ends an attempt at an operation, and reports whether it must run again.
func (r *run) unlock() (again bool) {
	s := r.shard
	if s.grew || s.promised > 0 {
		r.promised, s.promised = r.promised+s.promised, 0
		s.curbWaste()
	}
	r.shard = nil
	s.mu.Unlock()
	if r.short {
		r.makeRoom()
		return true
	}
	if r.retried || r.promised > 0 {
		r.settle()
	}
	return false
}

// lookup finds the key's item, and reports whether it met an expired one.
func (r *run) lookup(key []byte) (expired bool) {
	s := r.shard
	if s.flushAt != never {
		s.flushIfDue(r.now())
	}
	if r.item = s.find(r.hash, key); !r.item.found() {
		return false
	}
	r.item.decode(&r.head)
	if r.head.deadline == never || !r.head.deadline.passed(r.now()) {
		return false
	}
	s.expire(r.hash, r.item, r.head.marks)
	r.item = item{}
	return true
}

// admit decides whether the key's value may take size bytes in a new place, and
// if so, charges for it. It refuses with short set if room has to be made first.
func (r *run) admit(keyLen, size int) bool {
	t, s := r.table, r.shard
	growth, charge := size, chargeFor(keyLen, size)
	if r.item.found() {
		growth -= r.head.size
		charge -= chargeFor(keyLen, r.head.size)
	}
	pages := int64(max(growth, 0) / pageSize)
	if s.logPages+pages > maxShardPages-16 {
		return false
	}
	if !t.evicts && !s.charge(charge) {
		r.short, r.wanted = !r.retried && t.replica == nil, 0 // something may have expired
		return false
	}
	switch {
	case r.retried:
		s.promised, r.promised = r.promised, 0
	case pages > 0 && t.pool.promise(pages):
		s.promised = pages
	case pages > 0 || t.pool.over():
		if !t.evicts {
			s.charge(-charge)
		}
		r.short, r.wanted = true, pages
		return false
	}
	return true
}

func (r *run) makeRoom() {
	t := r.table
	r.short, r.retried = false, true
	if !t.evicts {
		t.sweep(r.now(), sweepLimit+int(r.wanted))
	}
	if r.wanted > 0 {
		// One at a time, or many large writes would evict everything between them.
		t.waiting.Lock()
		r.waiting, r.promised = true, r.wanted
		t.pool.used.Add(r.wanted)
	}
	t.makeRoom(r.now())
}
