package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/memcas/memcas/internal/netaddr"
)

// lineTooManyConns is memcached's answer to a connection past its limit.
const lineTooManyConns = "ERROR Too many open connections\r\n"

// Listen binds the TCP addresses, each "host:port", and serves them in the
// background until [Server.Shutdown]. It returns the bound addresses, which
// tell the port where 0 was given. On an error it has bound none.
func (s *Server) Listen(addrs ...string) ([]net.Addr, error) {
	if s.cfg.Loops > 0 {
		return s.listenLoops(addrs)
	}
	return s.listenPlain(addrs)
}

func (s *Server) listenPlain(addrs []string) ([]net.Addr, error) {
	var listeners []net.Listener
	for _, addr := range addrs {
		ln, err := netaddr.Listen(addr)
		if err != nil {
			closeAll(listeners)
			return nil, err
		}
		listeners = append(listeners, ln)
		s.applyBacklog(ln)
	}
	if !s.track(listeners...) {
		return nil, ErrServerClosed
	}
	var bound []net.Addr
	for _, ln := range listeners {
		bound = append(bound, ln.Addr())
		go s.accept(ln) //nolint:errcheck // it fails only when Shutdown closes ln
	}
	return bound, nil
}

func closeAll(listeners []net.Listener) {
	for _, ln := range listeners {
		_ = ln.Close() // nothing was served on it
	}
}

// ListenAndServe is [Server.Listen] for one address, but then blocks until
// [Server.Shutdown] is called, and returns [ErrServerClosed].
func (s *Server) ListenAndServe(addr string) error {
	if _, err := s.Listen(addr); err != nil {
		return err
	}
	<-s.stopped
	return ErrServerClosed
}

// Serve gives each connection on ln a goroutine; this is the way to serve TLS
// and unix sockets. It blocks until ln is closed, and after [Server.Shutdown]
// returns [ErrServerClosed]. It outlasts any other error, such as a lack of
// descriptors.
func (s *Server) Serve(ln net.Listener) error {
	if !s.track(ln) {
		return ErrServerClosed
	}
	return s.accept(ln)
}

// track registers listeners, for each of which accept must then be called. If
// the server is closing it closes them instead.
func (s *Server) track(listeners ...net.Listener) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Load() {
		closeAll(listeners)
		return false
	}
	s.listeners = append(s.listeners, listeners...)
	s.tasks.Add(len(listeners))
	return true
}

func (s *Server) untrack(ln net.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = slices.DeleteFunc(s.listeners, func(other net.Listener) bool { return other == ln })
	s.tasks.Done()
}

func (s *Server) accept(ln net.Listener) error {
	defer s.untrack(ln)
	const firstPause, longestPause = time.Millisecond, 100 * time.Millisecond
	for pause := firstPause; ; {
		nc, err := ln.Accept()
		switch {
		case err == nil:
			pause = firstPause
			_ = s.servePlain(nc, false) // a refusal is counted, and told to the client
		case s.closing.Load():
			return ErrServerClosed
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			if pause == firstPause {
				s.counts.acceptPauses.Add(1)
				s.warnOfAccept(err)
			}
			time.Sleep(pause)
			pause = min(2*pause, longestPause)
		}
	}
}

// warnOfAccept logs at most one line in ten seconds.
func (s *Server) warnOfAccept(err error) {
	if s.mayWarn(&s.counts.acceptWarned) {
		s.cfg.Logger.Warn("cannot accept connections; trying again", "error", err)
	}
}

// Dial returns a connection to the server from within its own process, which
// needs no port and no login. It ignores its last two arguments, and has them
// in order to fit the Dial option of clients.
func (s *Server) Dial(_ context.Context, _, _ string) (net.Conn, error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, dialError(os.NewSyscallError("socketpair", err))
	}
	ours, err := adopt(fds[0])
	if err != nil {
		_ = syscall.Close(fds[1])
		return nil, dialError(err)
	}
	theirs, err := adopt(fds[1])
	if err != nil {
		_ = ours.Close()
		return nil, dialError(err)
	}
	if err := s.servePlain(ours, true); err != nil {
		_ = theirs.Close()
		return nil, dialError(err)
	}
	return theirs, nil
}

func dialError(err error) error { return &net.OpError{Op: "dial", Net: "in-process", Err: err} }

// adopt turns a socket into a connection. It closes fd whatever happens, since
// the connection gets a descriptor of its own.
func adopt(fd int) (net.Conn, error) {
	f := os.NewFile(uintptr(fd), "socket")
	defer f.Close()
	return net.FileConn(f)
}

// applyBacklog sets the configured backlog. The system's default also works, so
// a refusal is only logged.
func (s *Server) applyBacklog(ln net.Listener) {
	if err := SetBacklog(ln, s.cfg.Backlog); err != nil {
		s.cfg.Logger.Warn("cannot set the listen backlog; keeping the system's", "addr", ln.Addr().String(), "error", err)
	}
}

// SetBacklog sets the length of the accept queue of a TCP or unix listener.
// Zero leaves it as it is.
func SetBacklog(ln net.Listener, n int) error {
	if n == 0 {
		return nil
	}
	return control(ln, func(fd int) error { return os.NewSyscallError("listen", syscall.Listen(fd, n)) })
}

// control calls do with the descriptor of a listener or a connection.
func control(socket io.Closer, do func(fd int) error) error {
	conn, ok := socket.(syscall.Conn)
	if !ok {
		return fmt.Errorf("a %T has no descriptor", socket)
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := raw.Control(func(fd uintptr) { result = do(int(fd)) }); err != nil {
		return err
	}
	return result
}
