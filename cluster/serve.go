package cluster

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/memcas/memcas/internal/netaddr"
	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
)

const listenRetryPause = 250 * time.Millisecond

// listenForPeers binds the peer port. If the address is a name that does not lead
// to this machine yet, it goes on trying in the background.
func (g *group) listenForPeers() error {
	l, err := netaddr.Listen(g.cfg.Listen)
	if err != nil && !waitsForName(g.cfg.Listen, err) {
		return fmt.Errorf("peer address: %w", err)
	}
	g.work.Go(func() {
		for err != nil {
			g.listenErr.Store(new(fmt.Errorf("waiting for the peer address to lead to this machine: %w", err)))
			if !peers.Sleep(g.ctx, listenRetryPause) {
				return
			}
			l, err = netaddr.Listen(g.cfg.Listen)
		}
		g.listenErr.Store(nil)
		g.boundAt.Store(new(time.Now()))
		g.accept(l)
	})
	return nil
}

func waitsForName(addr string, err error) bool {
	host, _, _ := net.SplitHostPort(addr) // The address has been checked.
	_, notIP := netip.ParseAddr(host)
	return notIP != nil && (errors.As(err, new(*net.DNSError)) || errors.Is(err, syscall.EADDRNOTAVAIL))
}

// listenInFolder gives a lone node a private socket for an [Admin]. It makes the socket
// again if that is deleted, since a backup may then be the only way to save the data.
func (g *group) listenInFolder() {
	path := filepath.Join(g.cfg.Dir, adminSocket)
	l, err := listenPrivately(path)
	if err != nil {
		g.log.Warn("no admin socket: backups need this server stopped, or a shorter path to its folder", "err", err)
		return
	}
	g.work.Go(func() { g.accept(l) })
	g.work.Go(func() {
		for peers.Sleep(g.ctx, surveyInterval) {
			_, err := os.Lstat(path)
			if !errors.Is(err, fs.ErrNotExist) {
				continue
			}
			l, err := listenPrivately(path)
			if err == nil {
				g.work.Go(func() { g.accept(l) })
			}
		}
	})
}

func listenPrivately(path string) (net.Listener, error) {
	info, err := os.Lstat(path)
	if err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // It is stale, since the folder is locked. If it stays, Listen says so.
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	err = os.Chmod(path, 0o600)
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (g *group) accept(l net.Listener) {
	server := peers.Server[hello]{
		TLS:    g.node.tlsConfig,
		Handle: g.serve,
		Refuse: func(conn net.Conn, err error) { _ = peers.Send(conn, answerOf(err)) }, // The caller may have gone.
	}
	server.Serve(g.ctx, l)
}

// connectLocally returns a connection to a node that an [Admin] has opened itself.
func (n *Node) connectLocally() (net.Conn, error) {
	g, err := n.awaitGroup()
	if err != nil {
		return nil, err
	}
	conn, served, err := socketPair()
	if err != nil {
		return nil, err
	}
	g.work.Go(func() {
		defer peers.CloseWith(g.ctx, served)()
		h, err := peers.Receive[hello](served)
		if err == nil {
			g.serve(served, h)
		}
	})
	return conn, nil
}

func (g *group) serve(conn net.Conn, h hello) {
	g.noteClaim(h.Caller)
	var err error
	switch h.Purpose {
	case forStatus:
		err = g.serveStatus(conn, h)
	case forStream, forSnapshot:
		err = g.serveMember(conn, h)
	default:
		err = g.serveAdmin(conn, h)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		g.log.Debug("a peer connection ended", "remote", conn.RemoteAddr(), "peer", h.From, "purpose", h.Purpose, "err", err)
	}
}

func (g *group) serveStatus(conn net.Conn, h hello) error {
	var a answer
	if h.Caller != nil {
		a = g.recognize(g.ctx, h.Caller)
		a.Error = "" // Any caller gets the report.
	}
	a.Report = g.report()
	return peers.Send(conn, a)
}

// serveMember receives another node's messages, or its snapshot.
func (g *group) serveMember(conn net.Conn, h hello) error {
	a := g.admitMember(h)
	err := peers.Send(conn, a)
	if err != nil {
		return err
	}
	if !a.Recognized {
		return errors.New(a.Error)
	}
	session, ok := g.links.session(parseID(h.Caller.ID), h.Caller.Process)
	if !ok {
		return errors.New("a later process has taken the caller's place")
	}
	defer peers.CloseWith(session, conn)()
	d := g.driver.Load()
	if h.Purpose == forSnapshot {
		return d.receiveSnapshot(conn)
	}
	return d.receiveMessages(conn)
}

func (g *group) admitMember(h hello) answer {
	if h.Caller == nil || h.Node != formatID(g.id()) {
		return answerOf(fmt.Errorf("this is node %q, not %q", formatID(g.id()), h.Node))
	}
	err := g.join(h.Caller)
	if err != nil {
		return answerOf(err)
	}
	s := g.state.Load()
	if s.standing != active {
		return answerOf(s.problem)
	}
	return g.recognize(g.ctx, h.Caller)
}

// receiveMessages steps the node once for all the messages that arrive together.
func (d *driver) receiveMessages(conn net.Conn) error {
	var messages []raftnode.Message
	return peers.ReadStream(conn, func(encoded [][]byte) error {
		messages = messages[:0]
		defer func() { clear(messages) }()
		for _, data := range encoded {
			m, err := raftnode.ParseMessage(data)
			if err != nil {
				return err
			}
			messages = append(messages, m)
		}
		d.receive(messages)
		return nil
	})
}

// serveAdmin is the node's end of an [Admin] call. The hello is answered at once,
// and the request, which may take long, after it.
func (g *group) serveAdmin(conn net.Conn, h hello) error {
	err := peers.Send(conn, answer{})
	if err != nil {
		return err
	}
	switch h.Purpose {
	case forMembers:
		return peers.Send(conn, answer{Members: g.roster()})
	case forBackup:
		return g.sendBackup(conn)
	case forRestore:
		items, err := g.restore(conn, h.Replace)
		a := answerOf(err)
		a.Items = items
		return peers.Send(conn, a)
	case forAdd, forRemove, forChange:
		conn.SetReadDeadline(time.Now().Add(peers.HandshakeTimeout))
		_, err = receiveAnswer(conn) // See requestChange.
		if err != nil {
			return err
		}
		return peers.Send(conn, answerOf(g.changeMembers(h)))
	}
	return peers.Send(conn, answerOf(fmt.Errorf("unknown request %q", h.Purpose)))
}
