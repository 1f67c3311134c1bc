package main

import (
	"slices"
	"strings"

	"github.com/memcas/memcas/bench"
	"github.com/memcas/memcas/bench/internal/table"
)

var (
	throughput   = bench.Metric{Name: "operations per second"}
	p99          = bench.Metric{Name: "p99, ms", LowerIsBetter: true}
	perServerCPU = bench.Metric{Name: "per server CPU second"}
	serverCores  = bench.Metric{Name: "server cores", LowerIsBetter: true}
	loadCores    = bench.Metric{Name: "load cores", LowerIsBetter: true}
	syncRate     = bench.Metric{Name: "syncs/s a node", LowerIsBetter: true}
	commits      = bench.Metric{Name: "commits per hand-over", LowerIsBetter: true}
	longestWrite = bench.Metric{Name: "longest write, ms", LowerIsBetter: true}
	failedWrites = bench.Metric{Name: "failed writes", LowerIsBetter: true}
	elections    = bench.Metric{Name: "rise of the term", LowerIsBetter: true}
	seconds      = bench.Metric{Name: "seconds", LowerIsBetter: true}
)

// A figure is one thing that a turn measured. The first is the row's main figure.
type figure struct {
	metric bench.Metric
	value  float64
}

// addRow adds the figures of all turns to the results, whose first server is memcas.
func addRow(results *bench.Results, name string, participants []*participant) {
	if len(results.Servers) == 0 {
		results.Servers = []bench.Server{{Name: memcasName}}
	}
	for _, p := range participants {
		server := slices.IndexFunc(results.Servers, func(s bench.Server) bool { return s.Name == p.name })
		if server < 0 {
			server = len(results.Servers)
			results.Servers = append(results.Servers, bench.Server{Name: p.name})
		}
		if results.Servers[server].Command == "" {
			results.Servers[server].Command = strings.Join(p.command, " ")
			results.Servers[server].Version = p.version
		}
		for i, f := range p.turns[0] {
			var samples []float64
			for _, turn := range p.turns {
				samples = append(samples, turn[i].value)
			}
			results.Add(name, f.metric, server, samples)
		}
	}
}

// rowTable lays out one row, with a line for each server and a column for each metric.
func rowTable(results *bench.Results, r row) string {
	metrics := slices.DeleteFunc(slices.Clone(results.Rows), func(m bench.Row) bool { return m.Trial != r.name })
	if len(metrics) == 0 {
		return r.name + ": no server finished\n"
	}
	heading := []string{r.name, metrics[0].Metric.Name, "lead"}
	for _, m := range metrics[1:] {
		heading = append(heading, m.Metric.Name)
	}
	t := table.Table{heading}
	for i, server := range results.Servers {
		first := metrics[0].Cells[i]
		if first == nil {
			continue
		}
		line := []string{server.Name, table.Median(first.Median, first.Spread, len(first.Samples)), table.Lead(first.Lead)}
		for _, m := range metrics[1:] {
			text := table.None
			if m.Cells[i] != nil {
				text = table.Figure(m.Cells[i].Median)
			}
			line = append(line, text)
		}
		t = append(t, line)
	}
	return r.summary + "\n" + t.String()
}
