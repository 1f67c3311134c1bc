package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/hashicorp/raft"
)

const (
	dialTimeout  = time.Second
	helloTimeout = 3 * time.Second
	messageBytes = 256 << 10
)

// A purpose is what a connection to the peer port is for.
type purpose string

const (
	forRaft     purpose = "raft"
	forCommands purpose = "commands"
	forStatus   purpose = "status"
	forMembers  purpose = "members"
	forAdd      purpose = "add"
	forRemove   purpose = "remove"
	forBackup   purpose = "backup"
	forRestore  purpose = "restore"
)

// A hello opens every connection, and gets an answer.
type hello struct {
	Purpose purpose `json:"purpose"`
	From    string  `json:"from,omitempty"`    // the caller's peer address
	Cluster string  `json:"cluster,omitempty"` // the caller's, between members
	Node    string  `json:"node,omitempty"`    // whom a member means to reach, or whom to add or remove
	Replace bool    `json:"replace,omitempty"` // in a restore
}

type answer struct {
	Error   string   `json:"error,omitempty"`
	Status  *Status  `json:"status,omitempty"`
	Members []Member `json:"members,omitempty"`
}

func send[M hello | answer](w io.Writer, message M) error {
	payload, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return writeFrame(w, payload)
}

func receive[M hello | answer](r io.Reader) (message M, err error) {
	payload, err := readFrame(r, messageBytes)
	if err == nil {
		err = json.Unmarshal(payload, &message)
	}
	return message, err
}

func sendResult(w io.Writer, err error) error {
	if err != nil {
		return send(w, answer{Error: err.Error()})
	}
	return send(w, answer{})
}

func receiveAnswer(r io.Reader) (answer, error) {
	a, err := receive[answer](r)
	switch {
	case err != nil:
		return a, fmt.Errorf("no answer from the node: %w", err)
	case a.Error != "":
		return a, errors.New(a.Error)
	}
	return a, nil
}

// greet opens a connection, by the deadline of ctx.
func greet(ctx context.Context, conn net.Conn, h hello) (a answer, err error) {
	opening := bind(ctx, conn)
	if err = send(opening, h); err == nil {
		a, err = receiveAnswer(opening)
	}
	if !opening.release() {
		err = errors.New("no answer in time")
	}
	if err != nil && a.Error == "" {
		err = fmt.Errorf("%w (is it a peer address, with TLS at both ends or neither?)", err)
	}
	return a, err
}

func dialPeer(ctx context.Context, addr string, secure *tls.Config) (net.Conn, error) {
	if err := checkAddr(addr, secure); err != nil {
		return nil, err
	}
	if secure != nil {
		return (&tls.Dialer{Config: secure}).DialContext(ctx, "tcp", addr)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// A boundConn also closes when a context ends.
type boundConn struct {
	net.Conn
	release func() bool
}

func bind(ctx context.Context, conn net.Conn) boundConn {
	return boundConn{conn, context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

func (c boundConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// A dialError is a failure to connect, which trying again at once will not mend.
type dialError struct{ error }

func isDialError(err error) bool { return errors.As(err, new(dialError)) }

// dial connects to a peer and greets it, within dialTimeout.
func (g *group) dial(addr string, h hello) (net.Conn, answer, error) {
	ctx, cancel := context.WithTimeout(g.stopped, dialTimeout)
	defer cancel()
	conn, err := dialPeer(ctx, addr, g.cfg.TLS)
	if err != nil {
		return nil, answer{}, dialError{err}
	}
	h.From = g.cfg.Addr
	a, err := greet(ctx, conn, h)
	if err != nil {
		_ = conn.Close() // the first error is the one to tell
		return nil, a, dialError{fmt.Errorf("%s: %w", addr, err)}
	}
	return bind(g.stopped, conn), a, nil
}

func (g *group) dialMember(addr raft.ServerAddress, p purpose) (net.Conn, error) {
	conn, _, err := g.dial(hostPort(addr), hello{Purpose: p, Cluster: g.id.Load().cluster, Node: nodeID(addr)})
	return conn, err
}

// listen binds the peer port, or for a lone node a private socket in its folder.
func (g *group) listen() error {
	if g.cfg.Addr == "" {
		if err := g.listenInFolder(); err != nil {
			g.log.Warn("no admin socket: backups need this server stopped, or a shorter path to its folder", "error", err)
		}
		return nil
	}
	l, err := net.Listen("tcp", g.cfg.Listen)
	if err != nil {
		return fmt.Errorf("peer address: %w", err)
	}
	g.listener = l
	return nil
}

func (g *group) listenInFolder() error {
	path := g.folder.path(adminSocket)
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // stale, since the folder is locked; if it stays, Listen says so
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	if err := os.Chmod(path, fileMode); err != nil {
		return errors.Join(err, l.Close())
	}
	g.listener = l
	return nil
}

// acceptOnlyPeers demands a certificate that could also serve. That keeps out
// cache clients whose certificates come from the same authority.
func acceptOnlyPeers(c *tls.Config) *tls.Config {
	c = c.Clone()
	c.ClientAuth, c.ClientCAs = tls.RequireAndVerifyClientCert, c.RootCAs
	own := c.VerifyConnection
	c.VerifyConnection = func(s tls.ConnectionState) error {
		chain := x509.NewCertPool()
		for _, cert := range s.PeerCertificates[1:] {
			chain.AddCert(cert)
		}
		_, err := s.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: c.RootCAs, Intermediates: chain})
		if err == nil && own != nil {
			err = own(s)
		}
		return err
	}
	return c
}

func (g *group) accept() {
	for {
		conn, err := g.listener.Accept()
		if err == nil {
			v := g.door.enter(conn)
			g.conns.Go(func() { g.serve(v) })
		} else if !sleep(g.stopped, 10*retryPause) { // out of descriptors, or closed
			return
		}
	}
}

func (g *group) serve(v *visitor) {
	var conn net.Conn = bind(g.stopped, v)
	if g.cfg.TLS != nil {
		conn = tls.Server(conn, acceptOnlyPeers(g.cfg.TLS))
	}
	_ = conn.SetDeadline(time.Now().Add(helloTimeout)) // on a closed connection the read says so
	h, err := receive[hello](conn)
	_ = conn.SetDeadline(time.Time{})
	if err == nil {
		err = v.admit()
	}
	switch {
	case errors.Is(err, ErrNewerFormat), errors.Is(err, errTooManyCallers):
		_ = sendResult(conn, err) // the caller may have gone
	case err != nil:
	case h.Purpose == forRaft || h.Purpose == forCommands:
		err = g.admitMember(h)
		if err = errors.Join(err, sendResult(conn, err)); err != nil {
			break
		}
		if h.Purpose == forCommands {
			err = g.serveCommands(conn)
			break
		}
		select {
		case g.transport.incoming <- conn:
			return
		case <-g.stopped.Done():
		}
	default:
		err = g.serveAdmin(conn, h)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		g.log.Debug("peer connection ended", "remote", conn.RemoteAddr(), "peer", h.From, "error", err)
	}
	_ = conn.Close() // all has been said
}

func (g *group) admitMember(h hello) error {
	if own := g.id.Load().node; h.Node != own {
		return fmt.Errorf("this is node %s, not %q", own, h.Node)
	}
	return g.join(h.Cluster)
}
