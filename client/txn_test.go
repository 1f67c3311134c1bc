package client_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

func TestTxnIsAllOrNothing(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		tickets, orders := c.Stock("tickets"), c.Queue("orders", 100, time.Minute)
		must(t, tickets.Create(ctx, 30))
		var sold atomic.Int64
		crowd(t, opts, 3, 4, func(c *client.Client, _ int) error {
			for i := range 40 {
				buyer := strconv.Itoa(i)
				_, err := c.Txn(ctx, client.AddStep("buyer/"+buyer, nil, client.Forever), orders.PutStep([]byte(buyer)), tickets.TakeStep(1))
				if err == nil {
					sold.Add(1)
				} else if !errors.Is(err, client.ErrNotStored) && !errors.Is(err, client.ErrSoldOut) {
					return err
				}
			}
			return nil
		})
		buyers := got(listKeys(ctx, c, "pin:buyer/"))(t)
		equal(t, "sold, buyers and orders", fmt.Sprint(sold.Load(), len(buyers), got(orders.Len(ctx))(t)), "30 30 30")
		failure, _ := errors.AsType[*client.StepError](errOf(c.Txn(ctx, client.GetStep("x"), tickets.TakeStep(1))))
		equal(t, "the failure", failure.Error(), `step 1, on "pin:tickets": sold out`)
	})
}

func TestStepsAndTheirResults(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx, binary := connect(t, opts), patient(t), []byte("\xff\x00\"")
		r := got(c.Txn(ctx,
			client.AbsentStep("k"), client.SetStep("k", binary, time.Hour).WithFlags(9), client.EqualsStep("k", binary), client.GetStep("k"),
			client.TouchStep("k", client.Forever), client.GetStep("pin:k"), client.GetStep("absent"),
			client.IncrStep("n", 2).WithInitial(0, client.Forever).WithMax(2), client.DecrStep("n", 0),
		))(t)
		equal(t, "the read", fmt.Sprintf("%s %q %d %v", r[3].Key, r[3].Value, r[3].Flags, r[3].TTL), fmt.Sprintf("pin:k %q 9 1h0m0s", binary))
		equal(t, "the read after a touch", fmt.Sprint(r[5].Token, r[5].TTL), fmt.Sprint(r[1].Token, client.Forever))
		equal(t, "the absent key and the numbers", fmt.Sprint(r[6].Found(), r[7].Number, r[8].Number), "false 2 2")
		for _, x := range []struct {
			step client.Step
			want error
		}{
			{client.AbsentStep("k"), client.ErrCASConflict},
			{client.ExistsStep("absent"), client.ErrCASConflict},
			{client.EqualsStep("k", nil), client.ErrCASConflict},
			{client.DeleteStep("k").IfToken(1), client.ErrCASConflict},
			{client.AddStep("k", nil, time.Hour), client.ErrNotStored},
			{client.ReplaceStep("absent", nil, time.Hour), client.ErrCacheMiss},
			{client.IncrStep("k", 1), client.ErrNotNumber},
			{client.IncrStep("n", 1).WithMax(2), client.ErrOutOfRange},
			{c.Queue("q", 1, time.Hour).TakeStep(1), client.ErrEmpty},
		} {
			wantError(t, errOf(c.Txn(ctx, x.step)), x.want)
		}

		waiting := later(func() ([]client.Result, error) { return c.TxnWait(ctx, client.DecrStep("n", 3)) })
		waitForWaiters(t, c, 1)
		got(c.Incr(ctx, "pin:n", 1))(t)
		equal(t, "the number after the wait", got(waiting())(t)[0].Number, 0)
	})
}

func TestTxnJSON(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		receipt := got(c.TxnJSON(ctx, []byte(`{"steps": [{"op": "get", "key": "pin:k"}]}`)))(t)
		equal(t, "the receipt", string(receipt), `{"ok":true,"results":[{"found":false}]}`)
		receipt, err := c.TxnJSON(ctx, []byte(`{"wait": 0.01, "steps": [{"op": "delete", "key": "pin:k"}]}`))
		wantError(t, err, client.ErrCacheMiss)
		equal(t, "the receipt", string(receipt), `{"ok":false,"step":0,"reason":"not_found"}`)
		wantError(t, errOf(c.TxnJSON(ctx, []byte(`{"stpes": []}`))), client.ErrInvalid, "stpes")
	})
}

