package client_test

import (
	"context"
	"errors"
	"fmt"
	"net"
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

func things(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = "t" + strconv.Itoa(i)
	}
	return names
}

func TestSemaphoreAdmitsAtMostN(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		var inside atomic.Int64
		crowd(t, opts, 4, 3, func(c *client.Client, _ int) error {
			for range 10 {
				lease, err := c.Semaphore("s", 3, time.Minute).Acquire(patient(t))
				if err != nil {
					return err
				}
				if n := inside.Add(1); n > 3 {
					return fmt.Errorf("%d holders", n)
				}
				time.Sleep(time.Millisecond)
				inside.Add(-1)
				if err := lease.Unlock(t.Context()); err != nil {
					return err
				}
			}
			return nil
		})
		wide := connect(t, opts).Semaphore("wide", 150, time.Minute)
		for range 150 {
			got(wide.TryAcquire(patient(t)))(t)
		}
		wantError(t, errOf(wide.TryAcquire(patient(t))), client.ErrLocked)
	})
}

func TestSemaphoreAndPoolTakeLongNames(t *testing.T) {
	t.Parallel()
	c, ctx, name := connect(t, at(servertest.Start(t))), patient(t), strings.Repeat("n", 235)
	must(t, got(c.Semaphore(name, 2, time.Minute).Acquire(ctx))(t).Unlock(ctx))
	_, lease, err := c.Pool(name, things(2), time.Minute).Borrow(ctx)
	must(t, err)
	must(t, lease.Unlock(ctx))
}

func TestSemaphoreHolderCannotPassTheLine(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	c, other, ctx := connect(t, opts), connect(t, opts), patient(t)
	lease := got(c.Semaphore("s", 1, time.Minute).Acquire(ctx))(t)
	waiting := later(func() (*client.Lease, error) { return other.Semaphore("s", 1, time.Minute).Acquire(ctx) })
	waitForWaiters(t, c, 1)
	must(t, lease.Unlock(ctx))
	if _, err := c.Semaphore("s", 1, time.Minute).Acquire(within(t, 300*time.Millisecond)); err == nil {
		t.Fatal("the last holder went before the waiter")
	}
	got(waiting())(t)
}

func TestPoolGivesEachBuyerOneThing(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		const stock, buyers = 20, 30
		var owners, answers sync.Map
		// Every goroutine asks for every buyer, so calls for one buyer race.
		crowd(t, opts, 3, 2, func(c *client.Client, id int) error {
			pool := c.Pool("p", things(stock), time.Minute)
			for i := range buyers {
				buyer := fmt.Sprint("buyer ", (i+id/2)%buyers)
				thing, err := pool.Give(patient(t), buyer)
				if err != nil && !errors.Is(err, client.ErrSoldOut) {
					return err
				}
				if first, _ := answers.LoadOrStore(buyer, thing); first != thing {
					return fmt.Errorf("%s got %q and %q", buyer, first, thing)
				}
				if owner, _ := owners.LoadOrStore(thing, buyer); thing != "" && owner != buyer {
					return fmt.Errorf("%s went to %s and %s", thing, owner, buyer)
				}
			}
			return nil
		})
		for _, thing := range things(stock) {
			if _, sold := owners.Load(thing); !sold {
				t.Errorf("%s went to nobody", thing)
			}
		}
	})
}

func TestPoolLendsAndGivesOnlyWhatIsFree(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		pool, ctx := connect(t, opts).Pool("p", things(2), time.Minute), patient(t)
		lent, lease, err := pool.Borrow(ctx)
		must(t, err)
		if given := got(pool.Give(ctx, "first"))(t); given == lent {
			t.Fatalf("%s is both lent and given", lent)
		}
		_, _, err = pool.TryBorrow(ctx)
		wantError(t, err, client.ErrLocked)
		second := later(func() (string, error) { return pool.Give(ctx, "second") })
		must(t, lease.Unlock(ctx))
		equal(t, "the second buyer's thing", got(second())(t), lent)
		_, _, err = connect(t, opts).Pool("p", things(2), time.Minute).Borrow(ctx)
		wantError(t, err, client.ErrSoldOut)
	})
}

func TestGiveIsOneRequest(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	pool, ctx := c.Pool("p", things(50), time.Minute), patient(t)
	got(pool.Give(ctx, "first"))(t)
	before := p.sent.Load()
	for i := range 49 {
		got(pool.Give(ctx, strconv.Itoa(i)))(t)
	}
	equal(t, "the requests", p.sent.Load()-before, 49)
	wantError(t, errOf(pool.Give(ctx, "last")), client.ErrSoldOut)
	equal(t, "the keys of things and buyers", keyCount(t, c), 100)
}

