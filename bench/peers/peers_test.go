package peers

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/VictoriaMetrics/fastcache"
	"github.com/coocood/freecache"
	"github.com/maypok86/otter/v2"

	"github.com/memcas/memcas/store"
)

var (
	items     = flag.Int("items", 1<<20, "how many keys to use")
	valueSize = flag.Int("value", 32, "the length of each value")
)

const (
	keyLen    = 20
	batchSize = 32
	scriptLen = 1 << 22
)

// A request has its key in both forms, so that no cache pays for a conversion.
type request struct {
	key      string
	keyBytes []byte
	write    bool
}

// A worker runs requests for one goroutine, and returns how many reads did not give the value.
type worker func(requests []request) (misses int)

// A cache opens with room for every item, and returns a maker of workers.
type cache func(b *testing.B, room int, value []byte) func() worker

// oneByOne makes a worker of a cache's two calls. get may append to its buffer.
func oneByOne(value []byte, set func(*request), get func([]byte, *request) []byte) func() worker {
	return func() worker {
		buf := make([]byte, 0, len(value)+256) // a cache line of its own
		return func(requests []request) (misses int) {
			for i := range requests {
				r := &requests[i]
				if r.write {
					set(r)
				} else if !bytes.Equal(get(buf, r), value) {
					misses++
				}
			}
			return misses
		}
	}
}

// Errors of single calls are ignored throughout, since they show as misses.

func openStore(b *testing.B, room int) *store.Store {
	st, err := store.New(store.Options{MaxBytes: int64(room)})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = st.Close() })
	return st
}

func memcas(b *testing.B, room int, value []byte) func() worker {
	st := openStore(b, room)
	return oneByOne(value,
		func(r *request) { _, _ = st.Set(r.key, value, 0) },
		func(buf []byte, r *request) []byte { buf, _ = st.AppendValue(buf, r.key); return buf })
}

func memcasBatch(b *testing.B, room int, value []byte) func() worker {
	st := openStore(b, room)
	return func() worker {
		var batch store.Batch
		return func(requests []request) (misses int) {
			batch.Reset()
			for i := range requests {
				batch.Ops = append(batch.Ops, store.Op{})
				op := &batch.Ops[i]
				op.Key = requests[i].keyBytes
				if requests[i].write {
					op.Kind, op.Value = store.Set, value
				}
			}
			st.Do(&batch)
			for i := range requests {
				if !requests[i].write && !bytes.Equal(batch.Results[i].Value, value) {
					misses++
				}
			}
			return misses
		}
	}
}

// Otter keeps the caller's key and value, so each write gives it copies, as the others make.
func otterCache(b *testing.B, room int, value []byte) func() worker {
	c := otter.Must(&otter.Options[string, []byte]{
		MaximumWeight: uint64(room),
		Weigher:       func(k string, v []byte) uint32 { return uint32(len(k) + len(v)) },
	})
	b.Cleanup(func() { c.StopAllGoroutines() })
	return oneByOne(value,
		func(r *request) { c.Set(string(r.keyBytes), bytes.Clone(value)) },
		func(_ []byte, r *request) []byte { v, _ := c.GetIfPresent(r.key); return v })
}

func fastCache(b *testing.B, room int, value []byte) func() worker {
	c := fastcache.New(room)
	b.Cleanup(c.Reset)
	return oneByOne(value,
		func(r *request) { c.Set(r.keyBytes, value) },
		func(buf []byte, r *request) []byte { return c.Get(buf, r.keyBytes) })
}

func freeCache(_ *testing.B, room int, value []byte) func() worker {
	c := freecache.NewCache(room)
	return oneByOne(value,
		func(r *request) { _ = c.Set(r.keyBytes, value, 0) },
		func(buf []byte, r *request) []byte { buf, _ = c.GetWithBuf(r.keyBytes, buf); return buf })
}

// script returns n requests whose keys lie in order in memory, as if just received.
func script(n int, id func(i int) int, writePercent int) []request {
	var keys []byte
	for i := range n {
		keys = fmt.Appendf(keys, "key:%016d", id(i))
	}
	text, requests := string(keys), make([]request, n)
	for i := range requests {
		from, to := i*keyLen, (i+1)*keyLen
		requests[i] = request{text[from:to], keys[from:to], rand.IntN(100) < writePercent}
	}
	return requests
}

// BenchmarkMix reports the time per request on uniformly random keys, all present.
func BenchmarkMix(b *testing.B) {
	value := bytes.Repeat([]byte("v"), *valueSize)
	room := 8 * *items * (keyLen + *valueSize + 12)
	fill := script(*items, func(i int) int { return i }, 100)
	for _, writePercent := range []int{10, 50} {
		requests := script(scriptLen, func(int) int { return rand.IntN(*items) }, writePercent)
		for _, c := range []struct {
			name string
			open cache
		}{{"memcas", memcas}, {"memcas-batch", memcasBatch}, {"otter", otterCache}, {"fastcache", fastCache}, {"freecache", freeCache}} {
			b.Run(fmt.Sprintf("writes=%d/%s", writePercent, c.name), func(b *testing.B) {
				newWorker := c.open(b, room, value)
				newWorker()(fill)
				b.Run("run", func(b *testing.B) { measure(b, newWorker, requests) })
			})
		}
	}
}

func measure(b *testing.B, newWorker func() worker, requests []request) {
	var misses atomic.Int64
	b.RunParallel(func(pb *testing.PB) {
		run, next, missed := newWorker(), rand.IntN(scriptLen/batchSize)*batchSize, 0
		for n := 1; pb.Next(); n++ {
			if n%batchSize == 0 {
				missed += run(requests[next : next+batchSize])
				next = (next + batchSize) % scriptLen
			}
		}
		misses.Add(int64(missed))
	})
	b.ReportMetric(100*float64(misses.Load())/float64(b.N), "%missed")
}
