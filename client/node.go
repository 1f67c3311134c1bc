package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A node is one server and the pool of connections to it.
type node struct {
	c                *core
	network, address string
	seed             uint64 // for the hash

	commands, leases chan struct{} // a slot for each connection in use

	identity atomic.Pointer[identity] // from the latest dial; nil before the first
	health   health

	mu      sync.Mutex
	idle    []*conn // the most recently used last
	open    map[*conn]struct{}
	inquiry *inquiry // the latest
}

func newNode(c *core, server string) (*node, error) {
	n := &node{
		c: c, network: "unix", address: server,
		commands: make(chan struct{}, c.opts.MaxConns),
		leases:   make(chan struct{}, c.opts.MaxConns),
		open:     make(map[*conn]struct{}),
	}
	if !strings.Contains(server, "/") {
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			host, port = strings.Trim(server, "[]"), defaultPort
		}
		_, err = strconv.ParseUint(port, 10, 16)
		if err != nil || server == "" || strings.ContainsAny(host, " ,") {
			return nil, invalid("server %q is neither HOST:PORT nor a socket's path", server)
		}
		n.network, n.address = "tcp", net.JoinHostPort(host, port)
	} else if strings.Contains(server, "://") {
		return nil, invalid("server %q is a URL; give HOST:PORT or a socket's path", server)
	}
	n.seed = hash(n.address)
	return n, nil
}

// A request describes an exchange, for those who route, time and repeat it.
type request struct {
	key   string
	write bool          // it must not be repeated unless it is known to have failed
	wait  time.Duration // how long the server may hold it back
}

// leaseTraffic marks a context whose requests keep or end a lease, and so do
// not queue behind other commands.
type leaseTraffic struct{}

// run does one exchange on a pooled connection.
func (n *node) run(ctx context.Context, req request, talk func(*conn) error) error {
	if req.wait == 0 {
		slots := n.commands
		if ctx.Value(leaseTraffic{}) != nil {
			slots = n.leases
		}
		if err := n.c.enter(ctx, slots); err != nil {
			return err
		}
		defer func() { <-slots }()
	}
	err := n.attempt(ctx, req, talk)
	if errors.Is(err, errStale) {
		err = n.attempt(ctx, req, talk)
	}
	return err
}

// errStale marks the harmless failure of a connection that died in the pool.
var errStale = errors.New("idle connection was closed")

func (n *node) attempt(ctx context.Context, req request, talk func(*conn) error) error {
	if err := n.c.ended(ctx); err != nil {
		return err
	}
	cn := n.takeIdle()
	reused := cn != nil
	if !reused {
		var err error
		if cn, err = n.dial(ctx); err != nil {
			return err
		}
	}
	watched, stop := n.watch(ctx, cn, req)
	err := cn.exchange(watched, req, talk)
	stop()
	hungUp := cn.hungUp()
	n.release(cn) // from here on it may be another call's

	if !interrupted(err) {
		return err
	}
	gaveUp := ctx.Err() != nil
	if !gaveUp || req.wait == 0 {
		n.health.suspect.Store(true)
	}
	if n.c.life.Err() != nil {
		return fmt.Errorf("%w: %w", ErrClosed, err)
	}
	if hungUp && !gaveUp {
		n.dropIdle() // they have most likely met the same end
		if reused && errors.Is(err, ErrUnavailable) {
			return fmt.Errorf("%w: %w", errStale, err)
		}
	}
	return err
}

func (n *node) takeIdle() *conn {
	for {
		n.mu.Lock()
		if len(n.idle) == 0 {
			n.mu.Unlock()
			return nil
		}
		cn := n.idle[len(n.idle)-1]
		n.idle = n.idle[:len(n.idle)-1]
		n.mu.Unlock()
		if cn.alive() {
			return cn
		}
		n.discard(cn)
	}
}

func (n *node) release(cn *conn) {
	n.mu.Lock()
	keep := !cn.broken && len(n.idle) < n.c.opts.MaxConns
	if keep {
		n.idle = append(n.idle, cn)
	}
	n.mu.Unlock()
	if !keep {
		n.discard(cn)
	}
}

// track makes close end the connection. It reports false if it is too late for that.
func (n *node) track(cn *conn) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.open[cn] = struct{}{}
	return n.c.life.Err() == nil
}

func (n *node) forget(cn *conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.open, cn)
}

func (n *node) discard(cn *conn) {
	n.forget(cn)
	_ = cn.raw.Close()
}

func (n *node) dropIdle() {
	n.mu.Lock()
	idle := n.idle
	n.idle = nil
	n.mu.Unlock()
	for _, cn := range idle {
		n.discard(cn)
	}
}

func (n *node) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for cn := range n.open {
		_ = cn.raw.Close()
	}
	n.idle = nil
	clear(n.open)
}