// Each waiter has a client of its own. One thing is given, so its permit must not count.
func TestPoolServesWaitersInOrder(t *testing.T) {
	t.Parallel()
	opts, ctx := at(servertest.Start(t)), patient(t)
	c := connect(t, opts)
	newPool := func() *client.Pool { return connect(t, opts).Pool("p", things(2), time.Minute) }
	borrow := func(pool *client.Pool) (*client.Lease, error) {
		_, lease, err := pool.Borrow(ctx)
		return lease, err
	}
	got(newPool().Give(ctx, "first"))(t)
	lease := got(borrow(newPool()))(t)
	var borrowers []func() (*client.Lease, error)
	for i := range 3 {
		pool := newPool()
		borrowers = append(borrowers, later(func() (*client.Lease, error) { return borrow(pool) }))
		waitForWaiters(t, c, i+1)
	}
	buyerPool, latePool := newPool(), newPool()
	buyer := later(func() (string, error) { return buyerPool.Give(ctx, "second") })
	waitForWaiters(t, c, 4)
	late := later(func() (*client.Lease, error) { return borrow(latePool) })
	waitForWaiters(t, c, 5)

	for _, borrower := range borrowers {
		must(t, lease.Unlock(ctx))
		lease = got(borrower())(t)
		equal(t, "the number of fences", len(lease.Fences()), 1)
	}
	must(t, lease.Unlock(ctx))
	got(buyer())(t)
	wantError(t, errOf(late()), client.ErrSoldOut)
	equal(t, "the keys of things and buyers", keyCount(t, c), 4)
}

func TestPoolsWithDifferentListsShareTheirThings(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, at(servertest.Start(t))), patient(t)
	small, large := c.Pool("p", things(1), time.Minute), c.Pool("p", things(2), time.Minute)
	_, lease, err := small.TryBorrow(ctx)
	must(t, err)
	equal(t, "the thing that is left", got(large.Give(ctx, "first"))(t), "t1")
	second := later(func() (string, error) { return large.Give(ctx, "second") })
	testbed.Eventually(t, "the waiter's permit", func() bool { return keyCount(t, c) == 7 })
	must(t, lease.Unlock(ctx))
	equal(t, "the thing that came back", got(second())(t), "t0")
}

// The pool's keys lie on two servers, so a sale takes three writes. It is stopped
// before or after each of the last two, and the buyer asks again elsewhere.
func TestInterruptedGiveNeitherDoublesNorLeaks(t *testing.T) {
	t.Parallel()
	for name, x := range map[string]struct {
		mishap mishap
		steps  []string
	}{
		"after the note":  {loseReply, []string{"ms pin:p/buyer"}},
		"before the note": {holdRequest, []string{"ms pin:p/buyer"}},
		"before the sale": {holdRequest, []string{"ms pin:p/thing/"}},
		"after the sale":  {loseReply, []string{"ms pin:p/thing/"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := patient(t)
			proxies := map[string]*proxy{"a:1": startProxy(t, servertest.Start(t)), "b:1": startProxy(t, servertest.Start(t))}
			opts := client.Options{Servers: []string{"a:1", "b:1"}, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, proxies[address].addr)
			}}
			crashing := connect(t, opts)
			var apart []string // things that are not where the buyer's key is
			for _, thing := range things(20) {
				if len(apart) < 2 && crashing.ServerFor("pin:p/thing/"+thing) != crashing.ServerFor("pin:p/buyer/me") {
					apart = append(apart, thing)
				}
			}
			key := "pin:p/buyer/me"
			if strings.HasSuffix(name, "sale") {
				key = "pin:p/thing/" + apart[0]
			}
			step := proxies[crashing.ServerFor(key)].arm(x.mishap, x.steps)
			first := later(func() (string, error) { return crashing.Pool("p", apart, time.Second).Give(ctx, "me") })
			waitFor(t, "the step", step.sprung)
			must(t, crashing.Close())
			wantError(t, errOf(first()), client.ErrClosed)

			pool := connect(t, opts).Pool("p", apart, time.Minute)
			mine := got(pool.Give(ctx, "me"))(t)
			close(step.letGo)
			if x.mishap == holdRequest {
				waitFor(t, "the late write", step.answered)
			}
			if yours := got(pool.Give(ctx, "you"))(t); yours == mine {
				t.Errorf("both got %s", mine)
			}
			equal(t, "my thing", got(pool.Give(ctx, "me"))(t), mine)
		})
	}
}

func TestPoolGivesThingsOfAnyName(t *testing.T) {
	t.Parallel()
	c := connect(t, at(servertest.Start(t)))
	for _, thing := range []string{"row\u00a01", "座席\u30002", "\xff"} {
		pool := c.Pool("p", []string{thing}, time.Minute)
		for range 2 {
			equal(t, "the thing", got(pool.Give(within(t, 5*time.Second), thing))(t), thing)
		}
	}
}

func TestSemaphoreCostsTheSameForAnyNumberOfPermits(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	for _, permits := range []int{1, 1 << 40} {
		s, ctx := c.Semaphore(strconv.Itoa(permits), permits, time.Minute), patient(t)
		must(t, got(s.Acquire(ctx))(t).Unlock(ctx))
		before := p.sent.Load()
		must(t, got(s.Acquire(ctx))(t).Unlock(ctx))
		equal(t, "the requests", p.sent.Load()-before, 2)
	}
}
