package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func wantValue(t testing.TB, s *Store, key, want string) Item {
	t.Helper()
	item, err := s.Get(key)
	if err != nil || string(item.Value) != want {
		t.Fatalf("key %q has %.40q (%v), want %.40q", key, item.Value, err, want)
	}
	return item
}

func TestBadOptions(t *testing.T) {
	for i, c := range []struct {
		field   string
		options Options
	}{
		{"MaxBytes", Options{MaxBytes: -1}},
		{"MaxBytes", Options{MaxBytes: 1000}},
		{"MaxBytes", Options{MaxBytes: math.MaxInt64}},
		{"MaxValue", Options{MaxValue: -1}},
		{"MaxValue", Options{MaxBytes: 2 << 20, MaxValue: 1<<20 + 1}},
		{"PinBytes", Options{PinBytes: -1}},
		{"PinPrefixes", Options{PinPrefixes: []string{""}}},
	} {
		if _, err := New(c.options); !errors.Is(err, ErrBadOption) || !strings.Contains(err.Error(), c.field) {
			t.Errorf("case %d: got %v, want an error about %s", i, err, c.field)
		}
	}
}

func TestMethods(t *testing.T) {
	for name, c := range map[string]struct {
		key     string
		backend Backend
	}{"cache": {"k", nil}, "pinned": {"pin:k", nil}, "backend": {"pin:k", newBackend(t)}} {
		t.Run(name, func(t *testing.T) {
			s, key := open(t, Options{Pinned: c.backend}), c.key
			wantError(t, errOf(s.Get(key)), ErrNotFound)
			wantError(t, errOf(s.Replace(key, nil, 0)), ErrNotStored)
			wantError(t, errOf(s.Append(key, nil)), ErrNotStored)
			wantError(t, errOf(s.Incr(key, 1)), ErrNotFound)
			wantError(t, s.Touch(key, 0), ErrNotFound)
			token, err := s.Add(key, []byte("2"), 0)
			noError(t, err)
			wantError(t, errOf(s.Add(key, nil, 0)), ErrNotStored)
			noError(t, s.Touch(key, time.Hour))
			noError(t, errOf(s.CompareAndSwap(key, token, []byte("5"), time.Hour)))
			wantError(t, errOf(s.CompareAndSwap(key, token, nil, 0)), ErrConflict)
			noError(t, errOf(s.Append(key, []byte("0"))))
			noError(t, errOf(s.Prepend(key, []byte("1"))))
			noError(t, errOf(s.Incr(key, 3)))
			if n, err := s.Decr(key, 100); n != 53 || err != nil {
				t.Fatalf("got %d, %v", n, err)
			}
			if got, err := s.AppendValue([]byte("="), key); string(got) != "=53" || err != nil {
				t.Fatalf("got %q, %v", got, err)
			}
			item := wantValue(t, s, key, "53")
			if item.TTL <= 0 || item.TTL > time.Hour {
				t.Fatalf("TTL is %v", item.TTL)
			}
			err = s.CompareAndDelete(key, token)
			wantError(t, err, ErrConflict)
			if !strings.Contains(err.Error(), key) {
				t.Fatalf("%v does not name the key", err)
			}
			noError(t, s.CompareAndDelete(key, item.Token))
			wantError(t, s.Delete(key), ErrNotFound)
			wantError(t, errOf(s.Set(key+strings.Repeat("k", MaxKeyLen), nil, 0)), ErrBadKey)
			wantError(t, errOf(s.Set("", nil, 0)), ErrBadKey)
		})
	}
}

func TestUpdate(t *testing.T) {
	var clock fakeClock
	s := open(t, Options{Clock: clock.now})
	set(t, s, "k", []byte("a"), time.Minute)
	calls := 0
	item, err := s.Update(t.Context(), "k", func(it *Item) error {
		calls++
		if calls == 1 {
			noError(t, errOf(s.Append("k", []byte("b"))))
		}
		clock.advance(time.Second)
		it.Value = append(it.Value, 'c')
		return nil
	})
	noError(t, err)
	if got := wantValue(t, s, "k", "abc"); got.Token != item.Token || got.TTL != 58*time.Second {
		t.Fatalf("stored %+v, returned %+v", got, item)
	}
	refusal := errors.New("no")
	wantError(t, errOf(s.Update(t.Context(), "new", func(*Item) error { return refusal })), refusal)
	wantError(t, errOf(s.Get("new")), ErrNotFound)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	wantError(t, errOf(s.Update(ctx, "k", func(*Item) error {
		cancel()
		return s.Delete("k")
	})), context.Canceled)
}

func TestBatchStopsAndResumes(t *testing.T) {
	s := open(t, Options{Pinned: newBackend(t)})
	b := Batch{ValueLimit: 4, NoWait: true}
	for _, key := range []string{"a", "b", "c", "pin:d", "e"} {
		set(t, s, key, []byte(key+"!"), 0)
		b.Ops = append(b.Ops, Op{Key: []byte(key)})
	}
	run := func(wantResults int, wantValues string) {
		t.Helper()
		b.Values = nil
		s.Do(&b)
		if len(b.Results) != wantResults || string(b.Values) != wantValues || len(b.Ops) != 5 {
			t.Fatalf("got %d results and %q", len(b.Results), b.Values)
		}
	}
	run(2, "a!b!")
	run(3, "c!")
	run(3, "")
	b.NoWait, b.ValueLimit = false, 0
	run(5, "pin:d!e!")
}

