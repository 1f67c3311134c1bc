package server

import "golang.org/x/sys/unix"

// unsentBytes returns what a TCP socket has been given and has not got rid of yet.
func unsentBytes(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE) // zero for a socket that has failed
	return n
}
