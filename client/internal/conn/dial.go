package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/protocol"
)

// ErrDial marks a failure to get a working connection.
var ErrDial = errors.New("cannot connect")

// Dial returns a new connection, after TLS and the login. The caller closes it.
func (s *Server) Dial(ctx context.Context) (net.Conn, error) {
	cn, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	s.untrack(cn)
	return cn.Conn, nil
}

// dial connects, logs in, and asks the server what it is. It asks each time, because
// another kind of server may have taken the address.
func (s *Server) dial(ctx context.Context) (*conn, error) {
	life := s.config.Life
	bounded, cancel := context.WithTimeout(ctx, s.config.DialTimeout)
	defer cancel()
	defer context.AfterFunc(life, cancel)()

	cn, err := s.connect(bounded)
	if err == nil {
		s.identity.Store(cn.identity)
		return cn, nil
	}
	if deadline, _ := bounded.Deadline(); !time.Now().Before(deadline) {
		<-bounded.Done() // a dialer can notice the deadline just before the context does
	}
	switch {
	case errors.Is(err, errs.ErrLogin):
		return nil, fmt.Errorf("%s: %w", s.Address, err)
	case life.Ended(ctx) != nil:
		err = life.Ended(ctx)
	case bounded.Err() != nil:
		err = errSlow // not the context's error, which callers would take for their own
	}
	return nil, fmt.Errorf("%w: %w to %s: %w", errs.ErrUnavailable, ErrDial, s.Address, err)
}

func (s *Server) connect(ctx context.Context) (*conn, error) {
	socket, err := s.config.Dial(ctx, s.network, s.Address)
	if err != nil {
		return nil, err
	}
	cn := &conn{Conn: socket, socket: socket, identity: &Identity{asked: monotonic()}}
	if config := s.config.TLS; config != nil {
		if config.ServerName == "" {
			config = config.Clone()
			config.ServerName, _, _ = net.SplitHostPort(s.Address) // a socket's path has none
		}
		cn.Conn = tls.Client(socket, config)
	}
	err = errs.ErrClosed
	if s.track(cn) {
		stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
		err = s.greet(cn)
		if !stop() {
			err = errSlow
		}
	}
	if err != nil {
		s.discard(cn)
		return nil, err
	}
	cn.used = monotonic()
	return cn, nil
}

// tlsHint explains a hang-up, which is all that a server with TLS says to a client without it.
const tlsHint = "if it requires TLS, set the option TLS (--tls)"

func (s *Server) greet(cn *conn) error {
	if secure, ok := cn.Conn.(*tls.Conn); ok {
		if err := secure.Handshake(); err != nil {
			return err
		}
	}
	if s.config.User != "" {
		err := cn.login(s.config.User, s.config.Password)
		if errors.Is(err, errHungUp) && s.config.TLS == nil {
			return fmt.Errorf("%w at the login; %s", err, tlsHint)
		}
		if err != nil {
			return err
		}
	}
	if s.config.Classic {
		return nil
	}
	err := cn.identify()
	if _, refused := errors.AsType[protocol.ReplyError](err); refused {
		if explained := s.errorOfRefusal(err, false); errors.Is(explained, errs.ErrLogin) {
			return explained
		}
	}
	if errors.Is(err, errHungUp) && s.config.TLS == nil {
		return fmt.Errorf("%w when asked for stats; %s; behind a proxy, set the option Classic (--classic)", err, tlsHint)
	}
	return err
}

func (cn *conn) login(user, password string) error {
	var text protocol.Codec
	if _, err := cn.Write(text.AppendLogin(nil, user, password)); err != nil {
		return err
	}
	err := cn.receive(text.ParseLogin)
	if _, refused := errors.AsType[protocol.ReplyError](err); refused {
		return fmt.Errorf("%w for user %q: %w", errs.ErrLogin, user, err)
	}
	return err
}
