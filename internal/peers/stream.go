package peers

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	streamTimeout = 5 * time.Second
	pingInterval  = time.Second // An empty message keeps an idle stream alive.
	redialPause   = 250 * time.Millisecond

	lengthBytes   = 4
	maxQueueBytes = 64 << 20 // Messages are dropped while this much is waiting.
	bufferBytes   = 64 << 10
	maxIdleBuffer = 1 << 20 // A larger buffer is freed after use.
)

// A Stream sends messages to one peer, in order, and connects again whenever its
// connection fails. It may lose messages. Each Stream has a connection of its
// own, so large messages on one do not hold up small ones on another.
type Stream struct {
	dial   func(context.Context) (net.Conn, error)
	queued chan struct{} // holds a value when the queue may have grown
	redial chan struct{}

	mu    sync.Mutex
	queue []byte // messages, each after its length
	down  bool   // the last connection failed, and the next has not been tried

	// idle is the connection's socket while Run has nothing to write. It is nil with TLS,
	// whose writes may block.
	idle syscall.RawConn
}

// NewStream returns a stream that gets its connections from dial. Call [Stream.Run].
func NewStream(dial func(context.Context) (net.Conn, error)) *Stream {
	return &Stream{dial: dial, queued: make(chan struct{}, 1), redial: make(chan struct{}, 1)}
}

// Send queues the message that encode appends to its argument, and never waits.
// It reports false if the message is dropped at once. Call [Stream.Flush] after it.
func (s *Stream) Send(encode func([]byte) []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down || len(s.queue) >= maxQueueBytes {
		return false
	}
	start := len(s.queue)
	s.queue = encode(binary.BigEndian.AppendUint32(s.queue, 0))
	binary.BigEndian.PutUint32(s.queue[start:], uint32(len(s.queue)-start-lengthBytes))
	return true
}

// Flush sends the queued messages, and never waits. Usually the socket takes them at
// once. Then no other goroutine has to wake.
func (s *Stream) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle != nil && len(s.queue) > 0 && len(s.queue) <= bufferBytes {
		// After an error the messages stay queued, and Run meets the error again.
		_ = s.idle.Write(s.writeQueue)
	}
	if len(s.queue) > 0 {
		s.idle = nil
		signal(s.queued)
	}
}

func (s *Stream) writeQueue(fd uintptr) (done bool) {
	n, _ := syscall.Write(int(fd), s.queue)
	s.queue = slices.Delete(s.queue, 0, max(n, 0))
	return true
}

// Redial ends the pause after a failed connection, when the peer is known to be back.
func (s *Stream) Redial() { signal(s.redial) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run connects and sends until ctx ends. It calls failed each time that messages
// may have been lost.
func (s *Stream) Run(ctx context.Context, failed func(error)) {
	for {
		conn, err := s.dial(ctx)
		if err == nil {
			err = s.sendOver(ctx, conn)
		}
		s.setDown(true)
		if ctx.Err() != nil {
			return
		}
		failed(err)
		select {
		case <-time.After(redialPause):
		case <-s.redial:
		case <-ctx.Done():
			return
		}
		s.setDown(false)
	}
}

func (s *Stream) setDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
	s.queue, s.idle = nil, nil
}

func (s *Stream) sendOver(ctx context.Context, conn net.Conn) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer CloseWith(ctx, conn)()
	watcher.Go(func() { fail(awaitDone(conn, streamTimeout)) })

	var socket syscall.RawConn
	if tcp, ok := conn.(*net.TCPConn); ok {
		socket, _ = tcp.SyscallConn() // nil after an error
	}
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	var batch []byte
	for ctx.Err() == nil {
		batch = s.swapQueue(batch, socket)
		if len(batch) > 0 {
			_, err := conn.Write(batch)
			if err != nil {
				fail(err)
			}
			continue
		}
		select {
		case <-s.queued:
		case <-ping.C:
			s.Send(func(empty []byte) []byte { return empty })
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// swapQueue takes all queued messages, and leaves the buffer used in their place.
// If there are none, Flush may write to socket until the next call.
func (s *Stream) swapQueue(used []byte, socket syscall.RawConn) []byte {
	if cap(used) > maxIdleBuffer {
		used = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := s.queue
	s.queue, s.idle = used[:0], nil
	if len(batch) == 0 {
		s.idle = socket
	}
	return batch
}

// ReadStream is the receiving end of a [Stream]. It calls handle with all the
// messages that have arrived together, until handle or the connection fails.
// The messages are valid only during the call.
func ReadStream(conn net.Conn, handle func(messages [][]byte) error) error {
	in := bufio.NewReaderSize(&ackReader{conn: conn, timeout: streamTimeout}, bufferBytes)
	var messages [][]byte
	for {
		first, err := readMessage(in)
		if err != nil {
			return err
		}
		messages = messages[:0]
		for message := first; ; message, _ = readMessage(in) {
			if len(message) > 0 {
				messages = append(messages, message)
			}
			if !holdsMessage(in) {
				break
			}
		}
		if len(messages) == 0 {
			continue
		}
		err = handle(messages)
		if err != nil {
			return err
		}
		clear(messages)
	}
}

// holdsMessage reports whether a whole message is buffered. Reading that one
// cannot fail, and does not move the earlier ones.
func holdsMessage(in *bufio.Reader) bool {
	if in.Buffered() < lengthBytes {
		return false
	}
	head, _ := in.Peek(lengthBytes)
	return int64(in.Buffered()-lengthBytes) >= int64(binary.BigEndian.Uint32(head))
}

// readMessage returns a part of the reader's buffer, if the message fits in that.
// For a larger one, memory grows only as the bytes arrive.
func readMessage(in *bufio.Reader) ([]byte, error) {
	head, err := in.Peek(lengthBytes)
	if err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(head))
	_, _ = in.Discard(lengthBytes)
	if size > in.Size() {
		var message bytes.Buffer
		_, err = io.CopyN(&message, in, int64(size))
		return message.Bytes(), err
	}
	message, err := in.Peek(size)
	_, _ = in.Discard(len(message))
	return message, err
}
