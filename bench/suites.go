package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/protocol"
)

const (
	headline        = "headline"
	everything      = "all"
	suiteBatch      = "batch"
	suiteProtocols  = "protocols"
	suiteSingle     = "single"
	suiteLarge      = "large"
	suiteConns      = "connections"
	suiteFull       = "full"
	suiteLatency    = "latency"
	suiteContention = "contention"
	suiteMemory     = "memory"
	suiteMisses     = "misses"
	suiteTrace      = "trace"
)

// Suites lists the names that [Comparison.Suites] may hold.
func Suites() []string {
	return []string{
		headline, suiteBatch, suiteProtocols, suiteSingle, suiteLarge, suiteConns, suiteFull,
		suiteLatency, suiteContention, suiteMemory, suiteMisses, suiteTrace, everything,
	}
}

var headlineTrials = []string{
	"batch-get", "batch-set", "multiget", "batch-incr", "batch-gets-cas", "single",
	"mutex-vs-spin-lock", "stock-vs-cas-loop", "memory-100B", "miss-zipf",
}

func (c *Comparison) chosenScenes() (scenes []scene) {
	chosen := func(t trial) bool {
		inSuite := slices.ContainsFunc(c.Suites, func(suite string) bool {
			return suite == everything || suite == headline && slices.Contains(headlineTrials, t.name) || slices.Contains(t.suites, suite)
		})
		return inSuite && (c.Only == nil || c.Only.MatchString(t.name))
	}
	for _, s := range slices.Concat(c.speedScenes(), c.latencyScenes(), c.contentionScenes(), c.memoryScenes(), c.missScenes()) {
		if s.trials = slices.DeleteFunc(s.trials, func(t trial) bool { return !chosen(t) }); len(s.trials) > 0 {
			scenes = append(scenes, s)
		}
	}
	return scenes
}

// baseLoad is what the trials vary: single requests, a tenth of them sets.
func (c *Comparison) baseLoad() Load {
	l := DefaultLoad()
	l.Keys, l.KeyLen, l.ValueSize, l.Seed = c.Items, c.KeyLen, Exactly(c.ValueSize), c.Seed
	l.Warmup, l.Duration = c.Duration/5, c.Duration
	l.Threads = len(c.LoadCPUs)
	l.Spin = !slices.ContainsFunc(c.LoadCPUs, func(cpu int) bool { return slices.Contains(c.ServerCPUs, cpu) })
	return l
}

func (l Load) with(change func(*Load)) Load {
	change(&l)
	return l
}

func batched(l *Load) { l.Conns, l.Pipeline = 32, 32 }

// roomy returns a scene on l's keys, with a limit under which no server evicts them.
func roomy(l Load, trials ...trial) scene {
	const overhead, minMiB = 100, 64
	return scene{memoryMiB: minMiB + 2*l.Keys*(l.KeyLen+l.ValueSize.Max+overhead)/mib, data: &l, trials: trials}
}

// overfull returns a scene whose cache is full, and has room for an eighth of l's keys.
func (c *Comparison) overfull(l *Load) scene {
	s := scene{memoryMiB: c.MemoryMiB / 2, data: l}
	capacity := s.memoryMiB * mib / (l.KeyLen + (l.ValueSize.Min+l.ValueSize.Max)/2)
	l.Keys, s.prefill = 8*capacity, capacity*5/4
	return s
}

func (e *entrant) play(ctx context.Context, w workload, l Load, number int) (*Report, error) {
	report, err := w.play(ctx, &round{Load: &l, number: uint64(number), serverCPU: e.cpuTime})
	if err == nil && report.Refused > report.Ops/100 {
		err = fmt.Errorf("the server refused %d of %d operations", report.Refused, report.Ops)
	}
	return report, err
}

