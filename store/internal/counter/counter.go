// Package counter reads and writes the decimal values that incr and decr work on.
package counter

import (
	"bytes"

	"github.com/memcas/memcas/internal/decimal"
)

const (
	// MaxDigits is the length of the largest uint64.
	MaxDigits = 20

	// MaxLen is the length of the longest value, with its padding, that can be a counter.
	MaxLen = 1024

	spaces = " \t\n\v\f\r"
)

// Parse accepts what memcached does: spaces, a plus sign, digits, and then
// anything after a space or a zero byte. If strict, only spaces may follow the
// digits, so that counting never destroys text.
func Parse(text []byte, strict bool) (n uint64, ok bool) {
	n, ok = decimal.ParseLong(text)
	if ok {
		return n, true
	}
	text = bytes.TrimPrefix(bytes.TrimLeft(text, spaces), []byte("+"))
	after := bytes.TrimLeft(text, "0123456789")
	n, ok = decimal.Parse(text[:len(text)-len(after)])
	rest := bytes.TrimLeft(after, spaces)
	if len(rest) == 0 {
		return n, ok
	}
	separated := after[0] == 0 || len(rest) < len(after)
	return n, ok && separated && !strict
}
