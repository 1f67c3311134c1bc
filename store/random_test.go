package store

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A workload draws random operations.
type workload struct {
	*rand.Rand
	prefix  string
	keys    int
	maxSize int
	tokenOf func(key string) uint64
}

func newWorkload(seed uint64, prefix string, keys, maxSize int) workload {
	return workload{rand.New(rand.NewPCG(seed, 0)), prefix, keys, maxSize, func(string) uint64 { return 0 }}
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (w *workload) op() Op {
	id := w.IntN(w.keys)
	key := w.prefix + strconv.Itoa(id)
	if id%37 == 0 {
		key += strings.Repeat("\x00", MaxKeyLen-len(key))
	}
	if w.IntN(3) == 0 {
		return Op{Kind: Get, Key: []byte(key)} // which may take no lock
	}
	ttl := func() time.Duration {
		return time.Duration(pick[int64](w.Rand, 0, 0, 0, 0, 0, -1, 5, 50, 500, 5000, 1<<42)) * time.Millisecond
	}
	op := Op{
		Kind: pick(w.Rand, Get, Get, Get, Set, Set, Set, Set, Add, Replace, Append, Prepend, Delete, Incr, Decr),
		Key:  []byte(key), Flags: pick[uint32](w.Rand, 0, 0, 7, math.MaxUint32),
		TTL: ttl(), CreateTTL: ttl(), Recache: ttl(),
		Token:    w.tokenOf(key) + pick[uint64](w.Rand, 0, 0, 1, math.MaxUint64),
		Delta:    pick[uint64](w.Rand, 0, 1, 99, math.MaxUint64),
		Initial:  pick[uint64](w.Rand, 0, 10, math.MaxUint64),
		NewToken: pick[uint64](w.Rand, 0, 5, math.MaxUint64),
	}
	for mode := IfToken; mode <= KeepTTL; mode <<= 1 {
		if w.IntN(6) == 0 && (mode != Oversize && mode != SetToken || w.IntN(6) == 0) {
			op.Mode |= mode
		}
	}
	switch w.IntN(8) {
	case 0:
		op.Value = []byte(pick(w.Rand, "", "0", "9", "999999999", "10 ", " +7\r\n", "1 a", "1a", "-1", "18446744073709551615", "18446744073709551616"))
	case 1, 2:
		op.Value = valueOf(w.Int(), id*31%w.maxSize) // the same size again
	default:
		op.Value = valueOf(w.Int(), int(math.Pow(float64(w.maxSize), w.Float64())))
	}
	return op
}

// A trial runs one side of a store beside the model.
type trial struct {
	*testing.T
	model
	workload
	store   *Store
	clock   fakeClock
	changed map[string]bool // by the observer, since the last operation
	evicted map[string]bool // those of them that were evicted
	limit   int64
}

type trialConfig struct {
	name          string
	options       Options
	prefix        string
	keys, maxSize int
	steps         int
}

func TestAgainstModel(t *testing.T) {
	skipUnderRace(t)
	for _, c := range []trialConfig{
		{"roomy", Options{}, "", 50, 200, 30000},
		{"many keys", Options{MaxBytes: 4 << 20}, "", 30000, 30, 60000},
		{"tiny", Options{MaxBytes: minCacheBytes}, "", 3000, 2000, 30000},
		{"tiny, large values", Options{MaxBytes: minCacheBytes}, "", 40, 150_000, 5000},
		{"shards, large values", Options{MaxBytes: 8 << 20}, "", 400, 400_000, 5000},
		{"no eviction", Options{MaxBytes: minCacheBytes, NoEvict: true}, "", 200, 40_000, 10000},
		{"pinned", Options{PinBytes: 1 << 20, MaxValue: 50_000}, "pin:", 200, 60_000, 10000},
		{"pinned and full", Options{PinBytes: 5000, PinPrefixes: []string{"lock/"}}, "lock/", 100, 100, 20000},
	} {
		t.Run(c.name, func(t *testing.T) {
			long, _ := time.ParseDuration(os.Getenv("MEMCAS_LONG"))
			for seed, start := uint64(1), time.Now(); seed == 1 || time.Since(start) < long/8; seed++ {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { runTrial(t, c, seed) })
			}
		})
	}
}

func runTrial(t *testing.T, c trialConfig, seed uint64) {
	tr := &trial{T: t, changed: map[string]bool{}, evicted: map[string]bool{}}
	c.options.Clock = tr.clock.now
	tr.store = open(t, c.options)
	stopJanitor(tr.store) // so that all changes come from this goroutine
	tr.model = model{items: map[string]modelItem{}, highest: map[string]uint64{}, maxValue: tr.store.MaxValue(), pinned: c.prefix != ""}
	tr.workload = newWorkload(seed, c.prefix, c.keys, c.maxSize)
	tr.tokenOf = func(key string) uint64 { return tr.items[key].token }
	evictions := map[*shard]uint64{}
	tr.store.Observe(func(key []byte) {
		tr.changed[string(key)] = true
		if s := tr.store.cache.shard(tr.store.cache.hash(key)); s.counts.evictions > evictions[s] {
			tr.evicted[string(key)], evictions[s] = true, s.counts.evictions
		}
	})
	tr.limit = tr.stats().Limit
	for step := range c.steps {
		tr.step(tr.op())
		if tr.IntN(100) == 0 {
			tr.clock.advance(time.Duration(tr.IntN(30)) * time.Millisecond)
			tr.now = tr.clock.elapsed()
		}
		if step%(c.steps/8) == c.steps/8-1 {
			tr.compareAll()
			tr.disturb()
		}
	}
}

