package storage

import (
	"fmt"
	"math"
	"syscall"
	"time"
)

const (
	// minLogBytes is the size below which a log is not worth a snapshot.
	minLogBytes = 16 << 20
	// minHeadroom is the room that is kept for writes which do not grow the data.
	minHeadroom = reserveForLog + 4<<20
	// slowRate is the log's bytes per second while it waits for a snapshot to free space.
	slowRate = 16 << 20
)

// Usage is how much of the disk a folder uses, in bytes, and how it has used it.
type Usage struct {
	Free     int64 // left on the disk, and in the reserve's segments
	Reserved int64 // for the next snapshot
	Live     int64 // see [Folder.SetLive]
	Log      int64 // written since the snapshot
	Snapshot int64
	Pending  int64 // in snapshots that are being written, and in replaced files that are being deleted

	Syncs    int64         // calls of Save that succeeded in this run
	SyncTime time.Duration // how long they took together

	node uint64
}

// Usage returns figures that are at most a moment old.
func (f *Folder) Usage() Usage {
	return Usage{
		Pending:  f.pendingBytes.Load(), // before Free, which rises before this falls
		Free:     f.free.Load(),
		Reserved: f.reserved.Load(),
		Live:     f.live.Load(),
		Log:      f.log.written.Load() - f.replacedBytes.Load(),
		Snapshot: f.manifest.Load().Snapshot.Size,
		Syncs:    f.log.syncs.Load(),
		SyncTime: time.Duration(f.log.syncNanos.Load()),
		node:     f.Identity().Node,
	}
}

// FreeSpace returns the bytes that are left on the disk of dir. If that is not
// known, it returns a very large number, so that the writes find out.
func FreeSpace(dir string) int64 {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	if err != nil || stat.Blocks == 0 {
		return math.MaxInt64 / 2
	}
	return int64(stat.Bavail * uint64(stat.Bsize))
}

// headroom returns what would be free beside a new snapshot. It may be negative.
func (u Usage) headroom() int64 { return u.Free - max(u.Live-u.Reserved-u.Pending, 0) }

// SnapshotDue reports whether to replace the log by a snapshot now. That is so when
// the log has outgrown the data, or the data has shrunk to half of the last snapshot.
// So disk use and start time follow the data, and snapshots only about double what
// is written. No snapshot is due while there is no room for it.
func (u Usage) SnapshotDue() bool {
	headroom := u.headroom()
	if u.Pending > 0 || headroom < 0 {
		return false
	}
	limit := max(u.Live, minLogBytes)
	// Each node takes up to a quarter off, so the nodes seldom write snapshots together.
	limit -= limit / 64 * int64(u.node%16)
	if headroom < u.Live+2*minHeadroom {
		// Start early, to leave room for the log that is written during the snapshot.
		limit = min(limit/2, max(limit/8, headroom-2*minHeadroom), max(headroom/2, minSegmentSize))
	}
	return u.Log > limit || u.Snapshot > 2*u.Live+limit
}

// pause returns how long to wait after writing n bytes to the log. On a small volume, a
// log that outruns a snapshot takes the last room, and then writes would be refused.
func (u Usage) pause(n int64) time.Duration {
	if u.Pending == 0 || u.Free >= max(u.Snapshot-u.Pending, 0)+2*minHeadroom {
		return 0
	}
	return min(time.Duration(n)*time.Second/slowRate, 100*time.Millisecond)
}

// CheckRoom returns an [ErrNearlyFull] if a write that may add n bytes to the data
// must be refused. It keeps room for the next snapshot, and for the log of deletes
// and releases. Do not call it for those.
func (u Usage) CheckRoom(n int64) error { return u.checkHeadroom(n + minHeadroom) }

// CheckLogRoom returns an [ErrNearlyFull] if the rest of the log must be kept for deletes
// and releases.
func (u Usage) CheckLogRoom() error { return u.checkHeadroom(maxSegmentSize / 2) }

func (u Usage) checkHeadroom(needed int64) error {
	missing := needed - u.headroom()
	if missing > 0 {
		return fmt.Errorf("%w: it needs %d MiB more", ErrNearlyFull, missing>>20+1)
	}
	return nil
}
