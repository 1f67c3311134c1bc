package protocol

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/memcas/memcas/internal/decimal"
)

// This file cuts the lines of the text and meta protocols into words and numbers.
//
// A line is read in one pass, before its end is known. So the input may go on after the line,
// or stop before its end. The functions whose names end in At read the word that starts at
// in[at], and return where the next one starts. At the end of the line they stay there, and
// read empty words.

// endsWord reports whether a word cannot go on at in[at]: that is a space, the line's ending,
// or the end of the input.
func endsWord(in []byte, at int) bool {
	return uint(at) >= uint(len(in)) || in[at] <= ' ' && (in[at] == ' ' || in[at] == '\n' || hasCRLF(in, at))
}

func hasCRLF(in []byte, at int) bool { return at+1 < len(in) && in[at] == '\r' && in[at+1] == '\n' }

func endOfWord(in []byte, at int) int {
	for !endsWord(in, at) {
		at++
	}
	return at
}

func skipSpaces(in []byte, at int) int {
	for uint(at) < uint(len(in)) && in[at] == ' ' {
		at++
	}
	return at
}

// skipSign returns the index after in[at] if that is sign, or else at.
func skipSign(in []byte, at int, sign byte) int {
	if uint(at) < uint(len(in)) && in[at] == sign {
		return at + 1
	}
	return at
}

// wordAt reads a word of any length.
func wordAt(in []byte, at int) (word []byte, next int) {
	end := endOfWord(in, skipPrintable(in, at))
	return in[at:end], skipSpaces(in, end)
}

// skipPrintable gives endOfWord a start in a long word. It looks at eight bytes at a time, and
// stops at a space or a control character, or when fewer than eight bytes are left.
func skipPrintable(in []byte, at int) int {
	const ones = 0x0101010101010101
	for ; at <= len(in)-8; at += 8 {
		x := binary.LittleEndian.Uint64(in[at : at+8 : at+8])
		if found := (x - ones*(' '+1)) &^ x & (ones * 0x80); found != 0 {
			return at + bits.TrailingZeros64(found)/8
		}
	}
	return at
}

// numberAt reads a number that must not be above limit.
func numberAt(in []byte, at int, limit uint64) (n uint64, next int, ok bool) {
	n, end := decimal.Scan(in, at)
	next = skipSpaces(in, end)
	if next == end && !endsWord(in, end) { // the word goes on after its digits
		return 0, skipSpaces(in, endOfWord(in, end)), false
	}
	return n, next, end > at && n <= limit
}

// signedAt reads a number that may have a minus before it.
func signedAt(in []byte, at int) (n int64, next int, ok bool) {
	digitsAt := skipSign(in, at, '-')
	magnitude, next, ok := numberAt(in, digitsAt, math.MaxInt64)
	if digitsAt > at {
		return -int64(magnitude), next, ok
	}
	return int64(magnitude), next, ok
}

// lastWord returns the last word of line.
func lastWord(line []byte) []byte {
	line = bytes.TrimRight(line, " ")
	return line[bytes.LastIndexByte(line, ' ')+1:]
}

// unsigned32 parses a number that must fit 32 bits.
func unsigned32(word []byte) (uint32, bool) {
	n, ok := decimal.Parse(word)
	return uint32(n), ok && n <= math.MaxUint32
}

// signed is signedAt for a single word.
func signed(word []byte) (int64, bool) {
	n, _, ok := signedAt(word, 0)
	return n, ok
}

// maxValueLength is the longest value that a request may announce. With its line end it fits an int32.
const maxValueLength = math.MaxInt32 - len(crlf)

// lengthAt reads the length of a value.
func lengthAt(in []byte, at int) (length, next int, ok bool) {
	n, next, ok := numberAt(in, at, uint64(maxValueLength))
	return int(n), next, ok
}
