package driver

import (
	"context"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A Round is one timed run of a load: a warm-up, and then the part that counts.
// It can be run once.
type Round struct {
	Warmup, Duration time.Duration
	Timeout          time.Duration // how long a server may stay silent
	Rate             float64       // operations a second; zero sends as fast as replies come
	Spin             bool          // poll for replies, so that the server never pays to wake the load

	Progress  func(Sample)         // optional; called with each sample
	ServerCPU func() time.Duration // optional; reads the servers' CPU time

	meters []*meter
	began  time.Time
}

// A Result holds the figures of a round, without its warm-up.
type Result struct {
	Counts
	Seconds    float64
	Throughput float64 // operations a second
	Latency    Latency
	Timeline   []Sample

	// Fairness is the fewest operations that a goroutine of [Round.RunGoroutines]
	// did, divided by the average.
	Fairness float64

	LoadCores, ServerCores float64 // CPU time over wall-clock time
}

// Latency holds percentiles of the time that operations took, in microseconds.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

// A Sample is the throughput in a short part of a run.
type Sample struct {
	Seconds    float64 `json:"seconds"` // from the end of the warm-up to the end of the part
	Throughput float64 `json:"ops_per_second"`
}

// PerServerCPU returns the operations for each second of the servers' CPU time.
func (r *Result) PerServerCPU() float64 {
	const leastCores = 1e-9 // A round can be so short that the server never runs.
	return r.Throughput / max(r.ServerCores, leastCores)
}

func (r *Round) now() time.Duration { return time.Since(r.began) }

func (r *Round) newMeter(workers int) *meter {
	m := &meter{latency: newHistogram(), byWorker: make([]int64, workers)}
	r.meters = append(r.meters, m)
	return m
}

// A reading is the state of a round's meters and clocks at one moment.
type reading struct {
	Counts
	at, loadCPU, serverCPU time.Duration
}

func (r *Round) read() (now reading) {
	for _, m := range r.meters {
		m.mu.Lock()
		now.Add(m.counts)
		m.mu.Unlock()
	}
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // It fails only for a bad argument.
	now.loadCPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	if r.ServerCPU != nil {
		now.serverCPU = r.ServerCPU()
	}
	now.at = r.now()
	return now
}

// Run starts n workers, and measures the CPU time that they and the servers take.
// When its context ends, a worker must finish what it has in flight and return.
func (r *Round) Run(ctx context.Context, n int, work func(running context.Context, worker int) error) (*Result, error) {
	group, running := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(running)
	defer stop()
	runtime.GC() // Collecting the garbage of the setup later would look like a slow server.
	r.began = time.Now()
	for worker := range n {
		group.Go(func() error { return work(running, worker) })
	}

	Sleep(running, r.Warmup)
	for _, m := range r.meters {
		m.reset()
	}
	first := r.read()
	last, timeline := r.sample(running, first)

	stop()
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return r.result(first, last, timeline), nil
}

// sample takes samples until the round's time is up.
func (r *Round) sample(ctx context.Context, first reading) (last reading, timeline []Sample) {
	const minInterval, maxInterval, samples = 250 * time.Millisecond, time.Second, 40
	interval := min(max(r.Duration/samples, minInterval), maxInterval)
	last = first
	for passed := time.Duration(0); passed < r.Duration && ctx.Err() == nil; {
		passed += interval
		if passed+interval/2 > r.Duration {
			passed = r.Duration
		}
		Sleep(ctx, first.at+passed-r.now())
		next := r.read()
		for passed == r.Duration && r.isEmpty(first, next) && ctx.Err() == nil {
			Sleep(ctx, time.Millisecond)
			next = r.read()
		}
		sample := Sample{
			Seconds:    (next.at - first.at).Seconds(),
			Throughput: float64(next.Ops-last.Ops) / (next.at - last.at).Seconds(),
		}
		timeline = append(timeline, sample)
		last = next
		if r.Progress != nil {
			r.Progress(sample)
		}
	}
	return last, timeline
}

// isEmpty reports whether a round has yet to count its first operation. On a busy
// machine, a short round can pass without one. It would have no rate, so it goes on.
func (r *Round) isEmpty(first, now reading) bool {
	return len(r.meters) > 0 && now.Ops+now.Refused == first.Ops+first.Refused && now.at-first.at < r.Timeout
}

// result is called once the workers have stopped. Rates come from the readings.
// Latencies include what was in flight at the last one, which is often the slowest.
func (r *Round) result(first, last reading, timeline []Sample) *Result {
	seconds := (last.at - first.at).Seconds()
	result := &Result{
		Counts: last.Counts, Seconds: seconds, Timeline: timeline,
		Throughput:  float64(last.Ops-first.Ops) / seconds,
		LoadCores:   (last.loadCPU - first.loadCPU).Seconds() / seconds,
		ServerCores: (last.serverCPU - first.serverCPU).Seconds() / seconds,
	}
	result.Unsent = 0
	histogram := newHistogram()
	for _, m := range r.meters {
		histogram.Merge(m.latency)
		result.Unsent += m.counts.Unsent
		if m.counts.Ops > 0 {
			result.Fairness = float64(slices.Min(m.byWorker)) * float64(len(m.byWorker)) / float64(m.counts.Ops)
		}
	}
	at := func(percentile float64) float64 {
		return float64(histogram.ValueAtPercentile(percentile)) / float64(time.Microsecond)
	}
	result.Latency = Latency{P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: at(100)}
	return result
}

// Sleep returns after d, or when ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
