package protocol

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/memcas/memcas/internal/decimal"
)

// This file cuts the lines of the text and meta protocols into words and numbers.

// cutWord returns the first word of line, and what follows it.
func cutWord(line []byte) (word, rest []byte) {
	line = skipSpaces(line)
	for i, b := range line {
		if b == ' ' {
			return line[:i], line[i:]
		}
	}
	return line, nil
}

// cutKey is cutWord for a word that is likely to be long.
func cutKey(line []byte) (key, rest []byte) {
	line = skipSpaces(line)
	end := keyEnd(line, 0)
	return line[:end], line[end:]
}

// keyEnd returns the index of the first space in line from start on, or len(line).
func keyEnd(line []byte, start int) int {
	end := indexControlOrSpace(line, start)
	for end < len(line) && line[end] != ' ' {
		end++
	}
	return end
}

// indexControlOrSpace returns the index of the first space or control character in line
// from start on, or len(line). It looks at eight bytes at a time, which for a key is
// done before bytes.IndexByte has started.
func indexControlOrSpace(line []byte, start int) int {
	const ones = 0x0101010101010101
	i := start
	for ; i <= len(line)-8; i += 8 {
		x := binary.LittleEndian.Uint64(line[i : i+8 : i+8])
		if found := (x - ones*(' '+1)) &^ x & (ones * 0x80); found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(line) && line[i] > ' ' {
		i++
	}
	return i
}

func skipSpaces(line []byte) []byte {
	for len(line) > 0 && line[0] == ' ' {
		line = line[1:]
	}
	return line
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

// signed parses decimal digits after an optional minus.
func signed(word []byte) (int64, bool) {
	if len(word) > 0 && word[0] == '-' {
		n, ok := decimal.Parse(word[1:])
		return -int64(n), ok && n <= math.MaxInt64
	}
	n, ok := decimal.Parse(word)
	return int64(n), ok && n <= math.MaxInt64
}

// maxValueLength is the longest value that a request may announce. With its line end it fits an int32.
const maxValueLength = math.MaxInt32 - len(crlf)

// valueLength parses the length of a value.
func valueLength(word []byte) (int, bool) {
	n, ok := decimal.Parse(word)
	return int(n), ok && n <= uint64(maxValueLength)
}
