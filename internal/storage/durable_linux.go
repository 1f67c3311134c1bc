package storage

import (
	"errors"
	"os"
	"syscall"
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
