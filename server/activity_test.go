package server_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

func says(c *testbed.Conn, request, reply string) {
	c.Send(request + "\r\n")
	c.Expect(reply + "\r\n")
}

func setRequest(key, value string) string {
	return fmt.Sprintf("set %s 0 0 %d\r\n%s", key, len(value), value)
}

// namedKeys returns the keys that a group of statistics names, each once and in order.
func namedKeys(c *testbed.Conn, group string) string {
	keys := make(map[string]bool)
	for name, value := range c.Stats(group) {
		if strings.HasSuffix(name, ":key") {
			keys[value] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(keys)), " ")
}

func TestHotKeysAndBigKeys(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		c := f.dial()
		large := f.setLarge(512 << 10)
		c.Send("get k\r\n")
		c.Expect(large)
		for range 50 {
			says(c, "mg YSANChtbMkr/ b", "EN") // "a \r\n\x1b[2J\xff"
		}
		says(c, setRequest("memcas:txn:1", `{"steps":[{"op":"set","key":"pin:a/b"}]}`), "STORED")
		hot, big := c.Stats("hotkeys"), c.Stats("bigkeys")
		if hot["1:key"] != "a%20%0D%0A%1B%5B2J%FF" || hot["1:percent"] != "94.3" || hot["2:key"] != "k" || hot["3:key"] != "pin:a/b" {
			t.Errorf("hot keys: %v", hot)
		}
		if big["1:key"] != "k" {
			t.Errorf("big keys: %v", big)
		}
	})
}

