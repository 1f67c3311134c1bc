package store

import (
	"bytes"
	"errors"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/store/internal/index"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/seqlock"
)

// use reads a key until further reads change nothing.
func use(t *testing.T, s *Store, key string) {
	t.Helper()
	for range layout.UsesMask {
		_, err := s.AppendValue(nil, key)
		noError(t, err)
	}
}

func TestRepeatedReadsTakeNoLockAndAreCounted(t *testing.T) {
	if !seqlock.Optimistic {
		t.Skip("every read takes the lock on", runtime.GOARCH)
	}
	s := open(t, Options{MaxBytes: 2 << 20})
	stopJanitor(s)
	set(t, s, "k", []byte("v"), time.Hour)
	use(t, s, "k")
	absent := "absent"
	for s.cache.hash([]byte(absent)).Tag() == s.cache.hash([]byte("k")).Tag() {
		absent += "-"
	}
	stats := s.Stats().Cache
	before, _ := s.cache.shards[0].mu.BeginRead()
	b := Batch{Ops: []Op{{Key: []byte("k")}, {Key: []byte(absent)}, {Key: []byte("k"), Mode: Revalidate}}}
	s.Do(&b)
	if after, _ := s.cache.shards[0].mu.BeginRead(); after != before {
		t.Errorf("the seqlock went from %d to %d", before, after)
	}
	if got := s.Stats().Cache; string(b.Values) != "vv" || got.GetHits != stats.GetHits+2 || got.GetMisses != 1 {
		t.Errorf("read %q, and counted %d hits and %d misses", b.Values, got.GetHits-stats.GetHits, got.GetMisses)
	}
}

func TestItemsInUseEndOnTime(t *testing.T) {
	var clock fakeClock
	s := open(t, Options{Clock: clock.now})
	stopJanitor(s)
	set(t, s, "expires", nil, time.Second)
	set(t, s, "flushed", nil, 0)
	for _, key := range []string{"expires", "flushed"} {
		use(t, s, key)
		if key == "flushed" {
			noError(t, s.Flush(time.Second))
		}
		clock.advance(time.Second)
		if _, err := s.AppendValue(nil, key); !errors.Is(err, ErrNotFound) {
			t.Errorf("reading %q gave %v", key, err)
		}
	}
}

// The writer changes one key in place and moves it, and makes the index split
// and merge around it. The key is never absent, and each value is one byte, repeated.
func TestReadersNeverSeeHalfAWrite(t *testing.T) {
	s := open(t, Options{MaxBytes: 4 << 20})
	set(t, s, "k", []byte{0}, 0)
	var stop atomic.Bool
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop.Store(true)
	reader.Go(func() {
		var b Batch
		for round, last := 0, uint64(0); !stop.Load(); round++ {
			b.Reset()
			for range 1 + round%8 {
				b.Ops = append(b.Ops, Op{Key: []byte("k")})
			}
			s.Do(&b)
			for _, r := range b.Results {
				if r.Status != OK || r.Token < last || bytes.Count(r.Value, []byte{byte(r.Flags)}) != r.Size {
					t.Errorf("%v with token %d after %d, flags %d and the value %x", r.Status, r.Token, last, r.Flags, r.Value)
					return
				}
				last = r.Token
			}
		}
	})
	const others = 2 * index.LeafSlots
	for i := range 20 * others {
		value := bytes.Repeat([]byte{byte(i)}, 1500+i/16%2)
		s.Do(&Batch{Ops: []Op{
			{Kind: Set, Key: []byte("k"), Value: value, Flags: uint32(value[0])},
			{Key: []byte("k")},
			{Kind: []Kind{Set, Delete}[i/others%2], Key: []byte(keyOf(i % others))},
		}})
	}
}

func TestReadsSeeEarlierWritesOfTheirBatch(t *testing.T) {
	s := open(t, Options{})
	set(t, s, "k", []byte("old"), 0)
	use(t, s, "k")
	var b Batch
	for i := range 1000 {
		key := []byte(keyOf(i))
		b.Ops = append(b.Ops, Op{Kind: Set, Key: key, Value: []byte("v")}, Op{Key: key})
	}
	b.Ops = append(b.Ops, Op{Kind: Delete, Key: []byte("k")}, Op{Key: []byte("k")})
	s.Do(&b)
	if !bytes.Equal(b.Values, bytes.Repeat([]byte("v"), 1000)) {
		t.Errorf("read %d bytes, ending in %q", len(b.Values), b.Values[len(b.Values)-3:])
	}
}

// stale returns a read of key that was aimed before change, and runs after it.
func stale(s *Store, key []byte, change func(*probe)) (res Result, answered bool) {
	var p [1]probe
	s.cache.startProbe(&p[0], key)
	guessItems(p[:])
	change(&p[0])
	r := run{table: s.cache}
	defer r.finish()
	answered = r.optimisticGet(&Op{Key: key}, &p[0], &res)
	return res, answered
}

func TestMergingLeavesSpoilsAGuess(t *testing.T) {
	s := open(t, Options{MaxBytes: 2 << 20})
	stopJanitor(s)
	s.cache.shards[0].locked(func() { s.cache.shards[0].index.Presize(4) })
	if res, answered := stale(s, []byte("k"), func(*probe) { s.cache.fitIndex() }); answered {
		t.Errorf("a guess from before the merge gave %v", res.Status)
	}
}

func TestHalfWrittenHeadsNeverPanic(t *testing.T) {
	s := open(t, Options{MaxBytes: 2 << 20})
	stopJanitor(s)
	set(t, s, "k", []byte("v"), 0)
	garbage := (*page)(bytes.Repeat([]byte{0xff}, pageSize))
	for offset := pageSize - 2*layout.MaxHeaderLen; offset < pageSize; offset++ {
		garbage[min(offset+9, pageSize-1)] = byte(layout.AllOptions >> 8) // so that its marks are inUse
		res, answered := stale(s, []byte("k"), func(p *probe) {
			p.page, p.guess = garbage, p.guess.page().at(offset)
			p.prefetchRest(&Op{})
		})
		if answered {
			t.Fatalf("garbage at %d gave %+v", offset, res)
		}
		garbage[min(offset+9, pageSize-1)] = 0xff
	}
}

// One store reads without the lock when it can, and the other always takes it.
func TestSkippingTheLockChangesNoResultOrCount(t *testing.T) {
	var clock fakeClock
	var tables [2]*table
	for i := range tables {
		s := open(t, Options{MaxBytes: 1 << 20, Clock: clock.now})
		stopJanitor(s)
		tables[i] = s.cache
	}
	optimistic, locked := tables[0], tables[1]
	locked.seed = optimistic.seed

	w := newWorkload(1, "", 8, 20)
	for range 30_000 {
		op := w.op()
		if w.IntN(4) > 0 { // only an item that is read often is read without the lock
			op = Op{Key: op.Key, Mode: op.Mode & Revalidate}
		}
		var got, want Result
		optimistic.doOne(&op, &got, nil)
		(&run{table: locked}).doLocked(&op, &want, func() {})
		got.Idle, want.Idle = 0, 0 // an optimistic Get need not record its time
		if !reflect.DeepEqual(got, want) || optimistic.Stats() != locked.Stats() {
			t.Fatalf("%+v gave %+v, want %+v\nstatistics: %+v\nwant: %+v", op, got, want, optimistic.Stats(), locked.Stats())
		}
		if w.IntN(20) == 0 {
			clock.advance(7 * time.Millisecond)
		}
	}
	if err := optimistic.check(); err != nil {
		t.Error(err)
	}
}
