package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/snapformat"
)

// Moving one very large item counts as so much work that the uses asked of the
// next items must stop rising, or they would wrap around to none.
func TestEvictionAfterMovingHugeItem(t *testing.T) {
	skipUnderRace(t)
	const size = 255*moveLimit*pageSize + 1000
	tb, err := newTable(tableConfig{limit: 2 * size, maxValue: size, shards: 1, evicts: true})
	noError(t, err)
	defer tb.close()
	s := &tb.shards[0]
	add := func(key string, size int, uses layout.Marks) {
		h := &layout.Header{Token: 1, Size: size, Marks: uses}
		s.insert(tb.hash([]byte(key)), []byte(key), h, make([]byte, size), protected)
	}
	add("huge", size, 1)
	for i := range 1000 {
		add(keyOf(i), 100, 0)
	}
	tb.pool.SetLimit(tb.pool.Used() - 3)
	tb.makeRoom(0)
	for item, err := range tb.Scan(false) {
		noError(t, err)
		if item.State != 0 {
			t.Fatalf("key %q has the state %b", item.Key, item.State)
		}
	}
}

// Long keys leave a gap at the end of every page, which no compaction closes.
func TestTidyGivesUpOnGaps(t *testing.T) {
	skipUnderRace(t)
	tb, err := newTable(tableConfig{limit: 128 << 20, maxValue: 100, shards: 1})
	noError(t, err)
	key := []byte(strings.Repeat("k", MaxKeyLen))
	for i := range 250_000 {
		copy(key, keyOf(i))
		tb.doOne(&Op{Kind: Set, Key: key, Value: valueOf(i, 23), Flags: 1}, new(Result), nil)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range 3 {
			tb.reclaim(0)
		}
	}()
	select {
	case <-done:
		tb.close()
	case <-time.After(20 * time.Second):
		t.Fatal("tidying does not end")
	}
}

func TestCompactionFindsHolesAfterShrinking(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 4 << 20})
	noError(t, s.SetMaxBytes(128<<20))
	fill(t, s, 1e6, 1e6+12_000, 10_000, 0)
	for i := range 12_000 {
		noError(t, s.Delete(keyOf(1e6+i)))
	}
	noError(t, s.SetMaxBytes(4<<20))
	sizes := churn(t, s, "", 3300, 2000, 30_000)
	if st := wantWithinLimit(t, s); st.Items != int64(len(sizes)) {
		t.Fatalf("%d items were set: %+v", len(sizes), st)
	}
}

// If the pool could hand the old value's pages to other writers, the new value
// would go over the limit by as much.
func TestReplacingKeepsTheOldPages(t *testing.T) {
	s := open(t, Options{MaxBytes: 8 << 20})
	stopJanitor(s)
	set(t, s, "big", valueOf(1, 1<<20), 0)
	before, pool := s.cache.pool.Used(), s.cache.pool
	var during int64
	s.Observe(func([]byte) { during = pool.Used() })
	set(t, s, "big", nil, 0)
	if after := pool.Used(); during != before || after > 2 {
		t.Fatalf("%d pages before the write, %d during it and %d after", before, during, after)
	}
	wantWithinLimit(t, s)
}

func TestFullCacheReloadsWhole(t *testing.T) {
	skipUnderRace(t)
	for _, c := range []struct{ limit, size int }{{2 << 20, 10}, {2 << 20, 1000}, {16 << 20, 1000}, {32 << 20, 3000}} {
		o := Options{MaxBytes: int64(c.limit)}
		before, after := open(t, o), open(t, o)
		for i := range c.limit / (c.size + 36) * 5 / 4 {
			fill(t, before, i, i+1, c.size, 0)
			if i%4 == 0 {
				noError(t, errOf(before.Get(keyOf(i))))
			}
		}
		noError(t, after.Load(saved(t, before)))
		if got, want := wantWithinLimit(t, after).Items, before.Stats().Cache.Items; got != want {
			t.Errorf("%+v: loaded %d items of %d", c, got, want)
		}
	}
}

