package server

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The server's sockets never block, so the reads and writes in this file skip the
// Go scheduler's bookkeeping.

// maxVector is the most slices that one system call reads or writes.
const maxVector = 128

// unsentBytes returns what a TCP socket has been given and has not sent yet.
func unsentBytes(fd int) int {
	n, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQNSD) // zero for a socket that has failed
	return n
}

// reportQueuedInput asks a TCP socket to tell each read whether more input is
// queued, and reports whether it will.
func reportQueuedInput(fd int) bool {
	return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_INQ, 1) == nil
}

// readQueued reads from a socket on which reportQueuedInput has succeeded. If
// emptied is true, neither more input nor its end is queued. A short read alone does
// not prove that.
func readQueued(fd int, b []byte) (n int, emptied bool, errno syscall.Errno) {
	var queued struct {
		header unix.Cmsghdr
		bytes  int32 // at least 1 if the end of the input is queued
		_      int32
	}
	vector := unix.Iovec{Base: unsafe.SliceData(b)}
	vector.SetLen(len(b))
	message := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&queued))}
	message.SetControllen(int(unsafe.Sizeof(queued)))
	count, _, errno := syscall.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), 0)
	return int(count), queued.header.Type == unix.TCP_CM_INQ && queued.bytes == 0, errno
}

// readSocket reads into the start of slices.
func readSocket(fd int, slices [][]byte) (int, syscall.Errno) {
	if len(slices) > 1 {
		return transfer(unix.SYS_READV, fd, slices)
	}
	// recvfrom skips the file layer that read goes through.
	b := slices[0]
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), 0, 0, 0)
	return int(n), errno
}

// writeSocket writes the start of slices.
func writeSocket(fd int, slices [][]byte) (int, syscall.Errno) {
	if len(slices) > 1 {
		return transfer(unix.SYS_WRITEV, fd, slices)
	}
	// sendto skips the file layer that write goes through.
	b := slices[0]
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), syscall.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

func transfer(call uintptr, fd int, slices [][]byte) (int, syscall.Errno) {
	var vector [maxVector]syscall.Iovec
	slices = slices[:min(len(slices), len(vector))]
	for i, b := range slices {
		vector[i].Base = unsafe.SliceData(b)
		vector[i].SetLen(len(b))
	}
	n, _, errno := syscall.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&vector)), uintptr(len(slices)))
	return int(n), errno
}
