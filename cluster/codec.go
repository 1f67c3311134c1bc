package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"time"
)

// formatVersion covers all that this package writes to disks and to peers.
// docs/formats.md describes it, and testdata holds a sample.
const formatVersion = 1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checkVersion(version byte) error {
	switch {
	case version > formatVersion:
		return fmt.Errorf("%w: format %d, where this one reads %d", ErrNewerFormat, version, formatVersion)
	case version < formatVersion:
		return fmt.Errorf("%w: format %d does not exist", ErrDamaged, version)
	}
	return nil
}

// An encoder builds a record from varints and counted strings.
type encoder []byte

func (e *encoder) uint(n uint64)            { *e = binary.AppendUvarint(*e, n) }
func (e *encoder) duration(d time.Duration) { *e = binary.AppendVarint(*e, int64(d)) }
func (e *encoder) bytes(b []byte)           { e.uint(uint64(len(b))); *e = append(*e, b...) }

// A decoder reads what an encoder wrote. After an error it gives zero values.
// The slices that it returns are parts of its input.
type decoder struct {
	rest []byte
	err  error
}

var errMalformed = fmt.Errorf("%w: malformed record", ErrDamaged)

func (d *decoder) fail()      { d.rest, d.err = nil, errMalformed }
func (d *decoder) more() bool { return len(d.rest) > 0 }

func (d *decoder) uint() uint64 { return d.upTo(math.MaxUint64) }

func (d *decoder) upTo(limit uint64) uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > limit {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) duration() time.Duration {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return time.Duration(n)
}

func (d *decoder) bytes() []byte {
	n := d.uint()
	if n > uint64(len(d.rest)) {
		d.fail()
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

// list reads counted strings to the end.
func (d *decoder) list() (all [][]byte) {
	for d.more() {
		all = append(all, d.bytes())
	}
	return all
}

// A frame is a version, a length, a payload, and a checksum of the three.
const (
	frameHead = 1 + 4
	frameTail = 4
	anySize   = math.MaxUint32
)

func frame(payload []byte) []byte {
	f := append(make([]byte, 0, frameHead+len(payload)+frameTail), formatVersion)
	f = binary.BigEndian.AppendUint32(f, uint32(len(payload)))
	f = append(f, payload...)
	return binary.BigEndian.AppendUint32(f, crc32.Checksum(f, castagnoli))
}

func writeFrame(w io.Writer, payload []byte) error {
	_, err := w.Write(frame(payload))
	return err
}

// readFrame reads exactly one frame. Its memory grows only as bytes arrive.
func readFrame(r io.Reader, limit uint32) ([]byte, error) {
	var head [frameHead]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > limit {
		return nil, fmt.Errorf("%w: a frame of %d bytes", ErrDamaged, size)
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, int64(size)+frameTail); err != nil {
		return nil, err
	}
	payload, tail := body.Bytes()[:size], body.Bytes()[size:]
	if crc32.Update(crc32.Checksum(head[:], castagnoli), castagnoli, payload) != binary.BigEndian.Uint32(tail) {
		return nil, fmt.Errorf("%w: wrong checksum", ErrDamaged)
	}
	return payload, checkVersion(head[0])
}

// readStored is readFrame for a file, where an early end is damage.
func readStored(r io.Reader) ([]byte, error) {
	payload, err := readFrame(r, anySize)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("%w: it ends early", ErrDamaged)
	}
	return payload, err
}
