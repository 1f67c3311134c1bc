package server

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// A plainConn is the plain driver: a goroutine that runs one connection, and may block.
type plainConn struct {
	*conn
	nc       net.Conn
	next     need
	deadline bool // a read deadline may be set
	filled   bool // the last read took all the room that it had

	// A bare TCP or unix socket is read and written by its descriptor. For any other
	// connection raw is nil.
	raw           syscall.RawConn
	fd            int
	reportsQueue  bool   // see reportQueuedInput
	drained       bool   // a read has given EAGAIN since the poller's last report
	emptied       bool   // the last read has left no input queued; see mayPark
	writtenAtRead uint64 // written, at the time of that read

	pending pendingBatch
	piece   [][]byte    // scratch for send
	writing net.Buffers // a field, so that writing allocates nothing
}

// deadlineInterrupter interrupts a goroutine by making its read or write time out.
type deadlineInterrupter struct{ nc net.Conn }

func (d deadlineInterrupter) interrupt(abort bool) {
	// These fail only on a closed connection, which needs no interrupting.
	longAgo := time.Unix(1, 0)
	if abort {
		_ = d.nc.SetDeadline(longAgo)
	} else {
		_ = d.nc.SetReadDeadline(longAgo)
	}
}

// servePlain starts a goroutine for nc, or closes it and says why.
func (s *Server) servePlain(nc net.Conn, trusted bool) error {
	secure, encrypted := nc.(*tls.Conn)
	p := &plainConn{conn: new(conn), nc: nc}
	if err := s.register(p.conn, deadlineInterrupter{nc}, nc.LocalAddr(), nc.RemoteAddr(), trusted); err != nil {
		// A new socket takes a line without blocking, but TLS would start a handshake.
		if errors.Is(err, errTooManyConns) && !encrypted {
			_, _ = io.WriteString(nc, lineTooManyConns)
		}
		_ = nc.Close()
		return err
	}
	go p.run(func() need {
		if encrypted && !p.handshake(secure) {
			return needClose
		}
		return needInput
	})
	return nil
}

// run serves the connection to its end. It first calls start, which says how to begin.
func (p *plainConn) run(start func() need) {
	defer p.finish()
	defer p.nc.Close()
	defer func() {
		if value := recover(); value != nil {
			p.logPanic(value)
		}
	}()
	p.initPending()
	p.findDescriptor()
	p.next = start()
	if p.raw != nil {
		p.serveRaw()
	} else {
		p.serve()
	}
	p.linger()
}

// findDescriptor sets raw if nothing stands between the connection and its socket.
// The descriptor stays open until run returns, which no pending batch outlives.
func (p *plainConn) findDescriptor() {
	var raw syscall.RawConn
	switch socket := p.nc.(type) {
	case *net.TCPConn:
		raw, _ = socket.SyscallConn() // nil after an error
	case *net.UnixConn:
		raw, _ = socket.SyscallConn()
	}
	if raw != nil && raw.Control(func(fd uintptr) { p.fd = int(fd) }) == nil {
		p.raw, p.reportsQueue = raw, reportQueuedInput(p.fd)
	}
}

// serveRaw serves the connection from inside one call of RawConn.Read. Each new call
// forgets what the poller has reported, and so has to try a read before it may wait.
// That read would nearly always fail, and cost a system call for each request.
func (p *plainConn) serveRaw() {
	readable := func(uintptr) (ended bool) {
		p.drained, p.emptied = false, false
		return p.serve()
	}
	for {
		err := p.raw.Read(readable)
		if err == nil {
			return
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			p.ending = true
			p.serve()
			return
		}
		_ = p.nc.SetReadDeadline(time.Time{}) // if the connection is closed, the read says so
	}
}

// serve meets the state machine's needs until the connection ends. It returns false
// if it has to wait for input on a raw socket first.
func (p *plainConn) serve() (ended bool) {
	for {
		switch p.next {
		case needResults:
			if !p.awaitResults() {
				return false
			}
			continue
		case needInput:
			if p.ending {
				return true
			}
			if !p.fill() {
				return false
			}
		case needRoom:
			p.beginBatch(0)
			p.timing.neededRoom = true
			p.busy.Store(true)
			p.srv.budget.wait(p.conn, int64(p.wants))
			p.held = p.wants
			p.endBusy()
		case needClose:
			return true
		case needFlush, needCommitLoop, needGoroutine:
		}
		if p.killed.Load() {
			return true
		}
		p.answer(p.srv.getWorker())
	}
}

