package client_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server/servertest"
)

func TestUpdateLosesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		crowd(t, opts, 4, 4, func(c *client.Client, id int) (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				_, err = client.UpdateJSON(patient(t), c, "seen", time.Hour, func(seen *[]int) error {
					*seen = append(*seen, id)
					return nil
				})
			}
			return err
		})
		c := connect(t, opts)
		equal(t, "the number of entries", strings.Count(valueOf(t, c, "pin:seen"), ",")+1, 320)
		if ttl := got(c.Inspect(patient(t), "pin:seen"))(t).TTL; ttl < 59*time.Minute || ttl > time.Hour+2*time.Second {
			t.Errorf("the TTL is %v, want an hour", ttl)
		}
	})
}

func TestUpdateKeepsFlagsAndStopsWhenTold(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		must(t, c.Set(ctx, client.Item{Key: "pin:k", Flags: 7}, client.Forever))
		got(c.Update(ctx, "k", client.Forever, func(old []byte, found bool) ([]byte, error) {
			return fmt.Append(old, found), nil
		}))(t)
		refusal := errors.New("no")
		wantError(t, errOf(c.Update(ctx, "k", time.Hour, func([]byte, bool) ([]byte, error) { return nil, refusal })), refusal)
		item := got(c.Get(ctx, "pin:k"))(t)
		equal(t, "the item", fmt.Sprintf("%s %d", item.Value, item.Flags), "true 7")

		_, err := c.Update(within(t, 100*time.Millisecond), "k", time.Hour, func([]byte, bool) ([]byte, error) {
			put(t, c, "pin:k", "always first")
			return nil, nil
		})
		wantError(t, err, context.DeadlineExceeded)
	})
}

func TestCounterGivesEachCallItsOwnResult(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		var results sync.Map
		crowd(t, opts, 3, 16, func(c *client.Client, _ int) error {
			for range 50 {
				n, err := c.Counter("n", client.Forever).Add(t.Context(), -1)
				if _, twice := results.Swap(n, true); twice || n >= 0 || err != nil {
					return fmt.Errorf("got %d (seen before: %v), %w", n, twice, err)
				}
			}
			return nil
		})
		equal(t, "the counter", got(connect(t, opts).Counter("n", client.Forever).Value(patient(t)))(t), -2400)
	})
}

func TestCounterCombinesAndOverflowsAlone(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	put(t, c, "pin:n", "100")
	counter, ctx := c.Counter("n", client.Forever), patient(t)
	write := p.arm(holdRequest, writes)
	first := later(func() (int64, error) { return counter.Add(ctx, 1) })
	waitFor(t, "the write", write.sprung)
	tooMuch := later(func() (int64, error) { return counter.Add(ctx, math.MaxInt64) })
	others := make([]func() (int64, error), 20)
	for i := range others {
		others[i] = later(func() (int64, error) { return counter.Add(ctx, 1) })
	}
	_, err := counter.Add(within(t, 300*time.Millisecond), 1000)
	if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Fatalf("a call that gave up before any write got %v", err)
	}
	before := p.sent.Load()
	close(write.letGo)
	equal(t, "the first result", got(first())(t), 101)
	wantError(t, errOf(tooMuch()), client.ErrOutOfRange, "pin:n")
	for _, other := range others {
		got(other())(t)
	}
	if sent := p.sent.Load() - before; sent > 10 {
		t.Errorf("22 calls took %d requests", sent)
	}
	equal(t, "the counter", valueOf(t, c, "pin:n"), "121")
}

func TestCounterIsOneRequestUnlessItIsNegative(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	counter, ctx := c.Counter("n", time.Hour), patient(t)
	var want int64
	for _, delta := range []int64{0, 5, -7, 1, 1, 1 << 62, 1, -1 << 62, -1, math.MinInt64, math.MaxInt64, 3} {
		want += delta
		equal(t, "the sum", got(counter.Add(ctx, delta))(t), want)
	}
	must(t, c.Touch(ctx, "pin:n", client.Forever))
	before := p.sent.Load()
	equal(t, "the sum", got(counter.Add(ctx, -2))(t), 0)
	equal(t, "the requests", p.sent.Load()-before, 1)
	if ttl := got(c.Txn(ctx, client.GetStep("n")))(t)[0].TTL; ttl > time.Hour || ttl < time.Hour/2 {
		t.Errorf("after a change, the TTL is %v", ttl)
	}
}

