// Package decimal reads and writes unsigned decimal numbers, which are much of a small
// request and its reply. It stands in for strconv, which takes several times as long,
// and allocates for each bad number.
package decimal

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// These words have the same value in each of their eight bytes.
const (
	ones    = 0x0101010101010101
	topBits = ones * 0x80
	zeros   = ones * '0'
)

// Parse reads one or more digits.
func Parse(text []byte) (n uint64, ok bool) {
	n, end := Scan(text, 0)
	return n, end > 0 && end == len(text)
}

// Scan reads the digits from text[start] on. It stops at the first byte that is not a digit,
// or that would make the number overflow.
func Scan(text []byte, start int) (n uint64, end int) {
	for end = start; uint(end) < uint(len(text)); end++ {
		digit := uint64(text[end] - '0')
		if digit > 9 || n >= math.MaxUint64/10 && (n > math.MaxUint64/10 || digit > math.MaxUint64%10) {
			break
		}
		n = n*10 + digit
	}
	return n, end
}

// ParseLong is like Parse, and faster for 8 to 16 digits, such as those of a token.
// It reads the first eight and the last eight, which may overlap.
func ParseLong(text []byte) (uint64, bool) {
	if len(text) < 8 || len(text) > 16 {
		return Parse(text)
	}
	first, last := binary.LittleEndian.Uint64(text)^zeros, binary.LittleEndian.Uint64(text[len(text)-8:])^zeros
	const overNine = ones * (0x80 - 10) // adding this sets the top bit of each byte above 9
	if (first|last|(first+overNine)|(last+overNine))&topBits != 0 {
		return 0, false
	}
	overlap := uint(16 - len(text))
	return joinDigits(first<<(8*overlap))*1e8 + joinDigits(last), true
}

// joinDigits undoes splitDigits. Each step joins every two lanes.
func joinDigits(lanes uint64) uint64 {
	lanes = (lanes*10 + lanes>>8) & 0x00ff00ff00ff00ff
	lanes = (lanes*100 + lanes>>16) & 0x0000ffff0000ffff
	return (lanes*10000 + lanes>>32) & 0xffffffff
}

// Append appends n. It may overwrite up to seven bytes of b's spare capacity after that.
func Append(b []byte, n uint64) []byte {
	if n < 10 {
		return append(b, byte('0'+n))
	}
	return appendDigits(b, n)
}

// appendDigits is the part of Append that is too long to inline.
func appendDigits(b []byte, n uint64) []byte {
	if n < 100 {
		return append(b, byte('0'+n/10), byte('0'+n%10))
	}
	high, low := n/1e8, n%1e8
	switch {
	case high == 0:
		return appendWithoutLeadingZeros(b, splitDigits(low))
	case high < 1e8:
		b = appendWithoutLeadingZeros(b, splitDigits(high))
	default:
		b = appendDigits(b, high)
	}
	return binary.LittleEndian.AppendUint64(b, splitDigits(low)|zeros)
}

func appendWithoutLeadingZeros(b []byte, digits uint64) []byte {
	leading := bits.TrailingZeros64(digits) / 8
	b = binary.LittleEndian.AppendUint64(b, (digits|zeros)>>(8*leading&63))
	return b[:len(b)-leading]
}

// splitDigits spreads n, which is below 10^8, into one digit to a byte, the first in the
// lowest. Each step splits every lane of the word in two, dividing by multiplication.
func splitDigits(n uint64) uint64 {
	lanes := n/10000 | n%10000<<32
	high := lanes * 10486 >> 20 & 0x0000007f0000007f // each lane / 100
	lanes = high | (lanes-high*100)<<16
	high = lanes * 103 >> 10 & 0x000f000f000f000f // each lane / 10
	return high | (lanes-high*10)<<8
}
