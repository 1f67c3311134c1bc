package server

import "errors"

// A connection has at most one pending batch: one that waits for the disk, for other
// nodes, or for a transaction's turn. The batch points into the input buffer, so those
// bytes stay in place until it is complete.

// These tell a client why its transaction does not wait, or no longer.
var (
	errTooManyWaiters = errors.New("too many waiters")
	errShuttingDown   = errors.New("the server is shutting down")
	errClientGone     = errors.New("the client stopped waiting")
	errTooMuchInput   = errors.New("too many requests were sent behind a waiting transaction")
)

// setSubmit lets the state machine leave a batch pending. The store calls began when a
// transaction of the batch begins to wait, and completed when the batch has its results.
// It calls them on any goroutine, and they must not block.
func (c *conn) setSubmit(began, completed func()) {
	counted := false // the batch counts as a waiter
	onWait := func() error {
		counted = c.srv.waits.addTransaction()
		if !counted {
			return errTooManyWaiters
		}
		began()
		return nil
	}
	onComplete := func() {
		if counted {
			counted, c.timing.waited = false, true
			c.srv.waits.removeTransaction()
		}
		completed()
	}
	c.submit = func(w *worker) bool {
		w.Batch.OnWait = onWait
		return c.srv.store.Submit(&w.Batch, onComplete)
	}
}

// abandonIfDue makes the transaction in w's pending batch stop waiting, if there is a
// reason to. It reports whether there was one.
func (c *conn) abandonIfDue(w *worker) bool {
	var cause error
	switch {
	case c.srv.closing.Load():
		cause = errShuttingDown
	case c.ending || c.killed.Load():
		cause = errClientGone
	case c.tooMuchBehindWaiter(len(c.in.bytes()) - w.submitted):
		cause = errTooMuchInput
	default:
		return false
	}
	c.srv.store.Abandon(&w.Batch, cause)
	return true
}

// An event is news of the pending batch for the plain driver.
type event uint8

const (
	waitBegan event = iota
	completed
)

// pendingBatch is the plain driver's pending batch.
type pendingBatch struct {
	worker  *worker
	events  chan event // has room for both events, so no send blocks
	waiting bool       // the goroutine has seen waitBegan
}

func (p *plainConn) initPending() {
	p.driver = plainDriver
	p.pending.events = make(chan event, 2)
	waits := false
	p.setSubmit(func() {
		waits = true
		p.pending.events <- waitBegan
	}, func() {
		mayBeReading := waits
		waits = false
		p.pending.events <- completed
		if mayBeReading {
			p.interrupt()
		}
	})
}

// awaitResults goes on once the pending batch is complete. While a transaction waits, the
// goroutine reads, so that it notices a disconnect. It returns false if it has to wait
// for input on a raw socket.
func (p *plainConn) awaitResults() bool {
	pending := &p.pending
	for {
		switch {
		case !pending.waiting || len(pending.events) > 0:
		case p.abandonIfDue(pending.worker):
		case p.fill():
			continue
		default:
			return false
		}
		pending.waiting = <-pending.events == waitBegan
		if !pending.waiting {
			break
		}
	}
	p.in.inUse = false
	p.endBusy()
	p.answer(pending.worker)
	return true
}
