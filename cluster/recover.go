package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/hashicorp/raft"
)

// Recover turns the folder of a stopped node into that of a lone node, and
// returns the number of its pinned keys. It is for when a majority is lost for
// good: writes that had not reached this node are gone, and the old members must
// never run again with their data. The node gets a new identity, so they cannot
// join it, and its tokens leap past any that were lost.
func Recover(dir string) (items int64, err error) {
	if err := checkOffline(dir, false); err != nil {
		return 0, err
	}
	cfg := Config{Dir: dir, Logger: slog.New(slog.DiscardHandler)}
	if err := cfg.complete(); err != nil {
		return 0, err
	}
	m, err := newMachine(cfg.settings(), dir)
	if err != nil {
		return 0, err
	}
	f, err := lockFolder(&cfg)
	if err == nil {
		err = errors.Join(f.secede(m), f.close())
	}
	if err != nil {
		err = fmt.Errorf("pinned keys in %s: %w", dir, err)
	}
	return m.replica.Stats().Items, errors.Join(err, m.replica.Close())
}

func (f *folder) secede(m *machine) error {
	c, err := f.check(func(*contents) *machine { return m })
	if err != nil {
		return err
	}
	if len(c.members.Servers) == 0 {
		return errors.New("this node never received any of the cluster's data")
	}
	if err := f.openForWriting(context.Background(), c); err != nil {
		return err
	}
	m.replica.Apply(nil, m.replica.Now(), max(m.replica.LastToken(), tokenFloor(time.Now()))+tokenLeap)

	// The identity changes first. After a crash from here on, the node is no
	// member of anything until Recover is run again.
	id := newID()
	if err := f.logs.setIdentity(identity{node: id, cluster: id}); err != nil {
		return err
	}
	self := raft.Server{ID: raft.ServerID(id), Address: raftAddress(id, "")}
	_, transport := raft.NewInmemTransport(self.Address)
	state, err := m.Snapshot()
	if err != nil {
		return err
	}
	defer state.Release()
	// As raft.RecoverCluster does, but past the log's end, so that this snapshot is
	// the newest whatever the clock says, and a crash leaves the log superseded.
	index := max(c.last, c.snapshotIndex()) + 1
	sink, err := f.snapshots.Create(raft.SnapshotVersionMax, index, c.term, raft.Configuration{Servers: []raft.Server{self}}, index, transport)
	if err != nil {
		return err
	}
	if err := state.Persist(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	if err := sink.Close(); err != nil {
		return err
	}
	return f.logs.DeleteRange(c.first, c.last)
}
