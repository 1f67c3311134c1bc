package server

import (
	"container/list"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/store"
)

// maxBehindWaiter is how much input may pile up behind a waiting command before
// that gets its timeout reply. The driver must keep reading in order to notice a
// disconnect, and so cannot push back. While the budget is tight the limit is far
// lower, or such input would take all the room ahead of those who queue for it.
const maxBehindWaiter = 1 << 20

// A waiter is a connection's waiting command. It holds no operation: each time
// that it is woken, the command is decoded and run again like any other.
type waiter struct {
	conn     *conn
	deadline time.Duration // of the timeout
	due      time.Duration // when to look again unasked: the deadline, or the item's expiry
	woken    atomic.Bool   // the key may have changed since the last try

	waitQueue *waitQueue
	queue     *list.List    // one of the two lists in waitQueue
	place     *list.Element // guarded by the table
}

// await tries the worker's only operation, a read that waits for a new token or
// an add that waits for a free key. If the wait is over, the operation has its
// result or its refusal. behind is the number of bytes of input that follow it.
func (c *conn) await(w *worker, behind int) (next need, over bool) {
	b, s := &w.Batch, c.srv
	op, now := &b.Ops[0], s.now()
	first, tooMany := c.waiter == nil, false
	if first {
		// Join before the first try, so that no change after it is missed.
		c.waiter, tooMany = s.waits.join(c, op, now+w.Then.Duration)
		c.busy.Store(true)
	} else {
		op.Mode |= store.Uncounted
	}
	waiter := c.waiter
	final := c.ending || now >= waiter.deadline || c.tooMuchBehindWaiter(behind)
	woken := waiter.woken.Swap(false)
	if !first && !final && !woken && now < waiter.due {
		return needInput, false
	}

	// An add whose time is up does not try again: its client may be gone, and
	// would then hold a lock that nobody releases.
	result := store.Result{Status: store.NotStored}
	queuesForKey := op.Kind == store.Add && b.Allows(op) // a denied add is refused at once
	if !queuesForKey || (first || !final) && s.waits.isNext(waiter) {
		if stop, ok := c.runBatch(w); !ok {
			waiter.woken.Store(true)
			return stop, false
		}
		result = b.Results[0]
	}
	b.Results = b.Results[:0]
	switch {
	case final || !mustWait(op, &result):
		b.Results = append(b.Results, result)
	case tooMany:
		w.out.Refused(&w.Then)
		w.Clear()
	default:
		c.timing.waited = true
		waiter.due = waiter.deadline
		if result.TTL > 0 {
			waiter.due = min(waiter.deadline, s.now()+result.TTL)
		}
		return needInput, false
	}
	c.stopWaiting()
	return needInput, true
}

func (c *conn) tooMuchBehindWaiter(behind int) bool {
	return behind > maxBehindWaiter || behind > largeTransfer/2 && c.srv.budget.tight.Load()
}

// isReady reports whether the waiter should be tried again.
func (w *waiter) isReady() bool { return w.woken.Load() || w.conn.srv.now() >= w.due }

func mustWait(op *store.Op, r *store.Result) bool {
	switch {
	case op.Kind == store.Add:
		return r.Status == store.NotStored
	case r.Status == store.NotFound:
		return op.Token == 0
	}
	return r.Status == store.OK && r.Token == op.Token && r.State&store.Won == 0
}

func (c *conn) stopWaiting() {
	if c.waiter != nil {
		c.srv.waits.leave(c.waiter)
		c.waiter = nil
		c.endBusy()
	}
}

// endBusy starts the idle time afresh, after the server has kept the client waiting.
func (c *conn) endBusy() {
	c.active.Store(int64(c.srv.now()))
	c.busy.Store(c.waiter != nil)
}
