package client_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

// Each test here is a fault that lock libraries are known for. Those that need
// a process of their own are in crash_test.go.

func TestUnlockAndRenewalSpareAnothersLock(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, other, ctx := connect(t, opts), connect(t, opts), patient(t)
		for name, length := range map[string]time.Duration{"pin:unlock": time.Minute, "pin:renew": time.Second} {
			old := got(c.Mutex(name, length).Lock(ctx))(t)
			must(t, other.Delete(ctx, name))
			got(other.Mutex(name, time.Hour).TryLock(ctx))(t)
			before := got(other.Get(ctx, name))(t)
			if length == time.Second {
				waitFor(t, "a renewal to fail", old.Context().Done())
			}
			wantError(t, old.Unlock(ctx), client.ErrLeaseLost, name)
			equal(t, "the other's token", got(other.Get(ctx, name))(t).Token, before.Token)
		}
	})
}

func TestUnlockSparesALockWithTheSameTokenAfterARestart(t *testing.T) {
	t.Parallel()
	s := testbed.Memcached(t)
	c, ctx := connect(t, at(s.Addr)), patient(t)
	old := got(c.Mutex("m", time.Minute).Lock(ctx))(t)
	s.Restart()
	next := got(connect(t, at(s.Addr)).Mutex("m", time.Minute).Lock(ctx))(t)
	equal(t, "the token", next.Fence(), old.Fence())
	wantError(t, old.Unlock(ctx), client.ErrLeaseLost)
	must(t, next.Unlock(ctx))
}

func TestClientNoticesThatMemcasHasReplacedMemcached(t *testing.T) {
	t.Parallel()
	old := testbed.Memcached(t)
	c := connect(t, at(old.Addr))
	queue := c.Queue("q", 1, time.Minute)
	wantError(t, queue.Put(patient(t), nil), errors.ErrUnsupported)
	old.Kill()
	testbed.Serve(t, testbed.MemcasCmd(t, "--listen", old.Addr), old.Addr)
	put(t, c, "a", "1")
	must(t, queue.Put(patient(t), nil))
}

func TestLateRenewalRevivesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		direct, ctx := connect(t, opts), patient(t)
		for _, name := range []string{"pin:released", "pin:expired"} {
			c, p := throughProxy(t, opts)
			lease := got(c.Mutex(name, 2*time.Second).Lock(ctx))(t)
			renewal := p.arm(holdRequest, swaps)
			waitFor(t, "a renewal", renewal.sprung)
			if name == "pin:released" {
				must(t, lease.Unlock(ctx))
			} else {
				p.silent.Store(true)
				testbed.Eventually(t, "expiry", func() bool { return errOf(direct.Get(ctx, name)) != nil })
				wantError(t, context.Cause(lease.Context()), client.ErrLeaseLost)
				p.silent.Store(false)
			}
			close(renewal.letGo)
			waitFor(t, "the renewal to arrive", renewal.answered)
			wantError(t, errOf(direct.Get(ctx, name)), client.ErrCacheMiss)
		}
	})
}

func TestRenewalGoesOnAfterATimeout(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, p := throughProxy(t, opts)
		lease := got(c.Mutex("m", 4*time.Second).Lock(patient(t)))(t)
		waitFor(t, "a renewal", p.arm(loseReply, swaps).sprung)
		time.Sleep(4 * time.Second)
		must(t, lease.Unlock(patient(t)))
	})
}

func TestContextEndsBeforeTheNextHolderStarts(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, p := throughProxy(t, opts)
		lease := got(c.Mutex("m", time.Second).Lock(patient(t)))(t)
		p.silent.Store(true)
		got(connect(t, opts).Mutex("m", time.Second).Lock(patient(t)))(t)
		wantError(t, lease.Context().Err(), context.Canceled)
		wantError(t, context.Cause(lease.Context()), client.ErrLeaseLost)
	})
}

func TestLeaseCountsFromTheWinningAttempt(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		first := got(connect(t, opts).Mutex("m", time.Minute).Lock(ctx))(t)
		waiting := later(func() (*client.Lease, error) { return c.Mutex("m", 2*time.Second).Lock(ctx) })
		time.Sleep(2500 * time.Millisecond)
		must(t, first.Unlock(ctx))
		lease := got(waiting())(t)
		equal(t, "the fence", got(c.Mutex("m", time.Second).Holder(ctx))(t).Fence, lease.Fence())
		must(t, lease.Unlock(ctx))
	})
}

func TestCancelledLockThatWonIsReleased(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, p := throughProxy(t, opts)
		add := p.arm(loseReply, adds)
		ctx, cancel := context.WithCancel(patient(t))
		locking := later(func() (*client.Lease, error) { return c.Mutex("m", time.Hour).Lock(ctx) })
		waitFor(t, "the add to win", add.sprung)
		cancel()
		wantError(t, errOf(locking()), context.Canceled)
		got(c.Mutex("m", time.Hour).Lock(patient(t)))(t)
	})
}

