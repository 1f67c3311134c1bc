package storage

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// openDurable opens a file for writeDurable.
func openDurable(path string, flags int) (*os.File, error) {
	flags |= os.O_RDWR | syscall.O_DSYNC
	file, err := os.OpenFile(path, flags|syscall.O_DIRECT, fileMode)
	if errors.Is(err, syscall.EINVAL) { // the file system has no direct I/O
		return os.OpenFile(path, flags, fileMode)
	}
	return file, err
}

// writeDurable writes whole pages, and returns when they are on disk.
func writeDurable(file *os.File, pages []byte, offset int64) error {
	_, err := file.WriteAt(pages, offset)
	return err
}

// allocate gives a file blocks up to size without writing them, if the file system can.
func allocate(file *os.File, size int64) { _ = unix.Fallocate(int(file.Fd()), 0, 0, size) }

// isDeleted reports whether an open file has lost its last name. It does not ask
// for the file's times, because the next write would then have to update them on disk.
func isDeleted(file *os.File) bool {
	var stat unix.Statx_t
	err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_NLINK, &stat)
	return err == nil && stat.Mask&unix.STATX_NLINK != 0 && stat.Nlink == 0
}
