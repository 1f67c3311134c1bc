package store

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// An owner alone writes its keys, so it knows what each must hold while others
// move, evict and reindex them.
type owner struct {
	*rand.Rand
	store  *Store
	name   string
	values map[string][]byte
	tokens map[string]uint64 // the highest so far
}

func (o *owner) op() Op {
	id := int(math.Pow(20_000, o.Float64()))
	key := fmt.Sprint(pick(o.Rand, "", "", PinPrefix), o.name, id, strings.Repeat("-", id%7/6*230))
	op := Op{Kind: pick(o.Rand, Get, Get, Get, Set, Set, Set, Append, Prepend, Delete), Key: []byte(key)}
	switch {
	case op.Kind == Get && o.IntN(4) == 0:
		op.Mode, op.TTL = SetTTL, pick(o.Rand, 0, time.Hour)
	case op.Kind != Get && op.Kind != Delete:
		most := pick(o.Rand, 20, 20, 20, 20, 200, 200, 3000, 40_000)
		if o.IntN(200) == 0 {
			most = o.store.MaxValue()
		}
		op.Value, op.Flags = valueOf(o.Int(), o.IntN(most+1)), pick[uint32](o.Rand, 0, 1)
	}
	return op
}

// accept reports whether a result can be right, and notes its effect.
func (o *owner) accept(op Op, res Result) bool {
	key, pinned := string(op.Key), o.store.IsPinned(op.Key)
	old, found := o.values[key]
	switch res.Status {
	case NotFound, NotStored:
		delete(o.values, key)
		return !found || !pinned && o.store.Evicts()
	case NoMemory, TooLarge:
		if op.Kind == Set && !pinned {
			delete(o.values, key)
		}
		grows := len(op.Value) > 0 && (op.Kind != Set || len(op.Value) > len(old))
		return (grows || !found) && (res.Status == TooLarge || pinned || !o.store.Evicts())
	}
	switch op.Kind {
	case Get:
		return found && res.Token == o.tokens[key] && bytes.Equal(res.Value, old)
	case Delete:
		delete(o.values, key)
		return found
	case Append:
		op.Value = slices.Concat(old, op.Value)
	case Prepend:
		op.Value = slices.Concat(op.Value, old)
	}
	rose := res.Token > o.tokens[key]
	o.values[key], o.tokens[key] = op.Value, res.Token
	return res.Status == OK && rose && (found || op.Kind == Set)
}

func (o *owner) run(t *testing.T, batches int) {
	var b Batch
	for range batches {
		b.Reset()
		for range 1 + o.IntN(40) {
			b.Ops = append(b.Ops, o.op())
		}
		o.store.Do(&b)
		for i, op := range b.Ops {
			if res := b.Results[i]; !o.accept(op, res) {
				t.Errorf("kind %d on %q: %v, with token %d and %d bytes", op.Kind, op.Key, res.Status, res.Token, res.Size)
				return
			}
		}
	}
}

func TestOwnersSeeTheirWrites(t *testing.T) {
	long, _ := time.ParseDuration(os.Getenv("MEMCAS_LONG"))
	for seed, start := uint64(0), time.Now(); seed < 2 || time.Since(start) < long; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			limit := []int64{2, 3, 8, 5, 16}[seed%5] << 20
			s := open(t, Options{MaxBytes: limit, PinBytes: limit / 2, NoEvict: seed%2 == 1})
			var group sync.WaitGroup
			for i := range uint64(4) {
				o := owner{rand.New(rand.NewPCG(seed, i)), s, fmt.Sprint(i, "/"), map[string][]byte{}, map[string]uint64{}}
				group.Go(func() { o.run(t, int(limit>>14)) })
			}
			group.Wait()
			pool := s.cache.pool
			if peak := (pool.Resident()) * pageSize; peak > limit+8*pageSize {
				t.Errorf("the cache touched %d bytes under a limit of %d", peak, limit)
			}
		})
	}
}
