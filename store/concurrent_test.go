package store

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestCountersAreExact(t *testing.T) {
	s := open(t, Options{})
	const workers, rounds = 8, 1000
	set(t, s, "pin:stock", []byte("5000"), 0)
	var sold atomic.Int64
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for range rounds {
				if _, err := s.Decr("pin:stock", 1); err == nil {
					sold.Add(1)
				}
				_, err := s.Update(t.Context(), "n", func(it *Item) error {
					n, _ := strconv.Atoi(string(it.Value))
					it.Value = []byte(strconv.Itoa(n + 1))
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	wantValue(t, s, "n", strconv.Itoa(workers*rounds))
	if sold.Load() != 5000 {
		t.Fatalf("sold %d of 5000", sold.Load())
	}
}

// hammer runs batches until the store closes or stop is set. A value follows
// from its key and its length, so every read can be checked.
func hammer(t *testing.T, s *Store, seed uint64, stop *atomic.Bool, batches *atomic.Int64) {
	random := rand.New(rand.NewPCG(seed, 0))
	var b Batch
	var ids []int
	for ; !stop.Load(); batches.Add(1) {
		b.Reset()
		ids = ids[:0]
		for range 1 + random.IntN(50) {
			id := int(math.Pow(100_000, random.Float64()))
			op := Op{Kind: pick(random, Get, Get, Set, Set, Delete), Key: []byte(keyOf(id))}
			if id%5 == 0 {
				op.Key = append([]byte(PinPrefix), op.Key...)
			}
			if op.Kind == Set {
				size := random.IntN(pick(random, 30, 30, 30, 30, 30, 300, 3000, 100_000))
				op.Value, op.TTL = valueOf(id+size, size), pick(random, 0, 0, 5*time.Millisecond)
			}
			b.Ops, ids = append(b.Ops, op), append(ids, id)
		}
		s.Do(&b)
		for i, res := range b.Results {
			if res.Status == Closed {
				return
			}
			if b.Ops[i].Kind == Get && res.Status == OK && !bytes.Equal(res.Value, valueOf(ids[i]+res.Size, res.Size)) {
				t.Errorf("key %q has a wrong value", b.Ops[i].Key)
			}
		}
	}
}

func TestEverythingAtOnce(t *testing.T) {
	s := open(t, Options{MaxBytes: 8 << 20, PinBytes: 1 << 20})
	var stop atomic.Bool
	var batches atomic.Int64
	var group sync.WaitGroup
	defer group.Wait()
	defer stop.Store(true)
	for seed := range uint64(4) {
		group.Go(func() { hammer(t, s, seed, &stop, &batches) })
	}
	for round := 0; round < 5 || batches.Load() < 1000; round++ {
		noError(t, s.SetMaxBytes(int64(2+round%3*3)<<20))
		for _, err := range s.Keys() {
			noError(t, err)
		}
		noError(t, s.Save(io.Discard))
		noError(t, s.Check())
		if round%5 == 4 {
			noError(t, s.Flush(time.Duration(round%2)*time.Millisecond))
		}
	}
	stop.Store(true)
	group.Wait()
	stopJanitor(s)
	set(t, s, "last", nil, 0)
	wantWithinLimit(t, s)
}

func TestCloseDuringUse(t *testing.T) {
	for seed := range uint64(4) {
		s := open(t, Options{MaxBytes: 4 << 20})
		var batches atomic.Int64
		var group sync.WaitGroup
		for i := range uint64(3) {
			group.Go(func() { hammer(t, s, 3*seed+i, new(atomic.Bool), &batches) })
		}
		group.Go(func() {
			for !errors.Is(s.Save(io.Discard), ErrClosed) {
			}
		})
		eventually(t, "the store is busy", func() bool { return batches.Load() > 20 })
		noError(t, s.Close())
		group.Wait()

		wantError(t, errOf(s.Get("k")), ErrClosed)
		wantError(t, errOf(s.Set("pin:k", nil, 0)), ErrClosed)
		wantError(t, s.Flush(0), ErrClosed)
		wantError(t, s.SetMaxBytes(8<<20), ErrClosed)
		wantError(t, s.Load(bytes.NewReader(sample(t, "cache"))), ErrClosed)
		for _, err := range s.All() {
			wantError(t, err, ErrClosed)
		}
	}
}

func TestScanMeetsLastingKeysOnce(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 7 << 20})
	const lasting, passing = 10_000, 80_000
	fill(t, s, 0, lasting, 10, 0)
	seen, n := map[string]int{}, 0
	for item, err := range s.Keys() {
		noError(t, err)
		seen[item.Key]++
		n++
		switch n { // split the index under the scan, and later merge it
		case 1:
			fill(t, s, lasting, passing, 10, 0)
		case 20_000:
			for i := lasting; i < passing; i++ {
				noError(t, s.Delete(keyOf(i)))
			}
		}
	}
	for i := range lasting {
		if seen[keyOf(i)] != 1 {
			t.Fatalf("met %q %d times", keyOf(i), seen[keyOf(i)])
		}
	}
}

func TestPanicStopsTheTable(t *testing.T) {
	for name, interrupted := range map[string]func(*Store){
		"write":    func(s *Store) { set(t, s, keyOf(2999), nil, 0) },
		"batch":    func(s *Store) { s.Do(&Batch{Ops: []Op{{Key: []byte("k")}, {Kind: Delete, Key: []byte(keyOf(2998))}}}) },
		"eviction": func(s *Store) { set(t, s, "big", make([]byte, 1<<20), 0) },
	} {
		failures := make(chan error, 1)
		s := open(t, Options{MaxBytes: 2 << 20, OnFailure: func(err error) { failures <- err }})
		fill(t, s, 0, 3000, 1000, 0)
		use(t, s, keyOf(2997))
		cancel := s.Observe(func([]byte) { panic("observer") })
		func() {
			defer func() {
				if recover() != "observer" {
					t.Errorf("the %s did not panic", name)
				}
			}()
			interrupted(s)
		}()
		cancel()
		wantError(t, <-failures, errPanic)
		wantError(t, errOf(s.AppendValue(nil, keyOf(2997))), ErrClosed)
		wantError(t, errOf(s.AppendValue(nil, "absent")), ErrClosed)
		wantError(t, errOf(s.Set("big", make([]byte, 1<<20), 0)), ErrClosed)
	}
}
