package client_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

// contend checks that holders never overlap and that their fences rise.
func contend(t *testing.T, opts client.Options) {
	var inside atomic.Int64
	var fence atomic.Uint64
	crowd(t, opts, 4, 3, func(c *client.Client, _ int) error {
		for range 15 {
			lease, err := c.Mutex("m", time.Minute).Lock(patient(t))
			if err != nil {
				return err
			}
			if n, last := inside.Add(1), fence.Swap(lease.Fence()); n != 1 || last >= lease.Fence() {
				return fmt.Errorf("%d holders, and the fence %d after %d", n, lease.Fence(), last)
			}
			time.Sleep(100 * time.Microsecond)
			inside.Add(-1)
			if err := lease.Unlock(lease.Context()); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestMutexExcludes(t *testing.T) { onBoth(t, contend) }

func TestMutexPollsWhenTheServerHasTooManyWaiters(t *testing.T) {
	t.Parallel()
	contend(t, at(servertest.StartWith(t, store.Options{}, server.Config{MaxWaiters: 1}).Addr))
}

func TestMutexWithoutAPort(t *testing.T) {
	t.Parallel()
	s := servertest.StartWith(t, store.Options{}, server.Config{})
	contend(t, client.Options{Servers: []string{"embedded"}, Dial: s.Server.Dial})
}

func TestMutexServesInOrder(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	c, ctx := connect(t, opts), patient(t)
	lease := got(c.Mutex("m", time.Minute).Lock(ctx))(t)
	var line []func() (*client.Lease, error)
	join := func(c *client.Client) {
		line = append(line, later(func() (*client.Lease, error) { return c.Mutex("m", time.Minute).Lock(ctx) }))
	}
	for i := range 5 {
		join(connect(t, opts))
		waitForWaiters(t, c, i+1)
	}
	join(c) // it waits on the server too, so that the release before it is also its grant
	waitForWaiters(t, c, 6)
	for _, next := range line {
		must(t, lease.Unlock(ctx))
		lease = got(next())(t)
	}
}

func TestMutexTakesOneRoundTripEachWay(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	must(t, got(c.Mutex("warm", time.Minute).Lock(patient(t)))(t).Unlock(patient(t)))
	before := p.sent.Load()
	must(t, got(c.Mutex("m", time.Minute).Lock(patient(t)))(t).Unlock(patient(t)))
	equal(t, "the requests", p.sent.Load()-before, 2)
}

func TestTryLockAndLockingAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		c, other, ctx := connect(t, opts), connect(t, opts), patient(t)
		brief, cancel := context.WithCancel(ctx)
		lease := got(c.Mutex("m", time.Minute).TryLock(brief))(t)
		cancel()
		must(t, lease.Context().Err())
		inner := got(c.Mutex("inner", time.Minute).Lock(lease.Context()))(t)
		for _, c := range []*client.Client{c, other} {
			m := c.Mutex("m", time.Minute)
			wantError(t, errOf(m.TryLock(ctx)), client.ErrLocked, "pin:m")
			wantError(t, errOf(m.Lock(within(t, 20*time.Millisecond))), context.DeadlineExceeded)
			wantError(t, errOf(m.Lock(lease.Context())), client.ErrDeadlock)
			wantError(t, errOf(m.Lock(inner.Context())), client.ErrDeadlock)
		}
		must(t, lease.Unlock(brief))
		wantError(t, context.Cause(lease.Context()), client.ErrReleased)
		got(other.Mutex("m", time.Minute).TryLock(inner.Context()))(t)
	})
}

func TestHolderOutlastsRenewals(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		observer, ctx := connect(t, opts).Mutex("leader", time.Second), patient(t)
		wantError(t, errOf(observer.Holder(ctx)), client.ErrCacheMiss)
		next, stop := iter.Pull2(observer.Holders(ctx))
		defer stop()
		expect := func(name string, fence uint64) {
			t.Helper()
			h, err, _ := next()
			must(t, err)
			equal(t, "the holder", fmt.Sprint(h.Name, h.Fence), fmt.Sprint(name, fence))
		}
		expect("", 0)
		opts.Name = "web 1"
		lease := got(connect(t, opts).Mutex("leader", 2*time.Second).Lock(ctx))(t)
		expect("web 1", lease.Fence())

		unlocked := later(func() (client.Holder, error) {
			time.Sleep(4500 * time.Millisecond)
			h, err := observer.Holder(ctx)
			return h, errors.Join(err, lease.Unlock(ctx))
		})
		expect("", 0)
		equal(t, "the fence after renewals", got(unlocked())(t).Fence, lease.Fence())
	})
}

