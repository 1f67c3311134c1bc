// Package counter reads and writes the decimal values that incr and decr work on.
package counter

import (
	"bytes"
	"math"
	"strconv"
)

const (
	// MaxDigits is the length of the largest uint64.
	MaxDigits = 20

	// MaxLen is the length of the longest value, with its padding, that can be a counter.
	MaxLen = 1024

	spaces = " \t\n\v\f\r"
)

// ParseCanonical is the fast way to read a counter. It accepts only digits, with no
// leading zero, and too few to overflow.
func ParseCanonical(text []byte) (n uint64, ok bool) {
	for _, c := range text {
		digit := c - '0'
		if digit > 9 {
			return 0, false
		}
		n = n*10 + uint64(digit)
	}
	return n, len(text) > 0 && len(text) < MaxDigits && text[0] != '0'
}

// Parse accepts what memcached does: spaces, a plus sign, digits, and then
// anything after a space or a zero byte. If strict, only spaces may follow the
// digits, so that counting never destroys text.
func Parse(text []byte, strict bool) (n uint64, ok bool) {
	if len(text) > 0 && text[0] < '0' {
		text = bytes.TrimPrefix(bytes.TrimLeft(text, spaces), []byte("+"))
	}
	for i, c := range text {
		digit := uint64(c - '0')
		if digit > 9 {
			rest := bytes.TrimLeft(text[i:], spaces)
			separated := c == 0 || len(rest) < len(text[i:])
			return n, i > 0 && (len(rest) == 0 || separated && !strict)
		}
		if n > math.MaxUint64/10 || n*10+digit < digit {
			return 0, false
		}
		n = n*10 + digit
	}
	return n, len(text) > 0
}

// Format writes n to buf. Most steps of a counter change only its last digit, so
// Format starts from oldText where it can. oldText is empty, or is the text from
// which ParseCanonical read old.
func Format(buf *[MaxDigits]byte, n, old uint64, oldText []byte) []byte {
	if len(oldText) == 0 || n/10 != old/10 {
		return strconv.AppendUint(buf[:0], n, 10)
	}
	last := copy(buf[:], oldText) - 1
	buf[last] = byte('0' + n%10)
	return buf[:last+1]
}
