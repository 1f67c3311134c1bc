package sim

import (
	"bytes"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/store"
)

var settings = machine.Settings{PinBytes: store.DefaultPinBytes, MaxValue: store.DefaultMaxValue, PinPrefixes: []string{store.PinPrefix}}

// A folder is what a host has synced to its disk. It outlives crashes.
type folder struct {
	raftnode.Stored
	state []byte // of the snapshot
}

func (f *folder) found(w *world, members raftnode.Members) {
	m, err := machine.New(settings)
	w.must(err)
	snapshot := m.Snapshot()
	var state bytes.Buffer
	w.must(snapshot.Write(&state))
	snapshot.Close()
	w.must(m.Close())
	f.Snapshot, f.state = raftnode.SnapshotMeta{Index: 1, Term: 1, Members: members}, state.Bytes()
}

func (f *folder) clone() folder {
	c := *f
	c.Entries = slices.Clone(f.Entries)
	return c
}

func (f *folder) entry(index uint64) *raftpb.Entry { return f.Entries[index-f.Snapshot.Index-1] }

// recordsOf returns the number of steps in which save puts a write on disk.
func recordsOf(write *raftnode.Write) int { return len(write.Entries) + 2 }

// save stores the first records of a write: its snapshot, each entry, and last its hard state.
func (f *folder) save(write *raftnode.Write, state []byte, records int) {
	if write.Snapshot != nil && records > 0 {
		f.Snapshot, f.state, f.Entries = *write.Snapshot, state, nil
	}
	for i, e := range write.Entries {
		if i+1 < records {
			f.Entries = append(f.Entries[:e.GetIndex()-f.Snapshot.Index-1], e)
		}
	}
	if records == recordsOf(write) {
		f.HardState = write.HardState
	}
}

// compact replaces the start of the log with the host's own snapshot.
func (f *folder) compact(meta raftnode.SnapshotMeta, state []byte) {
	if meta.Index > f.Snapshot.Index {
		f.Entries = slices.Clone(f.Entries[meta.Index-f.Snapshot.Index:])
		f.Snapshot, f.state = meta, state
	}
}
