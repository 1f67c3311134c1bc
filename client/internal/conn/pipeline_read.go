package conn

import (
	"context"
	"errors"
	"os"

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
		p.conn.used = p.lastRead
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
			p.noteAnswer()
			p.next++
			p.answered.Add(1)
			t.done <- true
		}
	}
	return nil
}

// fill waits for more bytes. To save time, the read deadline is not moved for each
// request. So when it passes, that only means that it is time for a check.
func (p *pipeline) fill(ctx context.Context) error {
	large := protocol.MetaReplySize(p.conn.unread) > largeValue
	if large && !p.blocked.Swap(true) {
		p.wakeReader() // the next check must come sooner
	}
	for ctx.Err() == nil {
		err := p.conn.fill()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			p.lastRead = monotonic()
			return err
		}
		if err := p.check(large); err != nil {
			return err
		}
	}
	return context.Canceled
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
