package bench

import (
	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/table"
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

	// Fairness is the fewest operations that a contender did, divided by the average: 1 is
	// even, and 0 means that one did none. Only contended workloads have it.
	Fairness *float64 `json:"fairness,omitempty"`

	// LoadCores is the CPU that this process used, in cores. If it is near the
	// number of threads, the load may have been slower than the server.
	LoadCores float64 `json:"load_cores"`

	Timeline []Sample `json:"timeline"`
}

type (
	// Counts says what a load did: its Ops, Hits, Misses, Retries, and the
	// operations that were Refused or Unsent.
	Counts = driver.Counts

	// Latency holds percentiles of the time that operations took, in microseconds.
	Latency = driver.Latency

	// A Sample is the throughput in a short part of a run.
	Sample = driver.Sample

	// A Table is rows of cells, for a terminal (String) or a document (Markdown).
	Table = table.Table
)

func newReport(l *Load, r *driver.Result) *Report {
	report := &Report{
		Workload: l.Workload, Protocol: l.Syntax.String(), Rate: l.Rate,
		Seconds: r.Seconds, Counts: r.Counts, Throughput: r.Throughput, Latency: r.Latency, LoadCores: r.LoadCores, Timeline: r.Timeline,
	}
	if l.Workload.contended() && r.Ops > 0 {
		report.Fairness = &r.Fairness
	}
	return report
}

// Tables returns the report as one table, without the lines that do not apply.
func (r *Report) Tables() []Table {
	t := Table{{string(r.Workload) + ", " + r.Protocol, table.Figure(r.Seconds) + " s"}}
	line := func(applies bool, name, value string) {
		if applies {
			t = append(t, []string{name, value})
		}
	}
	line(true, "operations", table.Whole(r.Ops))
	line(true, "operations/s", table.Figure(r.Throughput))
	line(r.Rate > 0, "asked for", table.Figure(r.Rate))
	line(r.Unsent > 0, "never sent", table.Whole(r.Unsent))
	line(r.Hits+r.Misses > 0, "misses", table.Percent(r.Misses, r.Hits+r.Misses))
	line(r.Retries > 0, "retries", table.Whole(r.Retries))
	line(r.Refused > 0, "refused", table.Whole(r.Refused))
	if r.Fairness != nil {
		line(true, "fairness", table.Figure(*r.Fairness))
	}
	for _, p := range percentiles(r.Latency) {
		line(r.Ops > 0, p.name+" latency", table.Figure(p.micros)+" µs")
	}
	line(true, "load's CPU", table.Figure(r.LoadCores)+" cores")
	return []Table{t}
}

type percentile struct {
	name   string
	micros float64
}

func percentiles(l Latency) []percentile {
	return []percentile{{"p50", l.P50}, {"p90", l.P90}, {"p99", l.P99}, {"p99.9", l.P999}, {"max", l.Max}}
}

// A Curve holds the reports of a [Sweep], from the lowest rate up.
type Curve []*Report

// Tables returns the curve as one table.
func (c Curve) Tables() []Table {
	t := Table{{"asked for", "operations/s"}}
	for _, p := range percentiles(Latency{}) {
		t[0] = append(t[0], p.name+" µs")
	}
	for _, r := range c {
		row := []string{table.Figure(r.Rate), table.Figure(r.Throughput)}
		for _, p := range percentiles(r.Latency) {
			row = append(row, table.Figure(p.micros))
		}
		t = append(t, row)
	}
	return []Table{t}
}