// Whenever calls give up, the counter is the successes plus some of the unknowns.
func TestCounterUnderCancellation(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		var counted, unknown atomic.Int64
		crowd(t, opts, 3, 8, func(c *client.Client, _ int) error {
			for i := range 100 {
				switch _, err := c.Counter("n", client.Forever).Add(within(t, time.Duration(i)*10*time.Microsecond), 1); {
				case err == nil:
					counted.Add(1)
				case errors.Is(err, client.ErrOutcomeUnknown):
					unknown.Add(1)
				case !errors.Is(err, context.DeadlineExceeded):
					return err
				}
			}
			return nil
		})
		n := got(connect(t, opts).Counter("n", client.Forever).Value(patient(t)))(t)
		if n < counted.Load() || n > counted.Load()+unknown.Load() {
			t.Errorf("the counter is %d after %d successes and %d unknowns", n, counted.Load(), unknown.Load())
		}
	})
}

func TestCounterKeepsNothingForCallsThatGaveUpDuringAnOutage(t *testing.T) {
	c, p := throughProxy(t, client.Options{Servers: []string{servertest.Start(t)}, Timeout: time.Hour})
	counter := c.Counter("n", client.Forever)
	stuck := p.arm(holdRequest, writes)
	first := later(func() (int64, error) { return counter.Add(t.Context(), 1) })
	waitFor(t, "the first write", stuck.sprung)

	const calls = 1000
	before := heapObjects()
	for range calls {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Microsecond)
		wantError(t, errOf(counter.Add(ctx, 1)), context.DeadlineExceeded)
		cancel()
	}
	if kept := heapObjects() - before; kept > calls {
		t.Errorf("%d calls left %d objects on the heap", calls, kept)
	}
	close(stuck.letGo)
	equal(t, "the first call's value", got(first())(t), 1)
	equal(t, "the next call's value", got(counter.Add(patient(t), 1))(t), 2)
}

func TestOneClaimAndOneTransitionWin(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		must(t, c.Transition(ctx, "order", "", "new", time.Hour))
		var claims, moves atomic.Int64
		crowd(t, opts, 8, 4, func(c *client.Client, id int) error {
			if _, err := c.Claim(ctx, "seat", strconv.Itoa(id), time.Hour); err == nil {
				claims.Add(1)
			} else if !errors.Is(err, client.ErrClaimed) {
				return err
			}
			if err := c.Transition(ctx, "order", "new", "paid", time.Hour); err == nil {
				moves.Add(1)
			} else if !errors.Is(err, client.ErrWrongState) {
				return err
			}
			return nil
		})
		equal(t, "the winners", [2]int64{claims.Load(), moves.Load()}, [2]int64{1, 1})
		winner := valueOf(t, c, "pin:seat")
		equal(t, "a repeated claim", got(c.Claim(ctx, "seat", winner, time.Hour))(t), winner)
		wantError(t, c.Unclaim(ctx, "seat", "other"), client.ErrClaimed)
		must(t, c.Unclaim(ctx, "seat", winner))
		equal(t, "the next winner", got(c.Claim(ctx, "seat", "other", time.Hour))(t), "other")
		wantError(t, c.Transition(ctx, "absent", "new", "paid", time.Hour), client.ErrWrongState)
	})
}

