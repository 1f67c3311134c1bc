package store

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
)

// A remoteBackend is like a follower of a cluster: it answers nothing at once.
type remoteBackend struct {
	*localBackend
	rounds      atomic.Int64
	setPrefixes func([]string, bool)
}

func newBackend(t *testing.T) *remoteBackend {
	return &remoteBackend{localBackend: open(t, Options{}).local}
}

func (r *remoteBackend) Do(b *Batch) {
	if !b.NoWait {
		r.localBackend.Do(b)
	}
}

func (r *remoteBackend) Submit(b *Batch, done func()) {
	r.rounds.Add(1)
	go r.localBackend.Submit(b, done)
}

func (r *remoteBackend) WatchPrefixes(f func([]string, bool)) (cancel func()) {
	r.setPrefixes = f
	return r.localBackend.WatchPrefixes(f)
}

func TestMixedMultigetTakesOneRound(t *testing.T) {
	backend := newBackend(t)
	s := open(t, Options{Pinned: backend})
	var keys []string
	for i := range 40 {
		keys = append(keys, fmt.Sprint([]string{"", PinPrefix, PinPrefix, "", PinPrefix}[i%5], "k", i%25))
		set(t, s, keys[i], []byte(keys[i]), 0)
	}
	for _, limit := range []int{0, 1, 30} {
		b := Batch{ValueLimit: limit}
		for _, key := range keys {
			b.Ops = append(b.Ops, Op{Key: []byte(key)})
		}
		backend.rounds.Store(0)
		for len(b.Results) < len(b.Ops) {
			b.Values = nil
			s.Do(&b)
			if limit > 0 && len(b.Values) > 2*limit+2*len("pin:k00") {
				t.Fatalf("a run with a limit of %d bytes read %d", limit, len(b.Values))
			}
		}
		for i, r := range b.Results {
			if string(r.Value) != keys[i] {
				t.Fatalf("limit %d: key %d is %q, and gave %q", limit, i, keys[i], r.Value)
			}
		}
		if rounds := backend.rounds.Load(); limit == 0 && rounds != 1 {
			t.Errorf("the multiget took %d rounds", rounds)
		}
	}
}

// A limit can stop the run at a cache key, after the round has read the pinned keys behind it.
// Those reads then run again, and must give what they would have given the first time.
func TestMixedMultigetThatStopsEarly(t *testing.T) {
	read := func(key string) Op { return Op{Mode: Revalidate, Key: []byte(key)} }
	readOnce := func(key string, seq uint64) Op { return Op{Key: []byte(key), Request: RequestID{Session: 1, Seq: seq}} }
	for name, b := range map[string]Batch{"no limit": {}, "ReadLimit": {ReadLimit: 10}, "ValueLimit": {ValueLimit: 10}} {
		for _, c := range []struct {
			name string
			last []Op
			want []State
		}{
			{"stale", []Op{read("pin:stale"), read("pin:stale")}, []State{Stale | Won, Stale | Taken}},
			{"session", []Op{readOnce("pin:fresh", 1), readOnce("pin:fresh", 2)}, []State{0, 0}},
		} {
			t.Run(name+"/"+c.name, func(t *testing.T) {
				s := open(t, Options{Pinned: newBackend(t)})
				for _, key := range []string{"small", "pin:fresh", "pin:stale"} {
					set(t, s, key, []byte("x"), 0)
				}
				set(t, s, "large", valueOf(0, 100), 0)
				do(s, Op{Kind: Delete, Mode: Invalidate, Key: []byte("pin:stale")})

				b := b
				b.Ops = append([]Op{read("pin:fresh"), read("large"), read("small")}, c.last...)
				s.Do(&b)
				b.ReadLimit, b.ValueLimit = 0, 0
				s.Do(&b)
				for i, r := range b.Results[3:] {
					if r.Status != OK || r.State != c.want[i] {
						t.Errorf("read %d gave status %v and state %05b, want state %05b", i, r.Status, r.State, c.want[i])
					}
				}
			})
		}
	}
}

