package storage

import (
	"context"
	"errors"
	"os"
	"syscall"
)

// The reserve is a file that holds the room for one snapshot and some log, so that no
// other program can take it. On a full disk the folder frees a part of it for each write,
// and takes the room back when a snapshot has replaced older files. So deletes and
// releases go on for any length of time. [Usage.Free] counts the reserve as free.

const (
	// reserveForLog is the size of the reserve, beyond that of the data.
	reserveForLog = 8 << 20

	// The reserve is a multiple of reserveUnit, so that it seldom has to change.
	reserveUnit = 1 << 20

	// maxReserveGrowth bounds one step, since a stop waits for that.
	maxReserveGrowth = 128 << 20
)

// SetLive gives the size of the data that a snapshot would hold now.
// From the first call on, the folder keeps its reserve in step with that.
func (f *Folder) SetLive(bytes int64) {
	f.live.Store(bytes)
	f.liveKnown.Store(true)
}

// reserved returns the size of the reserve. A copy of the file may have holes, which do not count.
func (f *Folder) reserved() int64 {
	var stat syscall.Stat_t
	err := syscall.Stat(f.path(reserveFile), &stat)
	if err != nil {
		return 0
	}
	return min(stat.Size, stat.Blocks*512)
}

// keepReserve brings the reserve to its size, as far as there is room. It reports no
// error, because all else works without a reserve until the disk is full.
func (f *Folder) keepReserve(ctx context.Context) {
	if !f.liveKnown.Load() || f.pendingBytes.Load() > 0 {
		return // a snapshot may be using the room
	}
	f.freeMu.Lock()
	defer f.freeMu.Unlock()
	has := f.reserved()
	needs := (f.live.Load()+reserveUnit-1)/reserveUnit*reserveUnit + reserveForLog
	if has > needs+needs/4 {
		_ = os.Truncate(f.path(reserveFile), needs)
		return
	}
	more := roundDown(min(needs-has, FreeSpace(f.dir), maxReserveGrowth))
	if more <= 0 {
		return
	}
	file, err := os.OpenFile(f.path(reserveFile), os.O_WRONLY|os.O_CREATE, fileMode)
	if err != nil {
		return
	}
	defer file.Close()
	err = allocate(file, has+more)
	if errors.Is(err, errors.ErrUnsupported) {
		_ = appendZeros(ctx, file, has+more)
	}
}

// withRoom calls write. While that fails for lack of space, it frees a part of the
// reserve and calls write again.
func (f *Folder) withRoom(write func() error) error {
	for {
		err := write()
		isFull := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
		if !isFull || !f.shrinkReserve() {
			return err
		}
	}
}

// shrinkReserve reports false if there is nothing left to free.
func (f *Folder) shrinkReserve() bool {
	f.freeMu.Lock()
	defer f.freeMu.Unlock()
	has := f.reserved()
	return has > 0 && os.Truncate(f.path(reserveFile), max(has-fillStep, 0)) == nil
}

// A roomyWriter writes to a file through [Folder.withRoom].
type roomyWriter struct {
	folder *Folder
	file   *os.File
}

func (w roomyWriter) Write(p []byte) (written int, err error) {
	err = w.folder.withRoom(func() error {
		n, err := w.file.Write(p[written:])
		written += n
		return err
	})
	return written, err
}
