package server

import (
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/memcas/memcas/protocol"
)

// A driver is what runs a connection. A connection moves only down this list.
type driver uint8

const (
	eventDriver  driver = iota // evio's event loop, which never waits
	commitDriver               // an event loop that waits for commits of pinned keys
	plainDriver                // a goroutine, which may wait for anything
)

// A conn is one client's connection, whichever driver runs it.
type conn struct {
	// What every request touches comes first, in as few cache lines as it can.
	srv    *Server
	killed atomic.Bool

	// The driver writes these, for the watchdog and the statistics. Times are
	// readings of the server's clock, and zero for none.
	busy          atomic.Bool // waiting, and so not idle
	read, written atomic.Uint64
	metaCommands  atomic.Uint64
	active        atomic.Int64 // the last read
	loginBy       atomic.Int64
	writeBy       atomic.Int64

	// Only the driver touches these.
	driver    driver
	in        input
	batchSize int // how many operations to decode at once
	held      int // the connection's share of the budget, as far as the driver knows
	upload    *upload
	listing   *listing
	guard     *guard // nil if the client may do everything
	ending    bool   // no more input will be read
	timing    timing
	session   protocol.Session
	waiter    *waiter
	wants     int // the share that it needs, after needRoom

	// submit gives the worker's batch to the store, and reports whether that has
	// finished it at once. It is nil for the eventDriver.
	submit func(*worker) (finished bool)

	id            uint64
	local, remote net.Addr
	share         share // guarded by the budget

	onKill      chan struct{} // closed when killed is set
	mu          sync.Mutex    // guards interrupter
	interrupter interrupter   // nil once the connection has ended
}

// An interrupter is the driver as other goroutines see it.
type interrupter interface {
	// interrupt makes the driver look at the connection soon, even if no input
	// comes. With abort, it also ends a write that is blocked. It does not block.
	interrupt(abort bool)
}

func (c *conn) interrupt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.interrupter != nil {
		c.interrupter.interrupt(c.killed.Load())
	}
}

func (c *conn) setInterrupter(i interrupter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupter = i
}

// kill has the driver close the connection, without sending what is left. It
// reports whether it was the first to ask.
func (c *conn) kill(why string) bool {
	if c.killed.Swap(true) {
		return false
	}
	c.srv.cfg.Logger.Debug("closing a connection", "client", c.remote, "reason", why)
	close(c.onKill)
	c.interrupt()
	return true
}

func (c *conn) mayBlock() bool { return c.driver == plainDriver }

// received notes that n bytes have come.
func (c *conn) received(n int) {
	c.read.Add(uint64(n))
	c.active.Store(int64(c.srv.now()))
}

// beginWrite notes that replies may have to wait for the client to read them.
func (c *conn) beginWrite() { c.writeBy.Store(int64(c.srv.now() + c.srv.cfg.StallTimeout)) }

// hold tells the budget what the connection keeps while it waits for its
// client: its input, and this many bytes for replies.
func (c *conn) hold(replies int) {
	input := max(c.in.size(), c.requestSize(len(c.in.bytes())))
	if input <= freeInput {
		input = 0
	}
	if c.upload != nil {
		input += c.upload.size
	}
	if c.listing != nil {
		replies += listingSize
	}
	if n := input + replies; n > allowance {
		c.held = n
		c.srv.budget.hold(c, int64(n))
	} else {
		c.release()
	}
}

func (c *conn) release() {
	if c.held > 0 {
		c.held = 0
		c.srv.budget.release(c)
	}
}

// requestSize returns how much memory to count for a request whose first have bytes
// are here. A claimed length counts only once the client has sent more than a header.
func (c *conn) requestSize(have int) int {
	if have < allowance {
		return have
	}
	return max(have, c.session.Need())
}

// reserve reports whether the connection may go on with a request or a value of
// n bytes. If not, it must wait for the budget.
func (c *conn) reserve(n int) bool {
	switch {
	case n <= max(largeTransfer, c.held):
		return true
	case c.in.size() > freeInput: // it must not sit in the queue with that much uncounted
		n = max(n, c.in.size())
		c.srv.budget.hold(c, int64(n))
	case !c.srv.budget.tryHold(c, int64(n)):
		c.wants = n
		return false
	}
	c.held = n
	return true
}

// logPanic reports a panic that ends the connection, and only the connection.
func (c *conn) logPanic(value any) {
	c.srv.cfg.Logger.Error("panic while serving a connection",
		"client", c.remote, "panic", value, "stack", string(debug.Stack()))
}

// finish lets go of all that the connection has, but for its socket.
func (c *conn) finish() {
	c.setInterrupter(nil)
	c.stopWaiting()
	c.stopListing()
	c.endUpload()
	c.in.free(&c.srv.buffers)
	c.release()
	c.srv.unregister(c)
}
