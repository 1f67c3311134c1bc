package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/memcas/memcas/internal/cli"
)

// A busyKey is a key's traffic, summed over the servers that list it.
type busyKey struct {
	keyField
	PerSecond float64  `json:"per_second"`
	Servers   []string `json:"servers"`

	name string
}

// busiestKeys merges a group of statistics, hotkeys or bigkeys, from all servers.
// A server without that group adds nothing: it is memcached, or hides its keys.
func busiestKeys(ctx context.Context, s *session, group, rateName string, limit uint) []*busyKey {
	if limit == 0 {
		return nil
	}
	byName := make(map[string]*busyKey)
	for _, sample := range takeSamples(ctx, s, group) {
		for field, escaped := range sample.stats {
			rank, isKey := strings.CutSuffix(field, ":key")
			name, err := url.PathUnescape(escaped)
			if !isKey || err != nil {
				continue
			}
			rate, _ := strconv.ParseFloat(sample.stats[rank+":"+rateName], 64)
			if byName[name] == nil {
				byName[name] = &busyKey{keyField: newKeyField(name), name: name}
			}
			key := byName[name]
			key.PerSecond += rate
			key.Servers = append(key.Servers, sample.server)
		}
	}
	keys := slices.SortedFunc(maps.Values(byName), func(a, b *busyKey) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), cmp.Compare(a.name, b.name))
	})
	return keys[:min(uint(len(keys)), limit)]
}

func (k *busyKey) cells() string {
	return fmt.Sprintf("%s\t%.0f\t%s", cli.Display(k.name), k.PerSecond, strings.Join(k.Servers, ","))
}

// A busyPrefix is the traffic of the keys with one prefix, summed over all servers.
type busyPrefix struct {
	Prefix  string  `json:"prefix"` // as the servers show it
	Gets    float64 `json:"gets_per_second"`
	Hits    float64 `json:"hits_per_second"`
	Sets    float64 `json:"sets_per_second"`
	Deletes float64 `json:"deletes_per_second"`
}

func (p *busyPrefix) requests() float64 { return p.Gets + p.Sets + p.Deletes }

func (p *busyPrefix) cells() string {
	return fmt.Sprintf("%s\t%.0f\t%.1f\t%.0f\t%.0f", cli.Display(p.Prefix), p.Gets, percent(p.Hits, p.Gets), p.Sets, p.Deletes)
}

// busiestPrefixes compares two replies of each server to "stats detail dump". A
// server on which that counting is off adds nothing.
func busiestPrefixes(before, now []sample, limit uint) []*busyPrefix {
	byName := make(map[string]*busyPrefix)
	for i, sample := range now {
		if before[i].err != nil {
			continue
		}
		seconds := sample.at.Sub(before[i].at).Seconds()
		for name, line := range sample.stats {
			counts, earlier := parsePrefixCounts(line), parsePrefixCounts(before[i].stats[name])
			if counts == earlier {
				continue
			}
			if byName[name] == nil {
				byName[name] = &busyPrefix{Prefix: strings.TrimPrefix(name, "PREFIX ")}
			}
			p := byName[name]
			for j, rate := range []*float64{&p.Gets, &p.Hits, &p.Sets, &p.Deletes} {
				*rate += max(0, counts[j]-earlier[j]) / seconds // a restart or "stats reset" makes a counter fall
			}
		}
	}
	prefixes := slices.SortedFunc(maps.Values(byName), func(a, b *busyPrefix) int {
		return cmp.Or(cmp.Compare(b.requests(), a.requests()), cmp.Compare(a.Prefix, b.Prefix))
	})
	return prefixes[:min(uint(len(prefixes)), limit)]
}

// parsePrefixCounts returns the gets, hits, sets and deletes. They are zero for an empty line.
func parsePrefixCounts(line string) (counts [4]float64) {
	_, _ = fmt.Sscanf(line, "get %f hit %f set %f del %f", &counts[0], &counts[1], &counts[2], &counts[3])
	return counts
}

// writeTable writes nothing if there are no rows.
func writeTable[Row interface{ cells() string }](w io.Writer, header string, rows []Row) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, header)
	for _, row := range rows {
		fmt.Fprintln(table, row.cells())
	}
	table.Flush()
}
