package snapformat

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"
)

const (
	maxKeyLen   = 250
	maxValueLen = 1 << 30
	maxMarks    = 1<<6 - 1
	maxDeadline = uint64(math.MaxInt64 / time.Millisecond)
)

// A Record is one item in a block.
type Record struct {
	Key      []byte
	ValueLen int
	Token    uint64
	Deadline int64 // in milliseconds on the table's clock, or 0 for none
	Flags    uint32
	Marks    uint8
}

// Append appends the record to a block. The caller must then append its value.
func (r *Record) Append(block []byte) []byte {
	block = append(block, byte(len(r.Key)), r.Marks)
	block = le.AppendUint64(block, r.Token)
	block = binary.AppendUvarint(block, uint64(r.ValueLen))
	block = binary.AppendUvarint(block, uint64(r.Flags))
	block = binary.AppendUvarint(block, uint64(r.Deadline))
	return append(block, r.Key...)
}

var errBadRecord = fmt.Errorf("%w: malformed item", ErrDamaged)

// Parse reads the record at the start of b. It returns the record's value and the
// bytes after it. These and the key are parts of b.
func (r *Record) Parse(b []byte) (value, rest []byte, err error) {
	const fixed = 2 + 8
	if len(b) < fixed {
		return nil, nil, errBadRecord
	}
	keyLen := int(b[0])
	r.Marks, r.Token = b[1], le.Uint64(b[2:])
	b = b[fixed:]
	var fields [3]uint64
	for i, most := range [...]uint64{maxValueLen, math.MaxUint32, maxDeadline} {
		field, n := binary.Uvarint(b)
		if n <= 0 || field > most {
			return nil, nil, errBadRecord
		}
		fields[i] = field
		b = b[n:]
	}
	r.ValueLen, r.Flags, r.Deadline = int(fields[0]), uint32(fields[1]), int64(fields[2])
	end := keyLen + r.ValueLen
	if keyLen == 0 || keyLen > maxKeyLen || r.Token == 0 || r.Marks > maxMarks || end > len(b) {
		return nil, nil, errBadRecord
	}
	r.Key = b[:keyLen]
	return b[keyLen:end], b[end:], nil
}
