package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// The reserve is a folder of files that hold room for one snapshot and some log. On a
// full disk, new snapshots and segments are written over these files, and the ones that
// they replace become the reserve. No block is freed on the way, since the program that
// has filled the disk would take it. So deletes and releases go on for any length of time.

const (
	reserveSegments = 3
	reserveForLog   = reserveSegments * maxSegmentSize

	// The room for a snapshot is a multiple of reserveUnit, so that it seldom has to change.
	reserveUnit = 1 << 20

	// ReserveSlack is how much the data can always grow before it is too large for the reserve.
	ReserveSlack = 512 << 10

	// maxReserveGrowth is how much a file grows at a time, since a stop has to wait for that.
	maxReserveGrowth = 128 << 20
)

var reserveSnapshot = filepath.Join(reserveDir, "snapshot")

func reserveSegment(i int) string { return filepath.Join(reserveDir, fmt.Sprint("segment", i)) }

// SetLive gives the size of the data that a snapshot would hold now.
// From the first call on, the folder keeps its reserve in step with that.
func (f *Folder) SetLive(bytes int64) {
	f.live.Store(bytes)
	f.liveKnown.Store(true)
}

// roomIn returns how much can be written over a file without new blocks. A copy of
// a file may have holes, which do not count.
func (f *Folder) roomIn(name string) int64 {
	var stat syscall.Stat_t
	err := syscall.Stat(f.path(name), &stat)
	if err != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return 0
	}
	return roundDown(min(stat.Size, stat.Blocks*512))
}

// measureFreeSpace updates Usage.Free and Usage.Reserved.
func (f *Folder) measureFreeSpace() {
	f.reserveMu.Lock()
	defer f.reserveMu.Unlock()
	free := FreeSpace(f.dir)
	for i := range reserveSegments {
		free += f.roomIn(reserveSegment(i))
	}
	f.free.Store(free)
	f.reserved.Store(f.roomIn(reserveSnapshot))
}

// keepReserve brings the reserve to its size, as far as there is room. It reports no
// error, because all else works without a reserve until the disk is full.
func (f *Folder) keepReserve() {
	if !f.liveKnown.Load() {
		return
	}
	_ = os.Mkdir(f.path(reserveDir), dirMode) // it usually exists
	defer f.measureFreeSpace()
	f.reserveMu.Lock()
	defer f.reserveMu.Unlock()
	if f.pendingBytes.Load() > 0 {
		return // a snapshot has a part of the reserve, or is about to give it back
	}
	needed := f.trimSnapshotReserve()

	// What will be needed first gets its room first.
	for i := range reserveSegments {
		f.grow(reserveSegment(i), os.O_CREATE, maxSegmentSize)
	}
	f.grow(reserveSnapshot, os.O_CREATE, needed)
	// The present snapshot will be the reserve after the next one, so it needs as much room.
	snapshot := f.manifest.Load().Snapshot
	if snapshot.Name != "" && f.roomIn(reserveSnapshot) >= needed {
		f.grow(snapshot.name(), 0, needed)
	}
}

// trimSnapshotReserve frees what a snapshot no longer needs, and returns what it does need.
func (f *Folder) trimSnapshotReserve() (needed int64) {
	needed = ((f.live.Load()+ReserveSlack)/reserveUnit + 1) * reserveUnit
	if f.liveKnown.Load() && f.roomIn(reserveSnapshot) > needed+needed/4 {
		_ = os.Truncate(f.path(reserveSnapshot), needed)
	}
	return needed
}

// grow adds blocks to the end of a file, and changes none of its bytes. If the disk has too
// few for the whole size, it adds none. Room for half a snapshot is of no use, and the log may
// need those blocks.
func (f *Folder) grow(name string, flags int, size int64) {
	has := f.roomIn(name)
	if has >= size || size-has > FreeSpace(f.dir) {
		return
	}
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|flags, fileMode)
	if err == nil {
		allocate(file, min(size, has+maxReserveGrowth))
		_ = file.Close() // nothing was written
	}
}

// takeSnapshotReserve gives the reserve's snapshot a new name, and returns its room.
// That counts as pending from now on.
func (f *Folder) takeSnapshotReserve(name string) int64 {
	f.reserveMu.Lock()
	defer f.reserveMu.Unlock()
	f.trimSnapshotReserve()
	room := f.roomIn(reserveSnapshot)
	if room == 0 || os.Rename(f.path(reserveSnapshot), f.path(name)) != nil {
		return 0
	}
	f.pendingBytes.Add(room)
	f.reserved.Store(0)
	return room
}

// takeSegmentReserve gives one of the reserve's segments a new name, and returns its room.
func (f *Folder) takeSegmentReserve(name string) int64 {
	f.reserveMu.Lock()
	defer f.reserveMu.Unlock()
	for i := range reserveSegments {
		room := f.roomIn(reserveSegment(i))
		if room >= minSegmentSize && os.Rename(f.path(reserveSegment(i)), f.path(name)) == nil {
			return room
		}
	}
	return 0
}

// freeSomeReserve is the last resort for a small file that needs one more block.
func (f *Folder) freeSomeReserve() {
	const bytes = 64 << 10
	f.reserveMu.Lock()
	defer f.reserveMu.Unlock()
	for i := range reserveSegments {
		room := f.roomIn(reserveSegment(i))
		if room >= bytes && os.Truncate(f.path(reserveSegment(i)), room-bytes) == nil {
			return
		}
	}
}

// retire moves segments and snapshots to the reserve, and deletes those that it does not need.
// If that fails, the next start tries again.
func (f *Folder) retire(names []string) {
	for _, name := range names {
		if !f.moveToReserve(name) {
			os.Remove(f.path(name))
		}
	}
	f.measureFreeSpace()
}

// moveToReserve puts a file in place of a smaller one of the reserve, if there is one.
func (f *Folder) moveToReserve(name string) bool {
	f.reserveMu.Lock()
	defer f.reserveMu.Unlock()
	place := reserveSnapshot
	if filepath.Ext(name) == segmentSuffix {
		place = reserveSegment(0)
		for i := range reserveSegments {
			if f.roomIn(reserveSegment(i)) < f.roomIn(place) {
				place = reserveSegment(i)
			}
		}
		if f.roomIn(place) >= maxSegmentSize {
			return false
		}
	}
	return f.roomIn(place) < f.roomIn(name) && os.Rename(f.path(name), f.path(place)) == nil
}
