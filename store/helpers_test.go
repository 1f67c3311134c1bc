package store

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

// A fakeClock stands still until it is advanced.
type fakeClock struct{ offset atomic.Int64 }

var fakeStart = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func (c *fakeClock) now() time.Time          { return fakeStart.Add(c.elapsed()) }
func (c *fakeClock) elapsed() time.Duration  { return time.Duration(c.offset.Load()) }
func (c *fakeClock) advance(d time.Duration) { c.offset.Add(int64(d)) }

// open makes a store that is checked and closed when the test ends.
func open(t testing.TB, o Options) *Store {
	t.Helper()
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	s, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Check(); err != nil && !errors.Is(err, ErrClosed) {
			t.Error(err)
		}
		noError(t, s.Close())
	})
	return s
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

// keyOf returns a key of 20 bytes.
func keyOf(i int) string { return "key:" + strconv.FormatInt(1e15+int64(i), 10) }

const noiseStarts = 1 << 20

var noise = func() []byte {
	b := make([]byte, noiseStarts+8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}()

// valueOf returns random bytes that follow from seed. They must not be changed.
func valueOf(seed, size int) []byte { return noise[seed%noiseStarts:][:size:size] }

func set(t testing.TB, s *Store, key string, value []byte, ttl time.Duration) uint64 {
	token, err := s.Set(key, value, ttl)
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
	return token
}

// fill stores the keys from first up to end.
func fill(t testing.TB, s *Store, first, end, size int, ttl time.Duration) {
	for i := first; i < end; i++ {
		set(t, s, keyOf(i), valueOf(i, size), ttl)
	}
}

func do(s *Store, op Op) Result {
	b := Batch{Ops: []Op{op}}
	s.Do(&b)
	return b.Results[0]
}

// held counts the keys from first up to end that are present, without using them.
func held(s *Store, first, end int) (n int) {
	for i := first; i < end; i++ {
		if do(s, Op{Key: []byte(keyOf(i)), Mode: Peek | NoValue}).Status == OK {
			n++
		}
	}
	return n
}

// skipUnderRace is for tests of capacity, which run on one goroutine and take twenty times as long there.
func skipUnderRace(t *testing.T) {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("too slow under the race detector")
	}
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for start := time.Now(); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > 20*time.Second {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