func TestDamagedLengthReadsNoFurther(t *testing.T) {
	s := open(t, Options{})
	var snapshot bytes.Buffer
	w := snapformat.Writer{To: &snapshot}
	noError(t, w.WriteHeader(snapformat.Header{Limit: DefaultMaxBytes, MaxValue: DefaultMaxValue}))
	snapshot.Write(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(nil, 1<<30), 1))
	rest := bytes.NewReader(noise)
	wantError(t, s.Load(io.MultiReader(&snapshot, rest)), ErrDamaged)
	if rest.Len() != len(noise) {
		t.Fatalf("read %d bytes of a block that cannot be", len(noise)-rest.Len())
	}
}

func TestLoadKeepsNoIndexForExpiredItems(t *testing.T) {
	skipUnderRace(t)
	var clock fakeClock
	o := Options{MaxBytes: 4 << 20, Clock: clock.now}
	before, after := open(t, o), open(t, o)
	fill(t, before, 0, 60_000, 0, time.Second)
	snapshot := saved(t, before)
	clock.advance(time.Minute)
	noError(t, after.Load(snapshot))
	if st := wantWithinLimit(t, after); st.IndexBytes > pageSize {
		t.Fatalf("%+v", st)
	}
}

func TestLoadIntoUsedStoreRaisesTokens(t *testing.T) {
	s := open(t, Options{})
	set(t, s, "k", []byte("saved"), 0)
	snapshot := saved(t, s)
	later := set(t, s, "k", []byte("later"), 0)
	noError(t, s.Flush(0))
	noError(t, s.Load(snapshot))
	if got := wantValue(t, s, "k", "saved").Token; got <= later {
		t.Fatalf("token %d after %d", got, later)
	}
}

func TestFailedLoadLeavesTheStoreUnused(t *testing.T) {
	from, to := open(t, Options{MaxBytes: 2 << 20}), open(t, Options{MaxBytes: 2 << 20})
	fill(t, from, 0, 20_000, 1, 0)
	var snapshot bytes.Buffer
	noError(t, from.Save(&snapshot))
	if err := to.Load(bytes.NewReader(snapshot.Bytes()[:200])); !errors.Is(err, ErrDamaged) {
		t.Fatalf("a snapshot that was cut short gave %v", err)
	}
	noError(t, to.Load(&snapshot))
	get := Op{Key: []byte(keyOf(1))}
	if got, want := do(to, get).Token, do(from, get).Token; got != want {
		t.Errorf("the token is %d, and was %d", got, want)
	}
}

// The budget is over-full here as it would be if another writer had just taken what was freed.
func TestShrinkingWriteThatMustWaitKeepsItsCharge(t *testing.T) {
	s := open(t, Options{MaxBytes: 2 << 20, NoEvict: true})
	stopJanitor(s)
	set(t, s, "k", make([]byte, 1000), 0)
	s.cache.budget.Store(0)
	defer s.cache.pool.SetLimit(s.cache.pool.Limit())
	s.cache.pool.SetLimit(0)
	set(t, s, "k", nil, 0)
	if got, want := s.cache.charged.Load(), chargeFor(1, 0); got != want {
		t.Errorf("the budget counts %d bytes, want %d", got, want)
	}
}

func TestHolesAreFoundBehindLargeItems(t *testing.T) {
	const limit, large, small = 6 << 20, 1 << 20, 1000
	s := open(t, Options{MaxBytes: limit, NoEvict: true})
	stopJanitor(s)
	fill(t, s, 0, 2, large, 0)
	fill(t, s, 2, 3500, small, 0)
	for i := 2; i < 3500; i += 3 {
		noError(t, s.Delete(keyOf(i)))
	}
	s.cache.shards[0].compactCursor = 0
	set(t, s, "last", make([]byte, large), 0)
	wantWithinLimit(t, s)
}
