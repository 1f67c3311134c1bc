package monitor

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

func everyKey(string) bool { return true }

// A load sends batches of requests on a clock of its own.
type load struct {
	Keys
	now   time.Duration
	sent  int
	batch store.Batch
}

// run sends rate requests a second. request returns the nth of them.
func (l *load) run(length time.Duration, rate, batchSize int, request func(n int) (store.Op, store.Result)) {
	b := &l.batch
	for end := l.now + length; l.now < end; l.now += time.Second * time.Duration(batchSize) / time.Duration(rate) {
		b.Reset()
		size := 0
		for i := range batchSize {
			op, result := request(l.sent)
			b.Ops, b.Results = append(b.Ops, op), append(b.Results, result)
			size += Size(&b.Ops[i], &result)
			l.sent++
		}
		l.Record(l.now, b, size)
	}
}

var coldKeys = func() (keys [][]byte) {
	for i := range 10_000 {
		keys = append(keys, fmt.Appendf(nil, "cold:%d", i))
	}
	return keys
}()

// oneIn returns gets of which every nth is of one key with a value of the given size.
func oneIn(n int, name string, size int) func(int) (store.Op, store.Result) {
	key, random := []byte(name), rand.New(rand.NewPCG(1, 2))
	return func(i int) (store.Op, store.Result) {
		if i%n == 0 {
			return store.Op{Key: key}, store.Result{Size: size}
		}
		return store.Op{Key: coldKeys[random.IntN(len(coldKeys))]}, store.Result{Size: 10}
	}
}

func find(t *testing.T, top []Key, name string) Key {
	t.Helper()
	i := slices.IndexFunc(top, func(k Key) bool { return k.Name == name })
	if i < 0 {
		t.Fatalf("%s is not among %v", name, top)
	}
	return top[i]
}

func TestATwentiethOfTheTrafficShowsWithinTwoSeconds(t *testing.T) {
	for _, c := range []struct{ rate, batch int }{{20, 1}, {1000, 1}, {50_000, 1}, {500_000, 20}, {500_000, 256}} {
		var l load
		l.run(2*time.Second, c.rate, c.batch, oneIn(20, "hot", 10))
		hot := find(t, l.Requests.Top(l.now, everyKey), "hot")
		if ratio := hot.PerSecond / float64(c.rate/20); hot.Percent < 1.5 || hot.Percent > 10 || ratio < 0.3 || ratio > 2 {
			t.Errorf("%+v: got %+v", c, hot)
		}
		if n := len(l.Requests.samples); n > 4000 {
			t.Errorf("%+v: %d samples were taken", c, n)
		}
		if top := l.Requests.Top(l.now+window+time.Second, everyKey); len(top) > 0 {
			t.Errorf("%+v: after the window, the list is %v", c, top)
		}
	}
}

func TestHeavyTrafficThatHasEndedHidesNoKey(t *testing.T) {
	var l load
	l.run(time.Second, 500_000, 100, func(i int) (store.Op, store.Result) { return store.Op{Key: coldKeys[i%50]}, store.Result{} })
	l.run(2*time.Second, 100, 1, oneIn(20, "hot", 10))
	find(t, l.Requests.Top(l.now, everyKey), "hot")
}

func TestARareLargeValueIsABigKey(t *testing.T) {
	var l load
	l.run(2*time.Second, 500_000, 100, oneIn(250_000, "big", 1<<20))
	big := l.Bytes.Top(l.now, everyKey)[0]
	if big.Name != "big" || math.Abs(big.PerSecond/(2<<20)-1) > 0.1 {
		t.Errorf("the biggest key is %+v", big)
	}
}

func TestKeysInsideTransactionsAreSampled(t *testing.T) {
	for _, steps := range []int{2, 20} {
		var l load
		l.run(2*time.Second, 5000, 10, func(i int) (store.Op, store.Result) {
			body := `{"steps":[` + strings.Repeat(fmt.Sprintf(`{"op":"get","key":"pin:%d"},`, i), steps-1) + `{"op":"incr","key":"pin:hot"}]}`
			return store.Op{Kind: store.Set, Key: []byte(store.TxnPrefix + "id"), Value: []byte(body)}, store.Result{}
		})
		for _, sampler := range []*Sampler{&l.Requests, &l.Bytes} {
			top := sampler.Top(l.now, everyKey)
			if share := find(t, top, "pin:hot").Percent * float64(steps); share < 40 || share > 200 {
				t.Errorf("with %d steps: %v", steps, top)
			}
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var sampler Sampler
	var slow SlowLog
	prefixes := Prefixes{Delimiter: ':'}
	slow.Add(SlowRequest{Cause: Commit})
	const n = 3 * maxSamples
	for i := range n {
		key := fmt.Appendf(nil, "%d:x", i)
		sampler.Add(0, key, 1, true)
		slow.Add(SlowRequest{Cause: Wait, End: time.Duration(i)})
		prefixes.Record(&store.Batch{Ops: []store.Op{{Key: key}}, Results: make([]store.Result, 1)})
	}
	if len(sampler.samples) != maxSamples {
		t.Errorf("%d samples are kept", len(sampler.samples))
	}
	if all, others := prefixes.Read(); len(all) != maxPrefixes || others.Gets != n-maxPrefixes {
		t.Errorf("%d prefixes are kept, and the others have %+v", len(all), others)
	}
	if kept := slow.Read(); len(kept) != slowPerCause+1 || kept[0].End != n-1 || kept[slowPerCause].Cause != Commit {
		t.Errorf("the slow log has %v", kept)
	}
}

func TestHistogram(t *testing.T) {
	var h Histogram
	h.Stripe().Add(8*time.Microsecond, 3)
	h.Stripe().Add(8*time.Microsecond+1, 1)
	h.Stripe().Add(time.Hour, 1)
	count, sum, atMost := h.Read()
	if count != 5 || math.Abs(sum-3600.000032) > 1e-7 || atMost[8e-6] != 3 || atMost[16e-6] != 4 || atMost[67.108864] != 4 {
		t.Errorf("count %d, sum %f, buckets %v", count, sum, atMost)
	}
}
