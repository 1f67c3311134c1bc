// Package layout reads and writes the bytes of an item in memory.
//
// An item lies in a log, at any alignment, as a header and then its value. The
// header is always within one page; the value may run on into the next ones.
//
//	word      8 bytes   key length (8 bits), uses (2), fetched (1), token (53)
//	shape     2 bytes   value length (11), which options follow (3), stale, won
//	key
//	wide      6 bytes   optional: a longer value length, and the token's top 11 bits
//	deadline  6 bytes   optional
//	flags     4 bytes   optional
//
// A removed item becomes a hole: a zero byte, then the hole's length in two bytes.
package layout

import (
	"encoding/binary"

	"github.com/memcas/memcas/store/internal/clock"
)

const (
	// FixedHeaderSize is the length of the word and the shape.
	FixedHeaderSize = 10
	// MaxHeaderLen is the longest header that any bytes can claim to have.
	MaxHeaderLen = FixedHeaderSize + 255 + wideSize + deadlineSize + flagsSize

	wideSize     = 6
	deadlineSize = 6
	flagsSize    = 4

	tokenBits     = 53
	tokenShift    = 64 - tokenBits
	maxShortValue = 1<<11 - 1
	marksShift    = 11 // from a mark's bit to its place in the shape
)

// Options is a set of a header's optional fields, as bits of its shape.
type Options uint16

// The optional fields.
const (
	isWide Options = 1 << (11 + iota)
	HasDeadline
	hasFlags

	AllOptions = isWide | HasDeadline | hasFlags
)

// optionsLen has the length of each set of optional fields.
var optionsLen = [8]uint8{
	0, wideSize, deadlineSize, wideSize + deadlineSize,
	flagsSize, wideSize + flagsSize, deadlineSize + flagsSize, wideSize + deadlineSize + flagsSize,
}

// HeaderLen returns the length of a header, with its key.
func HeaderLen(keyLen int, options Options) int {
	return FixedHeaderSize + keyLen + int(optionsLen[options/isWide%8])
}

// Marks are what an item remembers of its use. The bits are written to disk.
type Marks uint8

const (
	// UsesMask selects a count of recent uses, for eviction.
	UsesMask Marks = 3
	// Fetched means that the item has been read since it was written.
	Fetched Marks = 1 << 2
	// Stale means that the item has been invalidated.
	Stale Marks = 1 << 3
	// Won means that a reader has won the right to refresh the item.
	Won Marks = 1 << 4

	// InUse are the marks that reads lead to, and that more reads do not change. They lie in the word.
	InUse = UsesMask | Fetched
	// RefreshMarks are the other marks. They lie in the shape.
	RefreshMarks = Stale | Won
)

// Used returns m with one more use counted.
func (m Marks) Used() Marks {
	if m&UsesMask != UsesMask {
		m++
	}
	return m
}

// A Header is all that is known of an item besides its key and its value.
type Header struct {
	Token    uint64
	Deadline clock.Deadline
	Size     int // of the value
	Flags    uint32
	Marks    Marks
}

// Options returns the optional fields that h cannot do without.
func (h *Header) Options() Options {
	var o Options
	if h.Size > maxShortValue || h.Token>>tokenBits != 0 {
		o |= isWide
	}
	if h.Deadline != clock.Never {
		o |= HasDeadline
	}
	if h.Flags != 0 {
		o |= hasFlags
	}
	return o
}

// Bytes is a page from the start of an item or a hole on.
type Bytes []byte

var le = binary.LittleEndian

// IsHole reports whether b starts with a hole. If so, only HoleLen may be used.
func (b Bytes) IsHole() bool { return b[0] == 0 }

// HoleLen returns the bytes that a hole takes in its page.
func (b Bytes) HoleLen() int { return int(le.Uint16(b[1:])) }

// MakeHole turns the item into a hole.
func (b Bytes) MakeHole(length int) {
	b[0] = 0
	le.PutUint16(b[1:], uint16(length))
}

func (b Bytes) shape() uint16 { return le.Uint16(b[8:FixedHeaderSize]) }

// Key returns the key, without copying it.
func (b Bytes) Key() []byte { return b[FixedHeaderSize : FixedHeaderSize+int(b[0])] }

// Options returns the optional fields for which the header has room.
func (b Bytes) Options() Options { return Options(b.shape()) & AllOptions }

// HeaderLen returns the offset of the value.
func (b Bytes) HeaderLen() int { return HeaderLen(int(b[0]), b.Options()) }

// Length returns the bytes that the item takes in its log.
func (b Bytes) Length() int { return b.HeaderLen() + b.ValueLen() }

// ValueLen returns the length of the whole value.
func (b Bytes) ValueLen() int {
	shape := b.shape()
	if Options(shape)&isWide != 0 {
		return int(le.Uint32(b[FixedHeaderSize+int(b[0]):]))
	}
	return int(shape & maxShortValue)
}

// Decode fills in h, and returns the page from the start of the value on.
func (b Bytes) Decode(h *Header) []byte {
	shape, word := b.shape(), le.Uint64(b)
	h.Token = word >> tokenShift
	h.Size = int(shape & maxShortValue)
	h.Marks = b.Marks()
	h.Deadline, h.Flags = clock.Never, 0
	rest, options := b[FixedHeaderSize+int(uint8(word)):], Options(shape)&AllOptions
	if options == 0 {
		return rest
	}
	if options&isWide != 0 {
		h.Size = int(le.Uint32(rest))
		h.Token |= uint64(le.Uint16(rest[4:])) << tokenBits
		rest = rest[wideSize:]
	}
	if options&HasDeadline != 0 {
		h.Deadline = clock.Deadline(le.Uint32(rest)) | clock.Deadline(le.Uint16(rest[4:]))<<32
		rest = rest[deadlineSize:]
	}
	if options&hasFlags != 0 {
		h.Flags = le.Uint32(rest)
		rest = rest[flagsSize:]
	}
	return rest
}

// Encode writes the header around the key. options must include h.Options().
func (b Bytes) Encode(keyLen int, h *Header, options Options) {
	le.PutUint16(b[8:FixedHeaderSize], uint16(h.Size&maxShortValue)|uint16(options)|uint16(h.Marks&RefreshMarks)<<marksShift)
	le.PutUint64(b, h.Token<<tokenShift|uint64(h.Marks&InUse)<<8|uint64(keyLen))
	if options == 0 {
		return
	}
	rest := b[FixedHeaderSize+keyLen:]
	if options&isWide != 0 {
		le.PutUint32(rest, uint32(h.Size))
		le.PutUint16(rest[4:], uint16(h.Token>>tokenBits))
		rest = rest[wideSize:]
	}
	if options&HasDeadline != 0 {
		le.PutUint32(rest, uint32(h.Deadline))
		le.PutUint16(rest[4:], uint16(h.Deadline>>32))
		rest = rest[deadlineSize:]
	}
	if options&hasFlags != 0 {
		le.PutUint32(rest, h.Flags)
	}
}

// Marks returns the marks alone.
func (b Bytes) Marks() Marks { return Marks(b[1])&InUse | Marks(b[9]>>(marksShift-8))&RefreshMarks }

// SetMarks changes the marks alone.
func (b Bytes) SetMarks(m Marks) {
	const shift = marksShift - 8
	b[9] = b[9]&^byte(RefreshMarks<<shift) | byte(m&RefreshMarks)<<shift
	b[1] = b[1]&^byte(InUse) | byte(m&InUse)
}
