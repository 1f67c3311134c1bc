package bench

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/keys"
	"github.com/memcas/memcas/store"
)

// The trials here count items and misses, and report peak memory beside them. So
// a server gains nothing by using memory outside its limit.

// oneRoundScenario returns a scenario with one trial that needs only one round.
func oneRoundScenario(name, suite string, memoryMiB int, turn func(context.Context, *participant) (figures, error)) scenario {
	return scenario{memoryMiB: memoryMiB, trials: []trial{{
		name: name, suites: []string{suite}, once: true,
		turn: func(ctx context.Context, p *participant, _ int) (figures, error) { return turn(ctx, p) },
	}}}
}

func (c *Comparison) memoryScenarios() []scenario {
	// Each server is offered more than could fit even with no overhead at all.
	density := func(name string, sizes Range[int], offered float64, writesPerKey int) scenario {
		l := c.baseLoad()
		l.ValueSize = sizes
		l.Keys = int(offered * float64(c.MemoryMiB*mib) / float64(l.KeyLen+(sizes.Min+sizes.Max)/2))
		return oneRoundScenario(name, suiteMemory, c.MemoryMiB, func(ctx context.Context, p *participant) (figures, error) {
			d := newCacheData(&p.target, &l)
			if err := d.prepare(ctx); err != nil {
				return nil, err
			}
			held, err := d.churnAndCount(ctx, writesPerKey*l.Keys)
			if err != nil {
				return nil, err
			}
			peak, err := p.running.PeakMiB()
			return figures{{itemsPerMiB, float64(held) / peak}, {peakMemory, peak}}, err
		})
	}
	return []scenario{
		density("memory-10B", Exactly(10), 1.1, 0),
		density("memory-100B", Exactly(100), 1.2, 0),
		density("memory-1KB", Exactly(1000), 1.25, 0),
		density("memory-churn", Range[int]{20, 600}, 1.5, 5),
	}
}

// churnAndCount resizes or, one time in five, deletes random keys. Then it
// estimates from a sample how many keys are present.
func (d *cacheData) churnAndCount(ctx context.Context, writes int) (held int, err error) {
	const stride = 13
	random := rand.New(rand.NewPCG(d.load.Seed, 0))
	err = d.onEachServer(ctx, func(server int, s driver.Session) error {
		err := s.EachOp(ctx, writes, func(_ int, op *store.Op) {
			i := d.id(server, random.IntN(d.ranks))
			*op = store.Op{Kind: store.Delete, Key: d.Key(op.Key, i)}
			if random.IntN(5) > 0 {
				op.Kind = store.Set
				op.Value = d.values.Of(i, d.load.ValueSize.draw(random))
			}
		}, func(i int, op *store.Op, r *store.Result) error {
			if op.Kind == store.Delete {
				return expectGone(i, op, r)
			}
			return expectStored(i, op, r)
		})
		if err != nil {
			return err
		}
		return d.read(ctx, server, s, stride, func(key []byte, i keys.ID, value []byte) error {
			held += stride
			return d.checkValue(key, i, value, d.load.ValueSize)
		})
	})
	return held, err
}

// A pattern is a synthetic run of look-aside requests.
type pattern struct {
	scans bool // every fourth stretch of requests is for keys that never return
	shift bool // after a third of the run, fewer keys with larger values take over
}

// requests returns the pattern's length and requests for a cache of the given
// size, and fills in the load's keys and sizes. The first half only warms the
// cache, and scans, which no cache can hit, never count.
func (pat pattern) requests(l *Load, memoryMiB int) (int, func(int) (request, bool)) {
	const keysPerMiB, requestsPerMiB = 30_000, 50_000
	small, large := Range[int]{40, 460}, Range[int]{600, 1500}
	keyCount, n := memoryMiB*keysPerMiB, memoryMiB*requestsPerMiB
	before, after := keys.NewPicker(keyCount, 1), keys.NewPicker(keyCount/10, 1)
	l.Keys, l.ValueSize = keyCount+n, Range[int]{small.Min, large.Max}
	random := rand.New(rand.NewPCG(l.Seed, 0))
	sized := func(i uint32, sizes Range[int]) request {
		return request{keys.ID(i), int32(sizes.at(keys.Hash(uint64(i))))}
	}
	return n, func(i int) (request, bool) {
		const stretches = 16
		switch {
		case pat.scans && i/(n/stretches)%4 == 2:
			return sized(uint32(keyCount+i), small), false
		case pat.shift && i > n/3:
			return sized(uint32(keyCount)+after.Pick(random), large), i >= n/2
		}
		return sized(before.Pick(random), small), i >= n/2
	}
}

func (c *Comparison) missScenarios() (scenarios []scenario) {
	misses := func(ctx context.Context, p *participant, l *Load, n int, next func(int) (request, bool)) (figures, error) {
		counts, err := newCacheData(&p.target, l).lookAside(ctx, n, next)
		if err != nil {
			return nil, err
		}
		peak, err := p.running.PeakMiB()
		return figures{{missed, 100 * float64(counts.Misses) / float64(counts.Ops)}, {peakMemory, peak}}, err
	}
	synthetic := func(name string, pat pattern) scenario {
		return oneRoundScenario(name, suiteMisses, c.MemoryMiB/2, func(ctx context.Context, p *participant) (figures, error) {
			l := c.baseLoad()
			n, next := pat.requests(&l, c.MemoryMiB/2)
			return misses(ctx, p, &l, n, next)
		})
	}
	scenarios = []scenario{synthetic("miss-zipf", pattern{}), synthetic("miss-scans", pattern{scans: true}), synthetic("miss-size-shift", pattern{shift: true})}
	if c.Trace == nil {
		return scenarios
	}

	// The caches hold a tenth, a quarter and a half of the trace's values.
	const minMiB = 4
	l, sizes := c.baseLoad(), Exactly(c.TraceValueSize)
	var footprint int64
	l.Keys = c.Trace.keys
	l.ValueSize, footprint = c.Trace.measure(sizes)
	last := 0
	for _, part := range []int64{10, 4, 2} {
		memoryMiB := max(int(footprint/part/mib), minMiB, last+1)
		last = memoryMiB
		scenarios = append(scenarios, oneRoundScenario(fmt.Sprintf("miss-trace-%dMiB", memoryMiB), suiteTrace, memoryMiB, func(ctx context.Context, p *participant) (figures, error) {
			return misses(ctx, p, &l, len(c.Trace.requests), func(n int) (request, bool) { return c.Trace.sized(n, sizes), true })
		}))
	}
	return scenarios
}
