package conn

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"
)

// take returns an idle connection, or a new one.
func (s *Server) take(ctx context.Context) (cn *conn, reused bool, err error) {
	for cn = s.popIdle(); cn != nil; cn = s.popIdle() {
		if cn.isAlive(monotonic()) {
			return cn, true, nil
		}
		s.discard(cn)
	}
	cn, err = s.dial(ctx)
	return cn, false, err
}

func (s *Server) popIdle() *conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) == 0 {
		return nil
	}
	cn := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return cn
}

// release keeps a connection for later, if there is room.
func (s *Server) release(cn *conn) {
	cn.used = monotonic()
	s.mu.Lock()
	keep := len(cn.unread) == 0 && len(s.idle) < s.config.MaxConns
	if keep {
		s.idle = append(s.idle, cn)
	}
	s.mu.Unlock()
	if !keep {
		s.discard(cn)
	}
}

func (s *Server) dropIdle() {
	for cn := s.popIdle(); cn != nil; cn = s.popIdle() {
		s.discard(cn)
	}
}

// connLimiter returns the semaphore that limits the connections for such calls.
func (s *Server) connLimiter(opts Options) chan struct{} {
	if opts.Urgent {
		return s.urgent
	}
	return s.ordinary
}

// An exchange is the memory for calls that have a connection to themselves.
type exchange struct {
	request []byte
	replies
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// doExclusive sends calls on a connection that carries nothing else meanwhile.
func (s *Server) doExclusive(ctx context.Context, calls []Call, opts Options) {
	if opts.Wait == 0 {
		if err := s.config.Life.Acquire(ctx, s.connLimiter(opts)); err != nil {
			Fail(calls, err)
			return
		}
		defer func() { <-s.connLimiter(opts) }()
	}
	x := exchanges.Get().(*exchange)
	defer exchanges.Put(x)
	var err error
	x.request, err = appendCalls(x.request[:0], calls, opts.Wait)
	if err != nil {
		Fail(calls, err)
		return
	}
	for s.tryExclusive(ctx, x, calls, opts) {
		s.dropIdle() // the server has most likely closed those too
	}
}

// tryExclusive reports true if an idle connection turned out to be useless, and
// it is safe to try a new one.
func (s *Server) tryExclusive(ctx context.Context, x *exchange, calls []Call, opts Options) (again bool) {
	cn, reused, err := s.take(ctx)
	if err != nil {
		Fail(calls, err)
		return false
	}
	if !cn.canCarry(calls, opts) {
		s.discard(cn)
		s.failUnanswered(ctx, calls, false, errChanged)
		return reused
	}
	write := hasWrite(calls)
	_ = cn.SetDeadline(time.Now().Add(s.config.Timeout + opts.Wait)) // a failure shows in Write
	withGrace := write && !opts.NoGrace
	stop := context.AfterFunc(ctx, func() { cn.abort(withGrace, opts.Wait > 0) })
	x.expect(calls)
	sent, err := cn.roundTrip(x)
	refused := slices.ContainsFunc(x.list, func(r reply) bool { return r.refusal != nil })
	if stop() && err == nil && !refused {
		s.release(cn)
	} else {
		s.discard(cn)
	}
	unanswered := s.deliver(&x.replies, calls)
	s.failUnanswered(ctx, unanswered, sent, err)
	hungUp := err != nil && !errors.Is(err, os.ErrDeadlineExceeded) && s.config.Life.Ended(ctx) == nil
	return reused && hungUp && (!write || !sent)
}

// roundTrip sends the request and reads all replies.
func (cn *conn) roundTrip(x *exchange) (sent bool, err error) {
	if len(x.list) > 1 && len(x.request) > minBuffer {
		// The server may stop reading until its first replies have been read.
		var writer sync.WaitGroup
		defer writer.Wait()
		writer.Go(func() { _, _ = cn.Write(x.request) }) // a failure shows in the replies
		err = cn.readReplies(&x.replies)
		if err != nil {
			_ = cn.socket.Close()
		}
		return true, err
	}
	sent, err = cn.write(x.request)
	if err != nil {
		return sent, err
	}
	return true, cn.readReplies(&x.replies)
}

func (cn *conn) readReplies(r *replies) error {
	for {
		if err := cn.fill(); err != nil {
			return err
		}
		if done, err := cn.parseReplies(r); done || err != nil {
			return err
		}
	}
}

// abort cuts an exchange short, from another goroutine.
func (cn *conn) abort(withGrace, waiting bool) {
	if !withGrace {
		_ = cn.SetDeadline(time.Now())
		return
	}
	_ = cn.SetDeadline(time.Now().Add(Grace))
	// A half-close takes a waiting write out of the line. Its reply then tells
	// whether it had succeeded by that time.
	if half, ok := cn.Conn.(interface{ CloseWrite() error }); ok && waiting {
		_ = half.CloseWrite()
	}
}
