package server

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxVector is the most slices that one system call reads or writes.
const maxVector = 128

// unsentBytes returns what a TCP socket has been given and has not got rid of yet.
func unsentBytes(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE) // zero for a socket that has failed
	return n
}

// reportQueuedInput reports that no read can tell whether more input is queued.
func reportQueuedInput(int) bool { return false }

func readQueued(fd int, b []byte) (n int, emptied bool, errno syscall.Errno) {
	n, errno = readSocket(fd, [][]byte{b})
	return n, false, errno
}

// readSocket reads into the start of slices.
func readSocket(fd int, slices [][]byte) (int, syscall.Errno) {
	return withErrno(unix.Readv(fd, slices[:min(len(slices), maxVector)]))
}

// writeSocket writes the start of slices.
func writeSocket(fd int, slices [][]byte) (int, syscall.Errno) {
	return withErrno(unix.Writev(fd, slices[:min(len(slices), maxVector)]))
}

func withErrno(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err) // zero for no error
	return n, errno
}
