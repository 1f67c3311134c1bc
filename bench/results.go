package bench

import (
	"slices"

	"github.com/memcas/memcas/bench/internal/table"
)

// A Metric is something that a trial measures.
type Metric struct {
	Name          string `json:"name"`
	LowerIsBetter bool   `json:"lower_is_better"`
}

var (
	perCPU         = Metric{"operations per server CPU second", false}
	throughput     = Metric{"operations per second", false}
	p99            = Metric{"p99 latency, µs", true}
	p999           = Metric{"p99.9 latency, µs", true}
	longestWait    = Metric{"longest wait, µs", true}
	fairness       = Metric{"fairness (1 is even)", false}
	overLoop       = Metric{"times a gets/cas loop", false}
	overGomemcache = Metric{"times gomemcache", false}
	serverShare    = Metric{"server CPU, % of a core", true}
	clientShare    = Metric{"clients' CPU, % of a core", true}
	itemsPerMiB    = Metric{"items per MiB", false}
	missed         = Metric{"misses, %", true}
	peakMemory     = Metric{"peak memory, MiB", true}
)

// Results holds what [Compare] found, and the settings that shaped it.
type Results struct {
	Processor string   `json:"processor"`
	Seed      uint64   `json:"seed"`
	Items     int      `json:"items"`
	KeyLen    int      `json:"key_length"`
	ValueSize int      `json:"value_size"`
	Rounds    int      `json:"rounds"`
	Servers   []Server `json:"servers"`
	Rows      []Row    `json:"rows"`
}

// A Server describes one of the servers compared.
type Server struct {
	Name      string   `json:"name"`
	Command   string   `json:"command"`
	Version   string   `json:"version"`
	Protocols []string `json:"protocols"`
	Recipes   bool     `json:"recipes"` // it answers add as the client package needs

	memcas bool
}

// A Row holds one metric of one trial.
type Row struct {
	Trial  string `json:"trial"`
	Metric Metric `json:"metric"`
	Main   bool   `json:"main"` // this is the figure that the trial is for

	// Cells has an entry for each server, which is nil if that could not take part.
	Cells []*Cell `json:"cells"`
}

// A Cell sums up one server's rounds.
type Cell struct {
	Median  float64   `json:"median"`
	Spread  float64   `json:"spread"` // half the interquartile range of the rounds, divided by the median
	Samples []float64 `json:"samples"`

	// Lead is how many times better the first server's median is than this one.
	// It is zero for the first server, and if either has no median or one of zero.
	Lead float64 `json:"lead,omitempty"`
}

// addTrial sums up a trial. Each server has a list of rounds, or none.
func (r *Results) addTrial(trial string, byServer [][]figures) {
	for server, rounds := range byServer {
		if len(rounds) == 0 {
			continue
		}
		for i, first := range rounds[0] {
			samples := make([]float64, len(rounds))
			for round, f := range rounds {
				samples[round] = f[i].value
			}
			r.Add(trial, first.metric, server, samples)
		}
	}
}

// Add records one server's samples of a metric in a trial. The first metric that a
// trial gets is its main figure. Add the first server's samples before the others'.
func (r *Results) Add(trial string, metric Metric, server int, samples []float64) {
	i := slices.IndexFunc(r.Rows, func(row Row) bool { return row.Trial == trial && row.Metric == metric })
	if i < 0 {
		isMain := !slices.ContainsFunc(r.Rows, func(row Row) bool { return row.Trial == trial })
		i = len(r.Rows)
		r.Rows = append(r.Rows, Row{Trial: trial, Metric: metric, Main: isMain})
	}
	for j := range r.Rows {
		row := &r.Rows[j]
		row.Cells = append(row.Cells, make([]*Cell, len(r.Servers)-len(row.Cells))...)
	}
	r.Rows[i].put(server, samples)
}

func (r *Row) put(server int, samples []float64) {
	sorted := slices.Sorted(slices.Values(samples))
	n := len(sorted)
	cell := &Cell{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Samples: samples}
	r.Cells[server] = cell
	if cell.Median == 0 {
		return
	}
	cell.Spread = (sorted[n-1-n/4] - sorted[n/4]) / 2 / cell.Median
	first := r.Cells[0]
	if server == 0 || first == nil || first.Median == 0 {
		return
	}
	cell.Lead = first.Median / cell.Median
	if r.Metric.LowerIsBetter {
		cell.Lead = 1 / cell.Lead
	}
}

// Tables returns the processor, the servers' versions, a table for each metric,
// and last a summary with each trial's main figure.
func (r *Results) Tables() []Table {
	versions := Table{{"server", "version"}}
	for _, s := range r.Servers {
		versions = append(versions, []string{s.Name, s.Version})
	}
	tables := []Table{{{"processor", r.Processor}}, versions}
	for _, row := range r.Rows {
		i := slices.IndexFunc(tables, func(t Table) bool { return t[0][0] == row.Metric.Name })
		if i < 0 {
			i = len(tables)
			tables = append(tables, Table{r.heading(row.Metric.Name)})
		}
		tables[i] = append(tables[i], row.cells(row.Trial))
	}
	summary := Table{r.heading("summary")}
	for _, row := range r.Rows {
		if row.Main {
			summary = append(summary, row.cells(row.Trial+": "+row.Metric.Name))
		}
	}
	return append(tables, summary)
}

func (r *Results) heading(corner string) []string {
	heading := []string{corner}
	for _, s := range r.Servers {
		heading = append(heading, s.Name)
	}
	for _, s := range r.Servers[1:] {
		heading = append(heading, "lead over "+s.Name)
	}
	return heading
}

func (r *Row) cells(name string) []string {
	medians, leads := []string{name}, []string{}
	for _, c := range r.Cells {
		if c == nil {
			medians = append(medians, table.None)
			leads = append(leads, table.None)
			continue
		}
		medians = append(medians, table.Median(c.Median, c.Spread, len(c.Samples)))
		leads = append(leads, table.Lead(c.Lead))
	}
	return append(medians, leads[1:]...)
}
