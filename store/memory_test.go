package store

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"
)

func wantWithinLimit(t *testing.T, s *Store) TableStats {
	t.Helper()
	st := s.Stats().Cache
	if st.ArenaBytes+st.IndexBytes > st.Limit {
		t.Fatalf("over the limit: %+v", st)
	}
	if used := s.cache.pool.Used() * pageSize; used != st.ArenaBytes+st.IndexBytes {
		t.Fatalf("the pool counts %d bytes: %+v", used, st)
	}
	return st
}

func TestOverheadPerItem(t *testing.T) {
	skipUnderRace(t)
	for _, size := range []int{10, 100, 1000, 10_000, 100_000} {
		s := open(t, Options{MaxBytes: 16 << 20})
		fill(t, s, 0, 20<<20/(size+35), size, 0)
		st := wantWithinLimit(t, s)
		if got, want := st.Limit/st.Items, int64(size+20+19)*104/100; got > want {
			t.Errorf("an item with %d bytes of value takes %d, want at most %d", size, got, want)
		}
	}
}

func TestLargestValueInSmallestMemory(t *testing.T) {
	for _, noEvict := range []bool{false, true} {
		s := open(t, Options{MaxBytes: 2 << 20, NoEvict: noEvict})
		fill(t, s, 0, 3000, 100, 0)
		value := valueOf(1, 1<<20)
		set(t, s, "big", value[:len(value)-100], 0)
		noError(t, errOf(s.Replace("big", value[1:len(value)-1], 0)))
		noError(t, errOf(s.Prepend("big", value[:1])))
		noError(t, errOf(s.Append("big", value[len(value)-1:])))
		noError(t, s.Touch("big", time.Hour))
		wantError(t, errOf(s.Append("big", value[:1])), ErrTooLarge)
		wantValue(t, s, "big", string(value))
		wantWithinLimit(t, s)
	}
}

func TestNewLargeValueOutlastsOldItems(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 16 << 20, MaxValue: 8 << 20})
	fill(t, s, 0, 20_000, 1000, 0)
	for i := 19_000; i < 20_000; i++ {
		wantValue(t, s, keyOf(i), string(valueOf(i, 1000)))
	}
	fill(t, s, 20_000, 40_000, 1000, 0)
	set(t, s, "big", valueOf(1, 8<<20), 0)
	fill(t, s, 40_000, 41_000, 1000, 0)
	wantValue(t, s, "big", string(valueOf(1, 8<<20)))
	wantWithinLimit(t, s)
}

func TestScanSparesUsedItems(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 8 << 20})
	const hot = 3000
	for round := range 6 { // among other items, as in real use
		for i := round * hot / 6; i < (round+1)*hot/6; i++ {
			fill(t, s, i, i+1, 1000, 0)
			fill(t, s, 1e6+i, 1e6+i+1, 1000, 0)
			noError(t, errOf(s.Get(keyOf(i))))
		}
	}
	fill(t, s, hot, hot+50_000, 1000, 0)
	if n := held(s, 0, hot); n != hot {
		t.Fatalf("%d of %d used items outlasted a scan", n, hot)
	}
}

func TestWorkPerWriteIsBounded(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 8 << 20})
	stopJanitor(s)
	fill(t, s, 0, 10_000, 1000, 0)
	for i := range 3 * 10_000 {
		do(s, Op{Key: []byte(keyOf(i % 10_000))}) // every item deserves to stay
	}
	for i := 10_000; i < 11_000; i++ {
		before := s.cache.queues[protected].lastSequence.Load()
		fill(t, s, i, i+1, 1000, 0)
		if moved := s.cache.queues[protected].lastSequence.Load() - before; moved > 16*moveLimit {
			t.Fatalf("one write moved %d pages", moved)
		}
	}
}

func TestExpiredItemsGoBeforeLiveOnes(t *testing.T) {
	skipUnderRace(t)
	var clock fakeClock
	s := open(t, Options{MaxBytes: 8 << 20, Clock: clock.now})
	const n = 25_000
	for i := range n {
		fill(t, s, i, i+1, 100, 0)
		fill(t, s, n+i, n+i+1, 100, time.Second)
	}
	clock.advance(time.Second)
	fill(t, s, 2*n, 3*n, 100, 0)
	if st := wantWithinLimit(t, s); st.Evictions != 0 || held(s, 0, n) != n {
		t.Fatalf("%+v", st)
	}
}

