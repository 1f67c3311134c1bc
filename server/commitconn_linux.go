package server

import (
	"sync/atomic"
	"syscall"
)

// These bits are the news that a commitConn can get.
const (
	inputCame    uint32 = 1 << iota
	inputMayEnd         // The poller has seen a hang-up or an error.
	waitHasBegun        // A transaction of the pending batch has begun to wait.
	batchCompleted
	interrupted // The connection was killed, or the server is shutting down.

	// beingServed is not news. It says that a goroutine is serving the connection.
	beingServed
)

// A commitConn is a connection on a [commitLoop]. It has no goroutine. Whichever goroutine
// brings news serves it, and never blocks. So the one that completes a batch also sends
// the replies.
//
// That goroutine has other work, such as writing the log. So it reads the socket only
// once, and leaves any further input to the loop's next turn.
type commitConn struct {
	*loopConn
	commitLoop *commitLoop
	news       atomic.Uint32

	// Only the goroutine that has set beingServed touches these.
	pending  *worker // has the pending batch; nil if there is none
	waiting  bool    // a transaction of that batch has begun to wait
	readable bool    // a read may find something
	mayEnd   bool    // the input may have ended, which only one more read can show
	hasRead  bool    // this goroutine has had its one read
}

// interrupt must not serve the connection itself, since its caller may hold locks.
func (c *commitConn) interrupt(bool) { go c.notify(interrupted) }

// join takes over a connection that an event loop has let go.
func (l *commitLoop) join(from *loopConn) {
	c := &commitConn{loopConn: from, commitLoop: l}
	c.news.Store(beingServed)
	if syscall.SetNonblock(c.fd, true) != nil || l.watch(c) != nil {
		from.becomePlain()
		return
	}
	c.driver = commitDriver
	c.setSubmit(func() { c.notify(waitHasBegun) }, func() { c.notify(batchCompleted) })
	c.setInterrupter(c)
	c.writeBy.Store(0)
	c.action, c.next = keepOnLoop, needFlush
	c.serveNews()
}

// notify serves the connection. If another goroutine is doing so, it leaves the news to that one.
func (c *commitConn) notify(news uint32) {
	if c.news.Or(news|beingServed)&beingServed == 0 {
		c.serveNews()
	}
}

// serveNews is for the goroutine that has set beingServed.
func (c *commitConn) serveNews() {
	c.hasRead = false
	for {
		c.handle(c.news.Swap(beingServed))
		if c.action != keepOnLoop {
			c.leave() // beingServed stays set, so later news is ignored.
			return
		}
		inputIsLeft := c.readable && c.pending == nil
		if c.news.CompareAndSwap(beingServed, 0) {
			if inputIsLeft {
				c.commitLoop.reportAgain(c)
			}
			return
		}
	}
}

// handle serves the connection until it must wait for more news, or leave the loop.
func (c *commitConn) handle(news uint32) {
	defer func() {
		if value := recover(); value != nil {
			c.logPanic(value)
			c.action = hangUp
		}
	}()
	c.readable = c.readable || news&inputCame != 0
	c.mayEnd = c.mayEnd || news&inputMayEnd != 0
	c.waiting = c.waiting || news&waitHasBegun != 0
	if news&batchCompleted != 0 {
		w := c.pending
		c.pending, c.waiting, c.in.inUse = nil, false, false
		c.endBusy()
		c.run(w)
	}
	for c.action == keepOnLoop {
		switch {
		case c.pending != nil:
			c.watchWaiter()
			return
		case c.killed.Load():
			c.action = hangUp
		case c.next == needFlush:
			c.run(c.srv.getWorker())
		case c.ending: // No more input can come, so closing the socket drops no reply.
			c.action = hangUp
		case c.srv.closing.Load():
			c.action = handOver
		case !c.readable || c.hasRead:
			return
		default:
			c.fill()
			c.hasRead, c.next = true, needFlush
		}
	}
}

// fill reads input. It takes a deep pipeline whole, so that this becomes one batch.
func (c *commitConn) fill() {
	for {
		room := c.in.room(&c.srv.buffers, 1, c.session.Need())
		n, errno := readSocket(c.fd, [][]byte{room})
		if errno != 0 || n == 0 {
			c.readable, c.ending = false, errno != syscall.EAGAIN
			return
		}
		c.in.grew(n)
		c.received(n)
		c.readable = n == len(room) || c.mayEnd
		if !c.readable || c.session.Need() > 0 || c.in.size() >= largeTransfer {
			return
		}
	}
}

// run answers the input, as far as that needs no waiting.
func (c *commitConn) run(w *worker) {
	var used int
	used, c.action = c.answer(w, c.in.bytes())
	c.in.use(used)
	if c.next == needResults {
		c.pending, c.in.inUse = w, true
		c.busy.Store(true)
		return
	}
	if c.backlog.size() == 0 {
		c.srv.putWorker(w)
	}
	c.in.trim(&c.srv.buffers, c.session.Need())
	c.account(c.action)
}

// watchWaiter gives up a waiting transaction if its client has gone. To see that,
// it has to read all that the client has sent.
func (c *commitConn) watchWaiter() {
	for c.waiting && !c.abandonIfDue(c.pending) && c.readable {
		c.fill()
		c.hold(0)
	}
}

func (c *commitConn) leave() {
	c.commitLoop.forget(c)
	if c.action == handOver {
		c.becomePlain()
		return
	}
	_ = syscall.Close(c.fd) // nothing can be done about an error
	c.close()
}
