package server

import "golang.org/x/sys/unix"

// unsentBytes returns what a TCP socket has been given and has not sent yet.
func unsentBytes(fd int) int {
	n, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQNSD) // zero for a socket that has failed
	return n
}
