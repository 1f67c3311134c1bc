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

// A plain is the plain driver: a goroutine that runs one connection, and may block.
type plain struct {
	*conn
	nc        net.Conn
	next      need
	encrypted bool
	deadline  bool // a read deadline may be set
	filled    bool // the last read took all the room that it had

	// A bare TCP or unix socket is read and written by its descriptor. For any other
	// connection raw is nil.
	raw          syscall.RawConn
	fd           int
	reportsQueue bool // see reportQueuedInput
	drained      bool // nothing can be read until the poller says so

	pending pendingBatch
	piece   [][]byte    // scratch for send
	writing net.Buffers // a field, so that writing allocates nothing
}

// netLink interrupts a goroutine by making its read or write time out.
type netLink struct{ nc net.Conn }

func (l netLink) interrupt(cut bool) {
	// These fail only on a closed connection, which needs no interrupting.
	if longAgo := time.Unix(1, 0); cut {
		_ = l.nc.SetDeadline(longAgo)
	} else {
		_ = l.nc.SetReadDeadline(longAgo)
	}
}

// servePlain starts a goroutine for nc, or closes it and says why.
func (s *Server) servePlain(nc net.Conn, trusted bool) error {
	secure, encrypted := nc.(*tls.Conn)
	p := &plain{conn: new(conn), nc: nc, encrypted: encrypted}
	if err := s.admit(p.conn, netLink{nc}, nc.LocalAddr(), nc.RemoteAddr(), trusted); err != nil {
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
func (p *plain) run(start func() need) {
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
func (p *plain) findDescriptor() {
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
func (p *plain) serveRaw() {
	readable := func(uintptr) (ended bool) {
		p.drained = false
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
func (p *plain) serve() (ended bool) {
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
			p.busy.Store(true)
			p.srv.budget.wait(p.conn, int64(p.wants))
			p.held = p.wants
			p.endBusy()
		case needClose:
			return true
		case needFlush, needGoroutine:
		}
		if p.killed.Load() {
			return true
		}
		p.answer(p.srv.getWorker())
	}
}

func (p *plain) handshake(secure *tls.Conn) bool {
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
func (p *plain) fill() bool {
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
	case p.drained || !p.readRaw(room):
		return false
	}
	// A deep pipeline should be one batch, and so one write to the disk.
	if p.filled && !p.drained && p.session.Need() == 0 && !p.session.Locked() && p.in.size() <= allowance {
		p.readRaw(p.in.room(&p.srv.buffers, largeTransfer-len(p.in.bytes()), 0))
	}
	return true
}

// read blocks until it has input or an error.
func (p *plain) read(room []byte) {
	n, err := p.nc.Read(room)
	p.gotInput(n, len(room))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.deadline = true
	} else if err != nil {
		p.ending = true
	}
}

// readRaw does not block, and reports whether it got input or found its end.
func (p *plain) readRaw(room []byte) bool {
	var n int
	var errno syscall.Errno
	if p.reportsQueue {
		n, p.drained, errno = readQueued(p.fd, room)
	} else {
		n, errno = readSocket(p.fd, [][]byte{room})
	}
	switch {
	case errno == syscall.EAGAIN:
		p.drained = true
		return false
	case errno != 0 || n == 0:
		p.ending, p.drained = true, true
	default:
		p.gotInput(n, len(room))
	}
	return true
}

func (p *plain) gotInput(n, room int) {
	p.filled = n == room
	if n > 0 {
		p.in.grew(n)
		p.received(n)
	}
}

func (p *plain) useInput(n int) {
	p.in.use(n)
	p.in.trim(&p.srv.buffers, p.session.Need())
}

// answer runs the state machine once. Unless that leaves a batch pending, it sends
// the replies and gives the worker back.
func (p *plain) answer(w *worker) {
	var used int
	used, p.next = p.advance(w, p.in.bytes())
	if p.next == needResults {
		p.in.use(used)
		p.beginPending(w)
		return
	}
	p.useInput(used)
	w.beginSend()
	if p.raw != nil {
		p.sendNow(p.fd, w) // sendRest meets any error again
	}
	if !p.sendRest(w) {
		p.next = needClose
	}
}

// sendRest sends the worker's unsent replies, gives the worker back, and reports
// whether the connection is still alive.
func (p *plain) sendRest(w *worker) bool {
	n := totalLen(w.unsent)
	switch {
	case n == 0:
		p.srv.putWorker(w)
		return true
	case n <= 4*allowance || p.encrypted:
		// A client that reads slowly then keeps these bytes and not the worker,
		// and TLS gets full records.
		replies := p.srv.buffers.gather(w.unsent)
		p.srv.putWorker(w)
		return p.sendBuffer(replies)
	}
	defer p.srv.putWorker(w)
	return p.send(w.unsent, max(w.size(), n))
}

// sendBuffer sends b and gives it back to the pool.
func (p *plain) sendBuffer(b *buffer) bool {
	defer p.srv.buffers.put(b)
	return p.send([][]byte{b.bytes}, cap(b.bytes))
}

// send writes slices, which keep size bytes of memory meanwhile. It goes piece
// by piece, so that the watchdog and the budget can tell slow from stalled.
func (p *plain) send(slices [][]byte, size int) bool {
	defer p.writeBy.Store(0)
	for len(slices) > 0 {
		p.piece, slices = cutPiece(p.piece[:0], slices, maxOutput)
		if size > allowance {
			p.hold(size)
		}
		p.beginWrite()
		n, err := p.write(p.piece)
		clear(p.piece)
		p.written.Add(uint64(n))
		if err != nil {
			p.kill("write: " + err.Error())
			return false
		}
		if size > allowance { // a client that reads a long reply is not idle
			p.active.Store(int64(p.srv.now()))
		}
	}
	return true
}

// cutPiece moves the first n bytes of slices to piece.
func cutPiece(piece, slices [][]byte, n int) (_, rest [][]byte) {
	for ; len(slices) > 0 && len(slices[0]) <= n; slices = slices[1:] {
		piece, n = append(piece, slices[0]), n-len(slices[0])
	}
	if len(slices) > 0 && n > 0 {
		piece, slices[0] = append(piece, slices[0][:n]), slices[0][n:]
	}
	return piece, slices
}

func (p *plain) write(piece [][]byte) (int64, error) {
	if len(piece) == 1 {
		n, err := p.nc.Write(piece[0])
		return int64(n), err
	}
	p.writing = piece
	return p.writing.WriteTo(p.nc)
}

// linger waits until the kernel has sent the last replies. Input that comes to a
// closed socket resets the connection, and that drops what is still queued.
func (p *plain) linger() {
	const poll = 10 * time.Millisecond
	socket := p.nc
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	tcp, ok := socket.(*net.TCPConn)
	if !ok {
		return
	}
	queued := func() (n int) {
		_ = control(tcp, func(fd int) error { n = unsentBytes(fd); return nil }) // a closed socket has none
		return n
	}
	p.beginWrite()
	for !p.killed.Load() && queued() > 0 {
		_ = tcp.SetReadDeadline(time.Now().Add(poll))
		if _, err := io.Copy(io.Discard, tcp); !errors.Is(err, os.ErrDeadlineExceeded) {
			return // no more input can come
		}
	}
}