func TestCancellationRacingAHandOverLeaksNoLock(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		crowd(t, opts, 4, 1, func(c *client.Client, _ int) error {
			for i := range 100 {
				lease, err := c.Mutex("m", time.Hour).Lock(within(t, time.Duration(i)*20*time.Microsecond))
				if err == nil {
					err = lease.Unlock(t.Context())
				} else if errors.Is(err, context.DeadlineExceeded) {
					continue
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		got(connect(t, opts).Mutex("m", time.Hour).Lock(patient(t)))(t)
	})
}

func TestLostRepliesThatCanBeResolved(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, p := throughProxy(t, opts)
		ctx := patient(t)
		cut := p.arm(cutReply, adds)
		lease := got(c.Mutex("m", time.Hour).TryLock(ctx))(t)
		waitFor(t, "the cut", cut.sprung)
		equal(t, "the fence", got(c.Mutex("m", time.Hour).Holder(ctx))(t).Fence, lease.Fence())
		cut = p.arm(cutReply, removes)
		must(t, lease.Unlock(ctx))
		waitFor(t, "the cut", cut.sprung)
		wantError(t, errOf(c.Get(ctx, "pin:m")), client.ErrCacheMiss)

		cut = p.arm(cutReply, adds)
		equal(t, "the winner", got(c.Claim(ctx, "seat", "me", time.Hour))(t), "me")
		waitFor(t, "the cut", cut.sprung)
	})
}

func TestLostReplyIsNeverCountedTwice(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		opts.Timeout = time.Second
		c, p := throughProxy(t, opts)
		c = c.WithPrefix("cache:") // a write to a pinned key on memcas would be repeated
		ctx := patient(t)
		counter, stock := c.Counter("n", client.Forever), c.Stock("s")
		must(t, stock.Create(ctx, 10))
		for _, x := range []struct {
			mishap mishap
			call   func() error
		}{
			{cutReply, func() error { return errOf(counter.Add(ctx, 1)) }},
			{loseReply, func() error { return errOf(counter.Add(ctx, 1)) }},
			{loseReply, func() error { return errOf(counter.Add(within(t, 500*time.Millisecond), 1)) }},
			{cutReply, func() error { return errOf(stock.Take(ctx, 1)) }},
		} {
			p.arm(x.mishap, writes)
			err := x.call()
			wantError(t, err, client.ErrOutcomeUnknown)
			if errors.Is(err, client.ErrUnavailable) {
				t.Errorf("%v also claims not to be applied", err)
			}
		}
		equal(t, "the counter", got(counter.Value(ctx))(t), 3)
		equal(t, "the stock", got(stock.Left(ctx))(t), 9)

		p.arm(cutReply, reads)
		equal(t, "the counter after a lost read", got(c.Counter("fresh", time.Hour).Add(ctx, 1))(t), 1)
	})
}

func TestUnlockIsRepeatedForLongerThanTheTimeout(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	opts.Timeout = 2 * time.Second
	c, p := throughProxy(t, opts)
	lease := got(c.Mutex("m", time.Hour).Lock(patient(t)))(t)
	release := p.arm(loseReply, writes)
	unlocked := later(func() (bool, error) { return true, lease.Unlock(t.Context()) })
	waitFor(t, "the release", release.sprung)
	got(unlocked())(t)
}

func TestUnlockDuringARestartStillFreesTheLock(t *testing.T) {
	t.Parallel()
	server := testbed.Memcas(t)
	c, ctx := connect(t, at(server.Addr)), patient(t)
	lease := got(c.Mutex("m", time.Hour).Lock(ctx))(t)
	server.Kill()
	if err := lease.Unlock(within(t, 10*time.Millisecond)); err == nil {
		t.Fatal("Unlock succeeded without a server")
	}
	server.Restart()
	got(c.Mutex("m", time.Hour).Lock(ctx))(t)
}

func TestSecondReleaseFreesNoPermit(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		s, ctx := connect(t, opts).Semaphore("s", 1, time.Minute), patient(t)
		first := got(s.Acquire(ctx))(t)
		must(t, first.Unlock(ctx))
		got(s.Acquire(ctx))(t)
		wantError(t, first.Unlock(ctx), client.ErrReleased)
		wantError(t, errOf(s.TryAcquire(ctx)), client.ErrLocked)
	})
}

func TestShortAndLongTTLsKeepTheirMeaning(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		const long = 45 * 24 * time.Hour
		got(c.Mutex("lock", long).Lock(ctx))(t)
		got(c.Counter("count", long).Add(ctx, 1))(t)
		got(c.Limiter("limit", 1, long).Allow(ctx))(t)
		for _, key := range []string{"pin:lock", "pin:count", "pin:limit"} {
			if ttl := got(c.Inspect(ctx, key))(t).TTL; (ttl - long).Abs() > time.Minute {
				t.Errorf("%s has the TTL %v, want %v", key, ttl, long)
			}
		}

		crashing := connect(t, opts)
		got(crashing.Mutex("brief", 500*time.Millisecond).Lock(ctx))(t)
		got(crashing.Counter("brief-count", 500*time.Millisecond).Add(ctx, 1))(t)
		must(t, crashing.Close())
		for _, key := range []string{"pin:brief", "pin:brief-count"} {
			testbed.Eventually(t, key+" to expire", func() bool { return errors.Is(errOf(c.Get(ctx, key)), client.ErrCacheMiss) })
		}
	})
}

