package server

import (
	"runtime"
	"syscall"
	"time"
)

// maxTurns is how often the state machine runs for one read before the
// connection moves to the plain driver, so that others on its loop get their turn.
const maxTurns = 16

// An action is what becomes of a connection after an event.
type action uint8

const (
	keepOnLoop action = iota
	handOver
	hangUp
)

// yieldEvery is below the 10 ms after which Go's scheduler takes the processor
// from a goroutine that has not yielded. Each time that it does so to a loop that
// is in a system call, its monitor thread then wakes some fifty times.
const yieldEvery = 5 * time.Millisecond

// A yielder lets a loop yield at that interval. It holds the last time that it did.
type yielder time.Duration

func (y *yielder) ifDue(now time.Duration) {
	if now-time.Duration(*y) > yieldEvery {
		*y = yielder(now)
		runtime.Gosched()
	}
}

// A loop is what one event loop's connections share.
type loop struct {
	worker     *worker
	yield      yielder
	commitLoop *commitLoop
}

// A loopConn is a connection that an event loop drives. Nothing here blocks.
type loopConn struct {
	fd   int
	loop *loop

	// These are for the next driver, once action is handOver.
	action  action
	backlog backlog
	next    need

	conn // not a pointer, which among many connections would be one more cache miss
}

// handle serves the bytes that a read brought, or none after an interrupt.
func (l *loopConn) handle(in []byte) (result action) {
	defer func() {
		if value := recover(); value != nil {
			l.logPanic(value)
			l.loop.worker, l.action, result = new(worker), hangUp, hangUp
		}
	}()
	switch {
	case l.killed.Load():
		l.action = hangUp
	case l.action != keepOnLoop:
	case len(in) > 0:
		l.received(len(in))
		l.action = l.serve(in)
		if l.action == keepOnLoop && len(in) >= allowance && l.readAhead() {
			l.action = l.serve(nil)
		}
		l.loop.yield.ifDue(time.Duration(l.active.Load()))
	case l.srv.closing.Load(): // the plain driver sends what is left before it closes
		l.action = handOver
	}
	return l.action
}

// serve works straight on the loop's buffer unless an earlier read left bytes over.
func (l *loopConn) serve(in []byte) action {
	pool := &l.srv.buffers
	if l.uploading() {
		in = l.feedUpload(in)
	}
	buffered := l.in.buf != nil
	if buffered {
		l.in.add(pool, in, l.session.Need())
		in = l.in.bytes()
	}
	used, result := l.answer(l.loop.worker, in)
	if l.backlog.size() > 0 {
		l.loop.worker = l.srv.getWorker()
	}
	rest := in[used:]
	if result == keepOnLoop && len(rest) >= allowance {
		rest = rest[:l.beginUpload(l.loop.worker, rest)]
		l.loop.worker.reset()
	}
	switch {
	case len(rest) == 0:
		l.in.free(pool)
	case buffered:
		l.in.use(used)
		l.in.truncate(len(rest))
		l.in.trim(pool, l.session.Need())
	default:
		l.in.add(pool, rest, l.session.Need())
	}
	l.account(result)
	return result
}

// account tells the watchdog and the budget what the connection keeps after an event.
func (l *loopConn) account(result action) {
	if result == handOver { // which waits until the socket has room
		l.beginWrite()
	}
	if size := l.backlog.size(); size > 0 {
		l.hold(size)
	} else if l.next != needRoom && (l.held > 0 || l.in.buf != nil) {
		l.hold(0)
	}
}

// readAhead reads more of a large value straight into its upload or the input, which
// saves a copy and a turn of the loop for every 64 KiB. It reports whether it got any.
// The loop's next read meets any error again.
func (l *loopConn) readAhead() bool {
	if l.uploading() {
		n, errno := l.readUpload(l.fd)
		return errno == 0 && n > 0
	}
	need := l.session.Need()
	if len(l.in.bytes()) >= need {
		return false
	}
	n, _ := syscall.Read(l.fd, l.in.room(&l.srv.buffers, 1, need))
	if n <= 0 {
		return false
	}
	l.in.grew(n)
	l.received(n)
	return true
}

// answer runs the state machine and sends its replies, for as long as neither blocks.
// A backlog or a pending batch takes w over.
func (l *loopConn) answer(w *worker, in []byte) (used int, result action) {
	for range maxTurns {
		var n int
		n, l.next = l.advance(w, in[used:])
		used += n
		if l.next == needResults {
			return used, keepOnLoop
		}
		w.beginSend()
		ok := l.sendNow(l.fd, w)
		if ok && len(w.unsent) > 0 {
			l.backlog = l.srv.takeBacklog(w)
			return used, handOver
		}
		w.reset()
		switch {
		case !ok:
			return used, hangUp
		case l.next == needInput:
			return used, keepOnLoop
		case l.next == needClose && unsentBytes(l.fd) == 0:
			return used, hangUp
		case l.next != needFlush:
			return used, handOver
		}
	}
	return used, handOver
}

// close ends a connection that has not reached the plain driver.
func (l *loopConn) close() {
	l.backlog.free(l.srv)
	l.finish()
}

// moveOn gives the connection, which the event loop has let go, to its next driver.
func (l *loopConn) moveOn() {
	l.srv.counts.handovers.Add(1)
	if l.next == needCommitLoop && l.backlog.size() == 0 {
		l.loop.commitLoop.join(l)
	} else {
		l.becomePlain()
	}
}

// becomePlain gives the connection a goroutine.
func (l *loopConn) becomePlain() {
	nc, err := adopt(l.fd)
	if err != nil {
		l.srv.cfg.Logger.Warn("dropped a connection that had to wait", "client", l.remote, "error", err)
		l.close()
		return
	}
	l.setInterrupter(deadlineInterrupter{nc})
	p := &plainConn{conn: &l.conn, nc: nc}
	unsent := l.backlog
	l.backlog = backlog{}
	go p.run(func() need {
		l.writeBy.Store(0)
		if l.killed.Load() {
			unsent.free(l.srv)
			return needClose
		}
		if !p.sendBacklog(unsent) {
			return needClose
		}
		return l.next
	})
}
