package store

import (
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
)

// withLittleMemory runs test in a process of its own, to which the system grants
// only about 160 MiB more than it starts with.
func withLittleMemory(t *testing.T, test func()) {
	skipUnderRace(t)
	const variable = "MEMCAS_TEST_LITTLE_MEMORY"
	if os.Getenv(variable) == "" {
		t.Parallel()
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"=1")
		if out, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	self, err := procfs.Self()
	noError(t, err)
	status, err := self.NewStatus()
	noError(t, err)
	limit := status.VmData + 160<<20
	noError(t, syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: limit, Max: limit}))
	test()
}

func TestCacheEvictsWhenTheSystemRefusesMemory(t *testing.T) {
	withLittleMemory(t, func() {
		s := open(t, Options{MaxBytes: 1 << 30})
		fill(t, s, 0, 40_000, 5000, 0)
		fill(t, s, 0, 100, 1<<20, 0)
		wantValue(t, s, keyOf(99), string(valueOf(99, 1<<20)))
		if st := wantWithinLimit(t, s); st.Evictions == 0 || st.Bytes < 16<<20 {
			t.Errorf("%+v", st)
		}
		for i := range 20 {
			set(t, s, PinPrefix+keyOf(i), valueOf(i, 1<<20), 0) // the cache has left memory for these
		}
	})
}

func TestCacheThatMayNotEvictRefusesWithTheSystem(t *testing.T) {
	withLittleMemory(t, func() {
		s := open(t, Options{MaxBytes: 1 << 30, NoEvict: true})
		var stored int
		var err error
		for ; err == nil; stored++ {
			_, err = s.Set(keyOf(stored), valueOf(stored, 50_000), 0)
		}
		wantError(t, err, ErrNoMemory)
		if n := held(s, 0, stored); n != stored-1 {
			t.Fatalf("%d of %d items are left", n, stored-1)
		}
		for i := range stored / 2 {
			noError(t, s.Delete(keyOf(i)))
		}
		fill(t, s, 0, stored/4, 50_000, 0)
		wantWithinLimit(t, s)
	})
}

func TestPinnedKeysInMemoryAreRefusedWithTheSystem(t *testing.T) {
	withLittleMemory(t, func() {
		s := open(t, Options{PinBytes: 1 << 30})
		var err error
		for i := 0; err == nil; i++ {
			_, err = s.Set(PinPrefix+keyOf(i), valueOf(i, 50_000), 0)
		}
		wantError(t, err, ErrNoMemory)
		put := `{"steps": [{"op": "put", "key": "pin:queue", "value": "` + strings.Repeat("v", 500_000) + `"}]}`
		for i := range 20 {
			set(t, s, TxnPrefix+strconv.Itoa(i), []byte(put), 0)
			// The collector allows as much garbage as there is live data. With the tests' own
			// data, that would be more than the store leaves for the heap.
			runtime.GC()
		}
		receipt, err := s.Get(TxnPrefix + "19")
		noError(t, err)
		if !strings.Contains(string(receipt.Value), "no_memory") {
			t.Errorf("the last receipt is %s", receipt.Value)
		}
		wantValue(t, s, PinPrefix+keyOf(0), string(valueOf(0, 50_000)))
	})
}

func TestReplicaStopsWhenTheSystemRefusesMemory(t *testing.T) {
	withLittleMemory(t, func() {
		r, err := NewReplica(1<<30, 1<<20)
		noError(t, err)
		defer r.Close()
		write := func(i int) Status {
			b := Batch{Ops: []Op{{Kind: Set, Key: []byte(keyOf(i)), Value: valueOf(i, 100_000)}}}
			r.Apply(&b, 0, 0)
			return b.Results[0].Status
		}
		for i := 0; write(i) == OK; i++ {
		}
		err = r.Err()
		wantError(t, err, ErrNoMemory)
		if !strings.Contains(err.Error(), "the system refuses") || write(0) != Closed {
			t.Errorf("the replica goes on after %q", err)
		}
	})
}
