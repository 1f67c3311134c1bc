package keys

import (
	"math"
	"math/rand/v2"
)

// A Picker draws ranks from 0 to n-1: evenly, or with the odds of rank k in
// proportion to (k+1)^-s. The standard library's Zipf needs s above 1, and
// caches mostly see less.
type Picker struct {
	n         uint32
	s         float64
	low, high float64 // the areas under x^-s that draws fall between
	squeeze   float64 // a draw this close below its rank needs no test
}

// NewPicker returns a picker of n ranks with the exponent s. Zero is uniform.
func NewPicker(n int, s float64) Picker {
	p := Picker{n: uint32(n), s: s}
	p.low, p.high = p.area(1.5)-1, p.area(float64(n)+0.5)
	p.squeeze = 2 - p.inverseArea(p.area(2.5)-math.Pow(2, -s))
	return p
}

// Pick draws a rank by rejection-inversion. It draws from the continuous curve, and
// draws again if it hit the small part by which the curve exceeds a rank's odds.
func (p *Picker) Pick(random *rand.Rand) uint32 {
	if p.s == 0 {
		return random.Uint32N(p.n)
	}
	for {
		u := p.low + random.Float64()*(p.high-p.low)
		x := p.inverseArea(u)
		k := min(max(math.Round(x), 1), float64(p.n))
		if k-x <= p.squeeze || u >= p.area(k+0.5)-math.Pow(k, -p.s) {
			return uint32(k) - 1
		}
	}
}

// area is the integral of x^-s from 1 to x.
func (p *Picker) area(x float64) float64 {
	if p.s == 1 {
		return math.Log(x)
	}
	return math.Expm1((1-p.s)*math.Log(x)) / (1 - p.s)
}

// inverseArea is the inverse of area.
func (p *Picker) inverseArea(area float64) float64 {
	if p.s == 1 {
		return math.Exp(area)
	}
	return math.Exp(math.Log1p((1-p.s)*area) / (1 - p.s))
}
