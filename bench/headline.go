package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/memcas/memcas/bench/internal/chart"
)

type labelledTrial struct{ name, label string }

// headlineGroups names what the headline chart shows. The second group's trials are
// rows of bench/etcd.
var headlineGroups = []struct {
	heading string
	trials  []labelledTrial
}{
	{"Cache keys: operations for each second of the server's CPU time", []labelledTrial{
		{"batch-get", "get, 32 deep"},
		{"batch-set", "set, 32 deep"},
		{"multiget", "get of 100 keys"},
		{"batch-incr", "incr, 32 deep"},
		{"batch-gets-cas", "gets then cas, 32 deep"},
		{"single", "one request at a time"},
		{"value-100KB", "values of 100 KB"},
	}},
	{"Pinned keys and transactions, synced before the reply: operations a second", []labelledTrial{
		{"write-1", "writes, one connection"},
		{"write-64", "writes, 64 connections"},
		{"write-32x32", "writes, 32 deep"},
		{"read-64", "reads, 64 connections"},
		{"read-32x32", "reads, 32 deep"},
		{"purchase-64", "purchases, 64 connections"},
		{"purchase-32x32", "purchases, 32 deep"},
		{"queue", "put, take and acknowledge"},
		{"cluster-write", "three nodes: writes"},
		{"cluster-read", "three nodes: linearizable reads"},
		{"cluster-lock", "three nodes: hand-overs of a lock"},
	}},
	{"The Go client, on the same server: calls a second", []labelledTrial{
		{"client-get-64", "get, 64 goroutines"},
		{"client-set-64", "set, 64 goroutines"},
		{"client-get-1", "get, one goroutine"},
		{"client-set-1", "set, one goroutine"},
	}},
}

// ReadResults reads the JSON form of [Results].
func ReadResults(r io.Reader) (*Results, error) {
	results := new(Results)
	if err := json.NewDecoder(r).Decode(results); err != nil {
		return nil, fmt.Errorf("not the JSON of a comparison: %w", err)
	}
	malformed := func(row Row) bool { return len(row.Cells) != len(results.Servers) }
	if len(results.Servers) == 0 || slices.ContainsFunc(results.Rows, malformed) {
		return nil, errors.New("not the JSON of a comparison: want servers, and a cell for each of them in every row")
	}
	return results, nil
}

// Headline writes one SVG chart from the results of several runs, in three groups:
// cache keys, pinned keys and transactions, and the Go client. A trial that no run
// has is left out, and one that several have comes from the last.
//
// A server named "NAME, SOMETHING" is a variant of NAME. The chart shows the lead
// over each peer's best variant, and none over the first server's own variants.
func Headline(w io.Writer, runs ...*Results) error {
	var groups []chart.Group
	for _, g := range headlineGroups {
		group := chart.Group{Heading: g.heading}
		for _, t := range g.trials {
			bars := headlineBars(runs, t.name)
			if len(bars) > 0 {
				group.Rows = append(group.Rows, chart.Row{Label: t.label, Bars: bars})
			}
		}
		if len(group.Rows) > 0 {
			groups = append(groups, group)
		}
	}
	if len(groups) == 0 {
		return errors.New("the results have no lead in any trial of the headline")
	}
	return chart.Leads{Title: runs[0].Servers[0].Name + " against its peers", Note: headlineNote(runs), Groups: groups}.Write(w)
}

func withoutVariant(server string) string {
	name, _, _ := strings.Cut(server, ",")
	return name
}

func headlineBars(runs []*Results, trial string) (bars []chart.Bar) {
	for _, r := range slices.Backward(runs) {
		i := slices.IndexFunc(r.Rows, func(row Row) bool { return row.Main && row.Trial == trial })
		if i < 0 {
			continue
		}
		for _, bar := range r.leads(r.Rows[i]) {
			bar.Peer = withoutVariant(bar.Peer)
			earlier := slices.IndexFunc(bars, func(b chart.Bar) bool { return b.Peer == bar.Peer })
			if earlier >= 0 {
				bars[earlier].Lead = min(bars[earlier].Lead, bar.Lead)
			} else if bar.Peer != withoutVariant(r.Servers[0].Name) {
				bars = append(bars, bar)
			}
		}
		break
	}
	return bars
}

// headlineNote names the versions of the servers, and on a second line the processor.
func headlineNote(runs []*Results) string {
	var names, versions, processors []string
	for _, r := range runs {
		if !slices.Contains(processors, r.Processor) {
			processors = append(processors, r.Processor)
		}
		for _, s := range r.Servers {
			name := withoutVariant(s.Name)
			if !slices.Contains(names, name) {
				names = append(names, name)
				versions = append(versions, strings.TrimSpace(name+" "+s.Version))
			}
		}
	}
	return strings.Join(versions, ", ") + "\n" + strings.Join(processors, "; ")
}
