//go:build !linux

package storage

import (
	"os"
	"syscall"
)

// openDurable opens a file for writeDurable. It does not use O_DSYNC, which on
// macOS leaves the data in the drive's cache.
func openDurable(path string, flags int) (*os.File, error) {
	return os.OpenFile(path, flags|os.O_RDWR, fileMode)
}

// writeDurable writes whole pages, and returns when they are on disk.
func writeDurable(file *os.File, pages []byte, offset int64) error {
	if _, err := file.WriteAt(pages, offset); err != nil {
		return err
	}
	return file.Sync()
}

// allocate does nothing, so the reserve has only the files that have been retired.
func allocate(*os.File, int64) {}

// isDeleted reports whether an open file has lost its last name.
func isDeleted(file *os.File) bool {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(file.Fd()), &stat)
	return err == nil && stat.Nlink == 0
}
