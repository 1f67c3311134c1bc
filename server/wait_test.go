package server_test

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
)

// hold adds key and returns its token.
func hold(c *testbed.Conn, key, flags string) string {
	return strings.TrimPrefix(c.Ask(fmt.Sprintf("ms %s 1 ME c %s\r\nh", key, flags)), "HD c")
}

// queue starts a command that waits, and returns once it is the nth to do so.
func (f fixture) queue(n uint64, request string) *testbed.Conn {
	c := f.dial()
	c.Send(request + "\r\n")
	f.await("curr_waiters", n)
	return c
}

func TestReadWaitsForANewToken(t *testing.T) {
	changes := []struct{ name, key, ttl, change, want string }{
		{"write", "pin:k", "", "set pin:k 0 0 1\r\nn", "VA 1\r\nn\r\n"},
		{"delete", "pin:k", "", "delete pin:k", "EN\r\n"},
		{"flush", "k", "", "flush_all", "EN\r\n"},
		{"delayed flush", "k", "", "flush_all 1", "EN\r\n"},
		{"expiry", "pin:k", "T1", "mn", "EN\r\n"},
		{"expiry brought forward", "k", "T1000", "touch k 1", "EN\r\n"},
	}
	for _, tc := range changes {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			onBothDrivers(t, server.Config{}, func(_ *testing.T, f fixture) {
				c := f.dial()
				request := fmt.Sprintf("mg %s v C%s W600000", tc.key, hold(c, tc.key, tc.ttl))
				first, second := f.queue(1, request), f.queue(2, request)
				c.Ask(tc.change)
				first.Expect(tc.want)
				second.Expect(tc.want)
			})
		})
	}
}

func TestTimeoutRepliesKeepTheirOrder(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		c := f.dial()
		token, began := hold(c, "k", ""), time.Now()
		c.Send("get absent\r\nmg k v C" + token + " W40 O1\r\nmg absent W40 O2\r\nms k 1 ME W40 O3\r\nw\r\nmn\r\n")
		c.Expect("END\r\nHD O1\r\nEN O2\r\nNS O3\r\nMN\r\n")
		if took := time.Since(began); took < 120*time.Millisecond {
			t.Errorf("three waits of 40 ms took %v", took)
		}
	})
}

func TestAddersAreServedInOrder(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		c := f.dial()
		hold(c, "pin:lock", "")
		var line []*testbed.Conn
		for i := range uint64(8) {
			line = append(line, f.queue(i+1, fmt.Sprintf("ms pin:lock 1 ME W600000\r\n%d", i)))
		}
		line[0].Close() // the first in line, and one in the middle
		line[4].Close()
		f.await("curr_waiters", 6)
		for _, i := range []int{1, 2, 3, 5, 6, 7} {
			// A waiting add that comes later does not get past them.
			c.Send("md pin:lock\r\nms pin:lock 1 ME W0\r\nx\r\n")
			c.Expect("HD\r\nNS\r\n")
			line[i].Expect("HD\r\n")
			c.Send("mg pin:lock v\r\n")
			c.Expect(fmt.Sprintf("VA 1\r\n%d\r\n", i))
		}
		if n := f.stat("curr_waiters"); n != 0 {
			t.Errorf("%d waiters are left", n)
		}
	})
}

func TestAdderWinsWhenTheLeaseEnds(t *testing.T) {
	t.Parallel()
	f, began := start(t, server.Config{}), time.Now()
	hold(f.dial(), "pin:lock", "T1")
	first := f.queue(1, "ms pin:lock 1 ME T1 W600000\r\n1")
	second := f.queue(2, "ms pin:lock 1 ME W600000\r\n2")
	first.Expect("HD\r\n")
	second.Expect("HD\r\n")
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("two leases of a second ended within %v", took)
	}
}

func TestHalfCloseEndsTheWait(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		hold(f.dial(), "k", "")
		c := f.queue(1, "ms k 1 ME W600000\r\nw\r\nms free 1 ME W600000\r\nw\r\nmg absent W600000")
		if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
			t.Fatal(err)
		}
		c.Expect("NS\r\nHD\r\nEN\r\n")
		c.ExpectClosed()
	})
}

func TestEndlessInputEndsTheWait(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(_ *testing.T, f fixture) {
		c := f.queue(1, "mg absent W600000")
		c.Send(strings.Repeat("mg absent q\r\n", 100_000) + "mn\r\n")
		c.Expect("EN\r\nMN\r\n")
	})
}

func TestWaitersHaveALimit(t *testing.T) {
	onBothDrivers(t, server.Config{MaxWaiters: 1}, func(_ *testing.T, f fixture) {
		f.queue(1, "mg a W600000")
		c := f.dial()
		c.Send("ms b 1 ME W600000\r\n1\r\nms b 1 ME W600000\r\n2\r\nmg b v W600000\r\n")
		c.Expect("HD\r\nSERVER_ERROR too many waiters\r\nVA 1\r\n1\r\n")
	})
}

func TestEarlierInputDoesNotEndTheWait(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(_ *testing.T, f fixture) {
		c := f.queue(1, "set big 0 0 1048576 noreply\r\n"+strings.Repeat("x", 1<<20)+"\r\nmg k v W600000")
		hold(f.dial(), "k", "")
		c.Expect("VA 1\r\nh\r\n")
	})
}

func TestClientThatDoesNotReadHoldsUpNoLine(t *testing.T) {
	f := start(t, server.Config{})
	c := f.dial()
	hold(c, "pin:lock", "")
	f.setLarge(240 << 10) // more than a socket pair takes, and less than a batch
	f.inProcess().Send("get k\r\nms pin:lock 1 ME W600000\r\nw\r\n")
	f.await("get_hits", 1)
	c.Send("md pin:lock\r\nms pin:lock 1 ME W600000\r\nw\r\n")
	c.Expect("HD\r\nHD\r\n")
}

func TestWaitingTakesNoCommandThatChangesTheItem(t *testing.T) {
	c := start(t, server.Config{}).dial()
	for _, request := range []string{"mg k T30 W1", "ms k 1 W1\r\nv", "md k W1", "me k W1"} {
		if got := c.Ask(request); got != "CLIENT_ERROR invalid flag" {
			t.Errorf("%q gave %q", request, got)
		}
	}
}
