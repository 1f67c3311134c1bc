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

// sendNow sends as much of the worker's unsent replies as the socket takes without
// blocking. It reports whether the connection is still alive.
func (c *conn) sendNow(fd int, w *worker) bool {
	for len(w.unsent) > 0 {
		n, errno := writeSocket(fd, w.unsent)
		if errno != 0 {
			return errno == syscall.EAGAIN
		}
		c.written.Add(uint64(n))
		w.sent(n)
	}
	return true
}

// A backlog is the replies that a connection has to send by a write that may block.
// At most one field is set.
type backlog struct {
	buffer *buffer
	worker *worker
}

// takeBacklog takes over w and its unsent replies. It copies them if they are few,
// so that a client that reads slowly keeps only those bytes, and not the worker.
func (s *Server) takeBacklog(w *worker) (b backlog) {
	n := totalLen(w.unsent)
	if n > largeTransfer {
		return backlog{worker: w}
	}
	if n > 0 {
		b.buffer = s.buffers.gather(w.unsent)
	}
	s.putWorker(w)
	return b
}

// size returns the memory that the backlog keeps.
func (b *backlog) size() int {
	switch {
	case b.buffer != nil:
		return cap(b.buffer.bytes)
	case b.worker != nil:
		return b.worker.size() + b.worker.borrowedBytes
	}
	return 0
}

func (b *backlog) free(s *Server) {
	switch {
	case b.buffer != nil:
		s.buffers.put(b.buffer)
	case b.worker != nil:
		s.putWorker(b.worker)
	}
	*b = backlog{}
}

// sendBacklog sends and frees b, and reports whether the connection is still alive.
func (p *plainConn) sendBacklog(b backlog) bool {
	defer b.free(p.srv)
	switch {
	case b.buffer != nil:
		return p.send([][]byte{b.buffer.bytes}, b.size())
	case b.worker != nil:
		return p.send(b.worker.unsent, b.size())
	}
	return true
}

// send writes slices, which keep size bytes of memory meanwhile. It goes piece
// by piece, so that the watchdog and the budget can tell slow from stalled.
func (p *plainConn) send(slices [][]byte, size int) bool {
	defer p.writeBy.Store(0)
	p.timing.slowClient = p.raw != nil // such a socket has just refused to take more
	pieceSize := maxOutput
	if p.raw == nil {
		pieceSize = largeTransfer // write copies each piece
	}
	for len(slices) > 0 {
		p.piece, slices = cutPiece(p.piece[:0], slices, pieceSize)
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

func (p *plainConn) write(piece [][]byte) (int64, error) {
	data := piece[0]
	switch {
	case len(piece) == 1:
	case p.raw != nil:
		p.writing = piece
		return p.writing.WriteTo(p.nc)
	default: // so that TLS gets full records
		joined := p.srv.buffers.gather(piece)
		defer p.srv.buffers.put(joined)
		data = joined.bytes
	}
	n, err := p.nc.Write(data)
	return int64(n), err
}

// linger waits until the kernel has sent the last replies. Input that comes to a
// closed socket resets the connection, and that drops what is still queued.
func (p *plainConn) linger() {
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
