// Package keys makes the keys and values of a load, and picks among the keys.
package keys

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
)

// An ID numbers one of a run's keys.
type ID uint32

// IDLen is how many bytes of a key tell it from the run's other keys.
const IDLen = 8

// A Space names a run's keys. The names are new in each run, so that runs can
// share a server and still trust their counts.
type Space struct {
	template  []byte // the prefix, and padding up to the key's length
	prefixLen int
	salt      uint64
}

// NewSpace returns a space whose keys have the given prefix and length.
func NewSpace(prefix string, length int) Space {
	template := bytes.Repeat([]byte{'.'}, length)
	prefixLen := copy(template, prefix)
	return Space{template: template, prefixLen: prefixLen, salt: rand.Uint64()}
}

// Key returns the name of id. It reuses buf, which must be nil or an earlier name.
func (s *Space) Key(buf []byte, id ID) []byte {
	if buf == nil {
		buf = bytes.Clone(s.template)
	}
	// An odd factor maps ids to digits one to one, and puts neighbours far apart.
	unique := (uint32(id) + uint32(s.salt)) * 0x9e3779b1
	var digits [2 * IDLen]byte
	binary.LittleEndian.PutUint64(digits[:], toLetters(unique))
	binary.LittleEndian.PutUint64(digits[IDLen:], toLetters(unique*0x85ebca6b^uint32(s.salt>>32)))
	copy(buf[s.prefixLen:], digits[:])
	return buf
}

// toLetters turns each four bits of n into a letter from a to p. It runs for every
// request, and is much cheaper than hexadecimal.
func toLetters(n uint32) uint64 {
	const lowHalves, letters = 0x0f0f0f0f0f0f0f0f, 0x6161616161616161
	return (uint64(n)|uint64(n>>4)<<32)&lowHalves + letters
}

// Hash hashes a number well enough to pick a size or an offset.
func Hash(n uint64) uint64 { return (n + 1) * 0x9e3779b97f4a7c15 >> 32 }

// distinctValues is the number of different values of one size. It is small enough that
// they stay in the processor's cache.
const distinctValues = 1 << 13

// Values holds every value of a run. Each is a slice of the same random bytes,
// whose start follows from the key and the size. So making one costs nothing, and
// another key's value or a shortened one is noticed without a record of the writes.
type Values []byte

// NewValues returns values of up to maxSize bytes.
func NewValues(maxSize int) Values {
	v := make(Values, distinctValues+maxSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(v) // It never fails.
	return v
}

// Of returns the value of id that has the given size.
func (v Values) Of(id ID, size int) []byte {
	return v[Hash(uint64(id)<<20^uint64(size))%distinctValues:][:size]
}

// Matches reports whether value is a value of id.
func (v Values) Matches(id ID, value []byte) bool {
	return len(value) <= len(v)-distinctValues && bytes.Equal(value, v.Of(id, len(value)))
}
