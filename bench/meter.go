package bench

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Counts tallies what a load did.
type Counts struct {
	Ops     int64 `json:"ops"` // a multiget counts once for each key
	Hits    int64 `json:"hits"`
	Misses  int64 `json:"misses"`
	Retries int64 `json:"retries"` // attempts that another contender beat
	Refused int64 `json:"refused"` // for lack of memory or of a quorum
	Unsent  int64 `json:"unsent"`  // due under a fixed rate, but never reached
}

func (c *Counts) add(d Counts) {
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

// A meter takes the records of one or more workers.
type meter struct {
	mu      sync.Mutex // guards the rest
	counts  Counts
	latency *hdrhistogram.Histogram
	shares  []int64 // operations by contender
}

func newMeter(contenders int) *meter {
	return &meter{latency: newHistogram(), shares: make([]int64, contenders)}
}

// record counts operations that each took the given time, or if unsent, would
// have taken at least that.
func (m *meter) record(contender int, c Counts, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts.add(c)
	m.shares[contender] += c.Ops
	if n := c.Ops + c.Unsent; n > 0 {
		_ = m.latency.RecordValues(int64(min(max(took, 0), maxLatency)), n) // fails only out of range
	}
}

func (m *meter) reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts = Counts{}
	m.latency.Reset()
	clear(m.shares)
}

// A schedule says when requests are due under a fixed rate.
type schedule struct {
	due      time.Duration // of the next request, from the start of the round
	interval float64       // nanoseconds for one operation
	sent     int64
}

func (s *schedule) advance(ops int64) {
	s.sent += ops
	s.due = time.Duration(float64(s.sent) * s.interval)
}

// writeOff records the operations that were due by now with the time that they
// have waited so far. Otherwise a stall at the end of a round would not show.
func (s *schedule) writeOff(m *meter, now time.Duration) {
	const steps = 1000
	left := int64(float64(now-s.due) / s.interval)
	for step := left/steps + 1; left > 0; left -= step {
		m.record(0, Counts{Unsent: min(step, left)}, now-s.due)
		s.advance(step)
	}
}

// A round is one timed stretch of a load: a warm-up, and then the part that counts.
type round struct {
	*Load
	number    uint64               // tells apart the random streams of rounds on the same data
	serverCPU func() time.Duration // nil unless the server is our child
	meters    []*meter
	began     time.Time
}

func (r *round) now() time.Duration { return time.Since(r.began) }

// A reading is the state of a round's meters and clocks at one moment.
type reading struct {
	Counts
	at, loadCPU, serverCPU time.Duration
}

func (r *round) read() (reading reading) {
	for _, m := range r.meters {
		m.mu.Lock()
		reading.add(m.counts)
		m.mu.Unlock()
	}
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // fails only for a bad argument
	reading.loadCPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	if r.serverCPU != nil {
		reading.serverCPU = r.serverCPU()
	}
	reading.at = r.now()
	return reading
}

// run starts n workers and measures them. When its context ends, a worker is to
// finish what it has in flight and return.
func (r *round) run(ctx context.Context, n int, work func(running context.Context, worker int) error) (*Report, error) {
	group, running := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(running)
	defer stop()
	runtime.GC() // so that collecting what the setup left is not taken for a slow server
	r.began = time.Now()
	for worker := range n {
		group.Go(func() error { return work(running, worker) })
	}

	sleep(running, r.Warmup)
	for _, m := range r.meters {
		m.reset()
	}
	first := r.read()
	last, timeline := r.watch(running, first)

	stop()
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return r.report(first, last, timeline), nil
}

// watch takes samples until the round's time is up.
func (r *round) watch(ctx context.Context, first reading) (last reading, timeline []Sample) {
	const minInterval, maxInterval, samples = 250 * time.Millisecond, time.Second, 40
	interval := min(max(r.Duration/samples, minInterval), maxInterval)
	last = first
	for passed := time.Duration(0); passed < r.Duration && ctx.Err() == nil; {
		if passed += interval; passed+interval/2 > r.Duration {
			passed = r.Duration
		}
		sleep(ctx, first.at+passed-r.now())
		next := r.read()
		sample := Sample{Seconds: (next.at - first.at).Seconds(), Throughput: float64(next.Ops-last.Ops) / (next.at - last.at).Seconds()}
		last, timeline = next, append(timeline, sample)
		if r.Progress != nil {
			r.Progress(sample)
		}
	}
	return last, timeline
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
