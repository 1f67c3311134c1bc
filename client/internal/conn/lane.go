package conn

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
)

// Replies come in the order of the requests, so a slow call holds up those behind
// it. Therefore calls are sorted into lanes by what can make them slow: only a
// read can meet a large value, only a pinned key needs a quorum, and only a
// pinned write needs a disk.
const (
	writeLane  = 1
	pinnedLane = 2
	laneCount  = 4
)

// A lane is a few pipelines. A call takes the first one that is not congested, so
// that batches are as large as they can be.
type lane struct {
	pipelines [4]atomic.Pointer[pipeline]
	delay     atomic.Int64 // see usualDelay
}

// usualDelay returns about the longest time that a reply has taken of late.
func (l *lane) usualDelay() time.Duration { return time.Duration(l.delay.Load()) }

// noteDelay adds a reply's delay to usualDelay. Each reply makes the earlier ones count
// less, and one stall alone does not make stalls usual.
func (l *lane) noteDelay(d time.Duration) {
	usual := l.usualDelay()
	l.delay.Store(int64(min(max(d, usual*7/8), 2*usual+largeStallTime)))
}

// A ticket is the place of a group of calls in a pipeline.
type ticket struct {
	replies
	mayDivert bool  // the calls may be sent a second time
	sent      bool  // some of the request may have left
	err       error // why replies are missing

	// done gets true when the fields above are final. For a watched ticket, it gets
	// false before that if the caller's context ends.
	done    chan bool
	watched bool
	ctx     context.Context // of a watched ticket, until it has ended; guarded by pipeline.mu
}

func newTicket() *ticket { return &ticket{done: make(chan bool, 2)} }

// doShared sends calls on a shared connection. It reports false if that
// connection failed in a way that makes it safe to send them on another.
// With mayDivert, calls that are safe to repeat go around a stalled call.
func (s *Server) doShared(ctx context.Context, calls []Call, opts Options, mayDivert bool) (finished bool) {
	write := hasWrite(calls)
	t := s.tickets.Get().(*ticket)
	t.expect(calls)
	t.mayDivert = mayDivert && areRepeatable(calls)
	p, err := s.submit(ctx, t, calls, opts, write)
	if err != nil {
		Fail(calls, err)
		return !errors.Is(err, errChanged)
	}
	done := false
	if t.watched {
		done = <-t.done // false if ctx has ended
	}
	if !done {
		done = t.await(ctx, write)
	}
	p.resume()
	if !done {
		s.failUnanswered(ctx, calls, true, nil) // the pipeline keeps the ticket, and drops the replies
		return true
	}
	unanswered := s.deliver(&t.replies, calls)
	sent, err := t.sent, t.err
	*t = ticket{replies: t.replies, done: t.done}
	s.tickets.Put(t)
	switch {
	case len(unanswered) == 0:
		return true
	case errors.Is(err, errDiverted) && ctx.Err() == nil:
		return s.sendAgain(ctx, calls, opts)
	}
	s.failUnanswered(ctx, unanswered, sent, err)
	mayBeApplied := write && sent
	return mayBeApplied || errors.Is(err, errSlow) || s.config.Life.Ended(ctx) != nil
}

// sendAgain is doShared for calls that were diverted. If a write fails now, its
// first copy may still be applied.
func (s *Server) sendAgain(ctx context.Context, calls []Call, opts Options) (finished bool) {
	finished = s.doShared(ctx, calls, opts, false)
	for i := range calls {
		call := &calls[i]
		if call.IsWrite() && !call.Answered() && !errors.Is(call.Err, errs.ErrOutcomeUnknown) {
			s.failUnanswered(ctx, calls[i:i+1], true, errDiverted)
		}
	}
	return finished || hasWrite(calls)
}

// await reports false if the caller gave up before the ticket was done.
func (t *ticket) await(ctx context.Context, write bool) bool {
	if ctx.Done() == nil {
		<-t.done
		return true
	}
	select {
	case <-t.done:
		return true
	case <-ctx.Done():
	}
	if !write {
		return false
	}
	select {
	case <-t.done:
		return true
	case <-time.After(Grace):
		return false
	}
}

// submit puts the calls into a pipeline of their lane, and connects if it must.
func (s *Server) submit(ctx context.Context, t *ticket, calls []Call, opts Options, write bool) (*pipeline, error) {
	number := 0
	if write {
		number |= writeLane
	}
	if opts.Pinned {
		number |= pinnedLane
	}
	l := &s.lanes[number]
	// The pipelines are tried in turn. If none has room, force makes one take the calls.
	i, force := 0, false
	for {
		place := &l.pipelines[i]
		p := place.Load()
		if p == nil {
			p = &pipeline{server: s, lane: l, connected: make(chan struct{})}
			if !place.CompareAndSwap(nil, p) {
				continue
			}
			go p.connect(place)
		}
		if !p.ready.Load() {
			if err := s.config.Life.For(ctx, p.connected); err != nil {
				return nil, err
			}
			if p.dialErr != nil && i > 0 && !force { // the server may be at its limit on connections
				i, force = 0, true
				continue
			}
			if p.dialErr != nil {
				return nil, p.dialErr
			}
		}
		err := p.submit(ctx, t, calls, opts, force)
		switch {
		case errors.Is(err, errRetired):
			place.CompareAndSwap(p, nil)
			if p.carried.Load() == 0 { // even a new connection was useless, so do not try another
				return nil, errChanged
			}
		case errors.Is(err, errCongested):
			i++
			if i == len(l.pipelines) {
				i, force = rand.N(len(l.pipelines)), true
			}
		default:
			return p, err
		}
	}
}
