//go:build unix

package client

import (
	"errors"
	"net"
	"syscall"
)

// quiet reports whether an idle connection has nothing to read, not even its end.
func quiet(c net.Conn) bool {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return quietStream(c)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	var readErr error
	err = raw.Read(func(fd uintptr) bool {
		_, readErr = syscall.Read(int(fd), make([]byte, 1))
		return true
	})
	return err == nil && errors.Is(readErr, syscall.EAGAIN)
}