func TestReadLimit(t *testing.T) {
	s := open(t, Options{})
	set(t, s, "long", []byte("12345"), 0)
	use(t, s, "long")
	touch := Op{Key: []byte("long"), Mode: SetTTL, TTL: -1}
	for _, ops := range [][]Op{{touch}, {{Key: touch.Key}}, {{Key: touch.Key, Mode: NoValue | Uncounted}, touch, touch}} {
		b := Batch{Ops: ops, ReadLimit: 4}
		s.Do(&b)
		if len(b.Results) != len(ops)/2 || b.Unread != 5 || s.Stats().Cache.TouchHits != 0 {
			t.Fatalf("%+v", b)
		}
	}
	b := Batch{Ops: []Op{touch}, ReadLimit: 5, Unread: 5}
	s.Do(&b)
	if string(b.Values) != "12345" || b.Unread != 0 {
		t.Fatalf("%+v", b)
	}
}

// Operations of one batch see each other, though their items are looked up ahead.
func TestBatchEqualsSingleOperations(t *testing.T) {
	var clock fakeClock
	one, many := open(t, Options{Clock: clock.now}), open(t, Options{Clock: clock.now})
	w := newWorkload(1, "", 40, 30_000)
	var b Batch
	for range 400 {
		b.Reset()
		for range 1 + w.IntN(100) {
			w.prefix = pick(w.Rand, "", "", "", "pin:")
			op := w.op()
			op.Mode &^= IfToken // the two stores' tokens differ
			b.Ops = append(b.Ops, op)
		}
		many.Do(&b)
		for i, op := range b.Ops {
			want := do(one, op)
			want.Token = 0
			if !agrees(b.Results[i], want) {
				t.Fatalf("key %q: got %v in a batch and %v alone", op.Key, b.Results[i].Status, want.Status)
			}
		}
	}
}

func TestNoAllocation(t *testing.T) {
	skipUnderRace(t)
	s := open(t, Options{MaxBytes: 1 << 20})
	s.Observe(func([]byte) {})
	value, key := valueOf(0, 100), make([]byte, 8)
	b := Batch{Ops: []Op{
		{Kind: Set, Key: key, Value: value, TTL: time.Hour},
		{Kind: Get, Key: key},
		{Kind: Incr, Mode: Create, Key: []byte("pin:n"), Delta: 1},
	}}
	var dst []byte
	round := func() {
		for range 10_000 { // enough to evict
			binary.LittleEndian.PutUint64(key, binary.LittleEndian.Uint64(key)+1)
			b.Results, b.Values = b.Results[:0], b.Values[:0]
			s.Do(&b)
			set(t, s, "k", value, 0)
			dst, _ = s.AppendValue(dst[:0], "k")
		}
	}
	round()
	if n := testing.AllocsPerRun(1, round); n > 50 || len(dst) != len(value) {
		t.Fatalf("%v allocations in 50,000 operations", n)
	}
}

func TestShardsDoNotShareCacheLines(t *testing.T) {
	var s shard
	if unsafe.Sizeof(&s) == 8 && (unsafe.Sizeof(s)%cacheLine != 0 || unsafe.Offsetof(s.mu)%cacheLine != 0) {
		t.Fatalf("a shard has %d bytes and its lock at %d: adjust shardPadding", unsafe.Sizeof(s), unsafe.Offsetof(s.mu))
	}
}

func TestStats(t *testing.T) {
	var clock fakeClock
	s := open(t, Options{Clock: clock.now, MaxValue: 10})
	stopJanitor(s)
	key := []byte("k")
	s.Do(&Batch{Ops: []Op{
		{Kind: Get, Key: key},
		{Kind: Get, Key: key, Mode: SetTTL},
		{Kind: Get, Key: key, Mode: Uncounted},
		{Kind: Incr, Key: key},
		{Kind: Decr, Key: key},
		{Kind: Delete, Key: key},
		{Kind: Set, Key: key, Mode: IfToken},
		{Kind: Set, Key: key, Mode: Oversize},
		{Kind: Set, Key: key, Mode: SetToken, NewToken: 7},
		{Kind: Set, Key: key, Mode: IfToken, Token: 8},
		{Kind: Set, Key: key, Mode: IfToken, Token: 7, Value: []byte("1")},
		{Kind: Incr, Key: key},
		{Kind: Decr, Key: key},
		{Kind: Get, Key: key},
		{Kind: Get, Key: key, Mode: SetTTL},
		{Kind: Delete, Key: key},
		{Kind: Add, Key: key, TTL: time.Second},
	}})
	clock.advance(time.Second)
	do(s, Op{Key: key})
	want := TableStats{
		Limit: DefaultMaxBytes, IndexBytes: pageSize, GetHits: 1, GetMisses: 2, GetExpired: 1, TouchHits: 1, TouchMisses: 1,
		Sets: 6, Stored: 3, CASHits: 1, CASMisses: 1, CASConflicts: 1, DeleteHits: 1, DeleteMisses: 1,
		IncrHits: 1, IncrMisses: 1, DecrHits: 1, DecrMisses: 1, TooLarge: 1, Expired: 1, ExpiredUnfetched: 1,
	}
	if got := s.Stats().Cache; got != want {
		t.Fatalf(" got %+v\nwant %+v", got, want)
	}
}

