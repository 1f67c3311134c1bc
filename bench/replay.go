package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/keys"
	"github.com/memcas/memcas/bench/internal/table"
	"github.com/memcas/memcas/store"
)

// Misses is the outcome of a [Replay].
type Misses struct {
	Requests int64   `json:"requests"`
	Keys     int64   `json:"keys"` // each misses once, whatever the cache
	Misses   int64   `json:"misses"`
	Ratio    float64 `json:"miss_ratio"`
}

// Tables returns the outcome as one table.
func (m *Misses) Tables() []Table {
	return []Table{{
		{"requests", table.Whole(m.Requests)},
		{"misses", table.Percent(m.Misses, m.Requests)},
		{"with endless memory", table.Percent(m.Keys, m.Requests)},
	}}
}

// Replay plays a trace as a look-aside cache would: it gets each key, and sets it
// after a miss. Of the load it uses the Syntax, Prefix, KeyLen, TTL and Progress,
// and the ValueSize where the trace gives none.
func Replay(ctx context.Context, t Target, l Load, trace *Trace) (*Misses, error) {
	l.Keys = trace.keys
	if err := cmp.Or(t.check(), l.check()); err != nil {
		return nil, err
	}
	sizes := l.ValueSize
	l.ValueSize, _ = trace.measure(sizes)
	d := newCacheData(&t, &l)
	counts, err := d.lookAside(ctx, len(trace.requests), func(n int) (request, bool) { return trace.sized(n, sizes), true })
	err = errors.Join(err, cleanUpAfter(ctx, &l, d.cleanUp))
	if err != nil {
		return nil, err
	}
	return &Misses{
		Requests: counts.Ops, Keys: int64(trace.keys), Misses: counts.Misses,
		Ratio: float64(counts.Misses) / float64(counts.Ops),
	}, nil
}

// lookAside plays n requests in order. The function gives each one and says whether it counts.
func (d *cacheData) lookAside(ctx context.Context, n int, next func(n int) (q request, counted bool)) (Counts, error) {
	readers := make([]*reader, len(d.target.Addrs))
	for server := range readers {
		s, err := d.target.dial(ctx, server, d.codec)
		if err != nil {
			return Counts{}, err
		}
		defer s.Close()
		readers[server] = &reader{data: d, session: s}
	}
	const progressEvery = 1 << 16
	began := time.Now()
	for i := range n {
		q, counted := next(i)
		if err := readers[int(q.id)%len(readers)].ask(ctx, q, counted); err != nil {
			return Counts{}, err
		}
		if d.load.Progress != nil && i%progressEvery == progressEvery-1 {
			seconds := time.Since(began).Seconds()
			d.load.Progress(Sample{Seconds: seconds, Throughput: float64(i) / seconds})
		}
	}
	var total Counts
	for _, r := range readers {
		if err := r.flush(ctx); err != nil {
			return Counts{}, err
		}
		total.Add(r.counts)
	}
	return total, nil
}

// A reader gathers the requests for one server into multigets.
type reader struct {
	data    *cacheData
	session driver.Session
	counts  Counts

	n        int // requests gathered
	requests [multiGetLen]request
	counted  [multiGetLen]bool
	names    [multiGetLen][]byte
}

func (r *reader) ask(ctx context.Context, q request, counted bool) error {
	r.requests[r.n] = q
	r.counted[r.n] = counted
	r.names[r.n] = r.data.Key(r.names[r.n], q.id)
	r.n++
	if r.n < multiGetLen {
		return nil
	}
	return r.flush(ctx)
}

func (r *reader) flush(ctx context.Context) error {
	d, n := r.data, r.n
	r.n = 0
	if n == 0 {
		return nil
	}
	var hit [multiGetLen]bool
	err := multiGet(ctx, r.session, r.names[:n], func(i int, value []byte) error {
		hit[i] = true
		return d.checkValue(r.names[i], r.requests[i].id, value, d.load.ValueSize)
	})
	if err != nil {
		return err
	}

	missed := make([]request, 0, multiGetLen)
	for i, q := range r.requests[:n] {
		// If the requests were sent one at a time, a repeat would hit after the first miss.
		miss := !hit[i] && !slices.ContainsFunc(missed, func(m request) bool { return m.id == q.id })
		if miss {
			missed = append(missed, q)
		}
		if r.counted[i] {
			r.counts.Ops++
			if miss {
				r.counts.Misses++
			}
		}
	}
	servers := len(d.target.Addrs)
	return r.session.EachOp(ctx, len(missed), func(i int, op *store.Op) {
		q := missed[i]
		d.willWrite(int(q.id)%servers, int(q.id)/servers)
		*op = store.Op{Kind: store.Set, Key: d.Key(op.Key, q.id), Value: d.values.Of(q.id, int(q.size)), TTL: d.load.TTL.at(keys.Hash(uint64(q.id)) << 24)}
	}, expectStored)
}
