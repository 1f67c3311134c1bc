package cluster

import (
	"bufio"
	"cmp"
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

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/storage"
	"github.com/memcas/memcas/store"
)

// adminSocket is the file in a lone node's folder on which the node serves an [Admin].
const adminSocket = "admin.sock"

// An Admin manages a cluster through any of its nodes. Set Addr or Dir.
//
// If a call may have taken effect although it failed, its error is
// [store.ErrUnknown] for [errors.Is].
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
	var result answer
	err := a.call(ctx, hello{Purpose: forMembers}, func(conn net.Conn) (err error) {
		result, err = receiveAnswer(conn)
		return err
	})
	return result.Members, err
}

// Add makes the running node at the peer address addr a member, in place of any
// that had this address before. It returns when the node has caught up and votes.
func (a Admin) Add(ctx context.Context, addr string) error {
	return a.call(ctx, hello{Purpose: forAdd, Node: addr}, requestChange)
}

// Remove drops the member with this ID or peer address, unless that would cost the quorum.
func (a Admin) Remove(ctx context.Context, member string) error {
	return a.call(ctx, hello{Purpose: forRemove, Node: member}, requestChange)
}

// Backup writes all pinned keys as they were at one moment, and returns their
// number. Writes go on meanwhile.
func (a Admin) Backup(ctx context.Context, w io.Writer) (items int, err error) {
	err = a.call(ctx, hello{Purpose: forBackup}, func(conn net.Conn) error {
		_, err := receiveAnswer(conn)
		if err != nil {
			return err
		}
		download := peers.NewDownload(conn)
		info, err := machine.CopyBackup(w, download)
		if err != nil {
			return fmt.Errorf("the backup did not arrive whole: %w", err)
		}
		items = int(info.Items)
		_ = download.Accept() // The backup is whole, even if the node does not hear that.
		return nil
	})
	return items, err
}

// Restore makes the pinned keys those of a backup, all at once or not at all, and
// returns their number. It fails if there are any already, unless replace is set.
// Each key gets a new token, above all that either cluster has given out, and
// the time to live that it had left.
func (a Admin) Restore(ctx context.Context, backup io.Reader, replace bool) (items int, err error) {
	err = a.call(ctx, hello{Purpose: forRestore, Replace: replace}, func(conn net.Conn) error {
		_, err := receiveAnswer(conn)
		if err != nil {
			return err
		}
		items, err = uploadBackup(conn, backup)
		return err
	})
	return items, err
}

// uploadBackup sends a backup and reads the outcome. A node restores only what
// has arrived with its end mark.
func uploadBackup(conn net.Conn, backup io.Reader) (items int, err error) {
	out := &trackedWriter{Writer: conn}
	var copyErr error
	_ = peers.Upload(out, func(w io.Writer) error { // Its error is one of the two below.
		_, copyErr = machine.CopyBackup(w, bufio.NewReader(backup))
		return copyErr
	})
	switch {
	case copyErr == nil:
		result, err := receiveOutcome(conn)
		return result.Items, err
	case out.err == nil:
		return 0, fmt.Errorf("the backup: %w", copyErr)
	}
	_, err = receiveAnswer(conn) // The node has hung up, and may have said why.
	return 0, cmp.Or(err, out.err)
}

// A trackedWriter remembers the result of its last write.
type trackedWriter struct {
	io.Writer
	err error
}

func (w *trackedWriter) Write(p []byte) (n int, err error) {
	n, w.err = w.Writer.Write(p)
	return n, w.err
}

// call greets the node, and then runs the rest of the exchange.
func (a Admin) call(ctx context.Context, h hello, exchange func(net.Conn) error) error {
	conn, node, err := a.connect(ctx, h.Purpose == forRestore)
	if err != nil {
		return err
	}
	closeConn := peers.CloseWith(ctx, conn)
	handshake, cancel := context.WithTimeout(ctx, peers.HandshakeTimeout)
	defer cancel()
	_, err = greet(handshake, conn, h)
	if err == nil {
		err = exchange(conn)
	}
	closeConn()
	switch {
	case err == nil || ctx.Err() == nil:
	case errors.Is(err, store.ErrUnknown):
		err = fmt.Errorf("%w: %w", store.ErrUnknown, ctx.Err())
	default:
		err = ctx.Err()
	}
	if node != nil {
		err = errors.Join(err, node.Close())
	}
	return err
}

// connect reaches a running node, or else opens the folder and returns that node too.
func (a Admin) connect(ctx context.Context, create bool) (net.Conn, *Node, error) {
	if (a.Addr == "") == (a.Dir == "") {
		return nil, nil, fmt.Errorf("%w: give either a peer address or a data folder", ErrConfig)
	}
	if a.Addr != "" {
		ctx, cancel := context.WithTimeout(ctx, peers.HandshakeTimeout)
		defer cancel()
		conn, err := peers.Dial(ctx, a.Addr, a.TLS)
		return conn, nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(a.Dir, adminSocket))
	if err == nil {
		return conn, nil, nil
	}
	err = checkOffline(a.Dir, create)
	if err != nil {
		return nil, nil, err
	}
	node, err := Open(Config{Dir: a.Dir, Logger: slog.New(slog.DiscardHandler), offline: true})
	if errors.Is(err, ErrInUse) {
		err = fmt.Errorf("%w; reach it at its peer address", err)
	}
	if err != nil {
		return nil, nil, err
	}
	conn, err = node.connectLocally()
	if err != nil {
		return nil, nil, errors.Join(err, node.Close())
	}
	return conn, node, nil
}

// socketPair is used in place of net.Pipe, because a node may answer before it has read all.
func socketPair() (net.Conn, net.Conn, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	var conns [2]net.Conn
	for i, fd := range fds {
		f := os.NewFile(uintptr(fd), "admin")
		conn, connErr := net.FileConn(f)
		conns[i] = conn
		err = errors.Join(err, connErr, f.Close())
	}
	return conns[0], conns[1], err
}

// checkOffline guards work on a folder without its server.
func checkOffline(dir string, create bool) error {
	info, err := os.Stat(dir)
	if err == nil {
		stat, ok := info.Sys().(*syscall.Stat_t)
		if ok && int(stat.Uid) != os.Geteuid() {
			return fmt.Errorf("%s belongs to user %d, who could not read the files made here; run this as that user", dir, stat.Uid)
		}
	}
	if !create && !storage.Exists(dir) {
		return fmt.Errorf("%s holds no pinned keys: %w", dir, os.ErrNotExist)
	}
	return nil
}
