package store

import (
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/seqlock"
)

// A run executes one caller's operations on one table, and holds their state meanwhile.
type run struct {
	table   *table
	values  []byte        // collects what is read
	time    time.Duration // valid if hasTime
	hasTime bool

	readLimit, unread int  // see [Batch]
	readOnly          bool // see table.read
	stopped           bool // the present operation has not run, and ends the run

	optimistic      hitCounts // Gets that took no lock, and are not in the statistics yet
	optimisticShard *shard    // of the last of them

	inTransaction bool    // its writes are parts of one change, whose room has been checked
	upload        *Upload // if not nil, the value of the run's only operation

	// The present operation.
	shard  *shard // locked, unless nil
	hash   hash
	item   item          // what the key holds now, if found
	header layout.Header // of that item
	value  []byte        // its page, from the start of its value on

	// Room cannot be made under a shard's lock. So a write that needs room changes
	// nothing, sets needsRoom, and runs again once the room has been made.
	needsRoom, retried bool
	wantedPages        int64 // the pages that it asks for
	reserved           int64 // the pages that are reserved for it
	swept              bool  // no expired item is left to count toward the budget
	cannotFree         bool  // nothing more could be freed, so it goes ahead
	refusal            error // why the system refuses the memory that it would go ahead with
	holdsLargeWrite    bool  // it holds table.largeWrite
}

// now reads the clock at most once in a run.
func (r *run) now() time.Duration {
	if !r.hasTime {
		r.time, r.hasTime = r.table.now(), true
	}
	return r.time
}

func (r *run) overReadLimit(size int) bool { return r.readLimit > 0 && size > r.readLimit }

// finish ends the run, and must be deferred. A shard that is still locked then means that
// a panic has interrupted an operation, so finish stops the table and unlocks the shard.
func (r *run) finish() {
	if s := r.shard; s != nil {
		r.table.fail(errPanic)
		s.mu.Unlock()
	}
	r.endRetry()
	r.countOptimistic()
	runtime.KeepAlive(r.table) // its pages are read without a lock
}

// endRetry gives back the pages and the lock that makeRoom took for the present write.
func (r *run) endRetry() {
	if r.reserved > 0 {
		r.table.pool.Unreserve(r.reserved)
	}
	if r.holdsLargeWrite {
		r.table.largeWrite.Unlock()
	}
	r.reserved, r.holdsLargeWrite, r.retried = 0, false, false
	r.cannotFree, r.swept, r.refusal = false, false, nil
}

// do runs the operations of b before end that have no result yet.
func (t *table) do(b *Batch, end int) {
	r := run{table: t}
	r.doBatch(b, end)
}

// read is like do, but it changes no item, not even its marks, and it takes the
// time to be now. It stops before an operation that it cannot answer in that way:
// a write, a Get that would win, or a Get of an item that has expired by now.
func (t *table) read(b *Batch, end int, now time.Duration) {
	r := run{table: t, readOnly: true, time: now, hasTime: true}
	r.doBatch(b, end)
}

func (r *run) doBatch(b *Batch, end int) {
	done, valueLimit := len(b.Results), b.ValueLimit
	if valueLimit <= 0 {
		valueLimit = math.MaxInt
	}
	b.Unread = 0
	if done >= end || len(b.Values) >= valueLimit {
		return
	}
	if cap(b.Results) < end {
		b.Results = slices.Grow(b.Results, end-done)
	}
	results := b.Results[:end]
	r.values, r.readLimit = b.Values, b.ReadLimit
	defer r.finish()
	if end > done+1 {
		done += r.doMany(b.Ops[done:end], results[done:], valueLimit)
	} else {
		r.doOne(&b.Ops[done], &results[done])
		if !r.stopped {
			done++
		}
	}
	b.Values, b.Results, b.Unread = r.values, results[:done], r.unread
}

