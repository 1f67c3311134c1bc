package bench

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
)

// An id numbers one of a run's keys.
type id uint32

// idDigits is how many bytes of a key tell it from the run's other keys.
const idDigits = 8

// A keyspace names a run's keys. The names are new in each run, so that runs
// can share a server and still trust their counts.
type keyspace struct {
	blank     []byte // the prefix, and padding up to the key's length
	prefixLen int
	salt      uint64
}

func newKeyspace(l *Load) keyspace {
	blank := bytes.Repeat([]byte{'.'}, l.KeyLen)
	return keyspace{blank: blank, prefixLen: copy(blank, l.fullPrefix()), salt: rand.Uint64()}
}

// key returns the name of i. It uses buf, if that is an earlier name.
func (k *keyspace) key(buf []byte, i id) []byte {
	if buf == nil {
		buf = bytes.Clone(k.blank)
	}
	// An odd factor maps ids to digits one to one, and scatters neighbours.
	unique := (uint32(i) + uint32(k.salt)) * 0x9e3779b1
	var digits [2 * idDigits]byte
	binary.LittleEndian.PutUint64(digits[:], spell(unique))
	binary.LittleEndian.PutUint64(digits[idDigits:], spell(unique*0x85ebca6b^uint32(k.salt>>32)))
	copy(buf[k.prefixLen:], digits[:])
	return buf
}

// spell turns each four bits of n into a letter from a to p. It runs for every
// request, and costs a fraction of hexadecimal.
func spell(n uint32) uint64 {
	const lowHalves, letters = 0x0f0f0f0f0f0f0f0f, 0x6161616161616161
	return (uint64(n)|uint64(n>>4)<<32)&lowHalves + letters
}

// scatter hashes a number well enough to pick a size or an offset.
func scatter(n uint64) uint64 { return (n + 1) * 0x9e3779b97f4a7c15 >> 32 }

// noiseSpan is how many values of one size differ. It is small enough to stay
// in the processor's cache.
const noiseSpan = 1 << 13

// noise holds every value of a run. Each is a slice whose start follows from
// the key and the size, so making one costs nothing, and another key's value or
// a shortened one is noticed without remembering what was stored.
type noise []byte

func newNoise(maxSize int) noise {
	n := make(noise, noiseSpan+maxSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(n) // never fails
	return n
}

func (n noise) value(i id, size int) []byte {
	return n[scatter(uint64(i)<<20^uint64(size))%noiseSpan:][:size]
}

// check accepts any value of i whose size is within sizes.
func (n noise) check(key []byte, i id, value []byte, sizes Range[int]) error {
	if size := len(value); size < sizes.Min || size > sizes.Max || !bytes.Equal(value, n.value(i, size)) {
		return wrong("key %s holds %d bytes that were never stored there", key, size)
	}
	return nil
}

// A picker draws ranks from 0 to n-1: evenly, or with the odds of rank k in
// proportion to (k+1)^-s. The standard library's Zipf needs s above 1, and
// caches mostly see less.
type picker struct {
	n         uint32
	s         float64
	low, high float64 // the areas under x^-s that draws fall between
	sure      float64 // a draw this close below its rank needs no test
}

func newPicker(n int, s float64) picker {
	p := picker{n: uint32(n), s: s}
	p.low, p.high = p.area(1.5)-1, p.area(float64(n)+0.5)
	p.sure = 2 - p.edge(p.area(2.5)-math.Pow(2, -s))
	return p
}

// pick uses rejection-inversion: it draws from the continuous curve, and drops
// the sliver by which the curve overshoots each rank's odds.
func (p *picker) pick(random *rand.Rand) uint32 {
	if p.s == 0 {
		return random.Uint32N(p.n)
	}
	for {
		u := p.low + random.Float64()*(p.high-p.low)
		x := p.edge(u)
		k := min(max(math.Round(x), 1), float64(p.n))
		if k-x <= p.sure || u >= p.area(k+0.5)-math.Pow(k, -p.s) {
			return uint32(k) - 1
		}
	}
}

// area is the integral of x^-s from 1 to x.
func (p *picker) area(x float64) float64 {
	if p.s == 1 {
		return math.Log(x)
	}
	return math.Expm1((1-p.s)*math.Log(x)) / (1 - p.s)
}

// edge is the inverse of area.
func (p *picker) edge(area float64) float64 {
	if p.s == 1 {
		return math.Exp(area)
	}
	return math.Exp(math.Log1p((1-p.s)*area) / (1 - p.s))
}
