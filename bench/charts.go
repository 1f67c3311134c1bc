package bench

import (
	"errors"
	"io"
	"strings"

	"github.com/memcas/memcas/bench/internal/chart"
)

// Chart writes throughput over time as SVG.
func (r *Report) Chart(w io.Writer) error {
	var series chart.Series
	for _, s := range r.Timeline {
		series.Add(s.Seconds, s.Throughput)
	}
	title := "Throughput: " + string(r.Workload) + ", " + r.Protocol
	return chart.Lines{Title: title, X: "seconds", Y: "operations per second", Series: []chart.Series{series}}.Write(w)
}

// Chart writes latency against throughput as SVG.
func (c Curve) Chart(w io.Writer) error {
	const shown = 4 // the percentiles, without the maximum
	series := make([]chart.Series, shown)
	for _, r := range c {
		for i, p := range percentiles(r.Latency)[:shown] {
			series[i].Name = p.name
			series[i].Add(r.Throughput, max(p.micros, 1))
		}
	}
	return chart.Lines{Title: "Latency against load", X: "operations per second", Y: "microseconds", LogY: true, Series: series}.Write(w)
}

// Chart writes, as SVG, bars of the first server's lead in each trial's main figure.
func (r *Results) Chart(w io.Writer) error {
	var rows []chart.Row
	for _, row := range r.Rows {
		bars := r.leads(row)
		if row.Main && len(bars) > 0 {
			rows = append(rows, chart.Row{Label: row.Trial + ": " + row.Metric.Name, Bars: bars})
		}
	}
	if len(rows) == 0 {
		return errors.New("a chart of leads needs a trial that two servers ran")
	}
	var peers []string
	for _, s := range r.Servers[1:] {
		peers = append(peers, strings.TrimSpace(s.Name+" "+s.Version))
	}
	title := r.Servers[0].Name + " against " + strings.Join(peers, ", ")
	return chart.Leads{Title: title, Note: r.Processor, Groups: []chart.Group{{Rows: rows}}}.Write(w)
}

// leads returns a bar for each lead in a row.
func (r *Results) leads(row Row) (bars []chart.Bar) {
	if row.Metric == overGomemcache && row.Cells[0] != nil && row.Cells[0].Median > 0 {
		return []chart.Bar{{Peer: "gomemcache", Lead: row.Cells[0].Median}}
	}
	for i, cell := range row.Cells {
		if cell != nil && cell.Lead > 0 {
			bars = append(bars, chart.Bar{Peer: r.Servers[i].Name, Lead: cell.Lead})
		}
	}
	return bars
}