func TestStockNeverOversells(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		for _, prefix := range []string{"pin:", "cache:"} {
			stock, ctx := connect(t, opts).WithPrefix(prefix).Stock("s"), patient(t)
			for _, err := range []error{errOf(stock.Take(ctx, 1)), errOf(stock.Restock(ctx, 1)), errOf(stock.Left(ctx))} {
				wantError(t, err, client.ErrCacheMiss, prefix+"s")
			}
			must(t, stock.Create(ctx, 200))
			wantError(t, stock.Create(ctx, 5), client.ErrNotStored)
			var sold atomic.Int64
			crowd(t, opts, 4, 4, func(c *client.Client, _ int) error {
				for {
					if _, err := c.WithPrefix(prefix).Stock("s").Take(ctx, 3); errors.Is(err, client.ErrSoldOut) {
						return nil
					} else if err != nil {
						return err
					}
					sold.Add(3)
				}
			})
			equal(t, "the number sold", sold.Load(), 198)
			equal(t, "the stock after restocking", got(stock.Restock(ctx, 1))(t), 3)
			wantError(t, errOf(stock.Restock(ctx, math.MaxUint64)), client.ErrOutOfRange)
			equal(t, "the stock after the last sale", got(stock.Take(ctx, 3))(t), 0)
		}
	})
}

func TestLimiterAdmitsNAcrossClients(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		var admitted atomic.Int64
		crowd(t, opts, 4, 4, func(c *client.Client, _ int) error {
			for limiter, i := c.Limiter("l", 25, time.Hour), 0; i < 10; i++ {
				if ok, err := limiter.Allow(t.Context()); err != nil {
					return err
				} else if ok {
					admitted.Add(1)
				}
			}
			return nil
		})
		equal(t, "the number admitted", admitted.Load(), 25)
	})
}

func TestLimiterStartsAgainEachPeriod(t *testing.T) {
	t.Parallel()
	c := connect(t, at(servertest.Start(t)))
	for _, period := range []time.Duration{time.Second, 300 * time.Millisecond} {
		limiter, start := c.Limiter(period.String(), 2, period), time.Now()
		for range 5 {
			must(t, limiter.Wait(patient(t)))
		}
		if took := time.Since(start); took < period {
			t.Errorf("5 calls at 2 per %v took only %v", period, took)
		}
	}
}

func TestLimiterShedsLoadLocally(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	limiter := c.Limiter("l", 1, time.Hour)
	equal(t, "the first call", got(limiter.Allow(patient(t)))(t), true)
	before := p.sent.Load()
	equal(t, "the second call", got(limiter.Allow(patient(t)))(t), false)
	equal(t, "the requests for it", p.sent.Load()-before, 0)
}

func TestWatchSeesWriteDeleteAndExpiry(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		steps := []struct {
			want string
			then func()
		}{
			{"false ", func() { put(t, c, "pin:w", "") }},
			{"true ", func() { must(t, c.Delete(ctx, "pin:w")) }},
			{"false ", func() {
				for i := range 50 {
					put(t, c, "pin:w", strconv.Itoa(i))
				}
			}},
			{"true 49", func() { must(t, c.Set(ctx, client.Item{Key: "pin:w", Value: []byte("brief")}, 3*time.Second)) }},
			{"true brief", func() {}},
			{"false ", func() { must(t, c.Close()) }},
		}
		for item, err := range c.Watch(ctx, "w") {
			if len(steps) == 0 {
				wantError(t, err, client.ErrClosed, "pin:w")
				continue // the iterator must end by itself
			}
			must(t, err)
			equal(t, "the change", fmt.Sprintf("%v %s", item.Found(), item.Value), steps[0].want)
			steps[0].then()
			steps = steps[1:]
		}
		equal(t, "the steps left", len(steps), 0)
	})
}

func TestWatchCarriesOnAfterARestart(t *testing.T) {
	t.Parallel()
	server := testbed.Memcached(t)
	c := connect(t, at(server.Addr))
	put(t, c, "pin:w", "old")
	failed := false
	for item, err := range c.Watch(patient(t), "w") {
		switch {
		case err != nil && !failed:
			wantError(t, err, client.ErrUnavailable)
			failed = true
			server.Restart()
			put(t, c, "pin:w", "new") // with the token that "old" had
		case string(item.Value) == "new":
			return
		case err == nil:
			server.Kill()
		}
	}
	t.Fatal("the watch ended without the new value")
}

func TestWrongArgumentsChangeNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		put(t, c, "pin:text", "hello")
		put(t, c, "pin:low", strconv.Itoa(math.MinInt64))
		keep := func(old []byte, _ bool) ([]byte, error) { return old, nil }
		_, _, twice := c.Pool("p", []string{"a", "a"}, time.Second).Borrow(ctx)
		type wrong struct {
			err, want error
			names     string
		}
		cases := []wrong{
			{errOf(c.Mutex("m", 0).Lock(ctx)), client.ErrInvalid, "lease 0s"},
			{errOf(c.Mutex("m", client.Forever).Lock(ctx)), client.ErrInvalid, "lease"},
			{errOf(c.Mutex("a b", time.Second).Lock(ctx)), client.ErrInvalid, "pin:a b"},
			{errOf(c.Mutex("", time.Second).TryLock(ctx)), client.ErrInvalid, "empty"},
			{errOf(c.Get(ctx, "k\r\nflush_all")), client.ErrInvalid, `k\r\nflush_all`},
			{errOf(c.Counter(strings.Repeat("k", 247), time.Hour).Add(ctx, 1)), client.ErrInvalid, "251 bytes"},
			{errOf(c.Update(ctx, "u", 0, keep)), client.ErrInvalid, "Forever"},
			{errOf(c.Counter("n", -time.Second).Add(ctx, 1)), client.ErrInvalid, "TTL -1s"},
			{errOf(c.Counter("text", time.Hour).Add(ctx, 1)), client.ErrNotNumber, "hello"},
			{errOf(c.Counter("low", time.Hour).Add(ctx, -1)), client.ErrOutOfRange, "pin:low"},
			{errOf(c.Stock("text").Take(ctx, 1)), client.ErrNotNumber, "pin:text"},
			{errOf(c.Stock("s").Take(ctx, 0)), client.ErrInvalid, "zero"},
			{errOf(c.Incr(ctx, "pin:text", 1)), client.ErrNotNumber, "pin:text"},
			{errOf(c.Claim(ctx, "seat", "", time.Hour)), client.ErrInvalid, "owner"},
			{c.Unclaim(ctx, "seat", ""), client.ErrInvalid, "owner"},
			{errOf(c.Semaphore("s", 0, time.Second).Acquire(ctx)), client.ErrInvalid, "0 permits"},
			{errOf(c.Semaphore("s", 1, 0).Acquire(ctx)), client.ErrInvalid, "lease"},
			{twice, client.ErrInvalid, `"a" is listed twice`},
			{errOf(c.Pool("p", []string{"a b"}, time.Second).Give(ctx, "me")), client.ErrInvalid, `"a b"`},
			{errOf(c.Pool("p", []string{"a"}, time.Second).Give(ctx, "")), client.ErrInvalid, "buyer"},
			{c.Queue("q", 0, time.Second).Put(ctx, nil), client.ErrInvalid, "capacity 0"},
			{c.Queue("q", 1, 0).Put(ctx, nil), client.ErrInvalid, "ackTime"},
			{errOf(client.UpdateJSON(ctx, c, "text", time.Hour, func(*int) error { return nil })), client.ErrBadValue, "pin:text"},
			{errOf(c.Limiter("l", 0, time.Second).Allow(ctx)), client.ErrInvalid, "0 calls"},
			{errOf(c.Limiter("l", 1, 0).Allow(ctx)), client.ErrInvalid, "period"},
			{c.CompareAndSwap(ctx, client.Item{Key: "k"}, time.Hour), client.ErrInvalid, "token"},
			{errOf(c.Txn(ctx)), client.ErrInvalid, "not 0"},
			{errOf(c.Txn(ctx, client.GetStep("a"), client.SetStep("b", nil, 0))), client.ErrInvalid, `step 1, on "pin:b"`},
			{errOf(c.Txn(ctx, client.DeleteStep("text").IfToken(0))), client.ErrInvalid, "token"},
			{errOf(c.TokenBucket("b", math.NaN(), 1).Allow(ctx)), client.ErrInvalid, "rate NaN"},
			{errOf(c.TokenBucket("b", 1, 2).AllowN(ctx, 3)), client.ErrInvalid, "burst of 2"},
			{errOf(c.Stock("s").Hold(ctx, "", 1, time.Second)), client.ErrInvalid, "id is empty"},
			{errOf(c.Stock("s").Hold(ctx, "a", 1, client.Forever)), client.ErrInvalid, "TTL"},
			{errOf(c.MultiMutex([]string{"a", "pin:a"}, time.Second).Lock(ctx)), client.ErrInvalid, "twice"},
			{c.Queue("q", 1, time.Second).PutBatch(ctx, make([][]byte, 2)), client.ErrInvalid, "capacity of 1"},
			{c.Queue("q", 1, time.Second).PutDelayed(ctx, nil, -1), client.ErrInvalid, "negative"},
			{c.SetMulti(ctx, []client.Item{{Key: "fine"}, {Key: "a b"}}, time.Hour), client.ErrInvalid, `"a b"`},
			{c.Set(ctx, client.Item{Key: "big", Value: make([]byte, 2<<20)}, time.Hour), client.ErrTooLarge, "big"},
		}
		if isMemcas(t) {
			cases = append(cases,
				wrong{c.Queue("q", 1, time.Second).Put(ctx, make([]byte, 2<<20)), client.ErrTooLarge, "pin:q"},
				wrong{c.Queue("text", 1, time.Second).Put(ctx, nil), client.ErrBadValue, "hello"},
				wrong{errOf(c.Semaphore("text", 1, time.Second).Acquire(ctx)), client.ErrBadValue, "pin:text"},
				wrong{errOf(c.WithPrefix("").Txn(ctx, client.GetStep("cache"))), client.ErrInvalid, `not pin "cache"`},
				wrong{errOf(c.WithPrefix("").Txn(ctx, client.GetStep("pin:a"), client.GetStep("cache"))), client.ErrInvalid, "cache"},
				wrong{errOf(c.Txn(ctx, client.GetStep("a").WithFlags(1))), client.ErrInvalid, "flags"})
		}
		for i, x := range cases {
			t.Run(strconv.Itoa(i), func(t *testing.T) { wantError(t, x.err, x.want, x.names) })
		}
		equal(t, "the text", valueOf(t, c, "pin:text"), "hello")
		equal(t, "the number of keys", keyCount(t, c), 2)
	})
}