// speed returns a trial that plays l in a closed loop on the scene's data.
func speed(name string, l Load, suites ...string) trial {
	return trial{name: name, suites: suites, syntax: l.Syntax, turn: func(ctx context.Context, e *entrant, round int) (figures, error) {
		r, err := e.play(ctx, e.data, l, round)
		if err != nil {
			return nil, err
		}
		// A miss costs less than a hit, so a server that drops items would gain by it.
		if r.Misses > (r.Hits+r.Misses)/100 {
			return nil, fmt.Errorf("the server missed %d of %d gets of keys that it had room for", r.Misses, r.Hits+r.Misses)
		}
		const leastCores = 1e-9 // a turn can be so short that the server never runs
		peak, err := e.peakMiB()
		return figures{{perCPU, r.Throughput / max(r.serverCores, leastCores)}, {throughput, r.Throughput}, {p99, r.Latency.P99}, {peakMemory, peak}}, err
	}}
}

// inEachSyntax returns the trials of a batched load. Pinned keys need only one.
func inEachSyntax(name string, l Load) []trial {
	if l.Pinned {
		return []trial{speed(name+"-pinned", l, suiteProtocols)}
	}
	trials := []trial{speed(name, l, suiteBatch, suiteProtocols)}
	for _, l.Syntax = range []protocol.Syntax{protocol.MetaSyntax, protocol.BinarySyntax} {
		trials = append(trials, speed(name+"-"+l.Syntax.String(), l, suiteProtocols))
	}
	return trials
}

func (c *Comparison) speedScenes() (scenes []scene) {
	base := c.baseLoad()
	for _, pinned := range []bool{false, true} {
		l := base.with(batched).with(func(l *Load) { l.Pinned, l.Sets = pinned, 0 })
		incr := l.with(func(l *Load) { l.Workload, l.ValueSize = Incr, Exactly(len("1000000000")) })
		scenes = append(scenes,
			roomy(l, slices.Concat(
				inEachSyntax("batch-get", l),
				inEachSyntax("batch-set", l.with(func(l *Load) { l.Sets = 1 })),
				inEachSyntax("multiget", l.with(func(l *Load) { l.Pipeline, l.MultiGet = 1, multiGetLen })),
			)...),
			roomy(incr, slices.Concat(
				inEachSyntax("batch-incr", incr),
				inEachSyntax("batch-gets-cas", incr.with(func(l *Load) { l.Workload = CAS })),
			)...),
		)
	}

	scenes = append(scenes, roomy(base,
		speed("single", base, suiteSingle),
		speed("2000-connections", base.with(func(l *Load) { l.Conns = 2000 }), suiteConns),
		speed("new-connections", base.with(func(l *Load) { l.Workload, l.Conns = Connect, 16 }), suiteConns),
	))
	secure := roomy(base, speed("tls-single", base, suiteConns), speed("tls-batch", base.with(batched), suiteConns))
	secure.tls = true
	scenes = append(scenes, secure)

	for _, large := range []struct {
		name                  string
		size, conns, pipeline int
	}{{"4KB", 4000, 32, 4}, {"32KB", 32_000, 16, 1}, {"100KB", 100_000, 8, 1}, {"1MB", 1_000_000, 4, 1}} {
		l := base.with(func(l *Load) {
			l.ValueSize, l.Conns, l.Pipeline, l.Keys = Exactly(large.size), large.conns, large.pipeline, c.MemoryMiB*mib/large.size
		})
		scenes = append(scenes, roomy(l, speed("value-"+large.name, l, suiteLarge)))
	}

	mixed := base.with(batched).with(func(l *Load) {
		l.Sets, l.ValueSize, l.TTL = 1, Range[int]{10, 1000}, Range[time.Duration]{time.Second, 10 * time.Minute}
	})
	full := c.overfull(&mixed)
	full.trials = []trial{speed("set-full-cache", mixed, suiteFull)}
	return append(scenes, full)
}

