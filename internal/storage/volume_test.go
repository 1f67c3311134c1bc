package storage

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/testbed"
)

func TestFullDiskWithoutAReserve(t *testing.T) {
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

	release()
	must(t, f.Save(nil, want[len(want)-1:]))
	waitForSpare(t, f)
	crash(f)
	_, got := start(t, f.dir)
	wantEntries(t, got.Entries, want...)
}

// Another program takes all the room that it finds, again and again.
func TestLogGoesOnWithinTheReserve(t *testing.T) {
	t.Parallel()
	const live = 3 << 20
	volume := testbed.SmallVolume(t, 24)
	f, _ := start(t, filepath.Join(volume, "data"))
	fill := func() {
		f.SetLive(live)
		eventually(t, "the reserve is whole", func() bool { return f.reserved() >= live+reserveForLog || FreeSpace(volume) == 0 })
		testbed.FillVolume(t, volume, 0)
	}
	fill()
	var last *raftpb.Entry
	for index := uint64(1); index <= 600; index++ { // more than twice the volume
		last = entry(index, 1, 100_000)
		save(t, f, last)
		f.measureFreeSpace()
		if f.Usage().SnapshotDue() {
			must(t, f.UseSnapshot(newSnapshot(t, f, Snapshot{Index: index - 1, Term: 1}, make([]byte, live))))
			eventually(t, "the old files are gone", func() bool { return f.Usage().Pending == 0 })
			fill()
		}
		waitForSpare(t, f)
	}
	crash(f)
	testbed.FillVolume(t, volume, 0)
	_, got := start(t, f.dir)
	wantEntries(t, got.Entries[len(got.Entries)-1:], last)
}
