package conn

import (
	"context"
	"slices"
	"time"
)

// This file has the checks that a pipeline's reader makes from time to time: for a
// server that is silent, a ticket that has stalled, and contexts that have ended.

const (
	// A ticket has stalled if its reply takes stallFactor times as long as replies in its
	// lane usually do, and at least stallTime. For a large value, the least time is
	// largeStallTime.
	stallFactor    = 4
	stallTime      = 20 * time.Millisecond
	largeStallTime = time.Millisecond

	// watchInterval is how often the reader looks at the contexts that it watches.
	watchInterval = time.Millisecond
)

// startClock starts the time for the first ticket of a new reader.
func (p *pipeline) startClock() {
	p.lastRead = monotonic()
	p.lastAnswer = p.lastRead
}

// noteAnswer starts the time for the next ticket.
func (p *pipeline) noteAnswer() {
	if p.lastAnswer != p.lastRead {
		p.lane.noteDelay(p.lastRead - p.lastAnswer)
		p.lastAnswer = p.lastRead
		p.blocked.Store(false)
	}
}

// wakeReader makes the reader check now.
func (p *pipeline) wakeReader() { _ = p.conn.SetReadDeadline(time.Now()) }

// wakeReaderIn sets the latest time for the next check. The caller holds p.mu.
func (p *pipeline) wakeReaderIn(d time.Duration) {
	if p.watching {
		d = min(d, watchInterval)
	}
	_ = p.conn.SetReadDeadline(time.Now().Add(d)) // a failure shows in the next read
}

// check makes all checks, and sets the time for the next. Large says that the reader
// is in the middle of a large value.
func (p *pipeline) check(large bool) error {
	now := monotonic()
	untilTimeout := p.lastRead + p.server.config.Timeout - now
	if untilTimeout <= 0 {
		return errSlow
	}
	least := stallTime
	if large {
		least = largeStallTime
	}
	untilStall := p.lastAnswer + max(least, stallFactor*p.lane.usualDelay()) - now

	p.mu.Lock()
	defer p.mu.Unlock()
	if untilStall <= 0 {
		p.blocked.Store(true)
		divert(p.batch[p.next+1:])
		divert(p.inFlight)
		untilStall = stallTime
	}
	watched := checkContexts(p.batch[p.next:])
	watched += checkContexts(p.inFlight)
	watched += checkContexts(p.unsent)
	p.watching = watched > 0
	p.wakeReaderIn(min(untilTimeout, untilStall))
	return nil
}

// divert hands tickets back to their callers, who send the calls again on another
// pipeline. A copy of each ticket stays in the list, and its replies are dropped.
func divert(list []*ticket) {
	for i, t := range list {
		if t.mayDivert {
			list[i] = newTicket()
			list[i].list = slices.Clone(t.list)
			t.err = errDiverted
			t.done <- true
		}
	}
}

// watch makes the reader tell a ticket's caller when ctx has ended. The caller then
// waits on one channel only. A select on two would add about a tenth to the cost of a call.
// The caller holds p.mu.
func (p *pipeline) watch(ctx context.Context, t *ticket) {
	t.watched, t.ctx = true, ctx
	if !p.watching {
		p.watching = true
		p.wakeReader()
	}
}

// checkContexts tells the callers whose contexts have ended, and counts those that
// are still watched.
func checkContexts(list []*ticket) (watched int) {
	for _, t := range list {
		switch {
		case t.ctx == nil:
		case t.ctx.Err() == nil:
			watched++
		default:
			t.ctx = nil
			t.done <- false
		}
	}
	return watched
}
