package driver

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// errNotReady ends a read that would wait. It is a temporary net.Error, which a
// tls.Conn passes on without giving up the connection.
const errNotReady = unix.EAGAIN

// A socket is an ordinary connection until detach, and never waits after it. So
// TLS and login are set up by plain blocking code, and then one event loop
// drives every kind of connection.
type socket struct {
	net.Conn
	detached bool
	fd       int
	readable bool   // set by the event loop; allows one read
	unsent   []byte // what the kernel has not taken yet
}

// detach takes the descriptor from the runtime, whose poller would otherwise be
// woken by every reply. The server would spend its CPU time on those wake-ups.
func (s *socket) detach() error {
	raw, err := s.Conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	err = cmp.Or(err, os.NewSyscallError("dup", dupErr))
	if err != nil {
		return err
	}
	s.detached = true
	return s.Conn.Close()
}

func (s *socket) Read(p []byte) (int, error) {
	switch {
	case !s.detached:
		return s.Conn.Read(p)
	case !s.readable:
		return 0, errNotReady
	}
	s.readable = false
	n, err := unix.Read(s.fd, p)
	if n == 0 {
		return 0, io.EOF
	}
	return max(n, 0), err
}

func (s *socket) Write(p []byte) (int, error) {
	if !s.detached {
		return s.Conn.Write(p)
	}
	sent := 0
	if len(s.unsent) == 0 {
		var err error
		sent, err = s.send(p)
		if err != nil {
			return 0, err
		}
	}
	s.unsent = append(s.unsent, p[sent:]...)
	return len(p), nil
}

func (s *socket) flush() error {
	n, err := s.send(s.unsent)
	s.unsent = s.unsent[n:]
	return err
}

func (s *socket) send(p []byte) (int, error) {
	n, err := unix.Write(s.fd, p)
	if err != nil && !errors.Is(err, errNotReady) {
		return 0, err
	}
	return max(n, 0), nil
}

func (s *socket) Close() error {
	if !s.detached {
		return s.Conn.Close()
	}
	s.detached = false // The number may belong to another file by the next call.
	return unix.Close(s.fd)
}
