package tests

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

// Each limit of docs/limits.md, from both sides. The transcripts have the
// default limits on keys and values, and TestAbuse has those on buffers.

func TestLimitOnLines(t *testing.T) {
	s := testbed.Memcas(t)
	toolFill(testbed.Dial(t, s.Addr), "k", 1)
	for _, limit := range []struct {
		size                     int
		head, filler, tail, want string
	}{
		{16 << 20, "get ", strings.Repeat("x", 99) + " ", " k0\r\n", "VALUE k0 0 2\r\nk0\r\nEND\r\n"},
		{8 << 10, "touch k0", " ", " 0\r\n", "TOUCHED\r\n"},
	} {
		line := func(size int) string {
			return (limit.head + strings.Repeat(limit.filler, size/len(limit.filler)+1))[:size-len(limit.tail)] + limit.tail
		}
		c := testbed.Dial(t, s.Addr)
		c.Send(line(limit.size))
		c.Expect(limit.want)
		_, _ = io.WriteString(c, line(limit.size+3)) // the server may close before the end
		if rest := c.Rest(); rest != "" && !strings.HasPrefix(rest, "CLIENT_ERROR") {
			t.Errorf("a line of over %d bytes got %.100q", limit.size, rest)
		}
	}
	if peak := s.PeakRSS(); peak > 128<<20 {
		t.Errorf("memory peaked at %d MiB", peak>>20)
	}
}

func TestLimitOnValues(t *testing.T) {
	for _, limit := range []struct {
		memory string
		size   int
	}{{"2", 1 << 10}, {"2", 1 << 20}, {"64", 32 << 20}} {
		c := testbed.Dial(t, testbed.Memcas(t, "-m", limit.memory, "-I", strconv.Itoa(limit.size)).Addr)
		key, value := strings.Repeat("k", store.MaxKeyLen), strings.Repeat("v", limit.size)
		c.Send(fmt.Sprintf("ms %s %d\r\n%s\r\n", key, len(value), value))
		c.Expect("HD\r\n")
		c.Send(fmt.Sprintf("ms %s %d MR\r\n%s!\r\nmg %[1]s v\r\n", key, len(value)+1, value))
		c.Expect(fmt.Sprintf("SERVER_ERROR object too large for cache\r\nVA %d\r\n%s\r\n", len(value), value))
	}
}

func TestLimitOnConnections(t *testing.T) {
	const limit = 20
	addr := testbed.Memcas(t, "-c", strconv.Itoa(limit)).Addr
	first := testbed.Dial(t, addr)
	awaitConnections := func(n int64) {
		testbed.Eventually(t, fmt.Sprint(n, " connections"), func() bool { return first.Stat("curr_connections") == n })
	}
	awaitConnections(1)
	var last *testbed.Conn
	for range limit - 1 {
		last = testbed.Dial(t, addr)
		last.Send("mn\r\n")
		last.Expect("MN\r\n")
	}
	if got := testbed.Dial(t, addr).Rest(); got != "ERROR Too many open connections\r\n" {
		t.Errorf("a connection past the limit got %q", got)
	}
	if n := first.Stat("rejected_connections"); n != 1 {
		t.Errorf("rejected_connections is %d, want 1", n)
	}
	check(t, last.Close())
	awaitConnections(limit - 1)
	if got := testbed.Dial(t, addr).Ask("mn"); got != "MN" {
		t.Errorf("with room again, got %q", got)
	}
}

func TestLimitOnWaiters(t *testing.T) {
	const limit = 50
	addr := testbed.Memcas(t, "--max-waiters", strconv.Itoa(limit)).Addr
	var waiters []*testbed.Conn
	for range limit {
		c := testbed.Dial(t, addr)
		c.Send("mg k C0 W3600000 v\r\n")
		waiters = append(waiters, c)
	}
	c := testbed.Dial(t, addr)
	testbed.Eventually(t, "the waiters", func() bool { return c.Stat("curr_waiters") == limit })
	c.Send("mg k C0 W3600000\r\nms k 1 ME W3600000\r\nx\r\n") // the second need not wait
	c.Expect("SERVER_ERROR too many waiters\r\nHD\r\n")
	for _, w := range waiters {
		w.Expect("VA 1\r\nx\r\n")
	}
}

