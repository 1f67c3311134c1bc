// Package conn carries calls to one server. It knows nothing of other servers,
// and repeats a write that may have arrived only if that has a request id.
//
// A call takes one of three ways:
//
//   - Most calls to memcas share a few pipelined connections (pipeline.go).
//   - A call that could hold others up has a connection to itself for as long as
//     it runs (pool.go): a wait, a large value, a large batch. So has an urgent call.
//   - Calls to memcached and to proxies go through gomemcache (classic.go).
package conn

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/client/internal/wait"
)

// DefaultPort is the port of an address that names none.
const DefaultPort = "11211"

// A Config is what all servers of a client share. See client.Options.
type Config struct {
	User, Password       string
	TLS                  *tls.Config
	Dial                 func(ctx context.Context, network, address string) (net.Conn, error)
	Timeout, DialTimeout time.Duration
	MaxConns             int
	Classic              bool
	Life                 wait.Lifetime
}

// A Server is the connections to one address.
type Server struct {
	Address string

	network  string
	config   *Config
	identity atomic.Pointer[Identity] // from the latest dial; nil before the first

	lanes     [laneCount]lane
	tickets   sync.Pool // not global, because a channel must stay in its testing/synctest bubble
	largeKeys largeKeys
	classic   *memcache.Client

	// These semaphores limit the calls that have a connection to themselves, except waits.
	ordinary, urgent chan struct{}

	mu      sync.Mutex // guards the fields below
	idle    []*conn    // the most recently used is last
	open    map[*conn]struct{}
	inquiry *Inquiry // the latest
}

// NewServer checks an address: HOST:PORT, HOST, or a socket's path. It does not connect.
func NewServer(address string, config *Config) (*Server, error) {
	s := &Server{
		Address: address, network: "unix", config: config,
		ordinary: make(chan struct{}, config.MaxConns),
		urgent:   make(chan struct{}, config.MaxConns),
		open:     make(map[*conn]struct{}),
		tickets:  sync.Pool{New: func() any { return newTicket() }},
	}
	if strings.Contains(address, "://") {
		return nil, errs.Invalid("server %q is a URL; give HOST:PORT or a socket's path", address)
	}
	if !strings.Contains(address, "/") {
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			host, port = strings.Trim(address, "[]"), DefaultPort
		}
		_, err = strconv.ParseUint(port, 10, 16)
		if err != nil || address == "" || strings.ContainsAny(host, " ,") {
			return nil, errs.Invalid("server %q is neither HOST:PORT nor a socket's path", address)
		}
		s.network, s.Address = "tcp", net.JoinHostPort(host, port)
	}
	s.classic = s.newClassicClient()
	return s, nil
}

// Options say how a group of calls is sent.
type Options struct {
	// Pinned says that the keys are pinned, so that the replies may wait for a disk.
	Pinned bool
	// Cluster, if set, is the cluster that the server must be a member of.
	Cluster string
	// Wait is how long the server may hold back the reply to a single call.
	Wait time.Duration
	// Urgent keeps the calls from queueing behind others.
	Urgent bool
	// NoGrace makes an urgent write end with its context, and not [Grace] later.
	NoGrace bool
}

// Do sends the calls in order, and gives each its Result and Err. It keeps no
// reference to them. [Server.Identify] must have succeeded before.
func (s *Server) Do(ctx context.Context, calls []Call, opts Options) {
	if err := s.config.Life.Ended(ctx); err != nil {
		Fail(calls, err)
		return
	}
	memcas := s.Identity().Memcas
	if !memcas && areClassic(calls) {
		s.doClassic(ctx, calls, opts)
		return
	}
	shared := memcas && opts.Wait == 0 && !opts.Urgent && !s.isLarge(calls)
	if shared && s.doShared(ctx, calls, opts, true) {
		return
	}
	s.doExclusive(ctx, calls, opts)
}

// Close ends all connections. The lifetime in the Config must have ended before.
func (s *Server) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for cn := range s.open {
		_ = cn.socket.Close()
	}
	s.idle = nil
	clear(s.open)
}

// track makes Close end a connection. It reports false if it is too late for that.
func (s *Server) track(cn *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[cn] = struct{}{}
	return s.config.Life.Err() == nil
}

func (s *Server) untrack(cn *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, cn)
}

func (s *Server) discard(cn *conn) {
	s.untrack(cn)
	_ = cn.socket.Close()
}
