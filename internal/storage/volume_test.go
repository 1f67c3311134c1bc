package storage

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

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

// Another program takes every block as soon as it is free.
func TestLogGoesOnWithinTheReserve(t *testing.T) {
	t.Parallel()
	const live = 3 << 20
	volume := testbed.SmallVolume(t, 24)
	f, _ := start(t, filepath.Join(volume, "data"))
	must(t, f.InstallSnapshot(newSnapshot(t, f, Snapshot{Index: 1, Term: 1}, nil), hard(1, 0, 1)))
	f.SetLive(live)
	eventually(t, "the reserve is whole", func() bool { return f.roomIn(f.manifest.Load().Snapshot.name()) > live })
	testbed.FillVolume(t, volume, 0)
	filler, err := os.Create(filepath.Join(volume, "more"))
	must(t, err)
	defer filler.Close()
	var filling sync.WaitGroup
	defer filling.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	filling.Go(func() {
		for ctx.Err() == nil {
			_, err := filler.Write(zeros)
			if err != nil {
				time.Sleep(time.Millisecond)
			}
		}
	})

	var last *raftpb.Entry
	state := bytes.Repeat([]byte("state"), live/5)
	for index := uint64(2); index <= 600; index++ { // more than twice the volume
		last = entry(index, 1, 100_000)
		save(t, f, last)
		if f.Usage().SnapshotDue() {
			must(t, f.UseSnapshot(newSnapshot(t, f, Snapshot{Index: index - 1, Term: 1}, state)))
			eventually(t, "the old files are retired", func() bool { return f.Usage().Pending == 0 })
		}
		waitForSpare(t, f)
	}
	crash(f)
	_, got := start(t, f.dir)
	wantEntries(t, got.Entries[len(got.Entries)-1:], last)
	if !bytes.Equal(got.body, state) {
		t.Error("the snapshot differs")
	}
}

// A folder that was copied or migrated has no reserve yet. If there is no room for a
// snapshot, only deletes can help, and they need the log.
func TestReserveLeavesTheLastRoomToTheLog(t *testing.T) {
	t.Parallel()
	volume := testbed.SmallVolume(t, 20)
	f, _ := start(t, filepath.Join(volume, "data"))
	must(t, f.InstallSnapshot(newSnapshot(t, f, Snapshot{Index: 1, Term: 1}, nil), hard(1, 0, 1)))
	f.SetLive(30 << 20)
	f.keepReserve()
	for index := uint64(2); index <= 150; index++ { // more than the reserve's segments hold
		save(t, f, entry(index, 1, 100_000))
		waitForSpare(t, f)
	}
}

func TestNextSnapshotGetsItsRoomFirst(t *testing.T) {
	t.Parallel()
	const live = maxReserveGrowth + 8<<20 // its room is taken in two steps
	volume := testbed.SmallVolume(t, (live+2*minHeadroom)>>20)
	f, _ := start(t, filepath.Join(volume, "data"))
	must(t, f.InstallSnapshot(newSnapshot(t, f, Snapshot{Index: 1, Term: 1}, nil), hard(1, 0, 1)))
	f.SetLive(live)
	f.keepReserve()
	f.keepReserve()
	must(t, f.Usage().CheckRoom(0))
}
