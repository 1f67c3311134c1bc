package storage

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/testbed"
)

func TestFullDisk(t *testing.T) {
	t.Parallel()
	volume := testbed.SmallVolume(t, 4)
	f, _ := start(t, filepath.Join(volume, "data"))
	want := []*raftpb.Entry{entry(1, 1, 10)}
	save(t, f, want...)
	waitForSpare(t, f)
	release := testbed.FillVolume(t, volume, 0)

	// The segments that were written in advance still take records.
	var err error
	for err == nil {
		want = append(want, entry(uint64(len(want)+1), 1, 10_000))
		err = f.Save(nil, want[len(want)-1:])
	}
	if !errors.Is(err, syscall.ENOSPC) || len(want) < 30 {
		t.Fatalf("entry %d: %v", len(want), err)
	}
	w := newSnapshot(t, f, Snapshot{Index: 1, Term: 1}, nil)
	if err := f.UseSnapshot(w); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a snapshot gave %v", err)
	}
	w.Abort()

	for range 2 {
		crash(f)
		var got contents
		f, got = start(t, f.dir)
		wantEntries(t, got.Entries, want[:len(want)-1]...)
	}
	if err := f.Save(nil, want[len(want)-1:]); err == nil {
		want = append(want, entry(uint64(len(want)+1), 1, 100_000)) // the reserve file's space took it
		if err := f.Save(nil, want[len(want)-1:]); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("the disk is full, and Save gave %v", err)
		}
	}

	release()
	must(t, f.Save(nil, want[len(want)-1:]))
	waitForSpare(t, f)
	crash(f)
	_, got := start(t, f.dir)
	wantEntries(t, got.Entries, want...)
}
