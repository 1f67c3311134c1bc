package conn

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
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
type lane [4]atomic.Pointer[pipeline]

// A ticket is the place of a group of calls in a pipeline.
type ticket struct {
	replies
	sent bool          // some of the request may have left
	err  error         // why replies are missing
	done chan struct{} // gets one message when the fields above are final
}

var tickets = sync.Pool{New: func() any { return &ticket{done: make(chan struct{}, 1)} }}

// doShared sends calls on a shared connection. It reports false if that
// connection failed in a way that makes it safe to send them on another.
func (s *Server) doShared(ctx context.Context, calls []Call, opts Options) (finished bool) {
	write := hasWrite(calls)
	t := tickets.Get().(*ticket)
	t.expect(calls)
	t.sent, t.err = false, nil
	p, err := s.submit(ctx, t, calls, opts, write)
	if err != nil {
		Fail(calls, err)
		return !errors.Is(err, errChanged)
	}
	done := t.await(ctx, write)
	p.resume()
	if !done {
		s.failUnanswered(ctx, calls, true, nil) // the pipeline keeps the ticket, and drops the replies
		return true
	}
	defer tickets.Put(t)
	unanswered := s.deliver(&t.replies, calls)
	if len(unanswered) == 0 {
		return true
	}
	finished = write && t.sent || errors.Is(t.err, errSlow) || s.config.Life.Ended(ctx) != nil
	s.failUnanswered(ctx, unanswered, t.sent, t.err)
	return finished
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
	for i, force := 0, false; ; {
		p := l[i].Load()
		if p == nil {
			p = &pipeline{server: s, onlyReads: !write, connected: make(chan struct{})}
			if !l[i].CompareAndSwap(nil, p) {
				continue
			}
			go p.connect(&l[i])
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
			l[i].CompareAndSwap(p, nil)
			if p.carried.Load() == 0 { // to connect again might never end
				return nil, errChanged
			}
		case errors.Is(err, errCongested):
			i++
			if i == len(l) {
				i, force = rand.N(len(l)), true
			}
		default:
			return p, err
		}
	}
}