func TestCloseEndsLeasesAndWaits(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	c, other, ctx := connect(t, opts), connect(t, opts), patient(t)
	got(other.Mutex("theirs", time.Minute).Lock(ctx))(t)
	lease := got(c.Mutex("ours", time.Minute).Lock(ctx))(t)
	waiting := later(func() (*client.Lease, error) { return c.Mutex("theirs", time.Minute).Lock(ctx) })
	waitForWaiters(t, other, 1)
	must(t, c.Close())
	wantError(t, errOf(waiting()), client.ErrClosed)
	waitFor(t, "the lease to end", lease.Context().Done())
	wantError(t, context.Cause(lease.Context()), client.ErrClosed)
	wantError(t, errOf(c.Get(ctx, "k")), client.ErrClosed)
}

func TestBusyClientKeepsItsLease(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	opts.MaxConns = 1
	c, p := throughProxy(t, opts)
	lease := got(c.Mutex("m", 5*time.Second).Lock(patient(t)))(t)
	p.arm(holdRequest, []string{"mg stuck"})
	wantError(t, errOf(c.Get(within(t, 5500*time.Millisecond), "stuck")), context.DeadlineExceeded)
	must(t, lease.Unlock(patient(t)))
}

func TestLeaseMayBeShorterThanASecond(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, crashing, ctx := connect(t, opts), connect(t, opts), patient(t)
		got(crashing.Mutex("m", 600*time.Millisecond).Lock(ctx))(t)
		if ttl := got(c.Txn(ctx, client.GetStep("m")))(t)[0].TTL; ttl > 600*time.Millisecond {
			t.Errorf("the TTL is %v", ttl)
		}
		must(t, crashing.Close())
		got(c.Mutex("m", time.Minute).Lock(ctx))(t)
	})
}

func TestHeldStepStopsAHolderThatLostItsLock(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		old := got(c.Mutex("m", time.Hour).Lock(ctx))(t)
		got(c.Txn(ctx, old.HeldStep()))(t)
		must(t, c.Delete(ctx, "pin:m"))
		wantError(t, errOf(c.Txn(ctx, old.HeldStep())), client.ErrLeaseLost)
		got(c.Mutex("m", time.Hour).Lock(ctx))(t)
		wantError(t, errOf(c.Txn(ctx, old.HeldStep())), client.ErrLeaseLost)
	})
}

func TestReadersDoNotStarveAWriter(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		m := c.RWMutex("rw", time.Minute)
		first, second := got(m.RLock(ctx))(t), got(m.TryRLock(ctx))(t)
		wantError(t, errOf(m.TryLock(ctx)), client.ErrLocked)
		wantError(t, errOf(m.Lock(first.Context())), client.ErrDeadlock)
		writing := later(func() (*client.Lease, error) { return m.Lock(ctx) })
		waitForWaiters(t, c, 1)
		wantError(t, errOf(m.TryRLock(ctx)), client.ErrLocked)
		reading := later(func() (*client.Lease, error) { return m.RLock(ctx) })
		waitForWaiters(t, c, 2)

		must(t, errors.Join(first.Unlock(ctx), second.Unlock(ctx)))
		writer := got(writing())(t)
		waitForWaiters(t, c, 1)
		must(t, writer.Unlock(ctx))
		if reader := got(reading())(t); reader.Fence() <= writer.Fence() || writer.Fence() <= second.Fence() {
			t.Errorf("the fences are %d, %d and %d", second.Fence(), writer.Fence(), reader.Fence())
		}
		wantError(t, errOf(c.Semaphore("rw", 5, time.Minute).Acquire(ctx)), client.ErrInvalid, "another number of permits")
	})
}

func TestMultiMutexTakesAllOrNone(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		var inside [3]atomic.Int64
		crowd(t, opts, 3, 2, func(c *client.Client, id int) error {
			left, right := id%3, (id+1)%3 // each takes two of three, in a circle
			for range 20 {
				lease, err := c.MultiMutex([]string{strconv.Itoa(left), strconv.Itoa(right)}, time.Minute).Lock(patient(t))
				if err != nil {
					return err
				}
				if inside[left].Add(1) != 1 || inside[right].Add(1) != 1 {
					return errors.New("a mutex has two holders")
				}
				inside[left].Add(-1)
				inside[right].Add(-1)
				if err := lease.Unlock(t.Context()); err != nil {
					return err
				}
			}
			return nil
		})

		c, ctx := connect(t, opts), patient(t)
		lease := got(c.MultiMutex([]string{"a", "b", "c"}, time.Hour).Lock(ctx))(t)
		equal(t, "the second fence", got(c.Mutex("b", time.Hour).Holder(ctx))(t).Fence, lease.Fences()[1])
		wantError(t, errOf(c.Mutex("c", time.Hour).Lock(lease.Context())), client.ErrDeadlock)
		wantError(t, errOf(c.MultiMutex([]string{"d", "c"}, time.Hour).TryLock(ctx)), client.ErrLocked)
		must(t, c.Delete(ctx, "pin:b"))
		wantError(t, lease.Unlock(ctx), client.ErrLeaseLost)
		equal(t, "the keys left", keyCount(t, c), 0)
	})
}
