package server

import (
	"errors"
	"sync/atomic"

	"github.com/memcas/memcas/protocol"
)

// A connection has at most one pending batch: one that waits for the disk, for other
// nodes, or for a transaction's turn. Meanwhile its goroutine does one of three things.
//
//   - Usually the client has sent nothing more. The goroutine waits for input, and
//     the goroutine that completes the batch sends the replies. So no goroutine wakes
//     only to pass a reply along.
//   - If there is more to do after the batch, or only the goroutine can write (as
//     with TLS), it blocks on a channel until the batch is complete.
//   - If a transaction waits, the goroutine must notice a disconnect. It reads, and
//     the completion interrupts that read.
//
// The batch points into the input buffer, so those bytes stay in place until then.

var errTooManyWaiters = errors.New("too many waiters")

// An event is news of the pending batch for the connection's goroutine.
type event uint8

const (
	// waitBegan: a transaction in the batch has begun to wait.
	waitBegan event = iota
	// completed: the batch has its results.
	completed
	// encoded: the replies are encoded, but the socket did not take them all, or there
	// are none. The goroutine must then look at the socket; see mayPark.
	encoded
	// replied: the replies are sent. The worker is back in its pool, unless a
	// transaction has waited: then the goroutine may still want to abandon the batch.
	replied
)

// What the connection's goroutine does while the batch is pending; see above.
const (
	blockedOnEvents uint32 = iota
	readingForInput
	readingForDisconnect
)

// pendingBatch is the state that a connection's goroutine shares with the
// goroutine that completes its batch.
type pendingBatch struct {
	worker  *worker
	state   atomic.Uint32 // one of the three constants above
	events  chan event    // has room for waitBegan and one other, so no send blocks
	counted bool          // the batch counts as a waiter

	// These are made once, so that submitting allocates nothing.
	onComplete func()
	onWait     func() error

	// Only the connection's goroutine touches these.
	length  int  // of the batch's input
	mayWait bool // it starts with a transaction
	waiting bool
	simple  bool // nothing is left to do after the batch but to reply
}

func (p *plainConn) initPending() {
	p.pending = pendingBatch{events: make(chan event, 2), onComplete: p.complete, onWait: p.beginWait}
	p.submit = func(w *worker) bool {
		p.pending.worker, w.Batch.OnWait = w, p.pending.onWait
		p.pending.mayWait = isAtTransaction(&w.Batch)
		return p.srv.store.Submit(&w.Batch, p.pending.onComplete)
	}
}

// beginPending notes that the state machine has left the worker's batch pending.
func (p *plainConn) beginPending(w *worker) {
	pending := &p.pending
	pending.length, pending.waiting = w.submitted, false
	pending.simple = p.raw != nil && w.Then.Command == protocol.None && p.held == 0 && p.in.size() <= freeInput
	p.in.inUse = true
	p.busy.Store(true)
}

// beginWait is the batch's OnWait.
func (p *plainConn) beginWait() error {
	if !p.srv.waits.addTransaction() {
		return errTooManyWaiters
	}
	p.pending.counted = true
	p.pending.events <- waitBegan
	return nil
}

// complete runs on the goroutine that has completed the batch. It does not block.
func (p *plainConn) complete() {
	pending := &p.pending
	waited := pending.counted
	if waited {
		pending.counted, p.timing.waited = false, true
		p.srv.waits.removeTransaction()
	}
	outcome := completed
	if pending.state.Load() == readingForInput {
		outcome = p.replyNow(pending.worker)
	}
	if outcome == replied && !waited {
		p.srv.putWorker(pending.worker)
	}
	// The goroutine sets its state before it looks for events, so it misses none.
	pending.events <- outcome
	state := pending.state.Load()
	if state == readingForDisconnect || state == readingForInput && outcome != replied {
		p.interrupt()
	}
}

// replyNow sends a batch's replies without blocking, if all are ready and short.
func (p *plainConn) replyNow(w *worker) event {
	b := &w.Batch
	if len(b.Results) < len(b.Ops) || w.out.Len()+w.valueBytes() > allowance {
		return completed
	}
	p.encode(w)
	p.endBusy()
	w.beginSend()
	if len(w.unsent) == 0 || !p.sendNow(p.fd, w) || len(w.unsent) > 0 {
		return encoded // the goroutine's write meets any error again
	}
	return replied
}

// awaitResults goes on once the pending batch is complete. It returns false if it
// has to wait for the socket first.
func (p *plainConn) awaitResults() bool {
	pending := &p.pending
	for {
		behind := len(p.in.bytes()) - pending.length
		state := blockedOnEvents
		switch {
		case p.ending || p.killed.Load() || p.tooMuchBehindWaiter(behind):
			if pending.waiting {
				p.srv.store.Abandon(&pending.worker.Batch)
			}
		case pending.simple && behind == 0:
			state = readingForInput
		case pending.waiting:
			state = readingForDisconnect
		}
		pending.state.Store(state)
		if state != blockedOnEvents && len(pending.events) == 0 {
			if !p.fill() {
				return false
			}
			continue
		}
		news := <-pending.events
		if news != waitBegan {
			p.endPending(news)
			return true
		}
		pending.waiting = true
	}
}

// endPending takes the connection over again after the batch's last event.
func (p *plainConn) endPending(outcome event) {
	pending := &p.pending
	pending.state.Store(blockedOnEvents)
	p.in.inUse = false
	if outcome == completed {
		p.endBusy()
		p.answer(pending.worker)
		return
	}
	p.in.use(pending.length)
	p.in.trim(&p.srv.buffers, p.session.Need())
	if outcome == replied && pending.waiting {
		p.srv.putWorker(pending.worker)
	}
	switch {
	case outcome == encoded && !p.sendBacklog(p.srv.takeBacklog(pending.worker)):
		p.next = needClose
	case len(p.in.bytes()) > 0:
		p.next = needFlush
	default:
		p.next = needInput
	}
}
