package server

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// A plain is the plain driver: a goroutine that runs one connection, and may block.
type plain struct {
	*conn
	nc        net.Conn
	encrypted bool
	deadline  bool // a read deadline may be set
	filled    bool // the last read took all the room that it had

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
	p.mayBlock = true
	for next := start(); p.provide(next); {
		next = p.answer()
	}
	p.linger()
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

// provide meets the state machine's need, and reports whether it should go on.
func (p *plain) provide(next need) bool {
	switch next {
	case needInput:
		if p.ending {
			return false
		}
		p.fill()
	case needRoom:
		p.busy.Store(true)
		p.srv.budget.wait(p.conn, int64(p.wants))
		p.held = p.wants
		p.resume()
	case needClose:
		return false
	case needFlush, needGoroutine:
	}
	return !p.killed.Load()
}

// fill reads once. It returns without input if it is interrupted, or the waiter is due.
func (p *plain) fill() {
	atLeast := 1
	if p.filled && p.in.size() < allowance && !p.session.Locked() {
		atLeast = allowance - len(p.in.bytes())
	}
	room := p.in.room(&p.srv.buffers, atLeast, p.session.Need())
	p.hold(0)

	// The deadline is set before the flags are read, and an interrupt sets them in
	// the other order, so none is lost.
	if p.deadline || p.waiter != nil {
		var due time.Time
		if p.deadline = p.waiter != nil; p.deadline {
			due = p.srv.started.Add(p.waiter.due)
		}
		_ = p.nc.SetReadDeadline(due) // if the connection is closed, the read says so
	}
	if p.ending = p.srv.closing.Load(); p.ending || p.killed.Load() || p.waiter != nil && p.waiter.woken.Load() {
		return
	}
	n, err := p.nc.Read(room)
	if p.filled = n == len(room); n > 0 {
		p.in.grew(n)
		p.received(n)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.deadline = true
	} else if err != nil {
		p.ending = true
	}
}

// answer runs the state machine once, and sends its replies.
func (p *plain) answer() need {
	w, ok := p.srv.workers.Get().(*worker)
	if !ok {
		w = new(worker)
	}
	putBack := func() {
		w.reset()
		p.srv.workers.Put(w)
	}
	used, next := p.advance(w, p.in.bytes())
	p.in.use(used)
	p.in.trim(&p.srv.buffers, p.session.Need())

	sent := true
	switch n := w.out.Len(); {
	case n == 0:
		putBack()
	case n <= 4*allowance || p.encrypted:
		// A client that reads slowly then keeps these bytes and not the worker,
		// and TLS gets full records.
		replies := p.srv.buffers.gather(w.replies())
		putBack()
		sent = p.sendBuffer(replies)
	default:
		sent = p.send(w.replies(), max(w.size(), n))
		putBack()
	}
	if !sent {
		return needClose
	}
	return next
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
		if p.written.Add(uint64(n)); err != nil {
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
