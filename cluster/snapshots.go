package cluster

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

const (
	// The need for a snapshot is checked after this much log, and at this interval.
	compactCheckBytes    = 256 << 10
	compactCheckInterval = 500 * time.Millisecond

	compactRetryPause = 5 * time.Second

	// transferRetryPause spares the network when a follower cannot store a snapshot.
	transferRetryPause = 2 * time.Second
)

// noteLogGrowth is called after each write to the log.
func (g *group) noteLogGrowth() {
	if g.folder.Usage().Log >= g.nextCompactCheck.Load() {
		signal(g.logGrown)
	}
}

// compactWhenDue replaces the log by a snapshot whenever the folder asks for that.
func (d *driver) compactWhenDue(ctx context.Context) {
	g := d.group
	ticker := time.NewTicker(compactCheckInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		g.folder.SetLive(g.machine.SnapshotBytes())
		usage := g.folder.Usage()
		g.nextCompactCheck.Store(usage.Log + compactCheckBytes)
		if usage.SnapshotDue() {
			err := d.compact(ctx)
			if err != nil && ctx.Err() == nil {
				g.log.Warn("could not write a snapshot, so the log keeps growing", "err", err)
				peers.Sleep(ctx, compactRetryPause)
			}
		}
		select {
		case <-g.logGrown:
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// compact saves the applied state while the node goes on.
func (d *driver) compact(ctx context.Context) error {
	var s *raftnode.Snapshot
	d.update(func(time.Duration) { s = d.raft.Snapshot() })
	if s == nil {
		return nil
	}
	defer s.State.Close()
	file, err := createSnapshot(d.group.folder, s.SnapshotMeta)
	if err != nil {
		return err
	}
	defer file.Abort()
	err = s.State.Write(cancelableWriter{ctx, file})
	if err != nil {
		return err
	}
	return d.group.folder.UseSnapshot(file)
}

func createSnapshot(f *storage.Folder, meta raftnode.SnapshotMeta) (*storage.SnapshotWriter, error) {
	return f.CreateSnapshot(storage.Snapshot{Index: meta.Index, Term: meta.Term, Members: meta.Members.Encode()})
}

// beginHistory replaces all that a folder holds by the state of m.
func beginHistory(f *storage.Folder, m *machine.Machine, meta raftnode.SnapshotMeta) error {
	file, err := createSnapshot(f, meta)
	if err != nil {
		return err
	}
	defer file.Abort()
	state := m.Snapshot()
	defer state.Close()
	err = state.Write(file)
	if err != nil {
		return err
	}
	return f.InstallSnapshot(file, &raftpb.HardState{Term: &meta.Term, Commit: &meta.Index})
}

// sendSnapshot streams the state to a follower, straight from memory.
func (d *driver) sendSnapshot(t *raftnode.Transfer) {
	g, to := d.group, t.Message.To
	conn, err := g.dialMember(g.ctx, to, forSnapshot)
	if err == nil {
		err = peers.Transfer(g.ctx, conn, func(w io.Writer) error {
			err := peers.Send(w, t.Message.Append(nil))
			if err != nil {
				return err
			}
			return t.State.Write(w)
		})
	}
	t.State.Close()
	if err != nil {
		g.log.Debug("could not send a snapshot", "node", formatID(to), "err", err)
		if conn != nil {
			peers.Sleep(g.ctx, transferRetryPause)
		}
	} else {
		g.log.Info("sent a snapshot", "node", formatID(to))
	}
	d.update(func(now time.Duration) { d.raft.EndTransfer(now, t, err) })
}

// receiveSnapshot stores a leader's snapshot, and offers it to the node.
func (d *driver) receiveSnapshot(conn net.Conn) error {
	download := peers.NewDownload(conn)
	encoded, err := peers.Receive[[]byte](download)
	if err != nil {
		return err
	}
	message, err := raftnode.ParseMessage(encoded)
	if err != nil {
		return err
	}
	meta, err := message.SnapshotMeta()
	if err != nil {
		return err
	}
	file, err := createSnapshot(d.group.folder, meta)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, download)
	err = errors.Join(err, file.Close())
	accepted := false
	d.update(func(now time.Duration) {
		accepted = err == nil && d.raft.ReceiveSnapshot(now, message)
		if accepted {
			d.incoming = file
		}
	})
	if !accepted {
		file.Abort()
	}
	if err != nil {
		return err
	}
	return download.Accept()
}

// installSnapshot makes a leader's snapshot the folder's, and loads it. If it
// fails, the node asks for it again.
func (d *driver) installSnapshot(file *storage.SnapshotWriter, state *raftpb.HardState) error {
	g := d.group
	err := g.folder.InstallSnapshot(file, state)
	if err != nil {
		return err
	}
	meta, err := g.folder.LoadSnapshot(loadInto(g.ctx, g.machine))
	if err != nil {
		return err
	}
	g.log.Info("loaded the leader's snapshot", "index", meta.Index, "items", g.machine.Replica().Stats().Items)
	return nil
}

func loadInto(ctx context.Context, m *machine.Machine) func(storage.Snapshot, io.Reader) error {
	return func(_ storage.Snapshot, r io.Reader) error { return m.Load(cancelableReader{ctx, r}) }
}

// A cancelableWriter and a cancelableReader keep a large snapshot from delaying a stop.
type cancelableWriter struct {
	ctx context.Context
	w   io.Writer
}

func (c cancelableWriter) Write(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, c.ctx.Err()
	}
	return c.w.Write(p)
}

type cancelableReader struct {
	ctx context.Context
	r   io.Reader
}

func (c cancelableReader) Read(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, c.ctx.Err()
	}
	return c.r.Read(p)
}
