package server_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
)

const smallBudget = 16 << 20

func TestManyLargeTransfersQueueAndAreNotClosed(t *testing.T) {
	onBothDrivers(t, server.Config{BufferBytes: smallBudget}, func(t *testing.T, f fixture) {
		reply := f.setLarge(1 << 20)
		value := strings.Repeat("x", 1<<20)
		request := fmt.Sprintf("set up 0 0 %d\r\n%s\r\nget k\r\n", len(value), value)
		want := "STORED\r\n" + reply
		var crowd sync.WaitGroup
		for range 4 * smallBudget >> 20 {
			c := f.dial()
			crowd.Go(func() {
				got := make([]byte, len(want))
				if _, err := io.WriteString(c, request); err != nil {
					t.Error(err)
				} else if _, err := io.ReadFull(c, got); err != nil || string(got) != want {
					t.Errorf("wrong reply: %v", err)
				}
			})
		}
		crowd.Wait()
		f.await("buffer_bytes", 0)
	})
}

func TestStalledClientsMakeRoom(t *testing.T) {
	t.Parallel()
	stalls := map[string]string{
		"never reads":    strings.Repeat("get k\r\n", 64),
		"never finishes": "set up 0 0 1000000\r\n" + strings.Repeat("x", 40_000),
	}
	for name, request := range stalls {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onBothDrivers(t, server.Config{BufferBytes: smallBudget}, func(t *testing.T, f fixture) {
				reply := f.setLarge(1 << 20)
				// The server keeps only what the socket does not take of a value. Replies of
				// different lengths before it make sure that this is not a sliver for all.
				const padding = 60_000
				c := f.dial()
				c.Send(fmt.Sprintf("set pad 0 0 %d\r\n%s\r\n", padding, strings.Repeat("x", padding)))
				c.Expect("STORED\r\n")
				crowd := 0
				testbed.Eventually(t, "a stalled client to be closed", func() bool {
					if crowd < 200 {
						f.dial().Send(strings.Repeat("get pad\r\n", crowd%16) + request)
						crowd++
					}
					return f.stat("buffer_kicks") > 0
				})
				c = f.dial()
				c.Send("get k\r\n")
				c.Expect(reply)
				if held := f.stat("buffer_bytes"); held > smallBudget {
					t.Errorf("%d bytes are held", held)
				}
			})
		})
	}
}

func TestLongGetLineIsAnsweredAsItIsRead(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		const keys = 2000 // a reply of 128 MiB
		reply := strings.TrimSuffix(f.setLarge(64<<10), "END\r\n")
		c := f.dial()
		c.Send("get" + strings.Repeat(" k", keys) + "\r\n")
		for i := range keys {
			if c.Next(len(reply)) != reply {
				t.Fatalf("value %d is wrong", i)
			}
			if held := f.stat("buffer_bytes"); held > 2<<20 {
				t.Fatalf("%d bytes are held", held)
			}
		}
		c.Expect("END\r\n")
	})
}

// inProcess connects over a socket pair, which takes far less of a reply than TCP does.
func (f fixture) inProcess() *testbed.Conn {
	f.t.Helper()
	nc, err := f.Server.Server.Dial(f.t.Context(), "", "")
	if err != nil {
		f.t.Fatal(err)
	}
	return testbed.Wrap(f.t, nc)
}

// tighten fills half of the budget with clients that do not read the value under "k".
func (f fixture) tighten() {
	testbed.Eventually(f.t, "the budget to be tight", func() bool {
		f.inProcess().Send("get k\r\n")
		return f.stat("buffer_bytes") >= smallBudget/2
	})
}

func TestEveryWayToALargeValueQueues(t *testing.T) {
	value := strings.Repeat("v", 1<<20)
	medium := strings.Repeat("m", 20_000)
	hit := fmt.Sprintf("VALUE k 0 %d\r\n%s\r\nEND\r\n", len(value), value)
	set := func(f fixture, key, value string) {
		if _, err := f.Store.Set(key, []byte(value), 0); err != nil {
			f.t.Fatal(err)
		}
	}
	const crowd = 48
	ways := map[string]struct {
		request, want string
		before, after func(f fixture)
	}{
		"woken waiters": {
			request: "mg k v W600000\r\n", want: fmt.Sprintf("VA %d\r\n%s\r\n", len(value), value),
			after: func(f fixture) { f.await("curr_waiters", crowd); set(f, "k", value) },
		},
		"behind a smaller value": {
			request: "get m k\r\n", want: "VALUE m 0 20000\r\n" + medium + "\r\n" + hit,
			before: func(f fixture) { set(f, "m", medium); set(f, "k", value) },
		},
		"during a shutdown": {
			request: "get k\r\n", want: hit,
			before: func(f fixture) { set(f, "k", value) },
			after: func(f fixture) {
				f.await("bytes_read", crowd*uint64(len("get k\r\n")))
				go f.Server.Server.Shutdown(context.Background()) //nolint:errcheck // the fixture checks its own call
			},
		},
	}
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			f := start(t, server.Config{BufferBytes: smallBudget})
			if way.before != nil {
				way.before(f)
			}
			var clients []*testbed.Conn
			for range crowd {
				c := f.inProcess()
				c.Send(way.request)
				clients = append(clients, c)
			}
			if way.after != nil {
				way.after(f)
			}
			var readers sync.WaitGroup
			for _, c := range clients {
				readers.Go(func() {
					got := make([]byte, len(way.want))
					if _, err := io.ReadFull(c, got); err != nil || string(got) != way.want {
						t.Errorf("wrong reply: %v", err)
					}
				})
			}
			readers.Wait()
		})
	}
}

func TestQueuedReadRunsOnce(t *testing.T) {
	t.Parallel()
	onBothDrivers(t, server.Config{BufferBytes: smallBudget}, func(t *testing.T, f fixture) {
		f.setLarge(1 << 20)
		value := strings.Repeat("v", 100_000)
		if _, err := f.Store.Set("once", []byte(value), 0); err != nil {
			t.Fatal(err)
		}
		f.tighten()
		c := f.dial()
		c.Send("gat -1 once\r\nget once\r\n") // the read also expires the item
		c.Expect("VALUE once 0 100000\r\n" + value + "\r\nEND\r\nEND\r\n")
	})
}

func TestClaimedLengthsHoldNothing(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		const header = "set k 0 0 1000000\r\n"
		for range 8 {
			f.dial().Send(header)
		}
		f.await("bytes_read", 8*uint64(len(header)))
		f.dial().Ask("mn")
		if f.stat("buffer_bytes") != 0 {
			t.Errorf("%d bytes are held", f.stat("buffer_bytes"))
		}
	})
}

func TestOldInputIsNotKeptAlive(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	f := start(t, server.Config{Loops: 1})
	c, padding := f.dial(), strings.Repeat(" ", 3<<20)
	before := heap()
	for keys := 16; keys > 0; keys-- { // each line leaves one slot of the batch that no later one overwrites
		c.Ask("get" + strings.Repeat(" k", keys) + padding)
	}
	if kept := heap() - before; kept > 16<<20 {
		t.Errorf("%d bytes are still alive", kept)
	}
}
