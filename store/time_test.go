package store

import (
	"bufio"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/memcas/memcas/store/internal/clock"
)

func TestNeverEarly(t *testing.T) {
	var clock fakeClock
	s := open(t, Options{Clock: clock.now})
	for _, key := range []string{"k", "pin:k"} {
		for _, ttl := range []time.Duration{1, 999_999, time.Millisecond, 1_500_001, time.Second, 40 * 365 * 24 * time.Hour} {
			clock.advance(123_457)
			set(t, s, key, nil, ttl)
			clock.advance(ttl - 1)
			wantValue(t, s, key, "")
			clock.advance(2 * time.Millisecond)
			wantError(t, errOf(s.Get(key)), ErrNotFound)
		}
		set(t, s, key, nil, math.MaxInt64)
		if item := wantValue(t, s, key, ""); item.TTL < 200*365*24*time.Hour {
			t.Fatalf("the longest TTL became %v", item.TTL)
		}
	}
}

func TestExpiredItemsGoUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, Options{MaxBytes: 4 << 20})
		fill(t, s, 0, 20_000, 10, 5*time.Second)
		set(t, s, "pin:k", nil, 5*time.Second)
		time.Sleep(6 * time.Second)
		if st := s.Stats(); st.Cache.Items != 0 || st.Pinned.Items != 0 || st.Cache.ArenaBytes != 0 || st.Cache.IndexBytes > pageSize {
			t.Fatalf("%+v", st)
		}
	})
}

func TestDelayedFlush(t *testing.T) {
	var clock fakeClock
	s := open(t, Options{Clock: clock.now})
	set(t, s, "before", nil, 0)
	noError(t, s.Flush(time.Second))
	noError(t, s.Flush(2*time.Second))
	clock.advance(time.Second)
	set(t, s, "during", nil, 0)
	wantValue(t, s, "before", "")
	clock.advance(time.Second)
	set(t, s, "after", nil, 0)
	noError(t, s.Flush(time.Hour)) // does not call off one that is already due
	wantError(t, errOf(s.Get("before")), ErrNotFound)
	wantError(t, errOf(s.Get("during")), ErrNotFound)
	wantValue(t, s, "after", "")
}

func TestIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(fakeStart))
		s := open(t, Options{})
		time.Sleep(time.Minute)
		set(t, s, "k", nil, 0)
		for _, seconds := range []int{30, 5, 9, 20, 3, 12, 7} { // the later reads take no lock
			pause := time.Duration(seconds) * time.Second
			time.Sleep(pause)
			if idle := do(s, Op{Key: []byte("k"), Mode: Peek | Details}).Idle; (idle - pause).Abs() > time.Second {
				t.Fatalf("idle for %v after a pause of %v", idle, pause)
			}
			do(s, Op{Key: []byte("k")})
		}

		for _, pause := range []time.Duration{30 * time.Second, 5 * time.Second} {
			time.Sleep(pause)
			if idle := wantValue(t, s, "k", "").Idle; (idle - pause).Abs() > time.Second {
				t.Fatalf("Get says idle for %v after a pause of %v", idle, pause)
			}
		}

		fill(t, s, 0, 1000, 1, 0)
		time.Sleep(time.Minute)
		for i := range 1000 {
			do(s, Op{Key: []byte(keyOf(i))})
			if idle := do(s, Op{Key: []byte(keyOf(i)), Mode: Peek | Details}).Idle; idle > time.Second {
				t.Fatalf("key %d is idle for %v right after a read", i, idle)
			}
		}
	})
}

func TestTokensNeverOutrunTheClock(t *testing.T) {
	s := open(t, Options{})
	var last uint64
	for range 60_000 {
		token := set(t, s, "k", nil, 0)
		if token <= last {
			t.Fatalf("token %d after %d", token, last)
		}
		last = token
	}
	if next := set(t, open(t, Options{}), "k", nil, 0); next <= last {
		t.Fatalf("a new store starts at %d, after %d", next, last)
	}
}

func TestChosenTokensDoNotFeedTheCounter(t *testing.T) {
	s := open(t, Options{})
	do(s, Op{Kind: Set, Key: []byte("k"), Mode: SetToken, NewToken: math.MaxUint64})
	if item := wantValue(t, s, "k", ""); item.Token != math.MaxUint64 {
		t.Fatalf("token is %d", item.Token)
	}
	if token := set(t, s, "k", nil, 0); token > TokenAt(time.Now())+clock.TokenLag {
		t.Fatalf("token is %d", token)
	}
}

// The process prints its first token, and then its latest over and over, until it is killed.
func TestTokensRiseThroughKill(t *testing.T) {
	const child = "STORE_TEST_MINT"
	if os.Getenv(child) != "" {
		s := open(t, Options{})
		b := Batch{Ops: []Op{{Kind: Set, Key: []byte("k")}}}
		for start := time.Now(); time.Since(start) < time.Minute; b.Results = b.Results[:0] {
			s.Do(&b)
			fmt.Println(b.Results[len(b.Results)-1].Token)
			for len(b.Ops) < 3000 {
				b.Ops = append(b.Ops, b.Ops[0])
			}
		}
		return
	}
	var last uint64
	for range 3 {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestTokensRiseThroughKill$")
		cmd.Env = append(os.Environ(), child+"=1")
		out, err := cmd.StdoutPipe()
		noError(t, err)
		noError(t, cmd.Start())
		lines := 0
		for scanner := bufio.NewScanner(out); scanner.Scan(); {
			token, err := strconv.ParseUint(scanner.Text(), 10, 64)
			if err != nil || token <= last {
				t.Fatalf("got %q after token %d", scanner.Text(), last)
			}
			last = token
			lines++
			if lines == 20 {
				noError(t, cmd.Process.Kill())
			}
		}
		if err := cmd.Wait(); err == nil || lines < 20 {
			t.Fatalf("the process ended by itself after %d lines: %v", lines, err)
		}
	}
}
