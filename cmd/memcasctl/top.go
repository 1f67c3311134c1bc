package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/internal/cli"
)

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

func percent(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return math.Round(1000*part/whole) / 10
}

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
		keys := f.UintP("keys", "k", 10, "the `number` of hot keys, of big keys and of prefixes to show")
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
	detailBefore := takeSamples(ctx, s, "detail dump")
	for shown := uint(0); count == 0 || shown < count; shown++ {
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
		now, detail := takeSamples(ctx, s, ""), takeSamples(ctx, s, "detail dump")
		if ctx.Err() != nil {
			break
		}
		view := topView{
			Time:     time.Now().UTC(),
			HotKeys:  busiestKeys(ctx, s, "hotkeys", "requests_per_second", keys),
			BigKeys:  busiestKeys(ctx, s, "bigkeys", "bytes_per_second", keys),
			Prefixes: busiestPrefixes(detailBefore, detail, keys),
		}
		for i := range now {
			view.Servers = append(view.Servers, newTopRow(before[i], now[i]))
		}
		if err := view.print(s); err != nil {
			return err
		}
		before, detailBefore = now, detail
	}
	return nil
}

// A topView is one update of top.
type topView struct {
	Time     time.Time     `json:"time"`
	Servers  []topRow      `json:"servers"`
	HotKeys  []*busyKey    `json:"hot_keys,omitempty"`
	BigKeys  []*busyKey    `json:"big_keys,omitempty"`
	Prefixes []*busyPrefix `json:"prefixes,omitempty"`
}

func (v *topView) print(s *session) error {
	const clearScreen = "\x1b[H\x1b[2J"
	var text strings.Builder
	if s.isTerminal() {
		text.WriteString(clearScreen)
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, topHeader)
	for _, row := range v.Servers {
		fmt.Fprint(table, row.cells())
	}
	table.Flush()
	writeTable(&text, "HOT KEY\tREQUESTS/s\tSERVERS", v.HotKeys)
	writeTable(&text, "BIG KEY\tBYTES/s\tSERVERS", v.BigKeys)
	writeTable(&text, "PREFIX\tGET/s\tHIT%\tSET/s\tDEL/s", v.Prefixes)
	return s.print(v, text.String())
}
