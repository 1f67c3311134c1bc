package server

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// ErrServerClosed is returned by the methods that serve, once [Server.Shutdown] has been called.
var ErrServerClosed = errors.New("server closed")

var errTooManyConns = errors.New("too many open connections")

// A Server serves one store on any number of listeners.
type Server struct {
	store   *store.Store
	cfg     Config
	started time.Time

	buffers bufferPool
	workers sync.Pool // of *worker
	uploads sync.Pool // of *upload
	nodes   nodeList
	budget  budget
	waits   waitTable
	counts  counts

	activity activity

	closing atomic.Bool   // Shutdown has begun
	stopped chan struct{} // closed when closing is set
	drained chan struct{} // closed when closing is set and no connection is left
	tasks   sync.WaitGroup

	mu        sync.Mutex // guards the fields below
	conns     map[*conn]struct{}
	listeners []net.Listener
	loops     []io.Closer
	loopAddrs []net.Addr
	watching  bool // whether the watchdog runs
	baseline  map[string]uint64
}

// New returns a server for st. It starts nothing, and st stays the caller's to
// close, after [Server.Shutdown].
func New(st *store.Store, cfg Config) *Server {
	s := &Server{
		store:   st,
		cfg:     cfg.withDefaults(st.MaxValue()),
		started: time.Now(),
		stopped: make(chan struct{}),
		drained: make(chan struct{}),
		conns:   make(map[*conn]struct{}),
	}
	s.budget.limit = s.cfg.BufferBytes
	s.activity.init(&s.cfg)
	s.waits.init(st, s.cfg.MaxWaiters)
	return s
}

// now is the server's monotonic clock. It is never zero.
func (s *Server) now() time.Duration { return time.Since(s.started) + 1 }

// register fills in and registers a new connection, which must be ended with [conn.finish].
func (s *Server) register(c *conn, driver interrupter, local, remote net.Addr, trusted bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closing.Load():
		return ErrServerClosed
	case len(s.conns) >= s.cfg.MaxConns:
		s.counts.rejected.Add(1)
		return errTooManyConns
	case !s.watching:
		s.watching = true
		s.tasks.Go(s.watch)
	}
	*c = conn{
		srv: s, id: s.counts.accepted.Add(1), local: local, remote: remote, interrupter: driver, batchSize: maxBatch,
		onKill: make(chan struct{}),
		session: protocol.Session{
			Dialect:   s.cfg.Protocol,
			MaxValue:  s.store.MaxValue(),
			NeedLogin: s.cfg.Authenticate != nil,
			LoggedIn:  trusted,
		},
	}
	if trusted {
		c.session.Dialect = protocol.Any
	}
	now := s.now()
	c.active.Store(int64(now))
	if c.session.Locked() {
		c.loginBy.Store(int64(now + s.cfg.LoginTimeout))
	}
	s.conns[c] = struct{}{}
	s.tasks.Add(1)
	return nil
}

// unregister undoes register.
func (s *Server) unregister(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.closed.add(c)
	delete(s.conns, c)
	if len(s.conns) == 0 && s.closing.Load() {
		close(s.drained)
	}
	s.tasks.Done()
}

func (s *Server) openConns() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

// Shutdown stops the server. It closes the listeners, answers the requests that
// have been read, gives waiting commands their timeout reply, closes the
// connections, and returns once all of the server's goroutines have ended.
//
// If ctx ends first, it cuts the remaining connections off and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	if !s.closing.Swap(true) {
		close(s.stopped)
		if len(s.conns) == 0 {
			close(s.drained)
		}
	}
	listeners, loops := slices.Clone(s.listeners), s.loops
	s.loops = nil
	s.mu.Unlock()

	for _, ln := range listeners {
		_ = ln.Close() // its owner may have closed it already
	}
	for _, c := range s.openConns() {
		c.interrupt()
	}
	var err error
	select {
	case <-s.drained:
	case <-ctx.Done():
		for _, c := range s.openConns() {
			c.kill("the time for shutdown ran out")
			err = ctx.Err()
		}
	}
	for _, l := range loops {
		err = errors.Join(err, l.Close())
	}
	s.waits.stop()
	if err == nil {
		s.tasks.Wait()
	}
	return err
}
