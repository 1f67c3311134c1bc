package cluster

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// An Admin manages a cluster through any of its nodes. Set Addr or Dir.
type Admin struct {
	// Addr is a node's peer address, and TLS is as in [Config].
	Addr string
	TLS  *tls.Config

	// Dir is a lone node's folder. If no server is using it, the Admin opens it itself.
	Dir string
}

// Members returns the status of every member, and of every other listed peer.
// It needs no quorum.
func (a Admin) Members(ctx context.Context) ([]Member, error) {
	ans, err := a.call(ctx, hello{Purpose: forMembers}, nil)
	return ans.Members, err
}

// Add makes the running node at the peer address addr a member, in place of any
// that had this address before. It returns when the node has caught up and votes.
func (a Admin) Add(ctx context.Context, addr string) error {
	_, err := a.call(ctx, hello{Purpose: forAdd, Node: addr}, nil)
	return err
}

// Remove drops the member with this ID or peer address, unless that would cost the quorum.
func (a Admin) Remove(ctx context.Context, member string) error {
	_, err := a.call(ctx, hello{Purpose: forRemove, Node: member}, nil)
	return err
}

// Backup writes all pinned keys as they were at one moment, and returns their number.
func (a Admin) Backup(ctx context.Context, w io.Writer) (items int, err error) {
	_, err = a.call(ctx, hello{Purpose: forBackup}, func(conn net.Conn) error {
		_, items, err = copyBackup(w, bufio.NewReader(conn))
		return err
	})
	return items, err
}

// Restore makes the pinned keys those of a backup, all at once or not at all, and
// returns their number. It fails if there are any already, unless replace is set.
// Each key gets a new token, above all that either cluster has given out, and
// the time to live that it had left.
func (a Admin) Restore(ctx context.Context, backup io.Reader, replace bool) (items int, err error) {
	_, err = a.call(ctx, hello{Purpose: forRestore, Replace: replace}, func(conn net.Conn) error {
		w := bufio.NewWriter(conn)
		if _, items, err = copyBackup(w, bufio.NewReader(backup)); err != nil && w.Flush() == nil {
			return fmt.Errorf("the backup: %w", err)
		}
		_ = w.Flush() // if the node has hung up, its answer says why
		_, err := receiveAnswer(conn)
		return err
	})
	return items, err
}

// call greets the node, and then runs the rest of the exchange, if there is one.
func (a Admin) call(ctx context.Context, h hello, rest func(net.Conn) error) (ans answer, err error) {
	conn, done, err := a.connect(ctx, h.Purpose == forRestore)
	if err != nil {
		return ans, err
	}
	conn = bind(ctx, conn)
	opening, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	if _, err = greet(opening, conn, h); err == nil {
		ans, err = receiveAnswer(conn)
	}
	if err == nil && rest != nil {
		err = rest(conn)
	}
	_ = conn.Close() // all has been said
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return ans, errors.Join(err, done())
}

func (a Admin) connect(ctx context.Context, create bool) (conn net.Conn, done func() error, err error) {
	done = func() error { return nil }
	if (a.Addr == "") == (a.Dir == "") {
		return nil, nil, fmt.Errorf("%w: give either a peer address or a data folder", ErrConfig)
	}
	if a.Addr != "" {
		ctx, cancel := context.WithTimeout(ctx, helloTimeout)
		defer cancel()
		conn, err = dialPeer(ctx, a.Addr, a.TLS)
		return conn, done, err
	}
	if conn, err = new(net.Dialer).DialContext(ctx, "unix", filepath.Join(a.Dir, adminSocket)); err == nil {
		return conn, done, nil
	}
	if err := checkOffline(a.Dir, create); err != nil {
		return nil, nil, err
	}
	node, err := Open(Config{Dir: a.Dir, Logger: slog.New(slog.DiscardHandler), offline: true})
	if errors.Is(err, ErrInUse) {
		err = fmt.Errorf("%w; reach it at its peer address", err)
	}
	if err != nil {
		return nil, nil, err
	}
	g, err := node.start()
	if err != nil {
		return nil, nil, errors.Join(err, node.Close())
	}
	// Unlike net.Pipe, a socket pair lets a node answer before it has read all.
	conn, served, err := socketPair()
	if err != nil {
		return nil, nil, errors.Join(err, node.Close())
	}
	g.conns.Go(func() { g.serve(g.door.enter(served)) })
	return conn, node.Close, nil
}

func socketPair() (net.Conn, net.Conn, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	var conns [2]net.Conn
	for i, fd := range fds {
		f := os.NewFile(uintptr(fd), "admin")
		conn, connErr := net.FileConn(f)
		conns[i], err = conn, errors.Join(err, connErr, f.Close())
	}
	return conns[0], conns[1], err
}

// checkOffline guards work on a folder without its server.
func checkOffline(dir string, create bool) error {
	if !create && !holdsData(dir) {
		return fmt.Errorf("%s holds no pinned keys: %w", dir, os.ErrNotExist)
	}
	if info, err := os.Stat(dir); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
			return fmt.Errorf("%s belongs to user %d, who could not read the files made here; run this as that user", dir, stat.Uid)
		}
	}
	return nil
}