func TestFullPinnedBudget(t *testing.T) {
	var warnings warningCounter
	s := open(t, Options{PinBytes: 10 * chargeFor(len("pin:0"), 0), Logger: slog.New(&warnings)})
	for i := range 10 {
		if i == 9 {
			eventually(t, "the log warns", func() bool { return warnings.n.Load() == 1 })
		}
		set(t, s, fmt.Sprint("pin:", i), []byte("1"), 0)
	}
	wantError(t, errOf(s.Set("pin:x", nil, 0)), ErrNoMemory)
	wantError(t, errOf(s.Set("pin:0", make([]byte, 22), 0)), ErrNoMemory)
	wantValue(t, s, "pin:0", "1")
	noError(t, errOf(s.Incr("pin:0", math.MaxUint64-1)))
	wantError(t, errOf(s.Incr("pin:0", 1)), ErrOutOfRange)
	noError(t, s.Touch("pin:1", time.Hour))
	noError(t, s.Delete("pin:2"))
	set(t, s, "pin:x", nil, 0)

	full := s.Stats().Pinned.Bytes
	wantError(t, s.SetPinBytes(full-1), ErrNoMemory)
	noError(t, s.SetPinBytes(full+chargeFor(len("pin:y"), 0)))
	set(t, s, "pin:y", nil, 0)
	noError(t, s.Flush(0))
	if st := s.Stats().Pinned; st.Items != 11 || warnings.n.Load() != 1 {
		t.Fatalf("%d items and %d warnings", st.Items, warnings.n.Load())
	}
}

type warningCounter struct {
	slog.Handler
	n atomic.Int32
}

func (*warningCounter) Enabled(_ context.Context, l slog.Level) bool { return l == slog.LevelWarn }

func (c *warningCounter) Handle(context.Context, slog.Record) error {
	c.n.Add(1)
	return nil
}

func TestValuesAreCopies(t *testing.T) {
	s := open(t, Options{})
	value := bytes.Clone(valueOf(1, 50_000))
	set(t, s, "k", value, 0)
	clear(value)
	item, err := s.Get("k")
	noError(t, err)
	noError(t, s.Close())
	if !bytes.Equal(item.Value, valueOf(1, 50_000)) {
		t.Fatal("the value changed")
	}
}

func TestObservers(t *testing.T) {
	s := open(t, Options{})
	var first, second []string
	cancel := s.Observe(func(key []byte) { first = append(first, string(key)) })
	s.Observe(func(key []byte) { second = append(second, string(key)) })
	set(t, s, "a", nil, 0)
	set(t, s, "pin:b", nil, 0)
	wantValue(t, s, "a", "")
	cancel()
	cancel()
	noError(t, s.Flush(0))
	if got := fmt.Sprintf("%q %q", first, second); got != `["a" "pin:b"] ["a" "pin:b" ""]` {
		t.Fatal(got)
	}
}

func TestCheckFindsDamage(t *testing.T) {
	for name, damage := range map[string]func(*shard, hash, item){
		"key":      func(_ *shard, _ hash, it item) { it.Key()[0]++ },
		"index":    func(s *shard, h hash, it item) { s.updateIndex(h, it.addr, it.addr+1) },
		"count":    func(s *shard, h hash, it item) { s.index.Insert(h, uint32(it.addr)) },
		"page":     func(s *shard, _ hash, it item) { s.infos[it.addr.page()].live++ },
		"deadline": func(s *shard, _ hash, it item) { s.infos[it.addr.page()].due++ },
	} {
		s := open(t, Options{})
		set(t, s, "k", nil, time.Hour)
		h := s.cache.hash([]byte("k"))
		sh := s.cache.shard(h)
		sh.locked(func() { damage(sh, h, sh.find(h, []byte("k"))) })
		if s.Check() == nil {
			t.Errorf("a damaged %s passed", name)
		}
		noError(t, s.Close())
	}
}

func TestManualQuotesTheExample(t *testing.T) {
	manual, err := os.ReadFile("../docs/store.md")
	noError(t, err)
	example, err := os.ReadFile("example_test.go")
	noError(t, err)
	blocks := strings.Split(string(manual), "```go\n")[1:]
	if len(blocks) == 0 {
		t.Fatal("the manual has no code")
	}
	words := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	for _, block := range blocks {
		code, _, _ := strings.Cut(block, "```")
		if !strings.Contains(words(string(example)), words(code)) {
			t.Errorf("the examples lack:\n%s", code)
		}
	}
}

func TestUnknownItemTypeHasAName(t *testing.T) {
	if got := (LimitItem + 1).String(); got != "type 5" {
		t.Errorf("got %q", got)
	}
}
