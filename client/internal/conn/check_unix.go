//go:build unix

package conn

import (
	"errors"
	"net"
	"syscall"
)

// isIdle reports whether an idle connection has nothing to read, not even its end.
func isIdle(c net.Conn) bool {
	socket, ok := c.(syscall.Conn)
	if !ok {
		return isIdleStream(c)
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
