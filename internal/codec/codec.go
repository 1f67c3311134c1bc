// Package codec has the binary encodings that the log, the snapshots and the
// backups share: records of varints and counted strings, and checksummed frames.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
)

// The errors of reading, for [errors.Is].
var (
	ErrDamaged     = errors.New("damaged data")
	ErrNewerFormat = errors.New("written by a newer memcas")
	ErrMalformed   = fmt.Errorf("%w: malformed record", ErrDamaged)
)

// An Encoder builds a record by appending fields.
type Encoder []byte

// Uint appends an unsigned varint.
func (e *Encoder) Uint(n uint64) { *e = binary.AppendUvarint(*e, n) }

// Duration appends a signed varint of nanoseconds.
func (e *Encoder) Duration(d time.Duration) { *e = binary.AppendVarint(*e, int64(d)) }

// Bytes appends a length and then b.
func (e *Encoder) Bytes(b []byte) { *e = append(binary.AppendUvarint(*e, uint64(len(b))), b...) }

// Text is like Bytes, for a string.
func (e *Encoder) Text(s string) { *e = append(binary.AppendUvarint(*e, uint64(len(s))), s...) }

// A Decoder reads what an [Encoder] wrote. After an error it gives zero values, so
// a caller can read a whole record and test Err once.
type Decoder struct {
	Rest []byte // the input that has not been read
	Err  error  // nil or ErrMalformed
}

// Fail marks the record as malformed.
func (d *Decoder) Fail() { d.Rest, d.Err = nil, ErrMalformed }

// More reports whether input is left.
func (d *Decoder) More() bool { return len(d.Rest) > 0 }

// Uint reads an unsigned varint.
func (d *Decoder) Uint() uint64 { return d.UpTo(math.MaxUint64) }

// UpTo reads an unsigned varint, and fails if it is above limit.
func (d *Decoder) UpTo(limit uint64) uint64 {
	n, size := binary.Uvarint(d.Rest)
	if size <= 0 || n > limit {
		d.Fail()
		return 0
	}
	d.Rest = d.Rest[size:]
	return n
}

// Duration reads a signed varint of nanoseconds.
func (d *Decoder) Duration() time.Duration {
	n, size := binary.Varint(d.Rest)
	if size <= 0 {
		d.Fail()
		return 0
	}
	d.Rest = d.Rest[size:]
	return time.Duration(n)
}

// Bytes reads a counted string. The result is a part of the input.
func (d *Decoder) Bytes() []byte {
	n := d.Uint()
	if n > uint64(len(d.Rest)) {
		d.Fail()
		return nil
	}
	b := d.Rest[:n:n]
	d.Rest = d.Rest[n:]
	return b
}

// Text reads a counted string, and copies it.
func (d *Decoder) Text() string { return string(d.Bytes()) }

// Bool appends 1 or 0.
func (e *Encoder) Bool(b bool) {
	if b {
		e.Uint(1)
	} else {
		e.Uint(0)
	}
}

// Bool reads what [Encoder.Bool] wrote.
func (d *Decoder) Bool() bool { return d.UpTo(1) == 1 }