func TestPinnedWritesAreRepeatedAndCountOnce(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		opts.Timeout = time.Second
		c, p := throughProxy(t, opts)
		ctx := patient(t)
		stock, queue := c.Stock("s"), c.Queue("q", 5, time.Hour)
		for _, call := range []func() error{
			func() error { return stock.Create(ctx, 10) },
			func() error { return errOf(stock.Take(ctx, 1)) },
			func() error { return errOf(c.Counter("n", client.Forever).Add(ctx, 1)) },
			func() error { return c.Append(ctx, "pin:n", []byte("0")) },
			func() error { return errOf(c.Txn(ctx, stock.TakeStep(1), queue.PutStep(nil))) },
			func() error { return queue.Put(ctx, nil) },
			func() error { return errOf(queue.Take(ctx)) },
			func() error { return c.Transition(ctx, "state", "", "new", time.Hour) },
			func() error { return c.Delete(ctx, "pin:state") },
			func() error {
				var b client.Batch
				b.Add(client.Item{Key: "pin:a"}, time.Hour)
				b.Add(client.Item{Key: "pin:b"}, time.Hour)
				return c.Write(ctx, &b)
			},
		} {
			cut := p.arm(cutReply, writes)
			must(t, call())
			waitFor(t, "the cut", cut.sprung)
		}
		p.arm(loseReply, writes)
		equal(t, "the stock", got(stock.Take(ctx, 1))(t), 7)
		equal(t, "the counter", valueOf(t, c, "pin:n"), "10")
		equal(t, "the deliveries of the second message", got(queue.TryTake(ctx))(t).Deliveries, 1)
		equal(t, "the queue's length", got(queue.Len(ctx))(t), 2)

		p.arm(loseReply, writes)
		wantError(t, errOf(stock.Take(within(t, 200*time.Millisecond), 1)), client.ErrOutcomeUnknown)
	})
}

func TestCancelledTakeLosesNoMessage(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, p := throughProxy(t, opts)
		queue := c.Queue("q", 5, time.Hour)
		// A cancelled call has only a short time to learn its outcome, and a busy machine can miss that.
		testbed.Eventually(t, "a cancelled take that learns its outcome", func() bool {
			must(t, queue.Put(patient(t), []byte("job")))
			ctx, cancel := context.WithCancel(patient(t))
			take := p.arm(loseReply, writes)
			taking := later(func() (*client.Message, error) { return queue.Take(ctx) })
			waitFor(t, "the take", take.sprung)
			cancel()
			message, err := taking()
			if errors.Is(err, client.ErrOutcomeUnknown) {
				return false
			}
			must(t, err)
			equal(t, "the message", string(message.Body), "job")
			return true
		})
	})
}

func TestWaitsOutlastARestart(t *testing.T) {
	t.Parallel()
	s := testbed.Memcas(t, "--data-dir", t.TempDir())
	c, holder, ctx := connect(t, at(s.Addr)), connect(t, at(s.Addr)), patient(t)
	queue, pool := holder.Queue("q", 1, time.Minute), holder.Pool("p", things(1), time.Minute)
	_, thing, err := pool.Borrow(ctx)
	must(t, err)
	leases := []*client.Lease{
		thing, got(holder.Mutex("m", time.Minute).Lock(ctx))(t), got(holder.Semaphore("s", 1, time.Minute).Acquire(ctx))(t),
	}
	var waits errgroup.Group
	waits.Go(func() error { return errOf(c.Mutex("m", time.Minute).Lock(ctx)) })
	waits.Go(func() error { return errOf(c.Semaphore("s", 1, time.Minute).Acquire(ctx)) })
	waits.Go(func() error { return errOf(c.Pool("p", things(1), time.Minute).Give(ctx, "me")) })
	waits.Go(func() error { return errOf(c.Queue("q", 1, time.Minute).Take(ctx)) })
	waitForWaiters(t, holder, 4)

	s.Kill()
	time.Sleep(300 * time.Millisecond)
	s.Restart()
	testbed.Eventually(t, "a write", func() bool { return queue.Put(ctx, nil) == nil })
	for _, lease := range leases {
		must(t, lease.Unlock(ctx))
	}
	must(t, waits.Wait())
}

func TestWaitForAServerThatWasNeverThereFailsAtOnce(t *testing.T) {
	t.Parallel()
	addr, ctx := testbed.FreeAddr(t), patient(t)
	wantError(t, errOf(connect(t, at(addr)).Mutex("m", time.Minute).Lock(ctx)), client.ErrUnavailable, addr)
	must(t, ctx.Err())
}

