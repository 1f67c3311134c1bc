package protocol

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
)

// Numbers are much of a small request and its reply. These functions stand in for
// strconv's, which take several times as long and allocate for each bad number.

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

// cutKey is cutWord for a word that is likely to be long. It looks at eight bytes
// at a time, which for a key is done before bytes.IndexByte has started.
func cutKey(line []byte) (key, rest []byte) {
	const ones = 0x0101010101010101
	line = skipSpaces(line)
	i := 0
	for ; i+8 <= len(line); i += 8 {
		x := binary.LittleEndian.Uint64(line[i:i+8]) ^ ones*' '
		if spaces := (x - ones) &^ x & (ones << 7); spaces != 0 {
			i += bits.TrailingZeros64(spaces) / 8
			return line[:i], line[i:]
		}
	}
	for i < len(line) && line[i] != ' ' {
		i++
	}
	return line[:i], line[i:]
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

// unsigned parses one or more decimal digits.
func unsigned(word []byte) (n uint64, ok bool) {
	for _, b := range word {
		digit := uint64(b - '0')
		if digit > 9 || n > math.MaxUint64/10 {
			return 0, false
		}
		n = n*10 + digit
		if n < digit {
			return 0, false
		}
	}
	return n, len(word) > 0
}

// parseToken is unsigned for a word that is likely to be a token, of about 15
// digits. It reads the first eight and the last eight, which may overlap.
func parseToken(word []byte) (uint64, bool) {
	if len(word) <= 8 || len(word) > 16 {
		return unsigned(word)
	}
	first, last := binary.LittleEndian.Uint64(word)^zeros, binary.LittleEndian.Uint64(word[len(word)-8:])^zeros
	const overNine, topBits = 0x7676767676767676, 0x8080808080808080
	if (first|last|(first+overNine)|(last+overNine))&topBits != 0 {
		return 0, false
	}
	return joinDigits(first<<(8*(16-len(word))&63))*1e8 + joinDigits(last), true
}

// joinDigits undoes eightDigits. Each step joins every two lanes.
func joinDigits(lanes uint64) uint64 {
	lanes = (lanes*10 + lanes>>8) & 0x00ff00ff00ff00ff
	lanes = (lanes*100 + lanes>>16) & 0x0000ffff0000ffff
	return (lanes*10000 + lanes>>32) & 0xffffffff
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
	return int(n), ok && n <= uint64(math.MaxInt32-len(crlf))
}

// zeros is eight times the digit 0.
const zeros = 0x3030303030303030

// appendNumber appends n in decimal, eight digits at a time. It may scribble on
// up to seven bytes of b's spare capacity.
func appendNumber(b []byte, n uint64) []byte {
	if n < 10 {
		return append(b, byte('0'+n))
	}
	return appendDigits(b, n)
}

// appendDigits is the part of appendNumber that is too long to inline.
func appendDigits(b []byte, n uint64) []byte {
	switch {
	case n < 100:
		return append(b, byte('0'+n/10), byte('0'+n%10))
	case n >= 1e8:
		return binary.LittleEndian.AppendUint64(appendNumber(b, n/1e8), eightDigits(n%1e8)|zeros)
	}
	digits := eightDigits(n)
	leading := bits.TrailingZeros64(digits) / 8
	b = binary.LittleEndian.AppendUint64(b, (digits|zeros)>>(8*leading&63))
	return b[:len(b)-leading]
}

// eightDigits spreads n, which is below 10^8, into one digit to a byte, the first
// in the lowest. Each step splits every lane in two, dividing by multiplication.
func eightDigits(n uint64) uint64 {
	lanes := n/10000 | n%10000<<32
	high := lanes * 10486 >> 20 & 0x0000007f0000007f // each lane / 100
	lanes = high | (lanes-high*100)<<16
	high = lanes * 103 >> 10 & 0x000f000f000f000f // each lane / 10
	return high | (lanes-high*10)<<8
}
