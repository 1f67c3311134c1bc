package server

import (
	"runtime"
	"syscall"
	"time"
)

// maxTurns is how often the state machine runs for one read before the
// connection is deemed to hog its loop.
const maxTurns = 16

// A fate is what becomes of a connection after an event.
type fate uint8

const (
	stay fate = iota
	handOver
	hangUp
)

// yieldEvery is below the 10 ms after which Go's scheduler takes the processor
// from a goroutine that has not yielded. Each time that it does so to a loop that
// is in a system call, its monitor thread then wakes some fifty times.
const yieldEvery = 5 * time.Millisecond

// A loop is what one event loop's connections share.
type loop struct {
	worker  *worker
	yielded int64 // on the server's clock
}

// A looped is a connection that an event loop drives. Nothing here blocks.
type looped struct {
	fd   int
	loop *loop

	// These are for the plain driver, once fate is handOver.
	fate    fate
	backlog backlog
	next    need

	conn // not a pointer, which among many connections would be one more cache miss
}

// handle serves the bytes that a read brought, or none after an interrupt.
func (l *looped) handle(in []byte) (f fate) {
	defer func() {
		if value := recover(); value != nil {
			l.logPanic(value)
			l.loop.worker, l.fate, f = new(worker), hangUp, hangUp
		}
	}()
	switch {
	case l.killed.Load():
		l.fate = hangUp
	case l.fate != stay:
	case len(in) > 0:
		l.received(len(in))
		l.fate = l.serve(in)
		if l.fate == stay && len(in) >= allowance && l.readAhead() {
			l.fate = l.serve(nil)
		}
		if now := l.active.Load(); now-l.loop.yielded > int64(yieldEvery) {
			l.loop.yielded = now
			runtime.Gosched()
		}
	case l.srv.closing.Load(): // the plain driver knows how to end gently
		l.fate = handOver
	}
	return l.fate
}

// serve works straight on the loop's buffer unless an earlier read left bytes over.
func (l *looped) serve(in []byte) fate {
	pool := &l.srv.buffers
	if l.uploading() {
		in = l.feedUpload(in)
	}
	buffered := l.in.buf != nil
	if buffered {
		l.in.add(pool, in, l.session.Need())
		in = l.in.bytes()
	}
	used, f := l.answer(in)
	rest := in[used:]
	if f == stay && len(rest) >= allowance {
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
	if f == handOver { // which waits until the socket has room
		l.beginWrite()
	}
	if size := l.backlog.size(); size > 0 {
		l.hold(size)
	} else if l.next != needRoom && (l.held > 0 || l.in.buf != nil) {
		l.hold(0)
	}
	return f
}

// readAhead reads more of a large value straight into its upload or the input, which
// saves a copy and a turn of the loop for every 64 KiB. It reports whether it got any.
// The loop's next read meets any error again.
func (l *looped) readAhead() bool {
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
func (l *looped) answer(in []byte) (used int, f fate) {
	w := l.loop.worker
	for range maxTurns {
		var n int
		n, l.next = l.advance(w, in[used:])
		used += n
		w.beginSend()
		ok := l.sendNow(l.fd, w)
		if ok && len(w.unsent) > 0 {
			l.backlog = l.srv.takeBacklog(w)
			l.loop.worker = l.srv.getWorker()
			return used, handOver
		}
		w.reset()
		switch {
		case !ok:
			return used, hangUp
		case l.next == needInput:
			return used, stay
		case l.next == needClose && unsentBytes(l.fd) == 0:
			return used, hangUp
		case l.next != needFlush:
			return used, handOver
		}
	}
	return used, handOver
}

// close ends a connection that has not reached the plain driver.
func (l *looped) close() {
	l.backlog.free(l.srv)
	l.finish()
}

// becomePlain gives the connection, which the loop has let go, a goroutine.
func (l *looped) becomePlain() {
	nc, err := adopt(l.fd)
	if err != nil {
		l.srv.cfg.Logger.Warn("dropped a connection that had to wait", "client", l.remote, "error", err)
		l.close()
		return
	}
	l.srv.counts.handovers.Add(1)
	l.setLink(netLink{nc})
	p := &plain{conn: &l.conn, nc: nc}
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
