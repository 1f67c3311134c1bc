package conn

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

const (
	// trustedIdle is how long a connection may rest and then be used without a check.
	trustedIdle = time.Millisecond

	minBuffer = 4 << 10
	maxBuffer = 64 << 10 // a larger buffer is used for one reply and then dropped
)

var (
	errHungUp = errors.New("the server closed the connection")
	errSlow   = errors.New("no answer in time")
)

var processStart = time.Now()

// monotonic reads only the monotonic clock, which is cheaper than time.Now.
func monotonic() time.Duration { return time.Since(processStart) }

// A conn is one connection. One goroutine may write to it while another reads.
type conn struct {
	net.Conn
	socket   net.Conn // below TLS
	identity *Identity
	used     time.Duration // when it last became idle

	noReadDeadline bool // a pipeline must set one before it reads

	buffer []byte
	unread []byte // the part of buffer that has been received and not parsed
}

// isAlive checks an idle connection. A write that is sent on one that the server
// has closed would have an unknown outcome for no good reason.
func (cn *conn) isAlive(now time.Duration) bool {
	if now-cn.used < trustedIdle {
		return true
	}
	cn.noReadDeadline = true
	return cn.SetReadDeadline(time.Time{}) == nil && isIdle(cn.socket)
}

// isIdleStream is isIdle for a connection that is not a socket. It costs a short wait.
func isIdleStream(c net.Conn) bool {
	_ = c.SetReadDeadline(time.Now().Add(20 * time.Microsecond)) // a failure shows in Read
	_, err := c.Read(make([]byte, 1))
	_ = c.SetReadDeadline(time.Time{})
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// canCarry reports whether the calls may be sent on this connection. What answers at
// an address can change between dials.
func (cn *conn) canCarry(calls []Call, opts Options) bool {
	if opts.Cluster != "" && opts.Cluster != cn.identity.Cluster {
		return false
	}
	if !cn.identity.Transactions {
		for i := range calls {
			if calls[i].HasRequestID() {
				return false
			}
		}
	}
	return cn.identity.Memcas || opts.Wait == 0
}

var errChanged = errors.New("another kind of server, or one outside the key's cluster, answers at this address now")

// write sends p, and reports whether any of it may have left.
func (cn *conn) write(p []byte) (sent bool, err error) {
	n, err := cn.Write(p)
	_, secure := cn.Conn.(*tls.Conn)
	return n > 0 || secure, err // TLS may have sent a record that it does not count
}

// fill reads once from the network.
func (cn *conn) fill() error {
	size := max(cap(cn.buffer), minBuffer)
	switch announced := protocol.MetaReplySize(cn.unread); {
	case announced > size:
		size = announced
	case len(cn.unread) == size:
		size *= 2
	case len(cn.buffer) == size && size < maxBuffer:
		size = min(2*size, maxBuffer)
	}
	if size > cap(cn.buffer) {
		cn.buffer = make([]byte, 0, size)
	}
	if len(cn.unread) != len(cn.buffer) { // else it is in place already
		cn.buffer = append(cn.buffer[:0], cn.unread...)
	}
	n, err := cn.Read(cn.buffer[len(cn.buffer):cap(cn.buffer)])
	cn.buffer = cn.buffer[:len(cn.buffer)+n]
	cn.unread = cn.buffer
	switch {
	case n > 0:
		return nil // an error comes again
	case errors.Is(err, io.EOF):
		return errHungUp
	}
	return err
}

// parseReplies takes from the buffer what it has of the replies, and reports
// whether that was all of them.
func (cn *conn) parseReplies(r *replies) (done bool, err error) {
	for ; r.received < len(r.list); r.received++ {
		reply := &r.list[r.received]
		n, err := metaCodec.ParseReply(cn.unread, &store.Op{Kind: reply.kind}, &reply.result)
		_, refused := errors.AsType[protocol.ReplyError](err)
		if n == 0 || err != nil && !refused {
			return false, err
		}
		reply.refusal = err
		cn.unread = cn.unread[n:]
		if cap(cn.buffer) > maxBuffer && len(cn.unread) == 0 {
			cn.buffer, cn.unread = nil, nil // a large value keeps the buffer, and so is not copied
		} else {
			reply.result.Value = bytes.Clone(reply.result.Value)
		}
	}
	return true, nil
}

// receive reads until parse, a function of package protocol, has a whole reply.
func (cn *conn) receive(parse func([]byte) (int, error)) error {
	for {
		n, err := parse(cn.unread)
		cn.unread = cn.unread[n:]
		if n > 0 || err != nil {
			return err
		}
		if err := cn.fill(); err != nil {
			return err
		}
	}
}
