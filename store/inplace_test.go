package store

import (
	"math"
	"reflect"
	"strconv"
	"testing"
	"time"
)

// One store uses the fast paths, and the other only the general rules.
func TestFastPathsAgreeWithTheRules(t *testing.T) {
	var clock fakeClock
	var tables [2]*table
	var changes [2]int
	for i := range tables {
		s := open(t, Options{MaxBytes: 1 << 20, Clock: clock.now})
		stopJanitor(s)
		s.Observe(func([]byte) { changes[i]++ })
		tables[i] = s.cache
	}
	fast, general := tables[0], tables[1]
	general.seed = fast.seed

	w, tokens := newWorkload(1, "", 8, 20), map[string]uint64{}
	w.tokenOf = func(key string) uint64 { return tokens[key] }
	for range 100_000 {
		op := w.op()
		if w.IntN(10) > 0 { // most operations are ones that the fast paths may take
			op.Kind, op.Mode, op.Recache = pick(w.Rand, Get, Get, Set, Incr, Decr), op.Mode&IfToken, 0
			op.Value = strconv.AppendUint(nil, pick[uint64](w.Rand, 100, 199, 901, 999, 999, 1e18, 1e19-1), 10)
			op.Delta = pick[uint64](w.Rand, 0, 1, 1, 99, 1e18, 1e19-1, math.MaxUint64)
		}
		var got, want Result
		fast.doOne(&op, &got, nil)
		(&run{table: general}).doLocked(&op, &want, func() {})
		got.Idle, want.Idle = 0, 0 // an optimistic Get need not record its time
		if !reflect.DeepEqual(got, want) || fast.Stats() != general.Stats() || changes[0] != changes[1] {
			t.Fatalf("%+v gave %+v, want %+v\nstatistics: %+v\nwant: %+v", op, got, want, fast.Stats(), general.Stats())
		}
		if want.Status == OK {
			tokens[string(op.Key)] = want.Token
		}
		if w.IntN(20) == 0 {
			clock.advance(7 * time.Millisecond)
		}
	}
	if err := fast.check(); err != nil {
		t.Error(err)
	}
}
