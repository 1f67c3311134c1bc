package engine

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

const (
	// detachedTTL is how long a waiter keeps its place after its client has gone.
	detachedTTL = 5 * time.Second

	// lineCharge is about the memory of a waiter's place in a line, if it is alone there.
	lineCharge = 768
)

// A waiter is a transaction that waits until it can succeed.
type waiter struct {
	receiptTerms
	key, form []byte // never changed
	arrival   uint64
	origin    uint64
	charge    int64 // toward the budget for receipts or sessions

	deadline time.Duration
	retryAt  time.Duration // when time alone could let it succeed, or never
	removeAt time.Duration // when it loses its place; never while it is attached

	// Its last failure.
	reason txn.Reason
	step   int

	lines        []*membership // none while it is detached
	alarm, ready heapEntry[*waiter]
}

// attached reports whether a client is connected, and waits for the decision.
func (w *waiter) attached() bool { return w.removeAt == never }

// startWaiting makes a waiter of a transaction that d has found blocked.
func (e *Engine) startWaiting(c *Call, d *draft) {
	e.lastArrival++
	e.counts.Waits++
	w := &waiter{
		receiptTerms: c.terms, key: bytes.Clone(c.request.Key), form: bytes.Clone(c.form),
		arrival: e.lastArrival, origin: c.request.Origin, deadline: e.deadline(c.txn.Wait), removeAt: never,
	}
	e.addWaiter(w, &c.txn)
	e.keepWaiting(w, d)
}

func (e *Engine) addWaiter(w *waiter, t *txn.Txn) {
	lines := 0
	for i := range t.Steps {
		switch t.Steps[i].Op {
		case txn.Add:
			lines++
		case txn.Hold, txn.Decr:
			lines += 2
		default:
		}
	}
	w.charge = int64(max(lines, 1)*lineCharge + len(w.key) + len(w.form))
	e.waiters[w.id] = w
	e.usageOf(&w.id).bytes += w.charge
}

// keepWaiting puts a waiter into the lines that d has found, and notes its failure.
func (e *Engine) keepWaiting(w *waiter, d *draft) {
	w.reason, w.step = d.receipt.Reason, d.receipt.Step
	w.retryAt = e.join(w, d.blocks)
	e.setAlarm(w)
}

func (e *Engine) setAlarm(w *waiter) {
	e.alarms.set(&w.alarm, w, min(w.deadline, w.retryAt, w.removeAt), w.arrival)
}

func (e *Engine) makeReady(w *waiter) {
	if w.ready.index == 0 {
		e.ready.set(&w.ready, w, 0, w.arrival)
	}
}

// handleAlarm handles a waiter whose alarm is due.
func (e *Engine) handleAlarm(w *waiter) {
	switch {
	case w.removeAt <= e.now && w.removeAt < w.deadline:
		e.removeWaiter(w)
	case w.deadline <= e.now:
		e.timeOut(w)
	default:
		w.retryAt = never
		e.setAlarm(w)
		e.makeReady(w)
	}
}

// attemptAgain runs a waiter's steps in a new draft, and counts that as work.
func (e *Engine) attemptAgain(w *waiter) *draft {
	t := &e.decoded
	_ = t.Decode(w.form) // it was valid when it arrived, or when it was loaded
	d := e.attempt(t, w, e.resultRoom(&w.id))
	e.work -= len(t.Steps) + d.taken + (len(w.form)+d.resultBytes)/bytesPerWork
	return d
}

// retry tries a waiter that was woken.
func (e *Engine) retry(w *waiter) {
	d := e.attemptAgain(w)
	e.ready.remove(&w.ready)
	d.end()
	if len(d.blocks) > 0 {
		e.keepWaiting(w, d)
	} else {
		e.decide(w, &d.receipt)
	}
}

// timeOut ends a wait with a failure. A waiter far back in a line may not have been
// tried for a long time, so timeOut tries it once more to learn the present reason.
// If that attempt would succeed, it comes too late, and the last failure stands.
func (e *Engine) timeOut(w *waiter) {
	d := e.attemptAgain(w)
	d.discard()
	if d.receipt.Reason == txn.OK {
		d.receipt = txn.Receipt{Reason: w.reason, Step: w.step}
	}
	e.decide(w, &d.receipt)
}

func (e *Engine) decide(w *waiter, receipt *txn.Receipt) {
	_, old, _ := e.readRecord(&w.id, 0)
	e.keepReceipt(&w.receiptTerms, old, receipt)
	e.removeWaiter(w)
}

// removeWaiter ends a wait, and leaves no receipt.
func (e *Engine) removeWaiter(w *waiter) {
	e.leaveLines(w)
	e.alarms.remove(&w.alarm)
	delete(e.waiters, w.id)
	e.usageOf(&w.id).bytes -= w.charge
}

// leaveLines takes a waiter out of its lines, and tells whoever waits for its decision.
func (e *Engine) leaveLines(w *waiter) {
	w.retryAt = e.join(w, nil)
	e.ready.remove(&w.ready)
	e.host.Notify(w.key)
}

func (e *Engine) attach(w *waiter, origin uint64) {
	w.origin = origin
	if !w.attached() {
		w.removeAt = never
		e.setAlarm(w)
		e.makeReady(w)
	}
}

func (e *Engine) detach(w *waiter) {
	w.removeAt = e.deadline(detachedTTL)
	e.leaveLines(w)
	e.setAlarm(w)
}

// Detach says that a waiter's client has gone. It does nothing if the client has
// come back through another node.
func (e *Engine) Detach(r *Request) {
	w := e.waiters[r.recordID()]
	if w != nil && w.seq == r.Seq && sameNode(w.origin, r.Origin) && w.attached() {
		e.detach(w)
		e.catchUp()
	}
}

// sameNode compares two origins. A node has the origin 0 while it is the only member,
// so its origin changes when its cluster grows or shrinks.
func sameNode(a, b uint64) bool { return a == b || a == 0 || b == 0 }

// Disconnect detaches all waiters of a node.
func (e *Engine) Disconnect(origin uint64) {
	for _, w := range e.waitersInOrder() {
		if w.origin == origin && w.attached() {
			e.detach(w)
		}
	}
	e.work = workPerTick
	e.catchUp()
}

func (e *Engine) waitersInOrder() []*waiter {
	return slices.SortedFunc(maps.Values(e.waiters), func(a, b *waiter) int { return cmp.Compare(a.arrival, b.arrival) })
}

// Origins returns the nodes that have attached waiters, in order. It changes nothing.
func (e *Engine) Origins() (origins []uint64) {
	for _, w := range e.waiters {
		if w.attached() && !slices.Contains(origins, w.origin) {
			origins = append(origins, w.origin)
		}
	}
	slices.Sort(origins)
	return origins
}
