package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/memcas/memcas/protocol"
)

// A Conn is a connection to a server. Its methods wait for their replies, which
// suits filling and checking. They must not be used after [Round.RunPipes].
type Conn struct {
	Out []byte // the requests that the next Exchange sends

	addr    string
	timeout time.Duration // how long the server may stay silent
	socket  *socket
	stream  io.ReadWriter // the socket, or a layer on top of it
	in      []byte        // in[parsed:] is still to be parsed
	parsed  int
}

// Dial connects to HOST:PORT, or to the path of a unix socket.
func Dial(ctx context.Context, addr string, timeout time.Duration) (*Conn, error) {
	c := &Conn{addr: addr, timeout: timeout}
	network := "tcp"
	if strings.Contains(addr, "/") {
		network = "unix"
	}
	dialer := net.Dialer{Timeout: timeout, KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, network, addr)
	if err != nil {
		return nil, c.Annotate(err)
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // Without it, closed connections would use up the ports.
	}
	c.socket = &socket{Conn: conn}
	c.stream = c.socket
	return c, nil
}

// AddLayer puts a layer, such as TLS, between the requests and the socket. When
// a read of the socket fails, the layer must pass the error on and stay usable.
func (c *Conn) AddLayer(open func(socket net.Conn) (io.ReadWriter, error)) error {
	c.socket.SetDeadline(time.Now().Add(c.timeout))
	stream, err := open(c.socket)
	if err != nil {
		return c.Annotate(err)
	}
	c.stream = stream
	return nil
}

// Close closes the connection. It may be called more than once.
func (c *Conn) Close() { _ = c.socket.Close() }

// Annotate adds the server's address to err.
func (c *Conn) Annotate(err error) error {
	switch {
	case errors.Is(err, protocol.ErrBadReply):
		err = Wrong("%w", err)
	case errors.Is(err, io.EOF):
		err = fmt.Errorf("closed the connection: %w", err)
	}
	return fmt.Errorf("server %s: %w", c.addr, err)
}

// read reads once, and appends what came to c.in.
func (c *Conn) read() error {
	const minRead = 2 << 10
	if c.parsed > 0 {
		kept := copy(c.in, c.in[c.parsed:])
		c.in = c.in[:kept]
		c.parsed = 0
	}
	if cap(c.in)-len(c.in) < minRead {
		c.in = slices.Grow(c.in, max(minRead, cap(c.in)))
	}
	free := c.in[len(c.in):cap(c.in)]
	n, err := c.stream.Read(free)
	c.in = c.in[:len(c.in)+n]
	if n == len(free) {
		c.in = slices.Grow(c.in, n) // Next time, one read takes it all.
	}
	if n > 0 {
		return nil
	}
	return err
}

// Exchange sends c.Out. Then it calls parse, which works like [Script.Reply],
// until that has consumed the last part of the reply.
func (c *Conn) Exchange(ctx context.Context, parse func(buf []byte) (n int, last bool, err error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.socket.SetDeadline(time.Now().Add(c.timeout))
	_, err := c.stream.Write(c.Out)
	for err == nil {
		n, last, parseErr := parse(c.in[c.parsed:])
		c.parsed += n
		switch {
		case parseErr != nil:
			err = parseErr
		case n == 0:
			err = c.read()
		case last:
			return nil
		}
	}
	return c.Annotate(err)
}

// Step sends the next request of each script, and waits for the replies.
func (c *Conn) Step(ctx context.Context, scripts ...Script) (Counts, error) {
	var counts Counts
	var err error
	c.Out, _, err = appendRequests(c.Out[:0], scripts)
	if err != nil {
		return counts, err
	}
	err = c.Exchange(ctx, func(buf []byte) (int, bool, error) {
		n, last, err := scripts[0].Reply(buf, &counts)
		if n > 0 && last {
			scripts = scripts[1:]
		}
		return n, len(scripts) == 0, err
	})
	return counts, err
}

// Window is the most requests that [Conn.Each] has in flight.
const Window = 256

// Each pipelines n requests. The function reply returns the length of reply i, or
// zero if buf does not hold all of it yet.
func (c *Conn) Each(ctx context.Context, n int, request func(dst []byte, i int) ([]byte, error), reply func(buf []byte, i int) (int, error)) error {
	// A window is small enough that the requests or the replies fit in the
	// sockets' buffers, so neither side waits for the other to read.
	const windowBytes = 1 << 20
	sent, answered := 0, 0
	for sent < n {
		c.Out = c.Out[:0]
		for ; sent < n && sent-answered < Window && len(c.Out) < windowBytes; sent++ {
			var err error
			c.Out, err = request(c.Out, sent)
			if err != nil {
				return err
			}
		}
		err := c.Exchange(ctx, func(buf []byte) (int, bool, error) {
			size, err := reply(buf, answered)
			if size > 0 {
				answered++
			}
			return size, answered == sent, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