func TestStatsDetailIsAsInMemcached(t *testing.T) {
	const session = "stats detail\r\nget early:1\r\nstats detail on\r\nset a:b:c 0 0 1\r\n1\r\nget a:b a:b:c none :x b:\r\n" +
		"delete a:z\r\nincr a:b:c 1\r\ntouch a:b:c 0\r\ngat 0 a:b:c\r\nappend p:1 0 0 1\r\n1\r\n" +
		"stats detail off\r\nget late:1\r\nstats detail dump\r\nstats reset\r\nstats detail dump\r\nquit\r\n"
	sortedReplies := func(c *testbed.Conn) []string {
		c.Send(session)
		return slices.Sorted(strings.Lines(c.Rest()))
	}
	want := sortedReplies(testbed.Dial(t, testbed.Memcached(t).Addr))
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		if got := sortedReplies(f.dial()); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestStatsDetailInBinary(t *testing.T) {
	f := start(t, server.Config{})
	header := func(magic byte, key, value string) string {
		h := make([]byte, 24)
		h[0], h[1], h[3], h[11] = magic, 0x10, byte(len(key)), byte(len(key)+len(value))
		return string(h) + key + value
	}
	c := f.dial()
	c.Send(header(0x80, "detail on", ""))
	c.Expect(header(0x81, "", ""))
	says(f.dial(), "get a\x1b:b", "END")
	c.Send(header(0x80, "detail dump", ""))
	c.Expect(header(0x81, "detailed", "PREFIX a%1B get 1 hit 0 set 0 del 0\r\nEND\r\n") + header(0x81, "", ""))
}

func TestSlowLogAndHistograms(t *testing.T) {
	onBothDrivers(t, server.Config{SlowTime: time.Nanosecond}, func(t *testing.T, f fixture) {
		c := f.dial()
		latest := func(cause, command, key string) {
			t.Helper()
			log := c.Stats("slowlog")
			if log["1:cause"] != cause || log["1:command"] != command || log["1:key"] != key || log["1:client"] != "tcp:"+c.LocalAddr().String() {
				t.Errorf("want %s of %q for the cause %s, got %v", command, key, cause, log)
			}
		}
		says(c, "get a bb c", "END")
		latest("busy", "get", "bb")
		says(c, setRequest("large", strings.Repeat("x", 300<<10)), "STORED")
		latest("large_value", "set", "large")
		says(c, setRequest("pin:lock", "v"), "STORED")
		latest("commit", "set", "pin:lock")
		says(c, setRequest("memcas:txn:1", `{"wait":0.02,"steps":[{"op":"add","key":"pin:lock"}]}`), "STORED")
		latest("wait", "txn", "pin:lock")
		says(c, "mg absent W20 C0", "EN")
		latest("wait", "get", "absent")
		says(c, "flush_all", "OK")
		latest("command", "flush_all", "")

		times := f.Server.Server.Histograms()
		if requests, waits := times[0], times[1]; requests.Count != 5 || waits.Count != 2 || waits.Sum < 0.038 || waits.Buckets[0.016384] != 0 {
			t.Errorf("histograms: %+v", times)
		}
		says(c, "stats reset", "RESET")
		says(c, "stats slowlog", "END")
	})
}

func TestDisableDumpHidesAllKeys(t *testing.T) {
	c := start(t, server.Config{DisableDump: true, Detail: true, SlowTime: time.Nanosecond}).dial()
	says(c, setRequest("secret:1", "v"), "STORED")
	for _, group := range []string{"hotkeys", "bigkeys", "detail on", "detail dump"} {
		says(c, "stats "+group, "CLIENT_ERROR stats "+strings.Fields(group)[0]+" not allowed")
	}
	if log := c.Stats("slowlog"); !strings.Contains(fmt.Sprint(log), "command:set") || strings.Contains(fmt.Sprint(log), "secret") {
		t.Errorf("slow log: %v", log)
	}
}

func TestStatisticsNameOnlyKeysThatTheUserMayRead(t *testing.T) {
	f := start(t, server.Config{
		SlowTime:     time.Nanosecond,
		Authenticate: acceptAnyLogin,
		Authorize: func(user string, _ server.Right, key []byte) bool {
			return user == "admin" || strings.HasPrefix(strings.TrimPrefix(string(key), "pin:"), user+":")
		},
	})
	admin, shop := f.dial(), f.dial()
	says(admin, setRequest("login", "admin password"), "STORED")
	says(shop, setRequest("login", "shop password"), "STORED")
	for _, setting := range []string{"on", "off"} {
		says(shop, "stats detail "+setting, "CLIENT_ERROR access denied")
	}
	says(admin, "stats detail on", "OK")
	for _, key := range []string{"shop:1", "bank:1"} {
		says(admin, setRequest(key, "v"), "STORED")
		says(admin, setRequest("memcas:txn:"+key, `{"steps":[{"op":"set","key":"pin:`+key+`"}]}`), "STORED")
	}
	for _, group := range []string{"hotkeys", "bigkeys", "slowlog"} {
		if got := namedKeys(shop, group); got != "pin:shop:1 shop:1" {
			t.Errorf("%s shows the user %q", group, got)
		}
		if got := namedKeys(admin, group); got != "bank:1 pin:bank:1 pin:shop:1 shop:1" {
			t.Errorf("%s shows the admin %q", group, got)
		}
	}
	says(shop, "stats detail dump", "PREFIX shop get 0 hit 0 set 1 del 0\r\nEND")
	says(admin, "stats detail dump", "PREFIX bank get 0 hit 0 set 1 del 0")
}

func TestSlowLogBlamesAClientThatReadsSlowly(t *testing.T) {
	onBothDrivers(t, server.Config{SlowTime: time.Nanosecond}, func(t *testing.T, f fixture) {
		const gets = 100 // far more than the socket's buffers hold
		reply := f.setLarge(512 << 10)
		c, operator := f.dial(), f.dial()
		c.Send(strings.Repeat("get k\r\n", gets))
		testbed.Eventually(t, "a blocked write", func() bool { return strings.Contains(fmt.Sprint(operator.Stats("conns")), "conn_mwrite") })
		for range gets {
			c.Expect(reply)
		}
		if log := fmt.Sprint(operator.Stats("slowlog")); !strings.Contains(log, "cause:slow_client") {
			t.Errorf("slow log: %s", log)
		}
	})
}

// A follower is a backend that can answer no read at once.
type follower struct{ *slowDisk }

func (f follower) Do(b *store.Batch) {
	if !b.NoWait {
		f.slowDisk.Do(b)
	}
}

func TestSlowLogBlamesTheQuorumForAPinnedRead(t *testing.T) {
	for _, loops := range []int{0, 1} {
		disk := newSlowDisk(t)
		disk.run()
		s := servertest.StartWith(t, store.Options{Pinned: follower{disk}}, server.Config{SlowTime: time.Nanosecond, Loops: loops})
		c := testbed.Dial(t, s.Addr)
		// This backend may answer before the server has begun to wait, and is then not to blame.
		testbed.Eventually(t, fmt.Sprintf("a read that waits for the quorum, with %d loops", loops), func() bool {
			says(c, "get cached pin:k", "END")
			log := c.Stats("slowlog")
			return log["1:cause"] == "quorum" && log["1:key"] == "pin:k"
		})
	}
}

func TestSlowLogBlamesFullBuffers(t *testing.T) {
	t.Parallel()
	onBothDrivers(t, server.Config{SlowTime: time.Nanosecond, BufferBytes: smallBudget}, func(t *testing.T, f fixture) {
		request := setRequest("k", strings.Repeat("x", 1<<20))
		for range smallBudget / 2 >> 20 {
			f.dial().Send(request[:40_000])
		}
		f.await("buffer_bytes", smallBudget/2)
		c := f.dial()
		says(c, request, "STORED") // once a stalled client has been closed
		if log := c.Stats("slowlog"); log["1:cause"] != "buffers" || log["1:key"] != "k" {
			t.Errorf("slow log: %v", log)
		}
	})
}
