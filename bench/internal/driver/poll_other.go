//go:build !linux

package driver

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A poller tells an event loop which of its sockets, numbered from zero, are ready.
type poller struct{ fds []unix.PollFd }

func newPoller() (*poller, error) { return new(poller), nil }

func (p *poller) add(_, fd int) error {
	p.fds = append(p.fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	return nil
}

func (p *poller) watchWrites(index, _ int, on bool) error {
	p.fds[index].Events = unix.POLLIN
	if on {
		p.fds[index].Events |= unix.POLLOUT
	}
	return nil
}

// wait appends the ready sockets. It rounds the timeout down to milliseconds.
func (p *poller) wait(ready []int, timeout time.Duration) ([]int, error) {
	_, err := unix.Poll(p.fds, int(timeout.Milliseconds()))
	if err != nil && !errors.Is(err, unix.EINTR) {
		return nil, os.NewSyscallError("poll", err)
	}
	for i := range p.fds {
		if p.fds[i].Revents != 0 {
			ready = append(ready, i)
			p.fds[i].Revents = 0
		}
	}
	return ready, nil
}

func (p *poller) close() {}
