package protocol

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"
)

// The parsers here stand in for strconv's, which want a string, take several
// times as long, and allocate an error for each bad number that a client sends.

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
	if i := bytes.IndexByte(line, ' '); i >= 0 {
		return line[:i], line[i:]
	}
	return line, nil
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

// unsigned parses decimal digits. As in memcached, no digits at all are zero.
func unsigned(word []byte) (n uint64, ok bool) {
	for _, b := range word {
		digit := uint64(b - '0')
		high, low := bits.Mul64(n, 10)
		n = low + digit
		if digit > 9 || high != 0 || n < low {
			return 0, false
		}
	}
	return n, true
}

// unsigned32 parses a number that must fit 32 bits.
func unsigned32(word []byte) (uint32, bool) {
	n, ok := unsigned(word)
	return uint32(n), ok && n <= math.MaxUint32
}

// signed parses decimal digits after an optional minus.
func signed(word []byte) (int64, bool) {
	if len(word) > 0 && word[0] == '-' {
		n, ok := unsigned(word[1:])
		return -int64(n), ok && n <= math.MaxInt64
	}
	n, ok := unsigned(word)
	return int64(n), ok && n <= math.MaxInt64
}

// valueLength parses the length of a value, which with its line end must fit an int32.
func valueLength(word []byte) (int, bool) {
	n, ok := unsigned(word)
	return int(n), ok && len(word) > 0 && n <= uint64(math.MaxInt32-len(crlf))
}

// appendNumber appends n in decimal. Most flags and lengths take the short way.
func appendNumber(b []byte, n uint64) []byte {
	switch {
	case n < 10:
		return append(b, byte('0'+n))
	case n < 100:
		return append(b, byte('0'+n/10), byte('0'+n%10))
	}
	return strconv.AppendUint(b, n, 10)
}
