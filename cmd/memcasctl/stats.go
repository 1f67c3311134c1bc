package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/internal/cli"
	"github.com/memcas/memcas/protocol"
)

var statsCommand = command{
	name: "stats", args: "[GROUP] | detail on|off|dump | reset", max: 2,
	summary:  "Print each server's statistics, or a group of them",
	examples: "stats\nstats settings\nstats slowlog\nstats detail on    # counts requests by prefix, for top and for stats detail dump\n--json stats",
	setup:    func(*pflag.FlagSet) action { return stats },
}

const errUnknownCommand = protocol.ReplyError("ERROR")

func stats(ctx context.Context, s *session, args []string) (failures error) {
	group := strings.Join(args, " ")
	if setting, ok := strings.CutPrefix(group, "detail"); ok && !slices.Contains([]string{" on", " off", " dump"}, setting) {
		return usageError("want stats detail on, off or dump")
	}
	samples := takeSamples(ctx, s, group)
	for _, sample := range samples {
		if errors.Is(sample.err, errUnknownCommand) {
			sample.err = usageError("%s has no group of statistics called %q", sample.server, group)
		}
		if sample.err != nil {
			failures = errors.Join(failures, sample.err)
			continue
		}
		var text strings.Builder
		for _, name := range slices.SortedFunc(maps.Keys(sample.stats), compareStatNames) {
			if len(samples) > 1 {
				fmt.Fprint(&text, sample.server, " ")
			}
			fmt.Fprintf(&text, "%-28s %s\n", cli.Display(name), cli.Display(sample.stats[name]))
		}
		if err := s.print(struct {
			Server string            `json:"server"`
			Stats  map[string]string `json:"stats"`
		}{sample.server, sample.stats}, text.String()); err != nil {
			return err
		}
	}
	return failures
}

// compareStatNames orders names such as "2:key" and "10:key" by their number.
func compareStatNames(a, b string) int {
	number := func(name string) int {
		digits, _, _ := strings.Cut(name, ":")
		n, _ := strconv.Atoi(digits)
		return n
	}
	return cmp.Or(cmp.Compare(number(a), number(b)), cmp.Compare(a, b))
}

// A sample is one server's statistics at one time.
type sample struct {
	server string
	at     time.Time
	stats  map[string]string
	err    error
}

func takeSamples(ctx context.Context, s *session, group string) []sample {
	servers := s.client.Servers()
	samples := make([]sample, len(servers))
	var wg sync.WaitGroup
	for i, server := range servers {
		wg.Go(func() {
			stats, err := s.client.Stats(ctx, server, group)
			samples[i] = sample{server, time.Now(), stats, err}
		})
	}
	wg.Wait()
	return samples
}

// sum adds up some statistics. One that the server lacks counts as zero.
func (s sample) sum(names ...string) (total float64) {
	for _, name := range names {
		n, _ := strconv.ParseUint(s.stats[name], 10, 64)
		total += float64(n)
	}
	return total
}