func TestLimiterKeyAlwaysHasATTL(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, p := throughProxy(t, opts)
		ctx := patient(t)
		p.arm(cutReply, []string{"ma ", "add "}) // as good as a crash after the write that makes the key
		if _, err := c.Limiter("l", 5, time.Hour).Allow(ctx); isMemcas(t) {
			must(t, err)
		} else {
			wantError(t, err, client.ErrOutcomeUnknown)
		}
		got(c.Limiter("l", 5, time.Hour).Allow(ctx))(t)
		if ttl := got(c.Inspect(ctx, "pin:l"))(t).TTL; ttl > time.Hour {
			t.Errorf("the TTL is %v", ttl)
		}
	})
}

func TestLimiterMendsAKeyWithoutATTL(t *testing.T) {
	t.Parallel()
	c := connect(t, at(servertest.Start(t)))
	put(t, c, "pin:l", "99")
	must(t, c.Limiter("l", 5, time.Second).Wait(patient(t)))
}

func TestLockStaysOnItsServerWhenThatFails(t *testing.T) {
	t.Parallel()
	servers := map[string]*servertest.Server{}
	var opts client.Options
	for range 3 {
		s := servertest.StartWith(t, store.Options{}, server.Config{})
		servers[s.Addr], opts.Servers = s, append(opts.Servers, s.Addr)
	}
	c, ctx := connect(t, opts), patient(t)
	must(t, got(c.Mutex("m", time.Minute).Lock(ctx))(t).Unlock(ctx))
	must(t, servers[c.ServerFor("pin:m")].Server.Shutdown(ctx))
	time.Sleep(2 * time.Millisecond) // a connection that was used within the last millisecond is not checked
	for _, c := range []*client.Client{c, c, connect(t, opts)} {
		wantError(t, errOf(c.Mutex("m", time.Minute).TryLock(ctx)), client.ErrUnavailable, c.ServerFor("pin:m"))
	}
}

func TestCacheFloodAndFlushSpareTheRecipes(t *testing.T) {
	t.Parallel()
	s := servertest.StartWith(t, store.Options{MaxBytes: 4 << 20}, server.Config{})
	c, ctx := connect(t, at(s.Addr)), patient(t)
	lease := got(c.Mutex("m", time.Minute).Lock(ctx))(t)
	must(t, c.Stock("s").Create(ctx, 7))
	must(t, c.Queue("q", 1, time.Minute).Put(ctx, []byte("job")))
	flood := make([]client.Item, 1000)
	for i := range flood {
		flood[i] = client.Item{Key: strconv.Itoa(i), Value: make([]byte, 10<<10)}
	}
	must(t, c.SetMulti(ctx, flood, client.Forever))
	if stat(t, c, "evictions") == 0 {
		t.Fatal("the flood evicted nothing")
	}
	must(t, s.Store.Flush(0))
	wantError(t, errOf(connect(t, at(s.Addr)).Mutex("m", time.Minute).TryLock(ctx)), client.ErrLocked)
	equal(t, "the stock", got(c.Stock("s").Left(ctx))(t), 7)
	equal(t, "the message", string(got(c.Queue("q", 1, time.Minute).Take(ctx))(t).Body), "job")
	must(t, lease.Unlock(ctx))
}

func TestFullPinnedMemoryStopsOnlyGrowth(t *testing.T) {
	t.Parallel()
	c := connect(t, at(servertest.StartWith(t, store.Options{PinBytes: 1 << 20}, server.Config{}).Addr))
	ctx, queue := patient(t), c.Queue("q", 1000, time.Minute)
	lease := got(c.Mutex("m", 2*time.Second).Lock(ctx))(t)
	size, queued := len(valueOf(t, c, "pin:m")), 0
	for ; queue.Put(ctx, make([]byte, 20<<10)) == nil; queued++ {
	}
	fillPinnedMemory(t, c)
	wantError(t, errOf(c.Mutex("new", time.Minute).Lock(ctx)), client.ErrNoMemory)
	time.Sleep(2500 * time.Millisecond)
	must(t, lease.Context().Err())
	equal(t, "the lease's size after renewals", len(valueOf(t, c, "pin:m")), size)
	for range queued {
		must(t, got(queue.Take(ctx))(t).Ack(ctx))
	}
	equal(t, "the queue's length", got(queue.Len(ctx))(t), 0)
	must(t, lease.Unlock(ctx))
}

func fillPinnedMemory(t *testing.T, c *client.Client) {
	ctx := patient(t)
	for size, i := 16<<10, 0; size > 0; i++ {
		if err := c.Add(ctx, client.Item{Key: "pin:" + strconv.Itoa(i), Value: make([]byte, size-1)}, client.Forever); err != nil {
			wantError(t, err, client.ErrNoMemory)
			size /= 2
		}
	}
}
