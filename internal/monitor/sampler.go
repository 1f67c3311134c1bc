// Package monitor keeps what a server knows about its recent requests: the busiest
// keys, counts by prefix, slow requests and histograms of times. Each part has a
// fixed limit on its memory. Nothing here reads a clock; callers pass the time.
package monitor

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// window is how far back a sampler looks.
	window = 5 * time.Second
	// maxSamples holds a whole window. If a burst overfills it, the window is shorter.
	maxSamples = 8192
	// usualKeyLen is the room for a key that a slot starts with. It grows once for a longer one.
	usualKeyLen = 48

	// The stride is chosen anew after each period, so that the next one takes
	// between samplesPerPeriod and twice as many samples.
	period           = 250 * time.Millisecond
	samplesPerPeriod = 128
	// After each burstSamples within one period, the stride grows at once.
	burstSamples = 3 * samplesPerPeriod

	// topKeys is how many of the window's keys are listed.
	topKeys = 20
	// A key with one part in risingShare of the last risingWindow is listed too.
	// Otherwise heavy traffic that has just ended could hide it.
	risingWindow = 1500 * time.Millisecond
	risingShare  = 40
	// minSamples keeps out the keys that were sampled by mere chance.
	minSamples = 3
)

// A Sampler finds the keys with the largest share of some amount, such as requests
// or bytes. Its caller samples one unit of the amount in each stride. The stride
// follows the traffic: it is 1 while there is little, and it grows so that heavy
// traffic gives about the same number of samples. The zero value is ready to use.
type Sampler struct {
	// Every batch reads these, so they have a cache line that is seldom written.
	_         [64]byte
	shift     atomic.Uint32 // the stride is 1<<shift
	periodEnd atomic.Int64
	_         [64]byte

	mu      sync.Mutex // guards the fields below
	samples []sample   // a ring; it grows up to maxSamples
	keyRoom []byte     // for the keys of the slots that are not used yet
	next    int        // the slot of the next sample
	taken   int        // the number of samples in this period
	amount  uint64     // the sum of their weights
}

type sample struct {
	key    []byte
	at     time.Duration
	weight uint64
	exact  bool
}

// currentStride returns the distance between two samples, which is a power of two.
func (s *Sampler) currentStride(now time.Duration) uint64 {
	if int64(now) >= s.periodEnd.Load() {
		s.beginPeriod(now)
	}
	return 1 << (s.shift.Load() & 63)
}

func (s *Sampler) beginPeriod(now time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	late := now - time.Duration(s.periodEnd.Load())
	if late < 0 { // another goroutine came first
		return
	}
	perPeriod := s.amount / uint64(1+late/period)
	s.shift.Store(uint32(bits.Len64(perPeriod / (2 * samplesPerPeriod))))
	s.periodEnd.Store(int64(now + period))
	s.taken, s.amount = 0, 0
}

// Add records a sample that stands for weight units. It is exact if it was certain
// to be taken. Add copies the key.
func (s *Sampler) Add(now time.Duration, key []byte, weight uint64, exact bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.samples == nil {
		s.samples, s.keyRoom = make([]sample, 0, maxSamples), make([]byte, maxSamples*usualKeyLen)
	}
	if s.next == len(s.samples) {
		s.samples = append(s.samples, sample{key: s.keyRoom[:0:usualKeyLen]})
		s.keyRoom = s.keyRoom[usualKeyLen:]
	}
	slot := &s.samples[s.next]
	*slot = sample{append(slot.key[:0], key...), now, weight, exact}
	s.next = (s.next + 1) % maxSamples
	s.taken++
	s.amount += weight
	if s.taken%burstSamples == 0 {
		s.shift.Store(uint32(bits.Len64(s.amount / samplesPerPeriod)))
	}
}

// A Key is one key's estimated part of the traffic.
type Key struct {
	Name      string
	PerSecond float64
	Percent   float64 // of the traffic of all keys
}

// A tally sums up the samples of one key, or of all.
type tally struct {
	name           string
	amount, rising uint64 // in window, and in risingWindow
	samples        int
	exact          bool
}

func (t *tally) add(s *sample, now time.Duration) {
	t.amount += s.weight
	t.samples++
	t.exact = t.exact || s.exact
	if now-s.at <= risingWindow {
		t.rising += s.weight
	}
}

// Top returns the busiest keys among those that are visible, the busiest first.
func (s *Sampler) Top(now time.Duration, visible func(key string) bool) []Key {
	tallies, all, span := s.sumUp(now)
	tallies = slices.DeleteFunc(tallies, func(t tally) bool {
		return !t.exact && t.samples < minSamples || !visible(t.name)
	})
	slices.SortFunc(tallies, func(a, b tally) int {
		return cmp.Or(cmp.Compare(b.amount, a.amount), cmp.Compare(a.name, b.name))
	})
	var top []Key
	for rank, t := range tallies {
		if rank < topKeys || t.rising*risingShare > all.rising {
			amount := float64(t.amount)
			top = append(top, Key{t.name, amount / span.Seconds(), 100 * amount / float64(all.amount)})
		}
	}
	return top
}

// sumUp adds up the window's samples by key, and returns the time that they cover.
func (s *Sampler) sumUp(now time.Duration) (tallies []tally, all tally, span time.Duration) {
	span = time.Second
	places := make(map[string]int)
	// The lock is held for one sample at a time, so that no request waits for a report.
	for i := 0; ; i++ {
		s.mu.Lock()
		if i == len(s.samples) {
			s.mu.Unlock()
			return tallies, all, span
		}
		one := s.samples[i]
		name := string(one.key)
		s.mu.Unlock()
		if now-one.at > window {
			continue
		}
		place, found := places[name]
		if !found {
			place = len(tallies)
			places[name] = place
			tallies = append(tallies, tally{name: name})
		}
		tallies[place].add(&one, now)
		all.add(&one, now)
		span = max(span, now-one.at)
	}
}
