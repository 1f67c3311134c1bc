package main

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/memcas/memcas/bench"
	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/internal/testbed"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

// One row of each kind runs on real servers, and checks its totals.
func TestRows(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it needs Linux")
	}
	programs := []string{
		"-memcas", testbed.Command(t, "memcas"), "-memcasctl", testbed.Command(t, "memcasctl"),
		"-valkey", testbed.Need(t, "valkey-server"), "-etcd", testbed.Need(t, "etcd"),
	}
	for row, servers := range map[string]int{
		"write-32x32": 2, "read-32x32": 3, "mixed-64": 2, "cluster-read": 3, "cluster-counter": 2, "lock": 2, "lock-commits": 1,
		"purchase-32x32": 2, "queue-backlog": 4, "snapshot": 1, "backup": 1,
	} {
		t.Run(row, func(t *testing.T) {
			t.Parallel()
			small := []string{"-rows", row, "-dir", t.TempDir(), "-rounds=1", "-time=30ms", "-keys=1024", "-backlog=1500", "-large=16"}
			results, err := parseFlags(slices.Concat(programs, small)).run(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			cells := results.Rows[0].Cells
			if len(cells) != servers || slices.Contains(cells, (*bench.Cell)(nil)) {
				t.Errorf("got the cells %v of %v, want %d", cells, results.Servers, servers)
			}
		})
	}
}

func TestAnOldValueIsWrong(t *testing.T) {
	kv := newKeyValues(new(respProtocol), "pin:", 1)
	reply := append([]byte("$32\r\n"), kv.expected(0)...)
	reply = append(reply, "\r\n"...)
	if _, err := kv.checkGet(reply, 0); err != nil {
		t.Errorf("the right value gave %v", err)
	}
	if _, err := kv.appendSet(nil, 0); err != nil {
		t.Fatal(err)
	}
	if _, err := kv.checkGet(reply, 0); !errors.Is(err, driver.ErrWrong) {
		t.Errorf("the value from before a write gave %v", err)
	}
}

// A reply may arrive in pieces of any size.
func TestPartsOfRepliesAreNotParsed(t *testing.T) {
	kvs := message{}.withNumber(4, 1).withBytes(rangeKVs, message{}.withBytes(kvValue, []byte("a\r\nb")))
	for reply, protocol := range map[string]keyValueProtocol{
		"VALUE k 0 4\r\na\r\nb\r\nEND\r\n":                                               memcas{}.keyValue(),
		"*2\r\n*-1\r\n*1\r\n$4\r\na\r\nb\r\n":                                            valkey{}.keyValue(),
		string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(kvs)))) + string(kvs): etcd{}.keyValue(),
	} {
		for size := range len(reply) {
			if _, n, err := protocol.parseGet([]byte(reply[:size])); n != 0 || err != nil {
				t.Errorf("%q gave %d, %v", reply[:size], n, err)
			}
		}
		value, n, err := protocol.parseGet([]byte(reply + reply))
		if string(value) != "a\r\nb" || n != len(reply) || err != nil {
			t.Errorf("%q gave %q, %d, %v", reply, value, n, err)
		}
	}
}