func (p *plainConn) handshake(secure *tls.Conn) bool {
	if p.loginBy.CompareAndSwap(0, int64(p.srv.now()+p.srv.cfg.LoginTimeout)) {
		defer p.loginBy.Store(0)
	}
	if err := secure.Handshake(); err != nil {
		p.srv.counts.handshakeFailures.Add(1)
		p.kill("TLS handshake: " + err.Error())
		return false
	}
	return true
}

// fill reads input. It returns true without any if there is other news for the
// connection, and false if it has to wait for input on a raw socket.
func (p *plainConn) fill() bool {
	atLeast := 1
	if p.filled && p.in.size() < allowance && !p.session.Locked() {
		atLeast = allowance - len(p.in.bytes())
	}
	room := p.in.room(&p.srv.buffers, atLeast, p.session.Need())
	p.hold(0)

	// The deadline is set before the news is looked at, and an interrupt does these in
	// the other order, so none is lost.
	if p.deadline || p.waiter != nil {
		var due time.Time
		p.deadline = p.waiter != nil
		if p.deadline {
			due = p.srv.started.Add(p.waiter.due)
		}
		_ = p.nc.SetReadDeadline(due) // if the connection is closed, the read says so
	}
	p.ending = p.srv.closing.Load()
	switch {
	case p.ending || p.killed.Load() || len(p.pending.events) > 0 || p.waiter != nil && p.waiter.isReady():
		return true
	case p.raw == nil:
		p.read(room)
		return true
	case p.mayPark() || !p.readRaw(room):
		return false
	}
	// A deep pipeline should be one batch, and so one write to the disk.
	if p.filled && !p.emptied && p.session.Need() == 0 && !p.session.Locked() && p.in.size() <= allowance {
		p.readRaw(p.in.room(&p.srv.buffers, largeTransfer-len(p.in.bytes()), 0))
	}
	return true
}

// mayPark reports whether the poller will report anything that a read could find.
//
// A read that has emptied the queue does not show a reset that came with its data,
// and the poller has reported both as one event. A write does show it. So a write must
// have succeeded since that read.
func (p *plainConn) mayPark() bool {
	return p.drained || p.emptied && p.written.Load() > p.writtenAtRead
}

// read blocks until it has input or an error.
func (p *plainConn) read(room []byte) {
	if p.uploading() {
		room = p.upload.Parts()[0]
	}
	n, err := p.nc.Read(room)
	if p.uploading() {
		p.upload.Advance(n)
		p.received(n)
	} else {
		p.gotInput(n, len(room))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.deadline = true
	} else if err != nil {
		p.ending = true
	}
}

// readRaw does not block, and reports whether it got input or found its end.
func (p *plainConn) readRaw(room []byte) bool {
	var n int
	var errno syscall.Errno
	uploading := p.uploading()
	p.emptied = false
	switch {
	case uploading:
		n, errno = p.readUpload(p.fd)
	case p.reportsQueue:
		n, p.emptied, errno = readQueued(p.fd, room)
		p.writtenAtRead = p.written.Load()
	default:
		n, errno = readSocket(p.fd, [][]byte{room})
	}
	switch {
	case errno == syscall.EAGAIN:
		p.drained = true
		return false
	case errno != 0 || n == 0:
		p.ending, p.drained = true, true
	case !uploading:
		p.gotInput(n, len(room))
	}
	return true
}

func (p *plainConn) gotInput(n, room int) {
	p.filled = n == room
	if n > 0 {
		p.in.grew(n)
		p.received(n)
	}
}

// answer runs the state machine once. Unless that leaves a batch pending, it sends
// the replies and gives the worker back.
func (p *plainConn) answer(w *worker) {
	var used int
	used, p.next = p.advance(w, p.in.bytes())
	p.in.use(used)
	if p.next == needResults {
		p.pending.worker, p.in.inUse = w, true
		p.busy.Store(true)
		return
	}
	if p.next == needInput {
		p.in.truncate(p.beginUpload(w, p.in.bytes()))
	}
	p.in.trim(&p.srv.buffers, p.session.Need())
	w.beginSend()
	if p.raw != nil {
		p.sendNow(p.fd, w) // sendBacklog meets any error again
	}
	if !p.sendBacklog(p.srv.takeBacklog(w)) {
		p.next = needClose
	}
}