func TestSubmitKeepsTheOrderOfWrites(t *testing.T) {
	s := open(t, Options{Pinned: newBackend(t)})
	var order []string
	defer s.Observe(func(key []byte) { order = append(order, string(key)) })()
	keys := []string{"pin:a", "b", "pin:c", "pin:d", "e"}
	var b Batch
	for _, key := range keys {
		b.Ops = append(b.Ops, Op{Kind: Set, Key: []byte(key), Value: []byte(key)}, Op{Key: []byte(key)})
	}
	done := make(chan struct{})
	if !s.Submit(&b, func() { close(done) }) {
		<-done
	}
	if !slices.Equal(order, keys) || string(b.Values) != strings.Join(keys, "") {
		t.Errorf("wrote %q and read %q", order, b.Values)
	}
}

func TestTheBackendsPrefixesArePinned(t *testing.T) {
	backend := newBackend(t)
	s := open(t, Options{Pinned: backend})
	set(t, s, "lock/a", []byte("cached"), 0)

	backend.setPrefixes(nil, false)
	wantError(t, errOf(s.Add("lock/b", nil, 0)), ErrUnavailable)
	wantError(t, errOf(s.Incr("n", 1)), ErrUnavailable)
	wantError(t, errOf(s.CompareAndSwap("lock/a", 1, nil, 0)), ErrUnavailable)
	wantValue(t, s, "lock/a", "cached")

	backend.setPrefixes([]string{"lock/"}, true)
	noError(t, errOf(s.Add("lock/a", []byte("pinned"), 0)))
	var listed []Item
	for item, err := range s.All() {
		noError(t, err)
		listed = append(listed, item)
	}
	if len(listed) != 1 || string(listed[0].Value) != "pinned" || backend.Stats().Items != 1 {
		t.Errorf("the store lists %+v", listed)
	}

	noError(t, s.Delete("lock/a"))
	backend.setPrefixes(nil, true)
	wantError(t, errOf(s.Get("lock/a")), ErrNotFound)
}

func TestKeysToSearch(t *testing.T) {
	s := open(t, Options{})
	for _, key := range []string{"pin:a", "pin:b", "pine", "oak"} {
		set(t, s, key, nil, 0)
	}
	for prefix, want := range map[string]string{"": "oak pin:a pin:b pine", "pin": "oak pin:a pin:b pine", "pin:a": "pin:a pin:b", "o": "oak pine"} {
		var keys []string
		for item, err := range s.KeysToSearch(prefix) {
			noError(t, err)
			keys = append(keys, item.Key)
		}
		slices.Sort(keys)
		if strings.Join(keys, " ") != want {
			t.Errorf("prefix %q gave %q", prefix, keys)
		}
	}
}

func TestKindsForTheBackendAreRefused(t *testing.T) {
	b := Batch{Ops: []Op{{Kind: Txn, Key: []byte(TxnPrefix + "1")}, {Kind: Detach, Key: []byte("pin:a")}, {Kind: Txn, Key: []byte("a")}}}
	open(t, Options{}).Do(&b)
	for i, r := range b.Results {
		if r.Status != Forbidden {
			t.Errorf("operation %d gave %v", i, r.Status)
		}
	}
}

// A hookGuard allows everything, and calls a function whenever it is asked.
type hookGuard func()

func (g hookGuard) Allows([]byte, bool) bool { g(); return true }
func (hookGuard) Denied([]byte, bool)        {}

func TestAPrefixIsDroppedJustBeforeARound(t *testing.T) {
	backend := newBackend(t)
	s := open(t, Options{Pinned: backend})
	backend.setPrefixes([]string{"lock/"}, true)
	b := Batch{
		Ops:   []Op{{Kind: Set, Key: []byte("lock/a"), Value: []byte("x")}},
		Guard: hookGuard(func() { backend.setPrefixes(nil, true) }),
	}
	s.Do(&b)
	if len(b.Results) != 1 || b.Results[0].Status != OK {
		t.Fatalf("the results are %+v", b.Results)
	}
	wantValue(t, s, "lock/a", "x")
}
