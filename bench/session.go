package bench

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// A Target is the servers to load, and how to reach them.
type Target struct {
	// Addrs holds HOST:PORT or the path of a unix socket for each server.
	// Keys and connections are shared out evenly among them.
	Addrs []string

	TLS *tls.Config // nil is plain text

	// User and Password, if User is set, log in: by SASL PLAIN in the binary
	// protocol, and otherwise by memcached's text login.
	User, Password string

	// Timeout is how long a server may stay silent. Zero is DefaultTimeout.
	Timeout time.Duration
}

// DefaultTimeout is the [Target.Timeout] that zero stands for.
const DefaultTimeout = 10 * time.Second

func (t *Target) timeout() time.Duration { return cmp.Or(t.Timeout, DefaultTimeout) }

// A session is one connection. Its methods wait for their replies, which suits
// filling and checking; the timed load hands it to an event loop.
type session struct {
	addr    string
	socket  *socket
	stream  io.ReadWriter // the socket, or TLS on top of it
	codec   protocol.Codec
	timeout time.Duration
	out     []byte
	in      []byte // in[parsed:] is still to be parsed
	parsed  int
}

func (t *Target) dial(ctx context.Context, server int, codec protocol.Codec) (*session, error) {
	s := &session{addr: t.Addrs[server], codec: codec, timeout: t.timeout()}
	network := "tcp"
	if strings.Contains(s.addr, "/") {
		network = "unix"
	}
	conn, err := (&net.Dialer{Timeout: s.timeout, KeepAlive: -1}).DialContext(ctx, network, s.addr)
	if err != nil {
		return nil, s.blame(err)
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // without it, closed connections would use up the ports
	}
	s.socket = &socket{Conn: conn}
	s.stream = s.socket
	if err := s.greet(ctx, t); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) greet(ctx context.Context, t *Target) error {
	if t.TLS != nil {
		config := t.TLS.Clone()
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(s.addr)
		}
		conn := tls.Client(s.socket, config)
		s.socket.SetDeadline(time.Now().Add(s.timeout))
		if err := conn.HandshakeContext(ctx); err != nil {
			return s.blame(fmt.Errorf("TLS handshake: %w", err))
		}
		s.stream = conn
	}
	if t.User == "" {
		return nil
	}
	s.out = s.codec.AppendLogin(s.out[:0], t.User, t.Password)
	err := s.exchange(ctx, func(buf []byte) (int, bool, error) {
		n, err := s.codec.ParseLogin(buf)
		return n, true, err
	})
	if err != nil {
		return fmt.Errorf("logging in as %q: %w", t.User, err)
	}
	return nil
}

func (s *session) close() { _ = s.socket.Close() }

// blame names the server in err.
func (s *session) blame(err error) error {
	switch {
	case errors.Is(err, protocol.ErrBadReply):
		err = wrong("%w", err)
	case errors.Is(err, io.EOF):
		err = fmt.Errorf("closed the connection: %w", err)
	}
	return fmt.Errorf("server %s: %w", s.addr, err)
}

// read appends to s.in what one read brings.
func (s *session) read() error {
	const minRead = 2 << 10
	if s.parsed > 0 {
		s.in, s.parsed = s.in[:copy(s.in, s.in[s.parsed:])], 0
	}
	free := s.in[len(s.in):cap(s.in)]
	if len(free) < minRead {
		s.in = slices.Grow(s.in, max(minRead, cap(s.in)))
		free = s.in[len(s.in):cap(s.in)]
	}
	n, err := s.stream.Read(free)
	if s.in = s.in[:len(s.in)+n]; n == len(free) {
		s.in = slices.Grow(s.in, n) // so that one read takes it all next time
	}
	if n > 0 {
		return nil
	}
	return err
}

// exchange sends s.out and calls parse, which works as in [protocol.Codec],
// until that has consumed the last part of the reply.
func (s *session) exchange(ctx context.Context, parse func(buf []byte) (n int, last bool, err error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.socket.SetDeadline(time.Now().Add(s.timeout))
	_, err := s.stream.Write(s.out)
	for err == nil {
		n, last, parseErr := parse(s.in[s.parsed:])
		s.parsed += n
		switch {
		case parseErr != nil:
			err = parseErr
		case n == 0:
			err = s.read()
		case last:
			return nil
		}
	}
	return s.blame(err)
}

// each pipelines n operations. The same i gives build and check the same op,
// which build finds as an earlier call left it, so that it can reuse the key.
func (s *session) each(ctx context.Context, n int, build func(i int, op *store.Op), check func(i int, op *store.Op, r *store.Result) error) error {
	// A window is small enough that the requests or the replies fit in the
	// sockets' buffers, so neither side waits for the other to read.
	const windowOps, windowBytes = 256, 1 << 20
	ops := make([]store.Op, min(n, windowOps))
	var r store.Result
	for sent, checked := 0, 0; sent < n; {
		first := sent
		for s.out = s.out[:0]; sent < n && sent-first < len(ops) && len(s.out) < windowBytes; sent++ {
			op := &ops[sent-first]
			build(sent, op)
			var err error
			if s.out, err = s.codec.AppendRequest(s.out, op); err != nil {
				return err
			}
		}
		err := s.exchange(ctx, func(buf []byte) (int, bool, error) {
			op := &ops[checked-first]
			size, err := s.codec.ParseReply(buf, op, &r)
			if size > 0 && err == nil {
				err = check(checked, op, &r)
				checked++
			}
			return size, checked == sent, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// do runs one operation. The result's value lasts until the next call.
func (s *session) do(ctx context.Context, op store.Op) (result store.Result, err error) {
	err = s.each(ctx, 1, func(_ int, o *store.Op) { *o = op }, func(_ int, _ *store.Op, r *store.Result) error {
		result = *r
		return nil
	})
	return result, err
}

// getAll sends one multiget and passes each hit to visit, with its place in keys.
func (s *session) getAll(ctx context.Context, keys [][]byte, visit func(i int, value []byte) error) error {
	var err error
	if s.out, err = s.codec.AppendMultiGet(s.out[:0], keys); err != nil {
		return err
	}
	var r store.Result
	next := 0
	return s.exchange(ctx, func(buf []byte) (int, bool, error) {
		key, n, err := s.codec.ParseHit(buf, &r)
		switch {
		case n == 0 || err != nil:
			return n, false, err
		case r.Status != store.OK:
			return n, false, unexpected(keys[0], &r)
		case key == nil:
			return n, true, nil
		}
		if next, err = findHit(keys, next, key); err != nil {
			return n, false, err
		}
		next++
		return n, false, visit(next-1, r.Value)
	})
}

// findHit returns where in keys[from:] a multiget's next hit is.
func findHit(keys [][]byte, from int, key []byte) (int, error) {
	for i := from; i < len(keys); i++ {
		if bytes.Equal(keys[i], key) {
			return i, nil
		}
	}
	return 0, wrong("a multiget returned the key %q unasked or out of order", key)
}

// stats returns the server's general statistics.
func (s *session) stats(ctx context.Context) (map[string]string, error) {
	stats := make(map[string]string)
	s.out = protocol.AppendStats(s.out[:0], "")
	return stats, s.exchange(ctx, func(buf []byte) (int, bool, error) {
		name, value, n, err := protocol.ParseStat(buf)
		if name != nil {
			stats[string(name)] = string(value)
		}
		return n, name == nil, err
	})
}
