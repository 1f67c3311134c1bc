package bench

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// faulty returns a target that is a real server behind a proxy which edits its replies.
func faulty(t *testing.T, edit func(reply []byte) []byte) Target {
	addr := startServer(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	relay := func(front net.Conn) {
		defer front.Close()
		back, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(back, front)
			back.Close()
		}()
		for buf := make([]byte, 64<<10); err == nil; {
			var n int
			n, err = back.Read(buf)
			if n > 0 {
				_, err = front.Write(edit(buf[:n]))
			}
		}
	}
	go func() {
		for front, err := listener.Accept(); err == nil; front, err = listener.Accept() {
			go relay(front)
		}
	}()
	return Target{Addrs: []string{listener.Addr().String()}}
}

func rewrite(pattern, with string) func([]byte) []byte {
	re := regexp.MustCompile(pattern)
	return func(reply []byte) []byte { return re.ReplaceAll(reply, []byte(with)) }
}

func TestWrongServersAreCaught(t *testing.T) {
	hot := func(w Workload) func(*Load) { return func(l *Load) { l.Workload, l.Keys, l.Conns = w, 1, 8 } }
	for name, c := range map[string]struct {
		change func(*Load)
		edit   func([]byte) []byte
		want   string
	}{
		"lost cas":         {hot(CAS), rewrite("EXISTS", "STORED"), "were lost"},
		"lost cas in loop": {hot(CounterLoop), rewrite("EXISTS", "STORED"), "were lost"},
		"wrong number":     {hot(Incr), rewrite(`^(\d+)7\r`, "${1}8\r"), "numbers that increments returned"},
		"oversold":         {hot(StockLoop), rewrite(` 1 (\d+)\r\n0\r`, " 1 $1\r\n1\r"), "oversold"},
		"two holders":      {hot(SpinLock), rewrite("NOT_STORED", "STORED"), "two holders"},
		"damaged value":    {hot(Cache), rewrite(`(?s).\r\nEND`, "\x00\x00\r\nEND"), "malformed reply"},
		"other value": {func(*Load) {}, func(reply []byte) []byte {
			if i := bytes.LastIndex(reply, []byte("\r\nEND")); i > 0 {
				reply[i-1]++
			}
			return reply
		}, "never stored"},
		"lost purchase":   {hot(Purchase), rewrite(`(/stock 0 12\r\n)\d+`, "${1}999999999999"), "things were sold"},
		"message twice":   {hot(Queue), rewrite(`\[\{"id":(\d*)[1-9],`, `[{"id":${1}1,`), "delivered twice"},
		"pinned key gone": {func(l *Load) { l.Pinned = true }, rewrite(`(?s)VALUE.*END`, "END"), "vanished"},
		"stranger's key":  {func(l *Load) { l.MultiGet = 2 }, rewrite(`VALUE b`, "VALUE x"), "unasked"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := runUntil(t, faulty(t, c.edit), shortLoad(c.change), func(_ *Report, err error) bool { return err != nil })
			if !errors.Is(err, ErrWrong) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want a wrong result with %q", err, c.want)
			}
		})
	}
}

func TestAnEvictedCounterIsWrongOnlyIfPinned(t *testing.T) {
	for _, pinned := range []bool{false, true} {
		load := shortLoad(func(l *Load) { l.Workload, l.Pinned = Incr, pinned })
		_, err := runUntil(t, faulty(t, rewrite(`^\d+\r`, "NOT_FOUND\r")), load, func(_ *Report, err error) bool { return err != nil })
		if err == nil || !strings.Contains(err.Error(), "vanished") || errors.Is(err, ErrWrong) != pinned {
			t.Errorf("with Pinned %t: %v", pinned, err)
		}
	}
}

// A closed loop would have one slow sample here. At a fixed rate, all that were
// due during the stall are slow, whether or not they were sent in the end.
func TestFixedRateCountsTheQueue(t *testing.T) {
	t.Parallel()
	const stall = 600 * time.Millisecond
	for _, w := range []Workload{Cache, Connect} {
		for _, duration := range []time.Duration{stall / 2, stall * 5 / 4} {
			var hits atomic.Int32
			target := faulty(t, func(reply []byte) []byte {
				if bytes.HasPrefix(reply, []byte("VALUE")) && hits.Add(1) == 2 {
					time.Sleep(stall)
				}
				return reply
			})
			r, err := Run(t.Context(), target, shortLoad(func(l *Load) { l.Workload, l.Conns, l.Rate, l.Duration = w, 1, 200, duration }))
			if err != nil || hits.Load() >= 2 && r.Latency.P90 < float64((stall/4).Microseconds()) {
				t.Errorf("%s for %v gave %+v, %v", w, duration, r, err)
			}
		}
	}
}

func TestSilentServerIsNamed(t *testing.T) {
	t.Parallel()
	target := faulty(t, rewrite(`(?s)VALUE.*`, ""))
	target.Timeout = time.Second
	_, err := runUntil(t, target, shortLoad(func(*Load) {}), func(_ *Report, err error) bool { return err != nil })
	if !errors.Is(err, os.ErrDeadlineExceeded) || !strings.Contains(err.Error(), target.Addrs[0]) {
		t.Errorf("got %v", err)
	}
}
