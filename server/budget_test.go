package server_test

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
)

const smallBudget = 16 << 20

func TestHonestCrowdQueuesAndIsNotCutOff(t *testing.T) {
	onBothDrivers(t, server.Config{BufferBytes: smallBudget}, func(t *testing.T, f fixture) {
		reply := f.setLarge(1<<20)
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
	stalls := map[string]string{
		"never reads":    strings.Repeat("get k\r\n", 64),
		"never finishes": "set up 0 0 1000000\r\n" + strings.Repeat("x", 40_000),
	}
	for name, request := range stalls {
		t.Run(name, func(t *testing.T) {
			onBothDrivers(t, server.Config{BufferBytes: smallBudget}, func(t *testing.T, f fixture) {
				reply := f.setLarge(1<<20)
				testbed.Eventually(t, "the budget to be tight", func() bool {
					f.dial().Send(request)
					return f.stat("buffer_bytes") >= smallBudget/2
				})
				c := f.dial()
				c.Send("get k\r\n")
				c.Expect(reply)
				if held := f.stat("buffer_bytes"); held > smallBudget {
					t.Errorf("%d bytes are held", held)
				}
				testbed.Eventually(t, "a stalled client to be closed", func() bool { return f.stat("buffer_kicks") > 0 })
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
