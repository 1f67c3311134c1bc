package driver

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Counts says what a load did.
type Counts struct {
	Ops     int64 `json:"ops"` // a multiget counts once for each key
	Hits    int64 `json:"hits"`
	Misses  int64 `json:"misses"`
	Retries int64 `json:"retries"` // attempts that another contender beat
	Refused int64 `json:"refused"` // for lack of memory or of a quorum
	Unsent  int64 `json:"unsent"`  // due under a fixed rate, but never sent
}

// Add adds d to c.
func (c *Counts) Add(d Counts) {
	c.Ops += d.Ops
	c.Hits += d.Hits
	c.Misses += d.Misses
	c.Retries += d.Retries
	c.Refused += d.Refused
	c.Unsent += d.Unsent
}

const maxLatency = time.Hour

func newHistogram() *hdrhistogram.Histogram {
	const finest, digits = 10 * time.Nanosecond, 3
	return hdrhistogram.New(int64(finest), int64(maxLatency), digits)
}

// A meter records the operations of one or more workers.
type meter struct {
	mu       sync.Mutex // guards the rest
	counts   Counts
	latency  *hdrhistogram.Histogram
	byWorker []int64 // operations
}

// record counts operations that each took the given time. An unsent one would
// have taken at least that long.
func (m *meter) record(worker int, c Counts, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.Add(c)
	m.byWorker[worker] += c.Ops
	n := c.Ops + c.Unsent
	if n > 0 {
		_ = m.latency.RecordValues(int64(min(max(took, 0), maxLatency)), n) // It fails only out of range.
	}
}

func (m *meter) reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts = Counts{}
	m.latency.Reset()
	clear(m.byWorker)
}

// A schedule says when requests are due under a fixed rate.
type schedule struct {
	due      time.Duration // of the next request, from the start of the round
	interval float64       // nanoseconds for one operation; zero without a fixed rate
	sent     int64
}

func (s *schedule) advance(ops int64) {
	s.sent += ops
	s.due = time.Duration(float64(s.sent) * s.interval)
}

// recordUnsent records the operations that were due by now, with the time that they
// have waited so far. Otherwise a stall at the end of a round would not show.
func (s *schedule) recordUnsent(m *meter, now time.Duration) {
	if s.interval == 0 {
		return
	}
	const steps = 1000
	left := int64(float64(now-s.due) / s.interval)
	step := left/steps + 1
	for ; left > 0; left -= step {
		m.record(0, Counts{Unsent: min(step, left)}, now-s.due)
		s.advance(step)
	}
}
