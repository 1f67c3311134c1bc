package server

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// takeoverAfter is how long a commit may keep a loop from its connections.
	// Then a new goroutine takes the loop over.
	takeoverAfter = 5 * time.Millisecond

	maxEvents = 256

	// EPOLLET reports new input only once. So the loop does not spin while input stays
	// in the socket of a connection whose batch is pending.
	watchedEvents = unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET
)

// A commitLoop is the event loop for connections that use only pinned keys. It reads
// all requests that have arrived, commits them together, and sends the replies.
//
// One thread does these steps in turn. With a goroutine for each connection, threads
// would wake and sleep for nearly every request, and that costs more than the request.
// Cache keys are never served here, because they must not wait for a disk.
type commitLoop struct {
	srv     *Server
	poller  int           // an epoll instance
	stop    int           // an eventfd, which ends the loop
	stopped chan struct{} // closed when the loop no longer uses the two descriptors

	mu    sync.Mutex
	conns map[int32]*commitConn // by descriptor; nil once the loop is closed
}

func startCommitLoop(s *Server) (*commitLoop, error) {
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("eventfd", err), unix.Close(poller))
	}
	err = unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, stop, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(stop)})
	if err != nil {
		return nil, errors.Join(os.NewSyscallError("epoll_ctl", err), unix.Close(poller), unix.Close(stop))
	}
	l := &commitLoop{srv: s, poller: poller, stop: stop, stopped: make(chan struct{}), conns: map[int32]*commitConn{}}
	go l.run()
	return l, nil
}

// run is the loop. It returns when the loop is stopped, or has been taken over.
//
// A timer runs during each commit. If it fires, it calls run on a new goroutine, the
// successor. The old goroutine finishes its commit, finds that it is too late to stop
// the timer, and returns. So only one goroutine polls at any time.
func (l *commitLoop) run() {
	var events [maxEvents]unix.EpollEvent
	var ready []unix.EpollEvent
	var yield yielder
	var timerIsSet, ended bool

	successor := time.AfterFunc(time.Hour, l.run)
	successor.Stop()
	endCommit := func() {
		if timerIsSet {
			timerIsSet, ended = false, !successor.Stop()
		}
	}

	// GroupCommit calls serve at the start, and again after each commit.
	serve := func() (mayCommit bool) {
		if timerIsSet {
			endCommit()
			if ended {
				return false
			}
			ready = l.poll(events[:], 0)
		}
		ended = !l.dispatch(ready)
		if ended {
			close(l.stopped)
			return false
		}
		yield.ifDue(l.srv.now())
		timerIsSet = true
		successor.Reset(takeoverAfter)
		return true
	}
	for !ended {
		const noTimeout = -1
		ready = l.poll(events[:], noTimeout)
		l.srv.store.GroupCommit(serve)
		endCommit()
	}
}

func (l *commitLoop) poll(events []unix.EpollEvent, timeoutMillis int) []unix.EpollEvent {
	n, _ := unix.EpollWait(l.poller, events, timeoutMillis) // only a signal makes it fail
	return events[:max(n, 0)]
}

// dispatch serves the connections that are ready. It returns false if the loop must stop.
func (l *commitLoop) dispatch(ready []unix.EpollEvent) bool {
	for _, event := range ready {
		if int(event.Fd) == l.stop {
			return false
		}
		l.mu.Lock()
		c := l.conns[event.Fd]
		l.mu.Unlock()
		switch {
		case c == nil: // It has left since the poll.
		case event.Events == unix.EPOLLIN:
			c.notify(inputCame)
		default:
			c.notify(inputCame | inputMayEnd)
		}
	}
	return true
}

// watch has the poller report c's socket as soon as it has input, also input
// that is there already.
func (l *commitLoop) watch(c *commitConn) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil {
		return ErrServerClosed
	}
	err := l.control(unix.EPOLL_CTL_ADD, c)
	if err == nil {
		l.conns[int32(c.fd)] = c
	}
	return err
}

// reportAgain has the poller report the input that is left in c's socket.
// It does nothing if c has left the loop meanwhile.
func (l *commitLoop) reportAgain(c *commitConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns[int32(c.fd)] == c {
		_ = l.control(unix.EPOLL_CTL_MOD, c) // both descriptors are open
	}
}

func (l *commitLoop) forget(c *commitConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns[int32(c.fd)] == c {
		delete(l.conns, int32(c.fd))
		_ = l.control(unix.EPOLL_CTL_DEL, c) // both descriptors are open
	}
}

func (l *commitLoop) control(op int, c *commitConn) error {
	return unix.EpollCtl(l.poller, op, c.fd, &unix.EpollEvent{Events: watchedEvents, Fd: int32(c.fd)})
}

// close stops the loop. Each of its connections must have ended, or have been killed.
func (l *commitLoop) close() error {
	_, err := unix.Write(l.stop, []byte{7: 1}) // any 8-byte number but zero
	if err != nil {
		return os.NewSyscallError("write", err)
	}
	<-l.stopped
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = nil
	return errors.Join(unix.Close(l.poller), unix.Close(l.stop))
}
