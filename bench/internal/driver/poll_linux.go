package driver

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A poller tells an event loop which of its sockets, numbered from zero, are ready.
type poller struct {
	fd     int
	events [256]unix.EpollEvent
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &poller{fd: fd}, os.NewSyscallError("epoll_create1", err)
}

func (p *poller) add(index, fd int) error {
	return p.control(unix.EPOLL_CTL_ADD, index, fd, unix.EPOLLIN)
}

func (p *poller) watchWrites(index, fd int, on bool) error {
	if on {
		return p.control(unix.EPOLL_CTL_MOD, index, fd, unix.EPOLLIN|unix.EPOLLOUT)
	}
	return p.control(unix.EPOLL_CTL_MOD, index, fd, unix.EPOLLIN)
}

func (p *poller) control(op, index, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, op, fd, &unix.EpollEvent{Events: events, Fd: int32(index)}))
}

// wait appends the ready sockets. It rounds the timeout down to milliseconds.
func (p *poller) wait(ready []int, timeout time.Duration) ([]int, error) {
	n, err := unix.EpollWait(p.fd, p.events[:], int(timeout.Milliseconds()))
	if err != nil && !errors.Is(err, unix.EINTR) {
		return nil, os.NewSyscallError("epoll_wait", err)
	}
	for _, event := range p.events[:max(n, 0)] {
		ready = append(ready, int(event.Fd))
	}
	return ready, nil
}

func (p *poller) close() { _ = unix.Close(p.fd) }
