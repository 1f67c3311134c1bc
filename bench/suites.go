package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/protocol"
)

const (
	headline        = "headline"
	everything      = "all"
	suiteBatch      = "batch"
	suiteProtocols  = "protocols"
	suiteSingle     = "single"
	suiteClient     = "client"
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
		headline, suiteBatch, suiteProtocols, suiteSingle, suiteClient, suiteLarge, suiteConns, suiteFull,
		suiteLatency, suiteContention, suiteMemory, suiteMisses, suiteTrace, everything,
	}
}

var headlineTrials = []string{
	"batch-get", "batch-set", "multiget", "batch-incr", "batch-gets-cas", "single", "value-100KB",
	"client-get-64", "client-set-64", "client-get-1", "client-set-1",
	"mutex-vs-spin-lock", "stock-vs-cas-loop", "memory-100B", "miss-zipf",
}

func (c *Comparison) chosenScenarios() (scenarios []scenario) {
	chosen := func(t trial) bool {
		inSuite := slices.ContainsFunc(c.Suites, func(suite string) bool {
			return suite == everything || suite == headline && slices.Contains(headlineTrials, t.name) || slices.Contains(t.suites, suite)
		})
		return inSuite && (c.Only == nil || c.Only.MatchString(t.name))
	}
	for _, s := range slices.Concat(c.speedScenarios(), c.latencyScenarios(), c.contentionScenarios(), c.memoryScenarios(), c.missScenarios()) {
		s.trials = slices.DeleteFunc(s.trials, func(t trial) bool { return !chosen(t) })
		if len(s.trials) > 0 {
			scenarios = append(scenarios, s)
		}
	}
	return scenarios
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

// withRoomFor returns a scenario on l's keys, with a limit under which no server evicts them.
func withRoomFor(l Load, trials ...trial) scenario {
	const overhead, minMiB = 100, 64
	return scenario{memoryMiB: minMiB + 2*l.Keys*(l.KeyLen+l.ValueSize.Max+overhead)/mib, data: &l, trials: trials}
}

// withFullCache returns a scenario whose cache is full, and has room for an eighth of l's keys.
func (c *Comparison) withFullCache(l *Load) scenario {
	s := scenario{memoryMiB: c.MemoryMiB / 2, data: l}
	capacity := s.memoryMiB * mib / (l.KeyLen + (l.ValueSize.Min+l.ValueSize.Max)/2)
	l.Keys = 8 * capacity
	s.prefill = capacity * 5 / 4
	return s
}

func (p *participant) play(ctx context.Context, w workload, l Load, number int) (*driver.Result, error) {
	result, err := w.play(ctx, &round{Load: &l, number: uint64(number), serverCPU: p.running.CPUTime})
	if err == nil && result.Refused > result.Ops/100 {
		err = fmt.Errorf("the server refused %d of %d operations", result.Refused, result.Ops)
	}
	return result, err
}

// speed returns a trial that plays l in a closed loop on the scenario's data.
func speed(name string, l Load, suites ...string) trial {
	return trial{name: name, suites: suites, syntax: l.Syntax, turn: func(ctx context.Context, p *participant, round int) (figures, error) {
		r, err := p.play(ctx, p.data, l, round)
		if err != nil {
			return nil, err
		}
		// A miss costs less than a hit, so a server that drops items would gain by it.
		if r.Misses > (r.Hits+r.Misses)/100 {
			return nil, fmt.Errorf("the server missed %d of %d gets of keys that it had room for", r.Misses, r.Hits+r.Misses)
		}
		peak, err := p.running.PeakMiB()
		return figures{{perCPU, r.PerServerCPU()}, {throughput, r.Throughput}, {p99, r.Latency.P99}, {peakMemory, peak}}, err
	}}
}

// clientTrial returns a trial of the client package against gomemcache, on the same
// server and with the given share of sets.
func clientTrial(name string, l Load, goroutines int, sets float64) trial {
	l.Conns, l.Sets = goroutines, sets
	return trial{name: name, suites: []string{suiteClient}, memcas: true, turn: func(ctx context.Context, p *participant, round int) (figures, error) {
		ours, err := p.play(ctx, p.data, l.with(func(l *Load) { l.Workload = Client }), round)
		if err != nil {
			return nil, err
		}
		theirs, err := p.play(ctx, p.data, l.with(func(l *Load) { l.Workload = Gomemcache }), round)
		if err != nil {
			return nil, err
		}
		return figures{{overGomemcache, ours.Throughput / max(theirs.Throughput, 1)}, {throughput, ours.Throughput}, {p99, ours.Latency.P99}}, nil
	}}
}

// inEachSyntax returns the trials of a batched load. Pinned keys need only one.
func inEachSyntax(name string, l Load) []trial {
	if l.Pinned {
		return []trial{speed(name+"-pinned", l, suiteProtocols)}
	}
	trials := []trial{speed(name, l, suiteBatch, suiteProtocols)}
	for _, syntax := range []protocol.Syntax{protocol.MetaSyntax, protocol.BinarySyntax} {
		l.Syntax = syntax
		trials = append(trials, speed(name+"-"+l.Syntax.String(), l, suiteProtocols))
	}
	return trials
}

func (c *Comparison) speedScenarios() (scenarios []scenario) {
	base := c.baseLoad()
	for _, pinned := range []bool{false, true} {
		l := base.with(batched).with(func(l *Load) { l.Pinned, l.Sets = pinned, 0 })
		incr := l.with(func(l *Load) { l.Workload, l.ValueSize = Incr, Exactly(len("1000000000")) })
		scenarios = append(scenarios,
			withRoomFor(l, slices.Concat(
				inEachSyntax("batch-get", l),
				inEachSyntax("batch-set", l.with(func(l *Load) { l.Sets = 1 })),
				inEachSyntax("multiget", l.with(func(l *Load) { l.Pipeline, l.MultiGet = 1, multiGetLen })),
			)...),
			withRoomFor(incr, slices.Concat(
				inEachSyntax("batch-incr", incr),
				inEachSyntax("batch-gets-cas", incr.with(func(l *Load) { l.Workload = CAS })),
			)...),
		)
	}

	scenarios = append(scenarios, withRoomFor(base,
		speed("single", base, suiteSingle),
		clientTrial("client-get-64", base, 64, 0), clientTrial("client-set-64", base, 64, 1),
		clientTrial("client-get-1", base, 1, 0), clientTrial("client-set-1", base, 1, 1),
		speed("2000-connections", base.with(func(l *Load) { l.Conns = 2000 }), suiteConns),
		speed("new-connections", base.with(func(l *Load) { l.Workload, l.Conns = Connect, 16 }), suiteConns),
	))
	secure := withRoomFor(base, speed("tls-single", base, suiteConns), speed("tls-batch", base.with(batched), suiteConns))
	secure.tls = true
	scenarios = append(scenarios, secure)

	for _, large := range []struct {
		name                  string
		size, conns, pipeline int
	}{{"4KB", 4000, 32, 4}, {"32KB", 32_000, 16, 1}, {"100KB", 100_000, 8, 1}, {"1MB", 1_000_000, 4, 1}} {
		l := base.with(func(l *Load) {
			l.Conns, l.Pipeline = large.conns, large.pipeline
			l.ValueSize = Exactly(large.size)
			l.Keys = c.MemoryMiB * mib / large.size
		})
		scenarios = append(scenarios, withRoomFor(l, speed("value-"+large.name, l, suiteLarge)))
	}

	mixed := base.with(batched).with(func(l *Load) {
		l.Sets = 1
		l.ValueSize = Range[int]{10, 1000}
		l.TTL = Range[time.Duration]{time.Second, 10 * time.Minute}
	})
	full := c.withFullCache(&mixed)
	full.trials = []trial{speed("set-full-cache", mixed, suiteFull)}
	return append(scenarios, full)
}

// latency returns a trial at half of the rate that the second server, or the only
// one, reaches in round 0. It takes more rounds than others, because any
// pause of the machine spoils the high percentiles of a round.
func (c *Comparison) latency(name string, l Load) []trial {
	rateSetter, top := min(1, len(c.Commands)-1), 0.0
	return []trial{{name: name, suites: []string{suiteLatency}, rounds: 3 * c.Rounds, turn: func(ctx context.Context, p *participant, round int) (figures, error) {
		l := l
		if round > 0 {
			if top == 0 {
				return nil, errors.New("there is no rate to play at, since the server that sets it gave none")
			}
			l.Rate = max(top/2, 1)
		}
		r, err := p.play(ctx, p.data, l, round)
		if err != nil {
			return nil, err
		}
		if round == 0 && p.index == rateSetter {
			top = r.Throughput
		}
		return figures{{p99, r.Latency.P99}, {p999, r.Latency.P999}, {throughput, r.Throughput}}, nil
	}}}
}

func (c *Comparison) latencyScenarios() []scenario {
	base := c.baseLoad()
	// Short pipelines of many sets make a cache evict, expire or grow within seconds.
	busy := base.with(func(l *Load) { l.Pipeline, l.Sets = 8, 0.5 })

	evicting := busy.with(func(l *Load) { l.ValueSize = Range[int]{10, 1000} })
	full := c.withFullCache(&evicting)
	full.trials = c.latency("latency-evicting", evicting)

	expiring := busy.with(func(l *Load) { l.NoFill, l.TTL = true, Range[time.Duration]{time.Second, 3 * time.Second} })
	growing := busy.with(func(l *Load) { l.NoFill, l.Sets, l.Keys = true, 0.9, 10_000_000 })
	return []scenario{
		withRoomFor(base, c.latency("latency", base)...),
		full,
		withRoomFor(expiring, c.latency("latency-expiring", expiring)...),
		withRoomFor(growing, c.latency("latency-growing", growing)...),
	}
}

// contend plays one round of a contended workload on keys of its own.
func (p *participant) contend(ctx context.Context, l Load, w Workload, contenders int) (result *driver.Result, err error) {
	l.Workload, l.Conns, l.ValueSize = w, contenders, Exactly(0)
	err = withWorkload(ctx, &p.target, &l, func(w workload) (err error) {
		result, err = p.play(ctx, w, l, 0)
		return err
	})
	return result, err
}

func (c *Comparison) contentionScenarios() []scenario {
	base, suites := c.baseLoad(), []string{suiteContention}

	// Each server runs what its users would: memcas the recipe, and others the loop that it replaces.
	recipeOrLoop := func(name string, recipe, loop Workload, contenders int) trial {
		return trial{name: name, suites: suites, recipe: true, turn: func(ctx context.Context, p *participant, _ int) (figures, error) {
			w := loop
			if p.memcas {
				w = recipe
			}
			r, err := p.contend(ctx, base, w, contenders)
			if err != nil {
				return nil, err
			}
			return figures{{throughput, r.Throughput}, {longestWait, r.Latency.Max}, {fairness, r.Fairness}}, nil
		}}
	}
	counter := trial{name: "counter", suites: suites, recipe: true, turn: func(ctx context.Context, p *participant, _ int) (figures, error) {
		const goroutines = 64
		recipe, err := p.contend(ctx, base, Counter, goroutines)
		if err != nil {
			return nil, err
		}
		loop, err := p.contend(ctx, base, CounterLoop, goroutines)
		if err != nil {
			return nil, err
		}
		return figures{{throughput, recipe.Throughput}, {overLoop, recipe.Throughput / max(loop.Throughput, 1)}}, nil
	}}
	waiters := trial{name: "1000-waiters", suites: suites, recipe: true, once: true, turn: func(ctx context.Context, p *participant, _ int) (figures, error) {
		const startWaiting = 1500 * time.Millisecond // for all to connect and start waiting
		r, err := p.contend(ctx, base.with(func(l *Load) { l.Warmup, l.Duration = startWaiting, 12*c.Duration }), Waiters, 1000)
		if err != nil {
			return nil, err
		}
		return figures{{serverShare, 100 * r.ServerCores}, {clientShare, 100 * r.LoadCores}}, nil
	}}
	return []scenario{{memoryMiB: 64, trials: []trial{
		recipeOrLoop("mutex-vs-spin-lock", Lock, SpinLock, 16), recipeOrLoop("stock-vs-cas-loop", Stock, StockLoop, 64), counter, waiters,
	}}}
}
