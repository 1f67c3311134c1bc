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

func writeBusyKeys(w io.Writer, header string, keys []*busyKey) {
	if len(keys) == 0 {
		return
	}
	fmt.Fprintln(w)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, header)
	for _, key := range keys {
		fmt.Fprintf(table, "%s\t%.0f\t%s\n", cli.Display(key.name), key.PerSecond, strings.Join(key.Servers, ","))
	}
	table.Flush()
}
