package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/internal/cli"
)

var statsCommand = command{
	name: "stats", args: "[GROUP]", max: 1,
	summary:  "Print each server's statistics, or a group of them",
	examples: "stats\nstats settings\nstats slowlog\n--json stats",
	setup:    func(*pflag.FlagSet) action { return stats },
}

func stats(ctx context.Context, s *session, args []string) (failures error) {
	group := strings.TrimSpace(strings.Join(args, ""))
	if group == "reset" {
		return usageError("reset is not a group of statistics, and stats changes nothing")
	}
	if strings.HasPrefix(group, "detail") {
		return usageError("detail is not a group of statistics; send \"stats detail on|off|dump\" to the server itself")
	}
	samples := takeSamples(ctx, s, group)
	for _, sample := range samples {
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

// A topRow is what one server did between two samples.
type topRow struct {
	Server      string  `json:"server"`
	Error       string  `json:"error,omitempty"`
	Gets        float64 `json:"gets_per_second"`
	HitPercent  float64 `json:"hit_percent"`
	Sets        float64 `json:"sets_per_second"`
	CAS         float64 `json:"cas_per_second"`
	Conflicts   float64 `json:"conflicts_per_second"`
	Counts      float64 `json:"incr_decr_per_second"`
	Deletes     float64 `json:"deletes_per_second"`
	Evictions   float64 `json:"evictions_per_second"`
	Connections float64 `json:"connections"`
	Waiters     float64 `json:"waiters"`
	Items       float64 `json:"items"`
	CacheFull   float64 `json:"cache_percent"`
	PinnedFull  float64 `json:"pinned_percent"`
}

const topHeader = "SERVER\tGET/s\tHIT%\tSET/s\tCAS/s\tCONFLICT/s\tINCR/s\tDEL/s\tEVICT/s\tCONNS\tWAIT\tITEMS\tCACHE%\tPINNED%\t\n"

func newTopRow(before, now sample) topRow {
	if now.err != nil {
		return topRow{Server: now.server, Error: now.err.Error()}
	}
	if before.err != nil {
		before.stats = now.stats // no rate is known yet
	}
	rate := func(names ...string) float64 { // a restart or "stats reset" makes a counter fall
		return max(0, now.sum(names...)-before.sum(names...)) / now.at.Sub(before.at).Seconds()
	}
	percent := func(part, whole float64) float64 {
		if whole == 0 {
			return 0
		}
		return math.Round(1000*part/whole) / 10
	}
	return topRow{
		Server:      now.server,
		Gets:        rate("get_hits", "get_misses"),
		HitPercent:  percent(rate("get_hits"), rate("get_hits", "get_misses")),
		Sets:        rate("cmd_set"),
		CAS:         rate("cas_hits", "cas_misses", "cas_badval"),
		Conflicts:   rate("cas_badval"),
		Counts:      rate("incr_hits", "incr_misses", "decr_hits", "decr_misses"),
		Deletes:     rate("delete_hits", "delete_misses"),
		Evictions:   rate("evictions"),
		Connections: now.sum("curr_connections"),
		Waiters:     now.sum("curr_waiters"),
		Items:       now.sum("curr_items"),
		CacheFull:   percent(now.sum("bytes"), now.sum("limit_maxbytes")),
		PinnedFull:  percent(now.sum("pinned_bytes"), now.sum("pinned_limit_maxbytes")),
	}
}

// cells returns the row under topHeader.
func (r topRow) cells() string {
	if r.Error != "" {
		return r.Server + strings.Repeat("\t-", strings.Count(topHeader, "\t")-1) + "\t  " + cli.Display(r.Error) + "\n"
	}
	return fmt.Sprintf("%s\t%.0f\t%.1f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.0f\t%.1f\t%.1f\t\n", r.Server,
		r.Gets, r.HitPercent, r.Sets, r.CAS, r.Conflicts, r.Counts, r.Deletes, r.Evictions,
		r.Connections, r.Waiters, r.Items, r.CacheFull, r.PinnedFull)
}

var topCommand = command{
	name:     "top",
	summary:  "Show each server's rates, and the keys with the most requests and bytes, live",
	examples: "top --server a:11211,b:11211\n--json top --interval 10s --count 1",
	setup: func(f *pflag.FlagSet) action {
		interval := f.DurationP("interval", "i", time.Second, "time between updates")
		count := f.UintP("count", "c", 0, "stop after this `number` of updates (default never)")
		keys := f.UintP("keys", "k", 10, "the `number` of hot keys and of big keys to show")
		return func(ctx context.Context, s *session, _ []string) error { return top(ctx, s, *interval, *count, *keys) }
	},
}

func top(ctx context.Context, s *session, interval time.Duration, count, keys uint) error {
	if interval <= 0 {
		return usageError("--interval must be above zero")
	}
	before := takeSamples(ctx, s, "")
	if !slices.ContainsFunc(before, func(s sample) bool { return s.err == nil }) {
		return before[0].err
	}
	for shown := uint(0); count == 0 || shown < count; shown++ {
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
		now := takeSamples(ctx, s, "")
		if ctx.Err() != nil {
			break
		}
		rows := make([]topRow, len(now))
		for i := range now {
			rows[i] = newTopRow(before[i], now[i])
		}
		hot := busiestKeys(ctx, s, "hotkeys", "requests_per_second", keys)
		big := busiestKeys(ctx, s, "bigkeys", "bytes_per_second", keys)
		if err := printTop(s, rows, hot, big); err != nil {
			return err
		}
		before = now
	}
	return nil
}

func printTop(s *session, rows []topRow, hot, big []*busyKey) error {
	const clearScreen = "\x1b[H\x1b[2J"
	var text strings.Builder
	if s.isTerminal() {
		text.WriteString(clearScreen)
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, topHeader)
	for _, row := range rows {
		fmt.Fprint(table, row.cells())
	}
	table.Flush()
	writeBusyKeys(&text, "HOT KEY\tREQUESTS/s\tSERVERS", hot)
	writeBusyKeys(&text, "BIG KEY\tBYTES/s\tSERVERS", big)
	return s.print(struct {
		Time    time.Time  `json:"time"`
		Servers []topRow   `json:"servers"`
		HotKeys []*busyKey `json:"hot_keys,omitempty"`
		BigKeys []*busyKey `json:"big_keys,omitempty"`
	}{time.Now().UTC(), rows, hot, big}, text.String())
}
