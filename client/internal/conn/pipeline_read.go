package conn

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/memcas/memcas/protocol"
)

// This file is the reader's side of a pipeline.

// readLoop answers tickets until none is in flight.
func (p *pipeline) readLoop() {
	for more := true; more; more = p.nextBatch() {
		if err := p.readBatch(context.Background()); err != nil {
			p.fail(err)
			return
		}
	}
}

// nextBatch takes over the tickets in flight. If there are none, it reports
// false, and the caller is no longer the reader.
func (p *pipeline) nextBatch() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batch, p.inFlight, p.next = p.inFlight, p.batch[:0], 0
	p.reading = len(p.batch) > 0
	if !p.reading {
		p.conn.used = time.Duration(p.progress.Load())
		if p.retired != nil {
			p.server.discard(p.conn)
		}
	}
	return p.reading
}

// readBatch answers the tickets of the batch. If ctx ends first, it returns
// context.Canceled, and another goroutine can go on from there.
func (p *pipeline) readBatch(ctx context.Context) error {
	for p.next < len(p.batch) {
		t := p.batch[p.next]
		done, err := p.conn.parseReplies(&t.replies)
		if err == nil && !done {
			err = p.fill(ctx)
		}
		if err != nil {
			return err
		}
		if done {
			p.next++
			p.answered.Add(1)
			t.done <- struct{}{}
		}
	}
	return nil
}

// fill waits for more bytes. A deadline is only a reason to look at ctx and at the
// clock, since it is not moved for each request.
func (p *pipeline) fill(ctx context.Context) error {
	size := protocol.MetaReplySize(p.conn.unread)
	if size > largeValue {
		p.inLarge.Store(true)
		defer p.inLarge.Store(false)
	}
	if size > hugeValue && p.onlyReads {
		p.returnQueuedReads()
	}
	for ctx.Err() == nil {
		err := p.conn.fill()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			p.progress.Store(int64(monotonic()))
			return err
		}
		left := time.Duration(p.progress.Load()) + p.server.config.Timeout - monotonic()
		if left <= 0 {
			return errSlow
		}
		_ = p.conn.SetReadDeadline(time.Now().Add(left)) // a failure shows in the next read
	}
	return context.Canceled
}

// returnQueuedReads sends the reads behind the current one back to their callers, who
// repeat them on other connections. This connection ends after the current read.
func (p *pipeline) returnQueuedReads() {
	p.mu.Lock()
	defer p.mu.Unlock()
	behind := p.batch[p.next+1:]
	if len(behind)+len(p.inFlight)+len(p.unsent) == 0 {
		return
	}
	p.retire(errRetired)
	p.failTickets(behind)
	p.failTickets(p.inFlight)
	p.batch, p.inFlight = p.batch[:p.next+1], nil
}

// fail ends the connection and all tickets that are not done.
func (p *pipeline) fail(cause error) {
	p.server.discard(p.conn)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retire(cause)
	p.failTickets(p.batch[p.next:])
	p.failTickets(p.inFlight)
	p.batch, p.inFlight = nil, nil
}
