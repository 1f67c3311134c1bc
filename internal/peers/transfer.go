package peers

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"
)

// transferTimeout is how long a transfer may make no progress. It also covers
// the receiver's last sync.
const transferTimeout = 30 * time.Second

// ErrCutOff means that a transfer has ended before its last byte. It is not
// [io.ErrUnexpectedEOF], which readers of files take for damage.
var ErrCutOff = errors.New("the connection ended early")

// Transfer sends all that write writes, and waits until the other end has called
// [Download.Accept]. It closes conn. It fails if ctx ends or progress stops.
func Transfer(ctx context.Context, conn net.Conn, write func(io.Writer) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer CloseWith(ctx, conn)()
	done := make(chan error, 1)
	go func() {
		err := awaitDone(conn, transferTimeout)
		fail(err)
		done <- err
	}()
	err := Upload(conn, write)
	if err != nil {
		fail(err)
		<-done
		return context.Cause(ctx)
	}
	return <-done
}

// Upload writes to w all that write writes, in chunks, and then an empty chunk
// that marks the end. [NewChunkReader] reads that.
func Upload(w io.Writer, write func(io.Writer) error) error {
	out := bufio.NewWriterSize(w, bufferBytes)
	err := write(chunkWriter{out})
	if err != nil {
		return err
	}
	_, err = out.Write(make([]byte, lengthBytes))
	return errors.Join(err, out.Flush())
}

type chunkWriter struct{ out *bufio.Writer }

func (w chunkWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		size := min(len(rest), bufferBytes)
		_, _ = w.out.Write(binary.BigEndian.AppendUint32(nil, uint32(size))) // The next write repeats the error.
		_, err := w.out.Write(rest[:size])
		if err != nil {
			return len(p) - len(rest), err
		}
		rest = rest[size:]
	}
	return len(p), nil
}

// NewChunkReader reads what [Upload] wrote. It gives [io.EOF] only at the true
// end, and [ErrCutOff] if r ends before that.
func NewChunkReader(r io.Reader) io.Reader {
	return &chunkReader{in: bufio.NewReaderSize(r, bufferBytes)}
}

type chunkReader struct {
	in    *bufio.Reader
	chunk []byte // what is left of the current one
	err   error
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if len(r.chunk) == 0 && r.err == nil {
		r.chunk, r.err = readMessage(r.in)
		switch {
		case errors.Is(r.err, io.EOF), errors.Is(r.err, io.ErrUnexpectedEOF):
			r.err = ErrCutOff
		case r.err == nil && len(r.chunk) == 0:
			r.err = io.EOF
		}
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.chunk)
	r.chunk = r.chunk[n:]
	return n, nil
}

// A Download is the receiving end of a [Transfer].
type Download struct {
	io.Reader
	conn net.Conn
}

// NewDownload starts to receive a transfer.
func NewDownload(conn net.Conn) Download {
	return Download{NewChunkReader(&ackReader{conn: conn, timeout: transferTimeout}), conn}
}

// Accept tells the sender that the transfer has succeeded.
func (d Download) Accept() error {
	d.conn.SetWriteDeadline(time.Now().Add(transferTimeout))
	_, err := d.conn.Write([]byte{ackDone})
	return err
}
