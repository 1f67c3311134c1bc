package bench

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/memcas/memcas/store"
)

// The trials here count items and misses, and report peak memory beside them so
// that memory outside the limit buys nothing.

// single returns a scene with one trial that needs only one round.
func single(name, suite string, memoryMiB int, turn func(context.Context, *entrant) (figures, error)) scene {
	return scene{memoryMiB: memoryMiB, trials: []trial{{
		name: name, suites: []string{suite}, once: true,
		turn: func(ctx context.Context, e *entrant, _ int) (figures, error) { return turn(ctx, e) },
	}}}
}

func (c *Comparison) memoryScenes() []scene {
	// Each server is offered more than could fit even with no overhead at all.
	density := func(name string, sizes Range[int], offered float64, writesPerKey int) scene {
		l := c.baseLoad()
		l.ValueSize = sizes
		l.Keys = int(offered * float64(c.MemoryMiB*mib) / float64(l.KeyLen+(sizes.Min+sizes.Max)/2))
		return single(name, suiteMemory, c.MemoryMiB, func(ctx context.Context, e *entrant) (figures, error) {
			v := newValues(&e.target, &l)
			if err := v.prepare(ctx); err != nil {
				return nil, err
			}
			held, err := v.churnAndCount(ctx, writesPerKey*l.Keys)
			if err != nil {
				return nil, err
			}
			peak, err := e.peakMiB()
			return figures{{itemsPerMiB, float64(held) / peak}, {peakMemory, peak}}, err
		})
	}
	return []scene{
		density("memory-10B", Exactly(10), 1.1, 0),
		density("memory-100B", Exactly(100), 1.2, 0),
		density("memory-1KB", Exactly(1000), 1.25, 0),
		density("memory-churn", Range[int]{20, 600}, 1.5, 5),
	}
}

// churnAndCount resizes or, one time in five, deletes random keys. Then it
// estimates from a sample how many keys are present.
func (v *values) churnAndCount(ctx context.Context, writes int) (held int, err error) {
	const stride = 13
	random := rand.New(rand.NewPCG(v.load.Seed, 0))
	err = v.onEachServer(ctx, func(server int, s *session) error {
		if err := s.each(ctx, writes, func(_ int, op *store.Op) {
			i := v.id(server, random.IntN(v.ranks))
			*op = store.Op{Kind: store.Delete, Key: v.key(op.Key, i)}
			if random.IntN(5) > 0 {
				op.Kind, op.Value = store.Set, v.noise.value(i, v.load.ValueSize.draw(random))
			}
		}, func(i int, op *store.Op, r *store.Result) error {
			if op.Kind == store.Delete {
				return expectGone(i, op, r)
			}
			return expectStored(i, op, r)
		}); err != nil {
			return err
		}
		return v.read(ctx, server, s, stride, func(key []byte, i id, value []byte) error {
			held += stride
			return v.noise.check(key, i, value, v.load.ValueSize)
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
func (p pattern) requests(l *Load, memoryMiB int) (int, func(int) (request, bool)) {
	const keysPerMiB, requestsPerMiB = 30_000, 50_000
	small, large := Range[int]{40, 460}, Range[int]{600, 1500}
	keys, n := memoryMiB*keysPerMiB, memoryMiB*requestsPerMiB
	before, after := newPicker(keys, 1), newPicker(keys/10, 1)
	l.Keys, l.ValueSize = keys+n, Range[int]{small.Min, large.Max}
	random := rand.New(rand.NewPCG(l.Seed, 0))
	sized := func(i uint32, sizes Range[int]) request { return request{id(i), int32(sizes.at(scatter(uint64(i))))} }
	return n, func(i int) (request, bool) {
		const stretches = 16
		switch {
		case p.scans && i/(n/stretches)%4 == 2:
			return sized(uint32(keys+i), small), false
		case p.shift && i > n/3:
			return sized(uint32(keys)+after.pick(random), large), i >= n/2
		}
		return sized(before.pick(random), small), i >= n/2
	}
}

func (c *Comparison) missScenes() (scenes []scene) {
	misses := func(ctx context.Context, e *entrant, l *Load, n int, next func(int) (request, bool)) (figures, error) {
		counts, err := newValues(&e.target, l).lookAside(ctx, n, next)
		if err != nil {
			return nil, err
		}
		peak, err := e.peakMiB()
		return figures{{missed, 100 * float64(counts.Misses) / float64(counts.Ops)}, {peakMemory, peak}}, err
	}
	synthetic := func(name string, p pattern) scene {
		return single(name, suiteMisses, c.MemoryMiB/2, func(ctx context.Context, e *entrant) (figures, error) {
			l := c.baseLoad()
			n, next := p.requests(&l, c.MemoryMiB/2)
			return misses(ctx, e, &l, n, next)
		})
	}
	scenes = []scene{synthetic("miss-zipf", pattern{}), synthetic("miss-scans", pattern{scans: true}), synthetic("miss-size-shift", pattern{shift: true})}
	if c.Trace == nil {
		return scenes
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
		scenes = append(scenes, single(fmt.Sprintf("miss-trace-%dMiB", memoryMiB), suiteTrace, memoryMiB, func(ctx context.Context, e *entrant) (figures, error) {
			return misses(ctx, e, &l, len(c.Trace.requests), func(n int) (request, bool) { return c.Trace.sized(n, sizes), true })
		}))
	}
	return scenes
}
