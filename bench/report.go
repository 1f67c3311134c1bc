package bench

import (
	"fmt"
	"slices"
	"time"
)

// A Report holds the figures of a load, without its warm-up.
type Report struct {
	Workload Workload `json:"workload"`
	Protocol string   `json:"protocol"`
	Seconds  float64  `json:"seconds"`
	Rate     float64  `json:"rate,omitempty"` // as asked for
	Counts
	Throughput float64 `json:"ops_per_second"`
	Latency    Latency `json:"latency_us"`

	// Fairness is the least lucky contender's share of an even split: 1 is even,
	// and 0 means that one starved. Only contended workloads have it.
	Fairness *float64 `json:"fairness,omitempty"`

	// LoadCores is the CPU that this process used, in cores. Near the number of
	// threads, it and not the server may have set the pace.
	LoadCores float64 `json:"load_cores"`

	Timeline []Sample `json:"timeline"`

	serverCores float64
}

// Latency holds percentiles of the time that operations took, in microseconds.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

// A Sample is the throughput in a short stretch of a run.
type Sample struct {
	Seconds    float64 `json:"seconds"` // from the end of the warm-up to the end of the stretch
	Throughput float64 `json:"ops_per_second"`
}

// String words the sample for a progress line.
func (s Sample) String() string {
	return fmt.Sprintf("%.1f s  %s ops/s", s.Seconds, figure(s.Throughput))
}

// report is called once the workers have stopped. Rates come from the readings.
// Latencies include what was in flight at the last one, which is often the slowest.
func (r *round) report(first, last reading, timeline []Sample) *Report {
	seconds := (last.at - first.at).Seconds()
	histogram := newHistogram()
	last.Unsent = 0
	for _, m := range r.meters {
		histogram.Merge(m.latency)
		last.Unsent += m.counts.Unsent
	}
	at := func(percentile float64) float64 {
		return float64(histogram.ValueAtPercentile(percentile)) / float64(time.Microsecond)
	}
	report := &Report{
		Workload: r.Workload, Protocol: r.Syntax.String(), Seconds: seconds, Rate: r.Rate,
		Counts: last.Counts, Throughput: float64(last.Ops-first.Ops) / seconds, Timeline: timeline,
		Latency:     Latency{P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: at(100)},
		LoadCores:   (last.loadCPU - first.loadCPU).Seconds() / seconds,
		serverCores: (last.serverCPU - first.serverCPU).Seconds() / seconds,
	}
	if m := r.meters[0]; r.Workload.contended() && m.counts.Ops > 0 {
		report.Fairness = new(float64(slices.Min(m.shares)) * float64(len(m.shares)) / float64(m.counts.Ops))
	}
	return report
}

// Tables returns the report as one table, without the lines that do not apply.
func (r *Report) Tables() []Table {
	t := Table{{string(r.Workload) + ", " + r.Protocol, figure(r.Seconds) + " s"}}
	line := func(applies bool, name, value string) {
		if applies {
			t = append(t, []string{name, value})
		}
	}
	line(true, "operations", whole(r.Ops))
	line(true, "operations/s", figure(r.Throughput))
	line(r.Rate > 0, "asked for", figure(r.Rate))
	line(r.Unsent > 0, "never sent", whole(r.Unsent))
	line(r.Hits+r.Misses > 0, "misses", percent(r.Misses, r.Hits+r.Misses))
	line(r.Retries > 0, "retries", whole(r.Retries))
	line(r.Refused > 0, "refused", whole(r.Refused))
	if r.Fairness != nil {
		line(true, "fairness", figure(*r.Fairness))
	}
	for _, p := range r.Latency.percentiles() {
		line(r.Ops > 0, p.name+" latency", figure(p.micros)+" µs")
	}
	line(true, "load's CPU", figure(r.LoadCores)+" cores")
	return []Table{t}
}

type percentile struct {
	name   string
	micros float64
}

func (l Latency) percentiles() []percentile {
	return []percentile{{"p50", l.P50}, {"p90", l.P90}, {"p99", l.P99}, {"p99.9", l.P999}, {"max", l.Max}}
}

// A Curve holds the reports of a [Sweep], from the lowest rate up.
type Curve []*Report

// Tables returns the curve as one table.
func (c Curve) Tables() []Table {
	t := Table{{"asked for", "operations/s"}}
	for _, p := range (Latency{}).percentiles() {
		t[0] = append(t[0], p.name+" µs")
	}
	for _, r := range c {
		row := []string{figure(r.Rate), figure(r.Throughput)}
		for _, p := range r.Latency.percentiles() {
			row = append(row, figure(p.micros))
		}
		t = append(t, row)
	}
	return []Table{t}
}
