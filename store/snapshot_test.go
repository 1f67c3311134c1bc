package store

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/snapformat"
)

// sample returns a kept snapshot of version 1. The files must never change.
func sample(t testing.TB, kind string) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + kind + "-v1.snapshot")
	noError(t, err)
	return data
}

func saved(t testing.TB, s *Store) *bytes.Buffer {
	t.Helper()
	var snapshot bytes.Buffer
	noError(t, s.Save(&snapshot))
	return &snapshot
}

func TestLoadSample(t *testing.T) {
	var clock fakeClock
	clock.advance(10 * time.Minute)
	s := open(t, Options{Clock: clock.now})
	noError(t, s.Load(iotest.OneByteReader(bytes.NewReader(sample(t, "cache")))))
	plain, timed := wantValue(t, s, "plain", "value"), wantValue(t, s, "timed", "")
	if plain.Flags != 42 || plain.Token != 1234 || plain.TTL != 0 || timed.TTL != 50*time.Minute || s.Stats().Cache.Items != 2 {
		t.Fatalf("loaded %+v and %+v", plain, timed)
	}
}

func TestSaveAndLoad(t *testing.T) {
	var clock fakeClock
	before := open(t, Options{Clock: clock.now})
	w := newWorkload(1, "", 3000, 100_000)
	for range 3000 {
		do(before, w.op())
	}
	fill(t, before, 0, 15_000, 10, 0)
	set(t, before, "pin:k", nil, 0)
	snapshot := saved(t, before)
	clock.advance(100 * time.Millisecond) // expires some

	after := open(t, Options{Clock: clock.now, MaxBytes: 15 << 20})
	noError(t, after.Load(snapshot))
	var items int64
	for want, err := range before.cache.Scan(true) {
		noError(t, err)
		got := wantValue(t, after, want.Key, string(want.Value))
		if got.Token != want.Token || got.Flags != want.Flags || got.State != want.State || (got.TTL-want.TTL).Abs() > time.Second/10 {
			t.Fatalf("key %q has changed", want.Key)
		}
		items++
	}
	if st := after.Stats(); st.Cache.Items != items || st.Pinned.Items != 0 {
		t.Fatalf("saved %d items, loaded %+v", items, st)
	}
}

func TestLoadAfterClockWentBack(t *testing.T) {
	var clock fakeClock
	clock.advance(time.Hour)
	before := open(t, Options{Clock: clock.now})
	set(t, before, "timed", nil, time.Minute)
	gone := set(t, before, "gone", nil, 0)
	noError(t, before.Delete("gone"))
	after := open(t, Options{Clock: new(fakeClock).now})
	noError(t, after.Load(saved(t, before)))
	if token, ttl := set(t, after, "gone", nil, 0), wantValue(t, after, "timed", "").TTL; token <= gone || ttl != time.Minute {
		t.Fatalf("token %d after %d, and a TTL of %v", token, gone, ttl)
	}
}

func TestSaveKeepsDelayedFlush(t *testing.T) {
	var clock fakeClock
	before, after := open(t, Options{Clock: clock.now}), open(t, Options{Clock: clock.now})
	set(t, before, "k", nil, 0)
	noError(t, before.Flush(time.Minute))
	noError(t, after.Load(saved(t, before)))
	clock.advance(time.Minute)
	wantError(t, errOf(after.Get("k")), ErrNotFound)
}

func TestLoadTakesWhatFits(t *testing.T) {
	skipUnderRace(t)
	before := open(t, Options{})
	fill(t, before, 0, 100_000, 100, 0)
	set(t, before, "large", make([]byte, 2000), 0)
	set(t, before, "lock/a", nil, 0)
	for _, noEvict := range []bool{false, true} {
		after := open(t, Options{MaxBytes: 4 << 20, MaxValue: 1000, NoEvict: noEvict, PinPrefixes: []string{"lock/"}})
		noError(t, after.Load(saved(t, before)))
		if st := wantWithinLimit(t, after); st.Items != int64(held(after, 0, 100_000)) || st.Bytes < st.Limit*3/4 {
			t.Fatalf("%+v", st)
		}
	}
}

func TestLoadRefusesDamage(t *testing.T) {
	s, good := open(t, Options{}), sample(t, "cache")
	for i := range good {
		wantError(t, s.Load(bytes.NewReader(good[:i])), ErrDamaged)
		bad, want := slices.Clone(good), ErrDamaged
		bad[i] ^= 0x10
		if i >= len(snapformat.Magic) && i < len(snapformat.Magic)+4 {
			want = ErrVersion
		}
		wantError(t, s.Load(bytes.NewReader(bad)), want)
	}
}

type fullDisk struct{ room int }

var errDiskFull = errors.New("disk is full")

func (d *fullDisk) Write(b []byte) (int, error) {
	d.room -= len(b)
	if d.room < 0 {
		return 0, errDiskFull
	}
	return len(b), nil
}

func TestInputAndOutputErrors(t *testing.T) {
	s := open(t, Options{})
	fill(t, s, 0, 5000, 1000, 0)
	snapshot := saved(t, s)
	for _, room := range []int{0, 1000, 2 << 20, snapshot.Len() / 2} {
		wantError(t, s.Save(&fullDisk{room}), errDiskFull)
	}
	wantError(t, s.Load(io.MultiReader(io.LimitReader(snapshot, 2<<20), iotest.ErrReader(errDiskFull))), errDiskFull)
}

// Each input is tried as a file, and as records and header fields behind right
// checksums, which the fuzzer could not guess.
func FuzzLoad(f *testing.F) {
	f.Add(sample(f, "cache"), int64(0), int64(1), uint64(1))
	f.Add(sample(f, "pinned"), int64(1), int64(0), uint64(1<<53))
	f.Add(append(appendRecord(nil, []byte("key"), &layout.Header{Token: 5, Size: 2, Flags: 1, Deadline: 9}), "ab"...), int64(5), int64(1e6), uint64(5))
	f.Fuzz(func(t *testing.T, data []byte, now, items int64, lastToken uint64) {
		s, r := open(t, Options{MaxBytes: 1 << 20}), openReplica(t, 1<<20)
		for pinned, load := range map[bool]func(io.Reader) error{false: s.Load, true: r.Load} {
			var framed bytes.Buffer
			w := snapformat.Writer{To: &framed}
			noError(t, w.WriteHeader(snapformat.Header{Pinned: pinned, Date: 1 << 62, Now: now, Limit: 1 << 20, MaxValue: 100, Items: items}))
			noError(t, w.WriteBlock(append(make([]byte, snapformat.BlockHeaderSize), data...), lastToken))
			noError(t, w.WriteBlock(make([]byte, snapformat.BlockHeaderSize), lastToken))
			for _, file := range []io.Reader{bytes.NewReader(data), &framed} {
				if err := load(file); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrVersion) {
					t.Fatal(err)
				}
			}
		}
	})
}