// stopJanitor ends a new store's work in the background, so that only the test changes it.
func stopJanitor(s *Store) {
	s.endLife()
	s.janitor.Wait()
	if s.local != nil {
		s.local.mu.Lock()
		defer s.local.mu.Unlock()
		s.local.timer.Stop()
		s.local.timer = time.AfterFunc(0, func() {})
	}
}

func (tr *trial) stats() TableStats {
	if tr.pinned {
		return tr.store.Stats().Pinned
	}
	return tr.store.Stats().Cache
}

func (tr *trial) evicts() bool { return !tr.pinned && tr.store.Evicts() }

func (tr *trial) step(op Op) {
	key := string(op.Key)
	old, found := tr.live(key)
	want, next := tr.predict(op, old, found)
	got := do(tr.store, op)
	if tr.evicted[key] {
		delete(tr.items, key) // evicted to make room for its own new value
		want, next = tr.predict(op, modelItem{}, false)
	}
	if got.Status == NoMemory && want.Status == OK && !tr.evicts() {
		tr.wantFull(key, old, found, next)
		want, next = got, nil
	}
	if !agrees(got, want) {
		op.Value, got.Value, want.Value = nil, nil, nil
		tr.Fatalf("%+v on token %d\n got %#v\nwant %#v", op, old.token, got, want)
	}
	switch {
	case next != nil:
		if next.token == 0 && (op.Kind != Delete || op.Mode&(Empty|Invalidate) != 0) {
			if got.Token <= tr.highest[key] || got.Token >= 1<<53 {
				tr.Fatalf("key %q got token %d after %d", key, got.Token, tr.highest[key])
			}
			next.token, tr.highest[key] = got.Token, got.Token
		}
		if (next.token != old.token || next.deadline != old.deadline) && (found || next.deadline >= 0) && !tr.changed[key] {
			tr.Fatalf("the observer missed a change of %q", key)
		}
		tr.items[key] = *next
	case (got.Status == TooLarge || got.Status == NoMemory) && op.Kind == Set && op.Mode&IfToken == 0 && !tr.pinned:
		delete(tr.items, key)
	}
	delete(tr.changed, key)
	tr.forgetEvicted()
}

func (tr *trial) wantFull(key string, old modelItem, found bool, next *modelItem) {
	growth := chargeFor(len(key), len(next.value))
	if found {
		growth -= chargeFor(len(key), len(old.value))
	}
	budget := tr.stats().Limit
	if !tr.pinned {
		budget = tr.store.cache.budget.Load()
	}
	if growth <= 0 || tr.charged()+growth <= budget {
		tr.Fatalf("refused %d more bytes beside %d in a budget of %d", growth, tr.charged(), budget)
	}
}

// forgetEvicted takes the observer's word for which keys the store has dropped.
func (tr *trial) forgetEvicted() {
	for key := range tr.changed {
		if _, live := tr.live(key); live && !tr.evicted[key] {
			tr.Fatalf("key %q was dropped", key)
		}
		delete(tr.items, key)
	}
	clear(tr.changed)
	clear(tr.evicted)
}

func (tr *trial) compareAll() {
	noError(tr, tr.store.Check())
	seen := map[string]bool{}
	for item, err := range tr.store.All() {
		noError(tr, err)
		want, live := tr.live(item.Key)
		if !live || seen[item.Key] || !bytes.Equal(item.Value, want.value) || item.Token != want.token ||
			item.Flags != want.flags || item.TTL != tr.left(want) || item.State != want.state {
			tr.Fatalf("the scan has a wrong item for %q", item.Key)
		}
		seen[item.Key] = true
	}
	for key := range tr.items {
		if _, live := tr.live(key); live && !seen[key] {
			tr.Fatalf("the scan lacks %q", key)
		}
	}
	if st := tr.stats(); !tr.pinned && st.ArenaBytes+st.IndexBytes > st.Limit {
		tr.Fatalf("memory is over the limit: %+v", st)
	}
}

// disturb flushes or resizes the cache.
func (tr *trial) disturb() {
	switch {
	case tr.IntN(6) == 0:
		noError(tr, tr.store.Flush(0))
		if !tr.pinned {
			clear(tr.items)
		}
	case tr.evicts():
		noError(tr, tr.store.SetMaxBytes(tr.limit*pick[int64](tr.Rand, 1, 2)))
	}
	tr.forgetEvicted()
}
