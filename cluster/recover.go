package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/format1"
	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
	"github.com/memcas/memcas/store"
)

// Recover turns the folder of a stopped node into that of a lone node, and
// returns the number of its pinned keys. It is for when a majority is lost for
// good: writes that had not reached this node are gone, and the old members must
// never run again with their data. The node gets a new identity, so they cannot
// join it, and its tokens leap past any that were lost.
//
// If the error is [store.ErrUnknown], the work is half done; call Recover again.
func Recover(dir string) (items int64, err error) {
	err = checkOffline(dir, false)
	if err != nil {
		return 0, err
	}
	m, err := machine.New(Settings{})
	if err != nil {
		return 0, err
	}
	defer m.Close()
	folder, err := storage.Open(dir)
	if err == nil {
		err = errors.Join(recoverFolder(folder, m), folder.Close())
	}
	if err != nil {
		return 0, inFolder(dir, err)
	}
	return m.Replica().Stats().Items, nil
}

func recoverFolder(f *storage.Folder, m *machine.Machine) error {
	err := format1.Migrate(f, nil)
	if err != nil {
		return err
	}
	stored, members, err := readFolder(context.Background(), f, m)
	if err != nil {
		return err
	}
	if len(members) == 0 {
		return errors.New("this node never received any of the cluster's data")
	}
	// The entries that are not known to be committed count too: they may have been acknowledged.
	meta := stored.Snapshot
	for _, e := range stored.Entries {
		meta.Index, meta.Term = e.GetIndex(), e.GetTerm()
		if e.GetType() != raftpb.EntryNormal || len(e.GetData()) == 0 {
			continue
		}
		err = m.Apply(e.GetTerm(), e.GetData(), nil)
		if err != nil {
			return err
		}
	}
	m.LeapTokens(machine.TokenFloor(time.Now()))
	for _, origin := range m.Replica().Origins() {
		m.Replica().Disconnect(origin)
	}
	err = f.Start()
	if err != nil {
		return err
	}

	// The identity changes first. After a crash from here on, the node is no
	// member of anything until Recover is run again.
	oldNode, oldCluster := logOwner(f.Identity(), stored.Snapshot.Index)
	old, _ := members.Find(oldNode)
	id := storage.NewID()
	meta.Index++
	meta.Term = max(meta.Term, stored.HardState.GetTerm()) + 1
	meta.Members = raftnode.Members{{ID: id, Addr: old.Addr, Voter: true}}
	newNotes := notes{Prefixes: m.Settings().PinPrefixes, BeforeRecovery: formerIdentity{oldNode, oldCluster, meta.Index}}
	err = f.SetIdentity(withNotes(storage.Identity{Node: id, Cluster: id}, newNotes))
	if err == nil {
		err = beginHistory(f, m, meta)
	}
	if err != nil {
		return fmt.Errorf("%w, so run the recovery again: %w", store.ErrUnknown, err)
	}
	return nil
}