func TestLimitOnTimeToLogIn(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, addr string) {
		user := testbed.Dial(t, addr)
		logIn(user)
		silent, slow := testbed.Dial(t, addr), testbed.Dial(t, addr)
		testbed.Eventually(t, "a trickle of bytes to stop buying time", func() bool {
			_, err := io.WriteString(slow, "s")
			return err != nil
		})
		silent.Rest()
		user.Send("mn\r\n")
		user.Expect("MN\r\n")
	}
	onEachDriver(t, func(t *testing.T, d driver) {
		config := server.Config{Loops: d.loops, Authenticate: isWireUser, LoginTimeout: 2 * time.Second}
		run(t, servertest.StartWith(t, store.Options{}, config).Addr)
	})
	if testbed.Long() > 0 { // the command has no flag to shorten the time
		run(t, testbed.Memcas(t, withUsersFile(t, []string{"-Y"})...).Addr)
	}
}

func TestTenThousandConnections(t *testing.T) {
	const count, burst = 10_000, 100 // a burst fits in the backlog
	needDescriptors(t, count)
	s := testbed.Memcas(t, "-c", strconv.Itoa(count+1))
	conns := make([]*testbed.Conn, count)
	for i := range conns {
		conns[i] = testbed.Dial(t, s.Addr)
		defer resetConn(conns[i].Conn)
		conns[i].Send(fmt.Sprintf("ms k%d 5\r\n%05[1]d\r\n", i))
		if i%burst == burst-1 {
			for _, c := range conns[i+1-burst : i+1] {
				c.Expect("HD\r\n")
			}
		}
	}
	for i, c := range conns {
		c.Send(fmt.Sprintf("mg k%d v\r\n", (i+1)%count))
	}
	for i, c := range conns {
		c.Expect(fmt.Sprintf("VA 5\r\n%05d\r\n", (i+1)%count))
	}
	peak := s.PeakRSS()
	t.Logf("peak %d MiB", peak>>20)
	if n := conns[0].Stat("curr_connections"); n != count || peak > abuseProgramBytes+count*abuseQuietBytes {
		t.Errorf("%d connections in %d MiB", n, peak>>20)
	}
}

func TestTenTimesTheDataTakesAtMostTenTimesTheMemory(t *testing.T) {
	const chunk = 1000
	items, value := 100_000, strings.Repeat("v", 100)
	if testbed.Long() > 0 {
		items = 1_000_000
	}
	load := func(items int) (peak, growth int64) {
		s := testbed.Memcas(t, "-m", "4096")
		defer s.Kill()
		c, idle, start := testbed.Dial(t, s.Addr), s.RSS(), time.Now()
		var sets []byte
		for i := range items {
			sets = append(strconv.AppendInt(append(sets, "ms "...), int64(1e9+i), 10), " 100 q\r\n"...)
			sets = append(append(sets, value...), "\r\n"...)
			if i%chunk == chunk-1 {
				c.Send(string(sets))
				sets = sets[:0]
			}
		}
		if held := c.Stat("curr_items"); held != int64(items) {
			t.Fatalf("the server holds %d of %d items", held, items)
		}
		peak = s.PeakRSS()
		t.Logf("%d items: %d MiB, %v", items, peak>>20, time.Since(start))
		return peak, peak - idle
	}
	small, _ := load(items)
	large, growth := load(10 * items)
	if payload := int64(10 * items * (10 + len(value))); large > 10*small || growth > 2*payload {
		t.Errorf("%d MiB for the data and %d MiB for ten times that, of which %d MiB are keys and values", small>>20, large>>20, payload>>20)
	}
}
