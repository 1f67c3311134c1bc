package peers

import (
	"fmt"
	"io"
	"net"
	"time"
)

// The receiver of a stream or a transfer sends these single bytes back.
const (
	ackProgress byte = iota // more bytes have arrived
	ackDone                 // the whole transfer has been accepted
)

const ackInterval = 250 * time.Millisecond

// An ackReader reads from a connection and tells the sender that bytes arrive.
// The sender cannot learn that from its own writes: buffers on the way may hold
// more than a narrow link carries in a minute.
type ackReader struct {
	conn    net.Conn
	timeout time.Duration
	lastAck time.Time
}

func (r *ackReader) Read(p []byte) (int, error) {
	if time.Since(r.lastAck) >= ackInterval {
		r.lastAck = time.Now()
		r.conn.SetDeadline(r.lastAck.Add(ackInterval + r.timeout))
		_, err := r.conn.Write([]byte{ackProgress})
		if err != nil {
			return 0, err
		}
	}
	return r.conn.Read(p)
}

// awaitDone reads acknowledgements. It returns nil at ackDone, and an error when
// the connection ends or none arrives within timeout.
func awaitDone(conn net.Conn, timeout time.Duration) error {
	var ack [1]byte
	for ack[0] != ackDone {
		conn.SetReadDeadline(time.Now().Add(timeout))
		_, err := io.ReadFull(conn, ack[:])
		if err != nil {
			return fmt.Errorf("the peer has stopped receiving: %w", err)
		}
	}
	return nil
}