// latency returns a trial at half of the rate that the second server, or the only
// one, reaches in round 0. It takes more rounds than others, since any
// hiccup of the machine spoils a round's tail.
func (c *Comparison) latency(name string, l Load) []trial {
	pacer, top := min(1, len(c.Commands)-1), 0.0
	return []trial{{name: name, suites: []string{suiteLatency}, rounds: 3 * c.Rounds, turn: func(ctx context.Context, e *entrant, round int) (figures, error) {
		l := l
		if round > 0 {
			if top == 0 {
				return nil, errors.New("there is no rate to play at, since the server that sets it gave none")
			}
			l.Rate = max(top/2, 1)
		}
		r, err := e.play(ctx, e.data, l, round)
		if err != nil {
			return nil, err
		}
		if round == 0 && e.index == pacer {
			top = r.Throughput
		}
		return figures{{p99, r.Latency.P99}, {p999, r.Latency.P999}, {throughput, r.Throughput}}, nil
	}}}
}

func (c *Comparison) latencyScenes() []scene {
	base := c.baseLoad()
	// Short pipelines of many sets get a cache to its hard moments within seconds.
	busy := base.with(func(l *Load) { l.Pipeline, l.Sets = 8, 0.5 })

	evicting := busy.with(func(l *Load) { l.ValueSize = Range[int]{10, 1000} })
	full := c.overfull(&evicting)
	full.trials = c.latency("latency-evicting", evicting)

	expiring := busy.with(func(l *Load) { l.NoFill, l.TTL = true, Range[time.Duration]{time.Second, 3 * time.Second} })
	growing := busy.with(func(l *Load) { l.NoFill, l.Sets, l.Keys = true, 0.9, 10_000_000 })
	return []scene{
		roomy(base, c.latency("latency", base)...),
		full,
		roomy(expiring, c.latency("latency-expiring", expiring)...),
		roomy(growing, c.latency("latency-growing", growing)...),
	}
}

// contend plays one round of a contended workload on keys of its own.
func (e *entrant) contend(ctx context.Context, l Load, w Workload, contenders int) (report *Report, err error) {
	l.Workload, l.Conns, l.ValueSize = w, contenders, Exactly(0)
	err = use(ctx, &e.target, &l, func(w workload) (err error) {
		report, err = e.play(ctx, w, l, 0)
		return err
	})
	return report, err
}

func (c *Comparison) contentionScenes() []scene {
	base, suites := c.baseLoad(), []string{suiteContention}

	// Each server runs what its users would: memcas the recipe, and others the loop that it replaces.
	duel := func(name string, recipe, loop Workload, contenders int) trial {
		return trial{name: name, suites: suites, recipe: true, turn: func(ctx context.Context, e *entrant, _ int) (figures, error) {
			w := loop
			if e.memcas {
				w = recipe
			}
			r, err := e.contend(ctx, base, w, contenders)
			if err != nil {
				return nil, err
			}
			f := figures{{throughput, r.Throughput}, {longestWait, r.Latency.Max}, {fairness, 0}}
			if r.Fairness != nil {
				f[2].value = *r.Fairness
			}
			return f, nil
		}}
	}
	counter := trial{name: "counter", suites: suites, recipe: true, turn: func(ctx context.Context, e *entrant, _ int) (figures, error) {
		const goroutines = 64
		recipe, err := e.contend(ctx, base, Counter, goroutines)
		if err != nil {
			return nil, err
		}
		loop, err := e.contend(ctx, base, CounterLoop, goroutines)
		if err != nil {
			return nil, err
		}
		return figures{{throughput, recipe.Throughput}, {overLoop, recipe.Throughput / max(loop.Throughput, 1)}}, nil
	}}
	waiters := trial{name: "1000-waiters", suites: suites, recipe: true, once: true, turn: func(ctx context.Context, e *entrant, _ int) (figures, error) {
		const lineUp = 1500 * time.Millisecond // for all to connect and start waiting
		r, err := e.contend(ctx, base.with(func(l *Load) { l.Warmup, l.Duration = lineUp, 12*c.Duration }), Waiters, 1000)
		if err != nil {
			return nil, err
		}
		return figures{{serverShare, 100 * r.serverCores}, {clientShare, 100 * r.LoadCores}}, nil
	}}
	return []scene{{memoryMiB: 64, trials: []trial{
		duel("mutex-vs-spin-lock", Lock, SpinLock, 16), duel("stock-vs-cas-loop", Stock, StockLoop, 64), counter, waiters,
	}}}
}