// An errgroup cancels its context with the error of one call as the cause.
func TestCauseOfACancellationIsNotTakenForAnAnswer(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	put(t, c, "pin:n", "7")
	for _, cause := range []error{client.ErrCacheMiss, client.ErrSoldOut, client.ErrOutOfRange, client.ErrOutcomeUnknown} {
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(cause)
		for _, err := range []error{errOf(c.Counter("n", time.Hour).Value(ctx)), c.Unclaim(ctx, "n", "7"), errOf(c.Stock("n").Take(ctx, 1))} {
			wantError(t, err, context.Canceled, cause.Error())
			if errors.Is(err, cause) {
				t.Errorf("%v passes for %v", err, cause)
			}
		}
	}

	ctx, cancel := context.WithCancelCause(t.Context())
	swap := p.arm(loseReply, swaps)
	moving := later(func() (bool, error) { return true, c.Transition(ctx, "n", "7", "8", time.Hour) })
	waitFor(t, "the swap", swap.sprung)
	cancel(client.ErrCASConflict)
	wantError(t, errOf(moving()), client.ErrOutcomeUnknown)
}

func TestTTLOfCenturiesIsKept(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, at(servertest.Start(t))), patient(t)
	const year = 365 * 24 * time.Hour
	for _, ttl := range []time.Duration{50 * year, 200 * year, client.Forever - 1} {
		must(t, c.Set(ctx, client.Item{Key: "pin:k"}, ttl))
		if left := got(c.Inspect(ctx, "pin:k"))(t).TTL; left < 10*year {
			t.Errorf("a TTL of %v became %v", ttl, left)
		}
	}
}

func TestClaimNeverEndsEarly(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx, start := connect(t, opts), patient(t), time.Now()
		got(c.Claim(ctx, "seat", "first", time.Second))(t)
		testbed.Eventually(t, "the seat", func() bool { return errOf(c.Claim(ctx, "seat", "second", time.Second)) == nil })
		if took := time.Since(start); took < time.Second {
			t.Errorf("a claim for a second ended after %v", took)
		}
	})
}
