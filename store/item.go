package store

import "encoding/binary"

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
// A removed item becomes a hole: a zero byte, then the hole's length in two.
type item struct {
	mem  []byte // from the header to the end of its page
	addr address
}

const (
	fixedHeaderSize = 10
	wideSize        = 6
	deadlineSize    = 6
	flagsSize       = 4
	maxHeaderLen    = fixedHeaderSize + 255 + wideSize + deadlineSize + flagsSize

	tokenBits  = 53
	tokenShift = 64 - tokenBits

	maxShortValue = 1<<11 - 1
	isWide        = 1 << 11
	hasDeadline   = 1 << 12
	hasFlags      = 1 << 13
	optionsMask   = isWide | hasDeadline | hasFlags
	marksShift    = 11 // from a mark's bit to its place in the shape
)

// marks are what an item remembers of its use. The bits are written to disk.
type marks uint8

const (
	usesMask    marks = 3 // a count of recent uses, for eviction
	markFetched marks = 1 << 2
	markStale   marks = 1 << 3
	markWon     marks = 1 << 4

	wordMarks  = usesMask | markFetched
	shapeMarks = markStale | markWon

	// inUse are the marks that reads lead to, and that more reads do not change:
	// fetched, and with the most uses.
	inUse = wordMarks
)

// used returns m with one more use counted.
func (m marks) used() marks {
	if m&usesMask != usesMask {
		m++
	}
	return m
}

func (m marks) state() State {
	var s State
	if m&markFetched != 0 {
		s |= Fetched
	}
	if m&markStale != 0 {
		s |= Stale
	}
	if m&markWon != 0 {
		s |= Taken
	}
	return s
}

// An itemHeader is all that is known of an item besides its key and its value.
type itemHeader struct {
	token    uint64
	deadline deadline
	size     int // of the value
	flags    uint32
	marks    marks
}

// options returns the optional fields that h cannot do without.
func (h *itemHeader) options() uint16 {
	var o uint16
	if h.size > maxShortValue || h.token>>tokenBits != 0 {
		o |= isWide
	}
	if h.deadline != never {
		o |= hasDeadline
	}
	if h.flags != 0 {
		o |= hasFlags
	}
	return o
}

// optionsLen has the length of each set of optional fields.
var optionsLen = [8]uint8{
	0, wideSize, deadlineSize, wideSize + deadlineSize,
	flagsSize, wideSize + flagsSize, deadlineSize + flagsSize, wideSize + deadlineSize + flagsSize,
}

func headerLen(keyLen int, options uint16) int {
	return fixedHeaderSize + keyLen + int(optionsLen[options/isWide%8])
}

var le = binary.LittleEndian

func (it item) found() bool     { return it.addr != 0 }
func (it item) isHole() bool    { return it.mem[0] == 0 }
func (it item) holeLen() int    { return int(le.Uint16(it.mem[1:])) }
func (it item) key() []byte     { return it.mem[fixedHeaderSize : fixedHeaderSize+int(it.mem[0])] }
func (it item) shape() uint16   { return le.Uint16(it.mem[8:fixedHeaderSize]) }
func (it item) options() uint16 { return it.shape() & optionsMask }
func (it item) headerLen() int  { return headerLen(int(it.mem[0]), it.options()) }

func (it item) makeHole(length int) {
	it.mem[0] = 0
	le.PutUint16(it.mem[1:], uint16(length))
}

// length returns the bytes that the item takes in its log.
func (it item) length() int { return it.headerLen() + it.valueLen() }

func (it item) valueLen() int {
	shape := it.shape()
	if shape&isWide != 0 {
		return int(le.Uint32(it.mem[fixedHeaderSize+int(it.mem[0]):]))
	}
	return int(shape & maxShortValue)
}

// decode fills in h, and returns the page from the start of the value on.
func (it item) decode(h *itemHeader) []byte {
	shape, word := it.shape(), le.Uint64(it.mem)
	h.token = word >> tokenShift
	h.size = int(shape & maxShortValue)
	h.marks = it.marks()
	h.deadline, h.flags = never, 0
	rest := it.mem[fixedHeaderSize+int(uint8(word)):]
	if shape&optionsMask == 0 {
		return rest
	}
	if shape&isWide != 0 {
		h.size = int(le.Uint32(rest))
		h.token |= uint64(le.Uint16(rest[4:])) << tokenBits
		rest = rest[wideSize:]
	}
	if shape&hasDeadline != 0 {
		h.deadline = deadline(le.Uint32(rest)) | deadline(le.Uint16(rest[4:]))<<32
		rest = rest[deadlineSize:]
	}
	if shape&hasFlags != 0 {
		h.flags = le.Uint32(rest)
		rest = rest[flagsSize:]
	}
	return rest
}

// encode writes the header around the key. options must include h.options().
func (it item) encode(keyLen int, h *itemHeader, options uint16) {
	le.PutUint16(it.mem[8:fixedHeaderSize], uint16(h.size&maxShortValue)|options|uint16(h.marks&shapeMarks)<<marksShift)
	le.PutUint64(it.mem, h.token<<tokenShift|uint64(h.marks&wordMarks)<<8|uint64(keyLen))
	if options == 0 {
		return
	}
	rest := it.mem[fixedHeaderSize+keyLen:]
	if options&isWide != 0 {
		le.PutUint32(rest, uint32(h.size))
		le.PutUint16(rest[4:], uint16(h.token>>tokenBits))
		rest = rest[wideSize:]
	}
	if options&hasDeadline != 0 {
		le.PutUint32(rest, uint32(h.deadline))
		le.PutUint16(rest[4:], uint16(h.deadline>>32))
		rest = rest[deadlineSize:]
	}
	if options&hasFlags != 0 {
		le.PutUint32(rest, h.flags)
	}
}

func (it item) marks() marks {
	return marks(it.mem[1])&wordMarks | marks(it.mem[9]>>(marksShift-8))&shapeMarks
}

func (it item) setMarks(m marks) {
	const shift = marksShift - 8
	it.mem[9] = it.mem[9]&^byte(shapeMarks<<shift) | byte(m&shapeMarks)<<shift
	it.mem[1] = it.mem[1]&^byte(wordMarks) | byte(m&wordMarks)
}
