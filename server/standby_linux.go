package server

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
)

// A standbyListener is a second descriptor of a socket on which event loops listen. It sets
// the socket's options, stops the loops, and keeps the port if they stop by
// themselves. It costs nothing until Accept is called.
type standbyListener struct {
	addr net.Addr
	file *os.File

	mu sync.Mutex
	ln net.Listener // nil until an Accept has got a descriptor for it
}

// newStandbyListener finds this process's socket that listens at addr. It must be called
// before the loops begin to watch that socket.
func newStandbyListener(addr net.Addr) (*standbyListener, error) {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return nil, fmt.Errorf("the event loop needs /proc: %w", err)
	}
	var listening, others []int
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); listensAt(fd, addr) { // all are numbers
			listening = append(listening, fd)
		} else {
			others = append(others, fd)
		}
	}
	if len(listening) == 0 {
		return nil, fmt.Errorf("no socket listens at %v", addr)
	}
	second, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(listening[0]), syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		return nil, os.NewSyscallError("fcntl", errno)
	}
	s := &standbyListener{addr: addr, file: os.NewFile(second, "listener")}

	// Go's own poller watches these descriptors too, and would wake a thread for
	// nothing at each new connection. It is one of the others, and the rest refuse.
	for _, fd := range append(listening, int(second)) {
		for _, poller := range others {
			_ = syscall.EpollCtl(poller, syscall.EPOLL_CTL_DEL, fd, nil)
		}
	}
	return s, nil
}

func listensAt(fd int, addr net.Addr) bool {
	want, ok := addr.(*net.TCPAddr)
	if listening, _ := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_ACCEPTCONN); !ok || listening == 0 {
		return false
	}
	name, _ := syscall.Getsockname(fd) // nil on failure, which matches no case
	switch name := name.(type) {
	case *syscall.SockaddrInet4:
		return name.Port == want.Port && want.IP.Equal(name.Addr[:])
	case *syscall.SockaddrInet6:
		return name.Port == want.Port && want.IP.Equal(name.Addr[:])
	}
	return false
}

func (s *standbyListener) Addr() net.Addr                        { return s.addr }
func (s *standbyListener) SyscallConn() (syscall.RawConn, error) { return s.file.SyscallConn() }

func (s *standbyListener) Accept() (net.Conn, error) {
	ln, err := s.listener()
	if err != nil {
		return nil, err
	}
	return ln.Accept()
}

func (s *standbyListener) listener() (_ net.Listener, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ln == nil {
		s.ln, err = net.FileListener(s.file)
	}
	return s.ln, err
}

func (s *standbyListener) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ln == nil {
		return s.file.Close()
	}
	return errors.Join(s.file.Close(), s.ln.Close())
}