func TestTxnAcrossServersIsRefusedUnlessGrouped(t *testing.T) {
	t.Parallel()
	opts, members := at(), map[string]*member{}
	startCluster(t, "one", &opts, members)
	startCluster(t, "two", &opts, members)
	c, ctx := connect(t, opts), patient(t)
	set := func(name string) client.Step { return client.SetStep(name, nil, time.Hour) }
	here, near, far := keyOn(c, opts.Servers[0]), keyOn(c, opts.Servers[1]), keyOn(c, opts.Servers[3])
	wantError(t, errOf(c.Txn(ctx, set(here), set(far))), client.ErrInvalid, here, far, "Group")
	wantError(t, errOf(c.Get(ctx, here)), client.ErrCacheMiss)
	got(c.Txn(ctx, set(here), set(near)))(t)

	group, stock := c.Group(far), c.Stock(far)
	must(t, stock.Create(ctx, 20))
	for i := range 20 {
		id := strconv.Itoa(i)
		got(group.Txn(ctx, set(id), stock.HoldStep(id, 1, time.Hour), group.Queue("orders", 20, time.Hour).PutStep(nil)))(t)
		got(c.Get(ctx, group.Key(id)))(t)
		must(t, stock.HoldNamed(id).Confirm(ctx))
		must(t, got(c.Semaphore(id+"s", 1, time.Minute).Acquire(ctx))(t).Unlock(ctx))
	}
}

func TestRecipesThatNeedMemcasSaySo(t *testing.T) {
	t.Parallel()
	c, ctx := connect(t, at(testbed.Memcached(t).Addr)), patient(t)
	queue, pool := c.Queue("q", 1, time.Minute), c.Pool("p", things(1), time.Minute)
	_, _, borrowErr := pool.Borrow(ctx)
	for _, err := range []error{
		queue.Put(ctx, nil), errOf(queue.Take(ctx)), errOf(queue.Len(ctx)), borrowErr, errOf(pool.Give(ctx, "me")),
		errOf(c.Semaphore("s", 1, time.Minute).Acquire(ctx)), errOf(c.RWMutex("rw", time.Minute).RLock(ctx)),
		errOf(c.MultiMutex(things(2), time.Minute).Lock(ctx)), errOf(c.TokenBucket("b", 1, 1).Allow(ctx)),
		errOf(c.Stock("s").Hold(ctx, "id", 1, time.Minute)), errOf(c.Txn(ctx, client.GetStep("k"))),
	} {
		wantError(t, err, errors.ErrUnsupported, "needs memcas")
	}
	equal(t, "the keys", keyCount(t, c), 0)
}

func TestHoldsAreConfirmedReleasedOrRunOut(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		stock, ctx := connect(t, opts).Stock("s"), patient(t)
		must(t, stock.Create(ctx, 7))
		paid, cancelled := got(stock.Hold(ctx, "order 1", 1, time.Hour))(t), got(stock.Hold(ctx, "order 2", 2, time.Hour))(t)
		unpaid := got(stock.Hold(ctx, "order 3", 4, time.Hour))(t)
		wantError(t, errOf(stock.Hold(ctx, "order 4", 1, time.Hour)), client.ErrSoldOut)
		must(t, cancelled.Release(ctx))
		wantError(t, errOf(stock.Hold(ctx, "order 1", 1, time.Hour)), client.ErrNotStored)
		must(t, connect(t, opts).Stock("s").HoldNamed("order 1").Confirm(ctx))
		must(t, unpaid.Extend(ctx, 20*time.Millisecond))
		testbed.Eventually(t, "the refund", func() bool { return got(stock.Left(ctx))(t) == 6 })
		for _, err := range []error{paid.Release(ctx), cancelled.Confirm(ctx), unpaid.Confirm(ctx), unpaid.Extend(ctx, time.Hour)} {
			wantError(t, err, client.ErrLeaseLost)
		}
	})
}

func TestTokenBucketKeepsItsRate(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, p := throughProxy(t, opts)
		ctx, slow := patient(t), c.TokenBucket("slow", 0.001, 3)
		equal(t, "the answers", fmt.Sprint(got(slow.AllowN(ctx, 2))(t), got(slow.AllowN(ctx, 2))(t), got(slow.Allow(ctx))(t), got(slow.Allow(ctx))(t)), "true false true false")
		before := p.sent.Load()
		equal(t, "a further call", got(slow.Allow(ctx))(t), false)
		equal(t, "the requests for it", p.sent.Load()-before, 0)
		failure, _ := errors.AsType[*client.StepError](errOf(c.Txn(ctx, slow.TakeStep(1))))
		wantError(t, failure, client.ErrLimited)
		equal(t, "the time to wait", failure.RetryAfter.Round(100*time.Second), 1000*time.Second)

		start := time.Now()
		crowd(t, opts, 3, 4, func(c *client.Client, _ int) error { return c.TokenBucket("fast", 50, 2).Wait(ctx) })
		if took := time.Since(start); took < 200*time.Millisecond {
			t.Errorf("12 calls at 50 a second, with a burst of 2, took only %v", took)
		}
	})
}
