package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/server/servertest"
)

func startServer(t *testing.T) string { return servertest.Start(t) }

func shortLoad(change func(*Load)) Load {
	l := DefaultLoad()
	l.Conns, l.Keys, l.Warmup, l.Duration = 4, 500, 0, 100*time.Millisecond
	return l.with(change)
}

// runUntil repeats a load for twice as long until it has shown something, since a
// busy machine may give a short one no time at all.
func runUntil(t *testing.T, target Target, l Load, shown func(*Report, error) bool) (*Report, error) {
	t.Helper()
	for ; ; l.Duration *= 2 {
		report, err := Run(t.Context(), target, l)
		if shown(report, err) || l.Duration > testbed.Patience/4 {
			return report, err
		}
	}
}

func mustRun(t *testing.T, target Target, l Load) *Report {
	t.Helper()
	report, err := runUntil(t, target, l, func(r *Report, err error) bool { return err != nil || r.Ops > 50 || l.Workload == Waiters })
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// guard stores a key on a server, and checks when the test ends that it holds just that.
func guard(t *testing.T, addr string) {
	c := testbed.Dial(t, addr)
	c.Ask("set other 0 0 1\r\nx")
	t.Cleanup(func() {
		items, other := c.Stat("curr_items")+c.Stat("pinned_items"), c.Ask("mg other")
		if items != 1 || other != "HD" {
			t.Errorf("the server is left with %d items, and another's key gives %s", items, other)
		}
	})
}

func TestEveryWorkloadInEverySyntax(t *testing.T) {
	for _, w := range Workloads() {
		for syntax := range protocol.BinarySyntax + 1 {
			if !w.anySyntax() && syntax != protocol.TextSyntax {
				continue
			}
			t.Run(fmt.Sprint(w, "/", syntax), func(t *testing.T) {
				t.Parallel()
				addr := startServer(t)
				guard(t, addr)
				r := mustRun(t, Target{Addrs: []string{addr}}, shortLoad(func(l *Load) { l.Workload, l.Syntax = w, syntax }))
				if w != Waiters && (r.Ops == 0 || r.Misses > 0 || r.Latency.P50 <= 0 || (r.Fairness != nil) != w.contended()) {
					t.Errorf("report is %+v", r)
				}
			})
		}
	}
}

func TestCacheMixes(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Load)
		misses bool
	}{
		"pinned multigets": {func(l *Load) { l.Pinned, l.MultiGet, l.Pipeline, l.Threads = true, 20, 3, 2 }, false},
		"quiet multigets":  {func(l *Load) { l.Syntax, l.MultiGet, l.Deletes, l.Zipf = protocol.MetaSyntax, 20, 0.3, 1 }, true},
		"unfilled": {func(l *Load) {
			l.Syntax, l.MultiGet, l.NoFill, l.Keys, l.Zipf = protocol.BinarySyntax, 20, true, 1e6, 1.2
		}, true},
		"short writes": {func(l *Load) {
			l.Sets, l.Pipeline, l.Keys, l.Conns, l.ValueSize = 0.5, 40, 10, 2, Range[int]{0, 900_000}
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			addrs := []string{startServer(t), startServer(t)}
			guard(t, addrs[0])
			guard(t, addrs[1])
			r, err := runUntil(t, Target{Addrs: addrs}, shortLoad(c.change), func(r *Report, err error) bool {
				return err != nil || r.Hits > 0 && (r.Misses > 0 || !c.misses)
			})
			if err != nil || r.Hits == 0 || (r.Misses > 0) != c.misses {
				t.Errorf("got %+v, %v", r, err)
			}
			for _, addr := range addrs {
				if testbed.Dial(t, addr).Stat("cmd_get") < 2 {
					t.Errorf("%s got no load", addr)
				}
			}
		})
	}
}

func TestQueueWithABacklog(t *testing.T) {
	addr := startServer(t)
	guard(t, addr)
	mustRun(t, Target{Addrs: []string{addr}}, shortLoad(func(l *Load) { l.Workload, l.Waiting, l.Delayed = Queue, 2500, 1500 }))
}

func TestCancelledRunCleansUp(t *testing.T) {
	t.Parallel()
	for _, w := range []Workload{Cache, CAS, Client, Purchase, Queue, Lock, Waiters} {
		addr := startServer(t)
		guard(t, addr)
		ctx, cancel := context.WithCancel(t.Context())
		_, err := Run(ctx, Target{Addrs: []string{addr}}, shortLoad(func(l *Load) {
			l.Workload, l.Pinned, l.Duration, l.Progress = w, true, 5*time.Second, func(Sample) { cancel() }
		}))
		cancel()
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s gave %v", w, err)
		}
	}
}

func TestSweepStepsUpToTheRate(t *testing.T) {
	curve, err := Sweep(t.Context(), Target{Addrs: []string{startServer(t)}}, shortLoad(func(l *Load) { l.Rate = 3000 }), 3)
	if err != nil || len(curve) != 3 {
		t.Fatalf("got %v, %v", curve, err)
	}
	for i, r := range curve {
		// The load may fall behind on a busy machine, but must never run ahead.
		if want := 1000 * float64(i+1); r.Rate != want || float64(r.Ops) > want*(r.Seconds+1) {
			t.Errorf("step %d is %+v", i, r)
		}
	}
}

func TestReplayCountsFirstRequestsAsMisses(t *testing.T) {
	var text strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&text, "key%d %d\n", i*i%251, i) // 126 distinct squares, and repeats close together
	}
	trace, err := ReadTrace(strings.NewReader(text.String()))
	if err != nil {
		t.Fatal(err)
	}
	addrs := []string{startServer(t), startServer(t)}
	guard(t, addrs[0])
	guard(t, addrs[1])
	got, err := Replay(t.Context(), Target{Addrs: addrs}, DefaultLoad(), trace)
	if want := (Misses{Requests: 1000, Keys: 126, Misses: 126, Ratio: 0.126}); err != nil || *got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	addr := testbed.FreeAddr(t)
	for want, change := range map[string]func(*Load){
		"--workload":   func(l *Load) { l.Workload = "nap" },
		"--conns":      func(l *Load) { l.Conns = 0 },
		"--pipeline":   func(l *Load) { l.Workload, l.Pipeline = Lock, 2 },
		"--protocol":   func(l *Load) { l.Workload, l.Syntax = Stock, protocol.BinarySyntax },
		"--prefix":     func(l *Load) { l.Prefix = "a\r\nflush_all" },
		"--key-length": func(l *Load) { l.Pinned, l.KeyLen = true, 17 },
		"--sets":       func(l *Load) { l.Sets, l.Deletes = 0.6, 0.6 },
		"--value-size": func(l *Load) { l.ValueSize = Range[int]{9, 8} },
		"--waiting":    func(l *Load) { l.Waiting = 1 },
		"--rate":       func(l *Load) { l.Rate = -1 },
		addr:           func(*Load) {},
	} {
		_, err := Run(t.Context(), Target{Addrs: []string{addr}}, shortLoad(change))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || errors.Is(err, ErrWrong) {
			t.Errorf("got %v, want one line with %s", err, want)
		}
	}
}
