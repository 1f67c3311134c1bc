// Package engine runs transactions on the tables of a replica. It also keeps what
// they leave behind: holds, queues, limits, waiters, receipts and sessions.
//
// Ordinary keys are items of the replica's data table. A key that is a hold, a
// semaphore, a queue or a limit is an object. Objects, messages, receipts and
// sessions are records in a second table, so a snapshot of the two tables and the
// list of waiters is the whole state. The maps and heaps of an [Engine] are indexes
// that a [Loader] builds again.
//
// Engines that get the same calls give the same results. No order of a map or a
// table decides anything, and there is no clock: the time comes from [Engine.Advance].
package engine

import (
	"math"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A Head is what a table knows of an item besides its key and its value.
type Head struct {
	Token    uint64
	Deadline time.Duration // zero if the item does not expire
	Flags    uint32
	Size     int // of the value
}

// A Table holds items. One whose deadline has passed is absent. Writes do not fail.
type Table interface {
	// Get appends the value to dst, unless it is longer than upTo.
	Get(dst, key []byte, upTo int) ([]byte, Head, bool)
	Put(key, value []byte, h Head)
	// SetDeadline changes a present item's deadline and nothing else.
	SetDeadline(key []byte, deadline time.Duration)
	Delete(key []byte)
	// Prefetch says that a key will be used soon, so that cache misses overlap.
	Prefetch(key []byte)
}

// A Host gives the engine the rules, the budget and the tokens of its replica.
type Host interface {
	// Deadline returns the time at which a TTL above zero ends, if it starts at now.
	Deadline(now, ttl time.Duration) time.Duration
	// Left returns the TTL that a deadline has at now, or zero for no deadline.
	Left(now, deadline time.Duration) time.Duration
	// Number reads a value as a counter. A value longer than MaxNumberLen is never one.
	Number(value []byte) (uint64, bool)
	MaxNumberLen() int
	MaxValue() int

	// Charge returns what an item counts toward the budget.
	Charge(keyLen, size int) int64
	// Fits reports whether the budget has room for n more bytes.
	Fits(n int64) bool
	// SetExtra sets the bytes that objects and messages count toward the budget.
	SetExtra(n int64)
	Budget() int64

	LastToken() uint64
	SetLastToken(uint64)

	// Notify tells the observers that an object or a waiter has changed.
	Notify(key []byte)
	// CheckKey and CheckCluster say why a transaction may not run here.
	CheckKey(key []byte) error
	CheckCluster(id string) error
}

// never is a time that does not come.
const never = time.Duration(math.MaxInt64)

// One call to the engine must not take long, however many holds expire or waiters wake
// at once. So that work is counted in units of about a microsecond. When the allowance
// is used up, the rest is left for the next call.
const (
	workPerTick      = 2048 // the allowance after Advance, which comes once for an entry of the log
	workPerBatch     = 256  // the allowance after Resume
	workPerOperation = 8    // what each operation adds to the allowance
	bytesPerWork     = 1024 // copying this many bytes costs one unit
)

// An Engine runs the transactions of one replica. It is not safe for concurrent use,
// except that methods whose comment says "It changes nothing" may run beside each other.
type Engine struct {
	host          Host
	data, records Table
	now           time.Duration
	work          int // the allowance that is left; Advance and Resume reset it, so no snapshot holds it

	lastSerial  uint64 // of an object
	lastID      uint64 // of a message; all queues share it, so no id is used again
	lastArrival uint64 // of a waiter

	objects  map[string]*object
	expiries indexedHeap[*object] // by deadline, then serial
	refunds  map[refundID]*refund
	deleted  []*queue // queues whose messages still have records
	totals   objectTotals

	waiters map[recordID]*waiter
	lines   map[string]map[condition]*line
	alarms  indexedHeap[*waiter] // by the time at which each needs attention, then arrival
	ready   indexedHeap[*waiter] // those to try again, by arrival

	receipts, sessions usage

	counts  Stats // only its counts of events are used; they are not replicated
	draft   draft
	decoded txn.Txn // the waiter that is being tried
	scratch struct{ key, value []byte }
}

// New returns an engine for a data table that may hold items, and an empty table of records.
func New(host Host, data, records Table, now time.Duration) *Engine {
	e := &Engine{
		host: host, data: data, records: records, now: now,
		objects: map[string]*object{}, refunds: map[refundID]*refund{},
		waiters: map[recordID]*waiter{}, lines: map[string]map[condition]*line{},
	}
	e.draft.Engine = e
	return e
}

// Advance sets the time, which must not go back, and does what is due.
func (e *Engine) Advance(now time.Duration) {
	e.now, e.work = now, workPerTick
	e.receipts.expire(now)
	e.sessions.expire(now)
	e.catchUp()
	e.reclaim(workPerTick)
}

// Resume is called in place of Advance before a batch, if the time has not changed.
func (e *Engine) Resume() { e.work = workPerBatch }

// catchUp expires objects and tries waiters again, until all is done or the work
// is used up. It runs after every change, so a release and the next grant share a commit.
func (e *Engine) catchUp() {
	for e.work += workPerOperation; e.work > 0; e.work-- {
		switch {
		case e.expiries.firstTime() <= e.now:
			e.expire(e.expiries.first())
			e.work-- // a hold changes two keys
		case e.alarms.firstTime() <= e.now:
			e.handleAlarm(e.alarms.first())
		case len(e.ready) > 0:
			e.retry(e.ready.first())
		default:
			return
		}
	}
}

// NextDeadline returns the earliest time at which Advance has something to do, if
// there is one. It changes nothing.
func (e *Engine) NextDeadline() (time.Duration, bool) {
	if len(e.deleted) > 0 {
		return e.now, true
	}
	next := min(e.nextChange(), e.receipts.order.firstTime(), e.sessions.order.firstTime())
	if next == never {
		return 0, false
	}
	return next, true
}

// Due reports whether Advance to now could change an object or decide a waiter.
// It changes nothing.
func (e *Engine) Due(now time.Duration) bool { return e.nextChange() <= now }

func (e *Engine) nextChange() time.Duration {
	if len(e.ready) > 0 {
		return e.now
	}
	return min(e.expiries.firstTime(), e.alarms.firstTime())
}

// deadline returns the end of a TTL that starts now. A TTL of zero gives zero, for never.
func (e *Engine) deadline(ttl time.Duration) time.Duration {
	if ttl == 0 {
		return 0
	}
	return e.host.Deadline(e.now, ttl)
}

// Stats describes an engine. The store's TxnStats has the same fields, and explains them.
type Stats struct {
	Committed, Failed, Invalid uint64
	Repeated                   uint64
	Refused                    uint64
	Waits                      uint64
	ExpiredHolds               uint64

	Holds, Semaphores, Queues, Limits int64
	Messages, Waiters                 int64
	Receipts, ReceiptBytes            int64
	Sessions, SessionBytes            int64
	Clock                             int64
}

// Stats changes nothing.
func (e *Engine) Stats() Stats {
	st, kinds := e.counts, &e.totals.kinds
	st.Holds, st.Semaphores, st.Queues, st.Limits = kinds[Hold], kinds[Semaphore], kinds[Queue], kinds[Limit]
	st.Messages, st.Waiters = e.totals.messages, int64(len(e.waiters))
	st.Receipts, st.ReceiptBytes = e.receipts.count, e.receipts.bytes
	st.Clock = int64(e.now / time.Second)
	st.Sessions, st.SessionBytes = e.sessions.count, e.sessions.bytes
	return st
}

// InheritCounts makes e go on from the counts of the engine that it replaces.
func (e *Engine) InheritCounts(old *Engine) { e.counts = old.counts }
