package store

import (
	"bytes"
	"math"
	"strconv"
)

const (
	maxDigits = 20 // of a uint64

	// maxNumberLen bounds the value, padding and all, that can be a number.
	maxNumberLen = 1024

	spaces = " \t\n\v\f\r"
)

// number reads the present item's value as a counter. If that is written just as
// the store would write it, it also returns the digits.
func (r *run) number() (n uint64, digits []byte, ok bool) {
	if r.head.size > maxNumberLen {
		return 0, nil, false
	}
	text := r.value
	if r.head.size > len(text) {
		text = r.shard.appendValue(nil, r.item, r.head.size)
	}
	text = text[:r.head.size]
	if n, ok = parsePlain(text); ok {
		return n, text, true
	}
	n, ok = parseNumber(text, r.table.pinned)
	return n, nil, ok
}

// parsePlain accepts digits only, with no leading zero, and too few to overflow.
func parsePlain(text []byte) (n uint64, ok bool) {
	for _, c := range text {
		if c -= '0'; c > 9 {
			return 0, false
		}
		n = n*10 + uint64(c)
	}
	return n, len(text) > 0 && len(text) < maxDigits && text[0] != '0'
}

// formatNumber writes n to buf. Most steps of a counter change only its last
// digit, so it starts from the digits of the old value where it can.
func formatNumber(buf *[maxDigits]byte, n, old uint64, oldDigits []byte) []byte {
	if len(oldDigits) == 0 || n/10 != old/10 {
		return strconv.AppendUint(buf[:0], n, 10)
	}
	last := copy(buf[:], oldDigits) - 1
	buf[last] = byte('0' + n%10)
	return buf[:last+1]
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
