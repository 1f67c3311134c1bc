// Package counter reads and writes the decimal values that incr and decr work on.
package counter

import (
	"bytes"
	"math"

	"github.com/memcas/memcas/internal/decimal"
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
	if len(text) == 0 || len(text) >= MaxDigits || text[0] == '0' {
		return 0, false
	}
	return decimal.ParseLong(text)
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

// Overwrite changes text, from which ParseCanonical has read old, to n. If n has another
// length, it returns false and changes nothing. It writes only the digits that differ,
// which for most steps of a counter is the last one.
func Overwrite(text []byte, old, n uint64) bool {
	if n < powersOfTen[len(text)-1] || n >= powersOfTen[len(text)] {
		return false
	}
	for i := len(text) - 1; n != old; i-- {
		text[i] = byte('0' + n%10)
		old, n = old/10, n/10
	}
	return true
}

var powersOfTen = [MaxDigits]uint64{
	1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19,
}
