package tests

import (
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

// What a transcript cannot say, because it depends on the clock or on a restart.

func TestTTLsNeverEndEarly(t *testing.T) {
	t.Parallel()
	c := testbed.Dial(t, testbed.Memcas(t).Addr)
	// The starts are spread over a second, as memcached's clock ticks only that often.
	written := map[string]time.Time{}
	for i := range 8 {
		key := []string{"k", "pin:k"}[i%2] + strconv.Itoa(i)
		written[key] = time.Now()
		c.Send("ms " + key + " 0 T1\r\n\r\n")
		c.Expect("HD\r\n")
		time.Sleep(time.Second / 8)
	}
	testbed.Eventually(t, "every item to expire", func() bool {
		for key, start := range written {
			if c.Ask("mg "+key) == "EN" {
				if lasted := time.Since(start); lasted < time.Second {
					t.Errorf("%s lasted %v of its second", key, lasted)
				}
				delete(written, key)
			}
		}
		return len(written) == 0
	})
}

func TestDelayedFlushDropsWhatIsWrittenMeanwhile(t *testing.T) {
	t.Parallel()
	c := testbed.Dial(t, testbed.Memcas(t).Addr)
	start := time.Now()
	c.Send("ms before 0\r\n\r\nflush_all 1\r\nms during 0\r\n\r\n")
	c.Expect("HD\r\nOK\r\nHD\r\n")
	testbed.Eventually(t, "the flush", func() bool { return c.Ask("mg during") == "EN" })
	if waited := time.Since(start); waited < time.Second {
		t.Errorf("the flush came after %v of its second", waited)
	}
	c.Send("mg before\r\nms after 0\r\n\r\nmg after\r\n")
	c.Expect("EN\r\nHD\r\nHD\r\n")
}

func TestTokensRiseThroughKillAfterLoad(t *testing.T) {
	t.Parallel()
	s := testbed.Memcas(t)
	var last uint64
	for range 3 {
		c := testbed.Dial(t, s.Addr)
		write := func() {
			token, err := strconv.ParseUint(strings.TrimPrefix(c.Ask("ms k 1 c\r\n0"), "HD c"), 10, 53)
			if err != nil || token <= last {
				t.Fatalf("token %d follows %d: %v", token, last, err)
			}
			last = token
		}
		write()
		c.Send(strings.Repeat("ma k q\r\n", 200_000))
		write()
		s.Stop(syscall.SIGKILL)
		s = s.Restart()
	}
}

func TestStatsSuitTheirParsers(t *testing.T) {
	t.Parallel()
	c := testbed.Dial(t, testbed.Memcas(t, "--pin-prefix", "a b").Addr)
	toolFill(c, "key", 3)
	for _, group := range []string{"", "settings", "items", "slabs", "sizes", "conns"} {
		for name, value := range c.Stats(group) {
			if value == "" || strings.Contains(value, " ") {
				t.Errorf("stats %s: %s is %q, want one word", group, name, value)
			}
		}
	}
	stats := c.Stats()
	for name, pattern := range map[string]string{
		"rusage_user": `^\d+\.\d{6}$`, "rusage_system": `^\d+\.\d{6}$`, "version": `^1\.6\.\d+$`, "memcas_version": `.`,
	} {
		if !regexp.MustCompile(pattern).MatchString(stats[name]) {
			t.Errorf("%s is %q, want %s", name, stats[name], pattern)
		}
	}
}
