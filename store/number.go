package store

import (
	"bytes"
	"math"
)

const (
	maxDigits = 20 // of a uint64

	// maxNumberLen bounds the value, padding and all, that can be a number.
	maxNumberLen = 1024

	spaces = " \t\n\v\f\r"
)

// number reads the present item's value as a counter.
func (r *run) number() (uint64, bool) {
	if r.head.size > maxNumberLen {
		return 0, false
	}
	text := r.value
	if r.head.size > len(text) {
		text = r.shard.appendValue(nil, r.item, r.head.size)
	}
	return parseNumber(text[:r.head.size], r.table.pinned)
}

// parseNumber accepts what memcached does: spaces, a plus sign, digits, and then
// anything after a space or a zero byte. If strict, only spaces may follow, so
// that counting never destroys text.
func parseNumber(text []byte, strict bool) (n uint64, ok bool) {
	if len(text) > 0 && text[0] < '0' {
		text = bytes.TrimPrefix(bytes.TrimLeft(text, spaces), []byte("+"))
	}
	for i, c := range text {
		digit := uint64(c - '0')
		if digit > 9 {
			rest := bytes.TrimLeft(text[i:], spaces)
			return n, i > 0 && (len(rest) == 0 || !strict && (c == 0 || len(rest) < len(text[i:])))
		}
		if n > math.MaxUint64/10 || n*10+digit < digit {
			return 0, false
		}
		n = n*10 + digit
	}
	return n, len(text) > 0
}
