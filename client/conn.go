package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

const (
	// grace is how long a write whose context has ended still waits for its reply,
	// which is worth more to the caller than an unknown outcome.
	grace = 250 * time.Millisecond

	// trustedIdle is how long a connection may rest and be used without a check.
	trustedIdle = time.Millisecond

	readSize = 4 << 10
)

// A conn is one connection, used by one goroutine at a time.
type conn struct {
	net.Conn
	*identity
	raw     net.Conn // below TLS
	address string
	timeout time.Duration

	// gomemcache takes no context and cannot tell whether a request went out. So
	// each connection has a gomemcache client of its own, which knows no other.
	classic *memcache.Client

	out, in []byte
	unread  []byte // the end of in that has not been parsed
	used    time.Time

	sent   bool  // some of the current request has gone out
	fault  error // why the stream failed
	broken bool  // it must not be used again
}

// exchange runs talk within ctx and the timeout, and says what a failure means for the request.
func (cn *conn) exchange(ctx context.Context, req request, talk func(*conn) error) error {
	cn.sent, cn.unread = false, nil
	if cn.fault = cn.SetDeadline(time.Now().Add(cn.timeout + req.wait)); cn.fault != nil {
		return cn.failure(ctx, req)
	}
	stop := func() bool { return true }
	if ctx.Done() != nil {
		stop = context.AfterFunc(ctx, func() { cn.abort(req) })
	}
	err := talk(cn)
	if !stop() || len(cn.unread) > 0 {
		cn.broken = true
	}
	cn.used = time.Now()
	if cap(cn.in)+cap(cn.out) > 16*readSize {
		cn.in, cn.out = nil, nil
	}
	if cn.fault != nil {
		return cn.failure(ctx, req)
	}
	return err
}

// abort cuts an exchange short, from another goroutine.
func (cn *conn) abort(req request) {
	deadline := time.Now()
	if req.write {
		deadline = deadline.Add(grace)
	}
	_ = cn.SetDeadline(deadline)
	// A half-close takes a waiting add out of the line and brings its reply, which
	// tells whether it had won by then.
	if half, ok := cn.Conn.(interface{ CloseWrite() error }); ok && req.write && req.wait > 0 {
		_ = half.CloseWrite()
	}
}

func (cn *conn) failure(ctx context.Context, req request) error {
	cn.broken = true
	outcome, cause := ErrUnavailable, cn.fault
	if req.write && cn.sent {
		outcome = ErrOutcomeUnknown
	}
	if err := contextError(ctx); err != nil {
		cause = err
	}
	return fmt.Errorf("%w: %s: %w", outcome, cn.address, cause)
}

// hungUp reports whether the stream failed other than by being slow.
func (cn *conn) hungUp() bool {
	return cn.fault != nil && !errors.Is(cn.fault, os.ErrDeadlineExceeded)
}

// alive checks a connection from the pool. A write sent on one that the server
// has closed would have an unknown outcome for no good reason.
func (cn *conn) alive() bool {
	if time.Since(cn.used) < trustedIdle {
		return true
	}
	return cn.SetDeadline(time.Time{}) == nil && quiet(cn.raw)
}

func (cn *conn) Write(p []byte) (int, error) {
	n, err := cn.Conn.Write(p)
	// TLS may have passed on a record that it does not count.
	cn.sent = cn.sent || n > 0 || cn.Conn != cn.raw
	if err != nil {
		cn.fault = err
	}
	return n, err
}

func (cn *conn) Read(p []byte) (int, error) {
	n, err := cn.Conn.Read(p)
	if n > 0 {
		return n, nil // an error comes again
	}
	if cn.fault = err; errors.Is(err, io.EOF) {
		cn.fault = errors.New("the server closed the connection")
	}
	return 0, err
}

// receive reads until parse, a function of package protocol, has a whole reply.
func (cn *conn) receive(parse func([]byte) (int, error)) error {
	for {
		if len(cn.unread) > 0 {
			n, err := parse(cn.unread)
			cn.unread = cn.unread[n:]
			if n == 0 && err != nil {
				cn.fault = err
			}
			if n > 0 || err != nil {
				return err
			}
		}
		if len(cn.unread) != len(cn.in) { // else it is all there is, and in place
			cn.in = append(cn.in[:0], cn.unread...)
		}
		if len(cn.in) == cap(cn.in) {
			cn.in = slices.Grow(cn.in, readSize)
		}
		n, err := cn.Read(cn.in[len(cn.in):cap(cn.in)])
		if err != nil {
			return err
		}
		cn.in = cn.in[:len(cn.in)+n]
		cn.unread = cn.in
	}
}

// A loan is a conn as gomemcache sees it: its deadlines and its life are not
// gomemcache's to change, and the start of each reply is kept in cn.in.
type loan struct{ *conn }

func (l loan) Read(p []byte) (int, error) {
	n, err := l.conn.Read(p)
	l.in = append(l.in, p[:min(n, max(readSize-len(l.in), 0))]...)
	return n, err
}

func (loan) SetDeadline(time.Time) error { return nil }
func (loan) Close() error                { return nil }

// A loan is also the server list, and the one address in it.
func (l loan) PickServer(string) (net.Addr, error) { return l, nil }
func (l loan) String() string                      { return l.address }
func (loan) Network() string                       { return "" }
func (loan) Each(func(net.Addr) error) error       { return errors.ErrUnsupported }

// lend readies the connection for one call of gomemcache.
func (cn *conn) lend() *memcache.Client {
	if cn.classic == nil {
		cn.classic = memcache.NewFromSelector(loan{cn})
		cn.classic.DialContext = func(context.Context, string, string) (net.Conn, error) { return loan{cn}, nil }
	}
	cn.in = cn.in[:0]
	return cn.classic
}

// quietStream is quiet for a connection that is not a socket. It costs a short wait.
func quietStream(c net.Conn) bool {
	_ = c.SetReadDeadline(time.Now().Add(20 * time.Microsecond)) // a failure shows in Read
	_, err := c.Read(make([]byte, 1))
	return errors.Is(err, os.ErrDeadlineExceeded)
}
