package peers

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// HandshakeTimeout limits TLS and the first message in each direction.
	HandshakeTimeout = 3 * time.Second

	maxHandshakes = 64  // connections that have not yet sent a certificate and a hello
	maxConns      = 128 // connections that have; a peer needs at most four

	acceptPause = 100 * time.Millisecond
)

// ErrTooManyConns means that the peer port is at its limit of connections.
var ErrTooManyConns = errors.New("too many connections to the peer port")

// A Server accepts connections and reads the first message of each, a Hello.
//
// The oldest unfinished handshake is closed to make room for a new one. So idle
// connections can neither keep a peer out nor end a peer's connection.
type Server[Hello any] struct {
	// TLS returns the configuration for the next connection, or nil for no TLS.
	TLS func() *tls.Config
	// Handle serves a connection. The server closes it when Handle returns.
	Handle func(net.Conn, Hello)
	// Refuse tells a caller why it is not served.
	Refuse func(net.Conn, error)

	mu         sync.Mutex
	handshakes []net.Conn // oldest first
	conns      int
}

// Serve accepts connections until ctx ends. Then it closes l and all
// connections, and waits for their handlers.
func (s *Server[Hello]) Serve(ctx context.Context, l net.Listener) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	defer l.Close() // This waits for the call below, which may be under way.
	stop := context.AfterFunc(ctx, func() { _ = l.Close() })
	defer stop()
	for ctx.Err() == nil {
		conn, err := l.Accept()
		if err != nil {
			Sleep(ctx, acceptPause) // The process may be out of descriptors.
			continue
		}
		s.beginHandshake(conn)
		handlers.Go(func() { s.serve(ctx, conn) })
	}
}

func (s *Server[Hello]) serve(ctx context.Context, raw net.Conn) {
	defer CloseWith(ctx, raw)()
	conn := raw
	secure := s.TLS()
	if secure != nil {
		conn = tls.Server(raw, serverConfig(secure))
	}
	conn.SetDeadline(time.Now().Add(HandshakeTimeout))
	hello, err := Receive[Hello](conn)
	admitted := s.endHandshake(raw, err == nil)
	switch {
	case admitted:
		defer s.release()
		conn.SetDeadline(time.Time{})
		s.Handle(conn, hello)
	case err == nil:
		s.Refuse(conn, ErrTooManyConns)
	case errors.Is(err, ErrVersion):
		s.Refuse(conn, err)
	}
}

func (s *Server[Hello]) beginHandshake(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.handshakes) == maxHandshakes {
		_ = s.handshakes[0].Close()
		s.handshakes = slices.Delete(s.handshakes, 0, 1)
	}
	s.handshakes = append(s.handshakes, conn)
}

// endHandshake moves a connection out of the handshake limit. If the handshake
// succeeded and there is room, it counts the connection and reports true.
func (s *Server[Hello]) endHandshake(conn net.Conn, succeeded bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.handshakes, conn)
	if i < 0 {
		return false
	}
	s.handshakes = slices.Delete(s.handshakes, i, i+1)
	if !succeeded || s.conns == maxConns {
		return false
	}
	s.conns++
	return true
}

func (s *Server[Hello]) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns--
}

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
