package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
)

// This file is the snapshot format, which docs/store.md describes.

const (
	snapshotMagic   = "memcas\x00S"
	snapshotVersion = 1

	checksumSize    = 4
	blockHeaderSize = 4 + 8

	// markProtected joins an item's marks in a snapshot if it was in the protected log.
	markProtected marks = 1 << 5
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A snapshotHeader follows the magic and the version.
type snapshotHeader struct {
	Pinned   bool
	Date     int64 // Unix nanoseconds at Now; 0 in a replica's
	Now      int64 // the table's clock, on which the deadlines lie
	Limit    int64
	MaxValue int64
	Items    int64 // about how many follow
	Bytes    int64 // about what they take
}

// A record is one item in a snapshot.
type record struct {
	head
	key, value []byte
}

// appendRecord appends all of a record but its value.
func appendRecord(b, key []byte, h *head) []byte {
	b = append(b, byte(len(key)), byte(h.marks))
	b = le.AppendUint64(b, h.token)
	b = binary.AppendUvarint(b, uint64(h.size))
	b = binary.AppendUvarint(b, uint64(h.flags))
	b = binary.AppendUvarint(b, uint64(h.deadline))
	return append(b, key...)
}

var errBadRecord = fmt.Errorf("%w: malformed item", ErrDamaged)

// parse reads the record at the start of b, and returns what follows it.
func (r *record) parse(b []byte) ([]byte, error) {
	const fixed = 2 + 8
	if len(b) < fixed {
		return nil, errBadRecord
	}
	keyLen := int(b[0])
	r.marks, r.token, b = marks(b[1]), le.Uint64(b[2:]), b[fixed:]
	var fields [3]uint64
	for i, most := range [...]uint64{maxMaxValue, math.MaxUint32, uint64(maxDeadline)} {
		field, n := binary.Uvarint(b)
		if n <= 0 || field > most {
			return nil, errBadRecord
		}
		fields[i], b = field, b[n:]
	}
	r.size, r.flags, r.deadline = int(fields[0]), uint32(fields[1]), deadline(fields[2])
	if keyLen == 0 || keyLen > MaxKeyLen || r.token == 0 || r.marks >= 2*markProtected || keyLen+r.size > len(b) {
		return nil, errBadRecord
	}
	r.key, r.value = b[:keyLen], b[keyLen:keyLen+r.size]
	return b[keyLen+r.size:], nil
}

// A snapshotWriter writes frames: some bytes, and the checksum of all frames so
// far, so that a frame that is lost or out of order shows too.
type snapshotWriter struct {
	w       io.Writer
	sum     uint32
	written int64
}

func (w *snapshotWriter) frame(b []byte) error {
	w.sum = crc32.Update(w.sum, castagnoli, b)
	n, err := w.w.Write(le.AppendUint32(b, w.sum))
	w.written += int64(n)
	return err
}

func (w *snapshotWriter) header(h snapshotHeader) error {
	b, err := binary.Append(le.AppendUint32([]byte(snapshotMagic), snapshotVersion), le, h)
	if err != nil {
		return err
	}
	return w.frame(b)
}

// block writes the records that follow blockHeaderSize spare bytes in b. No
// token minted so far is above lastToken. A block without records ends the snapshot.
func (w *snapshotWriter) block(b []byte, lastToken uint64) error {
	le.PutUint32(b, uint32(len(b)-blockHeaderSize))
	le.PutUint64(b[4:], lastToken)
	return w.frame(b)
}

type snapshotReader struct {
	r        io.Reader
	sum      uint32
	maxBlock int64 // follows from the header
}

// read appends n bytes to b. It allocates only as they arrive, since n may be damaged.
func (r *snapshotReader) read(b []byte, n int) ([]byte, error) {
	for n > 0 {
		step := min(n, max(len(b), 2*scanStep))
		b = slices.Grow(b, step)[:len(b)+step]
		if _, err := io.ReadFull(r.r, b[len(b)-step:]); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, fmt.Errorf("%w: cut short", ErrDamaged)
		} else if err != nil {
			return nil, err
		}
		n -= step
	}
	return b, nil
}

// frame completes a frame that starts with b and has n more bytes, and verifies it.
func (r *snapshotReader) frame(b []byte, n int) ([]byte, error) {
	b, err := r.read(b, n+checksumSize)
	if err != nil {
		return nil, err
	}
	end := len(b) - checksumSize
	if r.sum = crc32.Update(r.sum, castagnoli, b[:end]); r.sum != le.Uint32(b[end:]) {
		return nil, fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	return b[:end], nil
}

func (r *snapshotReader) header(pinned bool) (h snapshotHeader, err error) {
	const start = len(snapshotMagic) + 4
	b, err := r.read(nil, start)
	if err != nil {
		return h, err
	}
	if string(b[:len(snapshotMagic)]) != snapshotMagic {
		return h, fmt.Errorf("%w: it does not start like one", ErrDamaged)
	}
	if v := le.Uint32(b[len(snapshotMagic):]); v != snapshotVersion {
		return h, fmt.Errorf("%w %d: this program reads version %d", ErrVersion, v, snapshotVersion)
	}
	if b, err = r.frame(b, binary.Size(h)); err != nil {
		return h, err
	}
	if _, err = binary.Decode(b[start:], le, &h); err != nil {
		return h, err
	}
	if h.Pinned != pinned {
		return h, fmt.Errorf("%w: it holds the other kind of keys, pinned or cache", ErrDamaged)
	}
	if min(h.Date, h.Now, h.Limit, h.MaxValue, h.Items, h.Bytes) < 0 || h.MaxValue > maxMaxValue {
		return h, fmt.Errorf("%w: malformed header", ErrDamaged)
	}
	longest := h.MaxValue
	if pinned {
		longest = max(longest, min(h.Bytes, maxMaxValue)) // MaxValue may have been lowered
	}
	r.maxBlock = 4*scanStep + 2*longest // two keys may share a position, and so a step
	return h, nil
}

// block reads the next block into buf's memory. Its records start at blockHeaderSize.
func (r *snapshotReader) block(buf []byte) (b []byte, lastToken uint64, err error) {
	if b, err = r.read(buf[:0], blockHeaderSize); err != nil {
		return nil, 0, err
	}
	length := int64(le.Uint32(b))
	if length > r.maxBlock {
		return nil, 0, fmt.Errorf("%w: a block is too long", ErrDamaged)
	}
	if b, err = r.frame(b, int(length)); err != nil {
		return nil, 0, err
	}
	if lastToken = le.Uint64(b[4:]); lastToken>>tokenBits != 0 {
		return nil, 0, fmt.Errorf("%w: token out of range", ErrDamaged)
	}
	return b, lastToken, nil
}
