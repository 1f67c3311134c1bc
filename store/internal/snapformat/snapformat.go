// Package snapformat reads and writes the snapshot of a table, which docs/store.md
// describes. A snapshot is a header, blocks of records, and a block without records.
//
// Each of those is a frame: its bytes, and then the checksum of all frames so far.
// So a frame that is lost or out of order is noticed too.
package snapformat

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

const (
	// Magic starts every snapshot. The version follows it.
	Magic   = "memcas\x00S"
	version = 1

	// BlockHeaderSize is the number of bytes that come before a block's records.
	BlockHeaderSize = 4 + 8

	// ChecksumSize is the number of bytes that a Writer appends to a block.
	ChecksumSize = 4

	// A block may have blockAllowance bytes, and two of the longest values.
	blockAllowance = 4 << 20

	// readStep is how much a Reader allocates before it has seen the bytes.
	readStep = 2 << 20

	maxLastToken = 1<<53 - 1
)

// The errors for bytes that are not a snapshot of this version.
var (
	ErrDamaged = errors.New("damaged snapshot")
	ErrVersion = errors.New("unknown snapshot version")
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

// A Header follows the magic and the version.
type Header struct {
	Pinned   bool
	Date     int64 // Unix nanoseconds at Now; 0 in a replica's
	Now      int64 // the table's clock, on which the deadlines lie
	Limit    int64
	MaxValue int64
	Items    int64 // about how many follow
	Bytes    int64 // about what they take
}

// A Writer writes a snapshot to To.
type Writer struct {
	To      io.Writer
	Written int64 // the bytes so far
	sum     uint32
}

func (w *Writer) writeFrame(b []byte) error {
	w.sum = crc32.Update(w.sum, castagnoli, b)
	n, err := w.To.Write(le.AppendUint32(b, w.sum))
	w.Written += int64(n)
	return err
}

// WriteHeader starts the snapshot.
func (w *Writer) WriteHeader(h Header) error {
	b, err := binary.Append(le.AppendUint32([]byte(Magic), version), le, h)
	if err != nil {
		return err
	}
	return w.writeFrame(b)
}

// WriteBlock writes the records that follow BlockHeaderSize spare bytes in b. No
// token so far may be above lastToken. A block without records ends the snapshot.
func (w *Writer) WriteBlock(b []byte, lastToken uint64) error {
	le.PutUint32(b, uint32(len(b)-BlockHeaderSize))
	le.PutUint64(b[4:], lastToken)
	return w.writeFrame(b)
}

// A Reader reads a snapshot from From, and reads no further than its end.
type Reader struct {
	From     io.Reader
	sum      uint32
	maxBlock int64 // follows from the header
}

// read appends n bytes to b. It allocates only as they arrive, since n may be damaged.
func (r *Reader) read(b []byte, n int) ([]byte, error) {
	for n > 0 {
		step := min(n, max(len(b), readStep))
		b = slices.Grow(b, step)[:len(b)+step]
		_, err := io.ReadFull(r.From, b[len(b)-step:])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("%w: cut short", ErrDamaged)
		}
		if err != nil {
			return nil, err
		}
		n -= step
	}
	return b, nil
}

// finishFrame reads the last n bytes of a frame that starts with b, and verifies it.
func (r *Reader) finishFrame(b []byte, n int) ([]byte, error) {
	b, err := r.read(b, n+ChecksumSize)
	if err != nil {
		return nil, err
	}
	end := len(b) - ChecksumSize
	r.sum = crc32.Update(r.sum, castagnoli, b[:end])
	if r.sum != le.Uint32(b[end:]) {
		return nil, fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	return b[:end], nil
}

// ReadHeader reads the start of a snapshot, which must hold the given kind of keys.
func (r *Reader) ReadHeader(pinned bool) (h Header, err error) {
	const start = len(Magic) + 4
	b, err := r.read(nil, start)
	if err != nil {
		return h, err
	}
	if string(b[:len(Magic)]) != Magic {
		return h, fmt.Errorf("%w: it does not start like one", ErrDamaged)
	}
	if v := le.Uint32(b[len(Magic):]); v != version {
		return h, fmt.Errorf("%w %d: this program reads version %d", ErrVersion, v, version)
	}
	b, err = r.finishFrame(b, binary.Size(h))
	if err != nil {
		return h, err
	}
	if _, err := binary.Decode(b[start:], le, &h); err != nil {
		return h, err
	}
	if h.Pinned != pinned {
		return h, fmt.Errorf("%w: it holds the other kind of keys, pinned or cache", ErrDamaged)
	}
	if min(h.Date, h.Now, h.Limit, h.MaxValue, h.Items, h.Bytes) < 0 || h.MaxValue > maxValueLen {
		return h, fmt.Errorf("%w: malformed header", ErrDamaged)
	}
	longest := h.MaxValue
	if pinned {
		longest = max(longest, min(h.Bytes, maxValueLen)) // MaxValue may have been lowered
	}
	r.maxBlock = blockAllowance + 2*longest // two keys with the same position are always in one block
	return h, nil
}

// ReadBlock reads the next block into buf's memory. Its records start at BlockHeaderSize.
func (r *Reader) ReadBlock(buf []byte) (b []byte, lastToken uint64, err error) {
	b, err = r.read(buf[:0], BlockHeaderSize)
	if err != nil {
		return nil, 0, err
	}
	length := int64(le.Uint32(b))
	if length > r.maxBlock {
		return nil, 0, fmt.Errorf("%w: a block is too long", ErrDamaged)
	}
	b, err = r.finishFrame(b, int(length))
	if err != nil {
		return nil, 0, err
	}
	lastToken = le.Uint64(b[4:])
	if lastToken > maxLastToken {
		return nil, 0, fmt.Errorf("%w: token out of range", ErrDamaged)
	}
	return b, lastToken, nil
}
