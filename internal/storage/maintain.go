package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// checkInterval is how often the folder looks at its files and at the free space.
// A commit checks only that the segment it wrote has not been deleted.
const checkInterval = 250 * time.Millisecond

// maintain does, until ctx ends, all that a commit must not wait for.
func (f *Folder) maintain(ctx context.Context) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	var spare *segment // created, but not yet listed
	for {
		f.measureFreeSpace()
		err := f.checkFiles()
		f.removed.Store(&err)
		if err == nil {
			spare = f.keepSpare(ctx, spare)
			f.keepReserve()
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-f.maintenanceWanted:
		}
	}
}

func (f *Folder) askForMaintenance() {
	select {
	case f.maintenanceWanted <- struct{}{}:
	default:
	}
}

// keepSpare adds a blank segment when the last one is in use. If it cannot list the
// new segment, it returns it for the next call. It reports no error, because Save
// works without a spare segment, and reports the disk's faults itself.
func (f *Folder) keepSpare(ctx context.Context, spare *segment) (unlisted *segment) {
	segments := f.manifest.Load().Segments
	last := segments[len(segments)-1]
	if last.Number > f.log.end.Load().Segment {
		return nil
	}
	if spare == nil {
		spare = f.createSpare(ctx, last)
	}
	if spare == nil {
		return nil
	}
	if f.updateManifest(func(m *manifest) { m.Segments = append(m.Segments, spare) }) != nil {
		return spare
	}
	return nil
}

// createSpare returns the segment after last, or nil. If there is no room for a new file, it uses the reserve.
func (f *Folder) createSpare(ctx context.Context, last *segment) *segment {
	s := newSegment(last.Number+1, min(2*last.Size, maxSegmentSize, roundDown(FreeSpace(f.dir)/4)))
	if s.Size >= minSegmentSize && f.writeBlank(ctx, s) == nil {
		return s
	}
	s.Size = f.takeSegmentReserve(s.name())
	if s.Size > 0 && f.writeBlank(ctx, s) == nil {
		return s
	}
	return nil
}

// Err returns an [ErrRemoved] while one of the folder's files is gone or cut short. Save then
// fails too, because a restart would not find what it wrote.
func (f *Folder) Err() error {
	err := f.removed.Load()
	if err == nil {
		return nil
	}
	return *err
}

// checkFiles looks for the files that the next start needs.
func (f *Folder) checkFiles() error {
	if isReplaced(f.lock) {
		return fmt.Errorf("%s: %w", f.dir, ErrRemoved)
	}
	sizes := f.manifest.Load().files()
	sizes[identityFile], sizes[manifestFile] = 1, 1
	for name, size := range sizes {
		info, err := os.Stat(f.path(name))
		isLost := errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() < size
		if isLost && f.needs(name) { // the manifest may have changed in the meantime
			return fmt.Errorf("%s: %w", f.path(name), ErrRemoved)
		}
	}
	file := f.log.file.Load()
	if file != nil && isReplaced(file) && file == f.log.file.Load() {
		return fmt.Errorf("%s: %w", file.Name(), ErrRemoved)
	}
	return nil
}

func (f *Folder) needs(name string) bool {
	_, listed := f.manifest.Load().files()[name]
	return listed || name == identityFile || name == manifestFile
}

// isReplaced reports whether an open file's name is gone, or now leads to another file.
func isReplaced(file *os.File) bool {
	open, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(file.Name())
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(open, named)
}