// churn resizes and deletes random keys, and returns the sizes that they should have.
func churn(t *testing.T, s *Store, prefix string, keys, maxSize, steps int) map[string]int {
	random, sizes, value := rand.New(rand.NewPCG(1, 2)), map[string]int{}, make([]byte, maxSize)
	for range steps {
		key := prefix + keyOf(random.IntN(keys))
		if _, ok := sizes[key]; ok && random.IntN(10) == 0 {
			do(s, Op{Kind: Delete, Key: []byte(key)})
			delete(sizes, key)
			continue
		}
		sizes[key] = random.IntN(maxSize)
		set(t, s, key, value[:sizes[key]], 0)
	}
	return sizes
}

func TestChurnLeavesFewHoles(t *testing.T) {
	skipUnderRace(t)
	for _, maxSize := range []int{400, 2000, 50_000} {
		s := open(t, Options{MaxBytes: 8 << 20})
		keys := 8 << 20 * 3 / 2 / (maxSize/2 + 40)
		churn(t, s, "", keys, maxSize, 5*keys)
		if st := wantWithinLimit(t, s); (st.Bytes+st.IndexBytes)*100/st.Limit < 84 {
			t.Errorf("values up to %d bytes: %+v", maxSize, st)
		}
	}
}

func TestChurnEvictsNothingThatFits(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 8 << 20})
	sizes := churn(t, s, "", 7000, 2000, 60_000)
	if st := wantWithinLimit(t, s); st.Items != int64(len(sizes)) {
		t.Fatalf("%d items were set: %+v", len(sizes), st)
	}
}

func TestMemoryFollowsTheData(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 500 << 30, PinBytes: 4 << 20})
	churn(t, s, PinPrefix, 3800, 2000, 60_000)
	if st := s.Stats().Pinned; st.ArenaBytes+st.IndexBytes > st.Limit*5/4+pinnedAllowance+4*pageSize {
		t.Errorf("over the allowance: %+v", st)
	}
	s = open(t, Options{MaxBytes: 64 << 20})
	churn(t, s, "", 2000, 2000, 60_000)
	if st := s.Stats().Cache; st.ArenaBytes > 2*st.Bytes+2<<20 {
		t.Errorf("mostly holes: %+v", st)
	}
}

func TestNoEvictRefusesAndRecovers(t *testing.T) {
	s := open(t, Options{MaxBytes: 4 << 20, NoEvict: true})
	n := 0
	for errOf(s.Set(keyOf(n), valueOf(n, 1000), 0)) == nil {
		n++
	}
	wantError(t, errOf(s.Add(keyOf(n), valueOf(n, 1000), 0)), ErrNoMemory)
	wantError(t, s.SetMaxBytes(3<<20), ErrNoMemory)
	for i := range n { // each delete makes room for one more
		noError(t, s.Delete(keyOf(i*7919%n)))
		fill(t, s, n+i, n+i+1, 1000, 0)
	}
	if st := wantWithinLimit(t, s); held(s, n, 2*n) != n || st.Bytes < st.Limit*85/100 {
		t.Fatalf("%+v", st)
	}
}

func TestExpiredItemsNeverFillTheBudget(t *testing.T) {
	var clock fakeClock
	s := open(t, Options{PinBytes: 1 << 20, Clock: clock.now})
	stopJanitor(s)
	for i := range 900 {
		set(t, s, PinPrefix+keyOf(i), valueOf(i, 1000), time.Second)
	}
	clock.advance(time.Second)
	set(t, s, "pin:all", valueOf(0, 1_000_000), 0)
}

func TestResize(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 8 << 20})
	noError(t, s.SetMaxBytes(32<<20))
	fill(t, s, 0, 200_000, 100, 0)
	if st := wantWithinLimit(t, s); st.Evictions != 0 {
		t.Fatalf("%+v", st)
	}
	noError(t, s.SetMaxBytes(2<<20))
	st, pool := wantWithinLimit(t, s), s.cache.pool
	if resident := pool.Resident(); st.Bytes < st.Limit*3/4 || resident*pageSize > st.Limit {
		t.Fatalf("%d pages are resident: %+v", resident, st)
	}
	for item, err := range s.All() {
		noError(t, err)
		if len(item.Value) != 100 || bytes.Equal(item.Value[:8], make([]byte, 8)) {
			t.Fatalf("key %q lost its value", item.Key)
		}
	}
	wantError(t, s.SetMaxBytes(2<<20-1), ErrBadOption)
	wantError(t, s.SetMaxBytes(1<<50), ErrBadOption)
	noError(t, s.SetMaxBytes(32<<20))
	fill(t, s, 0, 200_000, 100, 0)
	if n := held(s, 0, 200_000); n != 200_000 {
		t.Fatalf("holds %d items after growing again", n)
	}
}
