// Package cachefile carries a store's cache keys across a restart, in a file
// that is used once.
//
// A file that outlived later writes would bring back stale values. So it exists
// only between one server's clean stop and the next one's start, and a lock
// keeps a new server from starting while the old one may still write it.
package cachefile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/memcas/memcas/store"
)

const progressInterval = time.Second

// A File is the sole right to use a path, until Close.
type File struct {
	path string
	lock *os.File
	log  *slog.Logger
}

// Open takes the lock, which is the file path.lock.
func Open(path string, log *slog.Logger) (*File, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	lock, err := os.OpenFile(path+".lock", os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		lock.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("%s is in use by another server", path)
		}
		return nil, fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	return &File{path: path, lock: lock, log: log.With("file", path)}, nil
}

// Close gives up the lock.
func (f *File) Close() error { return f.lock.Close() }

// Load fills st from the file, if there is one, and removes it. A file that is
// damaged, or is something else, is renamed to path.unused and the cache starts
// empty. After an error the file is untouched.
func (f *File) Load(st *store.Store) error {
	in, err := os.Open(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer in.Close()

	start := time.Now()
	stop := f.logProgress("loading the cache", in)
	err = st.Load(in)
	stop()
	switch {
	case errors.Is(err, store.ErrDamaged):
		aside := f.path + ".unused"
		f.log.Warn("starting with an empty cache", "err", err, "moved_to", aside)
		err = errors.Join(st.Flush(0), os.Rename(f.path, aside))
	case err != nil:
		return fmt.Errorf("%s: %w", f.path, err)
	default:
		f.log.Info("loaded the cache", "items", st.Stats().Cache.Items, "took", time.Since(start).Round(time.Millisecond))
		err = os.Remove(f.path)
	}
	if err != nil {
		return err
	}
	// Not even a power cut may bring the file back.
	dir, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Save writes st's cache keys to the file, which appears whole or not at all.
// It does not wait for the disk: what a power cut tears fails its checksum, and
// the cache starts empty as after any crash.
func (f *File) Save(st *store.Store) error {
	temp := f.path + ".tmp"
	os.Remove(temp) // from a save that was killed
	out, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	start := time.Now()
	stop := f.logProgress("saving the cache", out)
	err = st.Save(out)
	stop()
	err = errors.Join(err, out.Close())
	if err == nil {
		err = os.Rename(temp, f.path)
	}
	if err != nil {
		os.Remove(temp)
		return err
	}
	f.log.Info("saved the cache", "items", st.Stats().Cache.Items, "took", time.Since(start).Round(time.Millisecond))
	return nil
}

// logProgress logs how far file has been read or written, until stop is called.
func (f *File) logProgress(msg string, file *os.File) (stop func()) {
	f.log.Info(msg)
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(progressInterval):
			}
			if offset, err := file.Seek(0, io.SeekCurrent); err == nil {
				f.log.Info(msg, "mib_done", offset>>20)
			}
		}
	}()
	return func() { done <- struct{}{} }
}