// doMany runs operations until one stops the run, or until the values that were read reach
// valueLimit. It returns how many it ran.
func (r *run) doMany(ops []Op, results []Result, valueLimit int) (done int) {
	var window [prefetchWindow]probe
	for done < len(ops) && !r.stopped && len(r.values) < valueLimit {
		end := min(len(ops), done+prefetchWindow)
		done += r.doWindow(ops[done:end], results[done:end], window[:end-done], valueLimit)
	}
	return done
}

// doWindow is doMany for at most prefetchWindow operations, with a probe for each.
func (r *run) doWindow(ops []Op, results []Result, probes []probe, valueLimit int) (done int) {
	results, probes = results[:len(ops)], probes[:len(ops)]
	for i := range ops {
		r.table.startProbe(&probes[i], ops[i].Key)
	}
	guessItems(probes)
	for i := range min(prefetchDistance, len(ops)) {
		probes[i].prefetchRest(&ops[i])
	}
	for i := range ops {
		if next := i + prefetchDistance; next < len(ops) {
			probes[next].prefetchRest(&ops[next])
		}
		r.do(&ops[i], &probes[i], &results[i])
		if r.stopped {
			return i
		}
		if len(r.values) >= valueLimit {
			return i + 1
		}
	}
	return len(ops)
}

func (r *run) doOne(op *Op, res *Result) {
	var p probe
	r.table.startProbe(&p, op.Key)
	if p.leaf != nil && !p.guessItem(p.hash.FirstBucket()) {
		p.guessItem(p.hash.SecondBucket())
	}
	p.prefetchRest(op)
	r.do(op, &p, res)
}

// doOne runs one operation, and appends what it reads to values.
func (t *table) doOne(op *Op, res *Result, values []byte) []byte {
	r := run{table: t, values: values}
	defer r.finish()
	r.doOne(op, res)
	return r.values
}

// do runs one operation, without the lock if it can.
func (r *run) do(op *Op, p *probe, res *Result) {
	if !validKey(op.Key) {
		*res = Result{Status: BadKey}
		return
	}
	if seqlock.Optimistic && plainGet(op) && r.optimisticGet(op, p, res) {
		return
	}
	for again := true; again; again = r.unlock() {
		r.lock(p)
		r.apply(op, p, res)
	}
}

func validKey(key []byte) bool { return len(key) > 0 && len(key) <= MaxKeyLen }

// lock begins an attempt at an operation. A call of unlock must follow.
func (r *run) lock(p *probe) {
	p.shard.mu.Lock()
	r.shard, r.hash = p.shard, p.hash
}

// unlock ends an attempt at an operation, and reports whether it must run again.
func (r *run) unlock() (again bool) {
	s := r.shard
	if s.addedPage && !r.table.closed.Load() {
		s.compactIfWasteful()
	}
	if s.reserved > 0 {
		r.reserved += int64(s.reserved)
		s.reserved = 0
	}
	r.shard = nil
	s.mu.Unlock()
	if r.needsRoom {
		r.makeRoom()
		return true
	}
	if r.retried || r.reserved > 0 {
		r.endRetry()
	}
	return false
}

// lookup makes the key's item the present one. If that has expired, lookup removes it,
// or stops a run that may change nothing, and returns true.
func (r *run) lookup(key []byte, p *probe) (expired bool) {
	s := r.shard
	if s.flushTime() != clock.Never {
		s.flushIfDue(r.now())
	}
	r.item = p.item()
	if p.page == nil || p.version != s.version.Load() || string(r.item.Key()) != string(key) {
		r.item = s.find(r.hash, key)
		if !r.item.found() {
			return false
		}
	}
	r.value = r.item.Decode(&r.header)
	if !r.expired() {
		return false
	}
	if r.readOnly {
		r.stopped = true
		return true
	}
	s.expire(r.hash, r.item, r.header.Marks)
	r.item = item{}
	return true
}

// expired reports whether the present item has expired. It reads the clock only if the item has a deadline.
func (r *run) expired() bool {
	return r.header.Deadline != clock.Never && r.header.Deadline.Passed(r.now())
}
