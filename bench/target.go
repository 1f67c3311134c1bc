package bench

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/protocol"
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

// check also completes the addresses, by the client package's rules.
func (t *Target) check() error {
	c, err := client.New(client.Options{Servers: t.Addrs})
	if err != nil {
		return fmt.Errorf("--server: %w", err)
	}
	defer c.Close()
	given := len(t.Addrs)
	t.Addrs = c.Servers()
	return cmp.Or(
		require(given > 0, "--server: want at least one address"),
		require(t.Timeout >= 0, "--timeout %v: want more than 0", t.Timeout),
	)
}

// dial connects to one of the servers, and logs in.
func (t *Target) dial(ctx context.Context, server int, codec protocol.Codec) (driver.Session, error) {
	conn, err := driver.Dial(ctx, t.Addrs[server], t.timeout())
	if err != nil {
		return driver.Session{}, err
	}
	s := driver.Session{Conn: conn, Codec: codec}
	if t.TLS != nil {
		err = t.startTLS(ctx, conn, t.Addrs[server])
	}
	if err == nil && t.User != "" {
		err = t.logIn(ctx, s)
	}
	if err != nil {
		conn.Close()
		return driver.Session{}, err
	}
	return s, nil
}

func (t *Target) startTLS(ctx context.Context, conn *driver.Conn, addr string) error {
	config := t.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr)
	}
	return conn.AddLayer(func(socket net.Conn) (io.ReadWriter, error) {
		secure := tls.Client(socket, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		return secure, nil
	})
}

func (t *Target) logIn(ctx context.Context, s driver.Session) error {
	s.Out = s.Codec.AppendLogin(s.Out[:0], t.User, t.Password)
	err := s.Exchange(ctx, func(buf []byte) (int, bool, error) {
		n, err := s.Codec.ParseLogin(buf)
		return n, true, err
	})
	if err != nil {
		return fmt.Errorf("logging in as %q: %w", t.User, err)
	}
	return nil
}

func (t *Target) newClient(addrs ...string) (*client.Client, error) {
	return client.New(client.Options{Servers: addrs, TLS: t.TLS, User: t.User, Password: t.Password, Timeout: t.Timeout})
}

// newGomemcache returns a client of one server that keeps a connection for each of
// its goroutines. gomemcache has no TLS or login, so dialer opens the connections,
// and the address that gomemcache is given is never used.
func (t *Target) newGomemcache(dialer *client.Client, addr string, goroutines int) *memcache.Client {
	c := memcache.New(client.DefaultServer)
	c.Timeout = t.timeout()
	c.MaxIdleConns = goroutines
	c.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dialer.Dial(ctx, addr) }
	return c
}
