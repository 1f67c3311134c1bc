package monitor

import (
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// The upper bounds of the buckets double from firstBound, up to 67 seconds.
	firstBound = 8 * time.Microsecond
	buckets    = 24

	stripes = 64
)

// Bounds returns the upper bounds of a histogram's buckets, in seconds.
func Bounds() []float64 {
	bounds := make([]float64, buckets)
	for i := range bounds {
		bounds[i] = float64((firstBound << i).Microseconds()) / 1e6
	}
	return bounds
}

// A Histogram counts times. Unlike Prometheus's own, it takes a whole batch in one
// call, and it has stripes, so that cores do not write to the same cache line.
// The zero value is ready to use.
type Histogram struct {
	stripes [stripes]Stripe
	given   atomic.Uint32
}

// A Stripe is a part of a [Histogram]. It is safe for concurrent use, and fastest without.
type Stripe struct {
	microseconds atomic.Uint64              // the sum; nanoseconds would overflow within months
	counts       [buckets + 1]atomic.Uint64 // the last is for times above every bound
	_            [48]byte                   // to a multiple of a cache line
}

// Stripe returns each of the stripes in turn.
func (h *Histogram) Stripe() *Stripe { return &h.stripes[h.given.Add(1)%stripes] }

// Add counts n events that each took the given time.
func (s *Stripe) Add(took time.Duration, n int) {
	nanoseconds := uint64(max(took, 1))
	bucket := min(bits.Len64((nanoseconds-1)/uint64(firstBound)), buckets)
	s.counts[bucket].Add(uint64(n))
	s.microseconds.Add((nanoseconds*uint64(n) + 500) / 1000)
}

// Read returns the number of events, the sum of their times in seconds, and for
// each of the [Bounds] the number of events that took no longer.
func (h *Histogram) Read() (count uint64, sum float64, atMost map[float64]uint64) {
	atMost = make(map[float64]uint64, buckets)
	bounds := Bounds()
	for bucket := range buckets + 1 {
		for i := range h.stripes {
			count += h.stripes[i].counts[bucket].Load()
		}
		if bucket < buckets {
			atMost[bounds[bucket]] = count
		}
	}
	for i := range h.stripes {
		sum += float64(h.stripes[i].microseconds.Load()) / 1e6
	}
	return count, sum, atMost
}
