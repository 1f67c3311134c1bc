package cluster

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/memcas/memcas/store"
)

var smallSettings = Settings{PinBytes: 2 << 10, MaxValue: 200, PinPrefixes: []string{"lock:", store.PinPrefix}}

// testMachine has flags of its own, which must not show once the log has settings.
func testMachine(t testing.TB, ownLimit int64) *machine {
	m, err := newMachine(Settings{PinBytes: ownLimit, MaxValue: int(ownLimit / 2)}, "")
	must(t, err)
	t.Cleanup(func() { must(t, m.replica.Close()) })
	apply(m, (&entry{term: 1, commands: [][]byte{smallSettings.command()}}).encode())
	return m
}

func apply(m *machine, data []byte) []reply {
	replies, _ := m.Apply(&raft.Log{Index: m.index.Load() + 1, Term: 1, Data: data}).([]reply)
	return replies
}

func items(t testing.TB, m *machine) map[string]store.Item {
	all := map[string]store.Item{}
	for item, err := range m.replica.Scan(true) {
		must(t, err)
		all[item.Key] = item
	}
	return all
}

func randomEntry(random *rand.Rand, now time.Duration) []byte {
	ops := make([]store.Op, 1+random.IntN(8))
	for i := range ops {
		ops[i] = store.Op{
			Kind: store.Kind(random.IntN(int(store.Decr) + 1)), Mode: store.Mode(random.Uint32() & random.Uint32() & random.Uint32()),
			Key: fmt.Append(nil, "pin:", random.IntN(30)), Value: bytes.Repeat([]byte("7"), random.IntN(1+random.IntN(250))),
			TTL: time.Duration(random.IntN(5)) * time.Second, Delta: 3, Recache: time.Second,
		}
	}
	c, _ := opsCommand(0, ops, 1+random.IntN(500), smallSettings.MaxValue)
	return (&entry{term: 1, now: now, floor: 1000, commands: [][]byte{c}}).encode()
}

func TestReplicasDecideAlikeThroughSnapshots(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	steady, restarted := testMachine(t, 1<<20), testMachine(t, 2<<20)
	for i := range 1200 {
		data := randomEntry(random, time.Duration(i)*7*time.Millisecond)
		apply(steady, data)
		apply(restarted, data)
		if i%100 == 0 {
			var state bytes.Buffer
			must(t, restarted.save(&state))
			restarted = testMachine(t, 3<<20)
			must(t, restarted.Restore(io.NopCloser(&state)))
		}
		if a, b := items(t, steady), items(t, restarted); !reflect.DeepEqual(a, b) {
			t.Fatalf("after entry %d:\n%v\n%v", i, a, b)
		}
	}
	if steady.replica.LastToken() < 1500 {
		t.Errorf("the history made few writes: the last token is %d", steady.replica.LastToken())
	}
}

func TestEntryStampedInAnotherTermIsVoid(t *testing.T) {
	m := testMachine(t, 1<<20)
	c, _ := opsCommand(0, []store.Op{lease(time.Second)}, 1, 1)
	apply(m, (&entry{term: 1, commands: [][]byte{c}}).encode())
	if replies := apply(m, (&entry{term: 2, now: time.Hour}).encode()); replies != nil || len(items(t, m)) != 1 {
		t.Errorf("a stale clock ended a lease: %v, %v", replies, items(t, m))
	}
}

func FuzzEntry(f *testing.F) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 8 {
		f.Add(randomEntry(random, time.Second))
	}
	file, err := os.ReadFile(filepath.Join(sampleDir, "backup"))
	must(f, err)
	stage := encoder{cmdStage, 0}
	stage.bytes(file)
	f.Add((&entry{term: 1, commands: [][]byte{stage, numberCommand(cmdRestore, 1), numberCommand(cmdSetLimit, 4096), {cmdSync}}}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		a, b := testMachine(t, 1<<20), testMachine(t, 2<<20)
		apply(a, data)
		apply(b, data)
		if must(t, a.replica.Check()); !reflect.DeepEqual(items(t, a), items(t, b)) {
			t.Error("two replicas differ")
		}
	})
}

func FuzzSnapshot(f *testing.F) {
	m, random := testMachine(f, 1<<20), rand.New(rand.NewPCG(7, 8))
	for range 3 {
		var state bytes.Buffer
		must(f, m.save(&state))
		head, err := readStored(&state)
		must(f, err)
		f.Add(head, state.Bytes())
		apply(m, randomEntry(random, time.Second))
	}
	f.Fuzz(func(t *testing.T, head, rest []byte) {
		m := testMachine(t, 1<<20)
		if m.Restore(io.NopCloser(bytes.NewReader(append(frame(head), rest...)))) == nil {
			must(t, m.replica.Check())
		}
	})
}

func FuzzBackup(f *testing.F) {
	var head, ops encoder
	head.uint(1)
	head.settings(smallSettings)
	ops.op(new(set("pin:a", "1")))
	f.Add([]byte(head), []byte(ops))
	f.Fuzz(func(t *testing.T, head, ops []byte) {
		file := bytes.Join([][]byte{[]byte(backupMagic), frame(head), frame(ops), frame(nil)}, nil)
		var copied bytes.Buffer
		if _, _, err := copyBackup(&copied, bytes.NewReader(file)); err == nil && !bytes.HasPrefix(file, copied.Bytes()) {
			t.Errorf("copied %q as %q", file, copied.Bytes())
		}
	})
}

func FuzzPeerMessages(f *testing.F) {
	var result encoder
	result.result(&store.Result{Value: []byte("v"), Token: 5})
	f.Add([]byte(result))
	f.Add(frame([]byte(`{"purpose":"raft","node":"a"}`)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if payload, err := readFrame(bytes.NewReader(data), anySize); err == nil && !bytes.HasPrefix(data, frame(payload)) {
			t.Errorf("read %q from %q", payload, data)
		}
		_, _ = receive[hello](bytes.NewReader(frame(data)))
		l := link{conn: new(net.TCPConn), pending: map[uint64]*request{2: newRequest(nil)}}
		if requests, _, _ := l.match(data); len(requests) > 1 {
			t.Errorf("%q answered one request %d times", data, len(requests))
		}
		var b store.Batch
		if takeResults(&b, data, 2); len(b.Results) > 2 || len(b.Values) > len(data) {
			t.Errorf("%q gave %d results and %d bytes", data, len(b.Results), len(b.Values))
		}
	})
}
