package client_test

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/server/servertest"
)

func TestQueueIsBoundedAndInOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		q, ctx := connect(t, opts).Queue("q", 3, time.Hour), patient(t)
		wantError(t, errOf(q.Take(within(t, 50*time.Millisecond))), context.DeadlineExceeded)
		bodies := [][]byte{[]byte("a\nb "), {}, bytes.Repeat([]byte{0xff}, 100<<10), []byte("last")}
		for _, body := range bodies[:3] {
			must(t, q.Put(ctx, body))
		}
		wantError(t, q.Put(within(t, 50*time.Millisecond), []byte("refused")), context.DeadlineExceeded)
		waiting := later(func() (bool, error) { return true, q.Put(ctx, bodies[3]) })
		for i, body := range bodies {
			m := got(q.Take(ctx))(t)
			if !bytes.Equal(m.Body, body) || m.Deliveries != 1 {
				t.Fatalf("message %d is %.20q, delivery %d", i, m.Body, m.Deliveries)
			}
			if i > 0 { // the first stays taken, and must hold nothing up
				must(t, m.Ack(ctx))
			}
		}
		got(waiting())(t)
		equal(t, "the length", got(q.Len(ctx))(t), 1)
	})
}

func TestQueueDeliversAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		q, ctx := connect(t, opts).Queue("q", 5, 200*time.Millisecond), patient(t)
		must(t, q.Put(ctx, []byte("job")))
		start := time.Now()
		first, second := got(q.Take(ctx))(t), got(q.Take(ctx))(t)
		if took := time.Since(start); second.ID != first.ID || second.Deliveries != 2 || took < 200*time.Millisecond {
			t.Fatalf("after %v came %+v", took, second)
		}
		wantError(t, first.Defer(ctx, 0), client.ErrLeaseLost)
		must(t, second.Defer(ctx, time.Hour))
		wantError(t, errOf(q.Take(within(t, 400*time.Millisecond))), context.DeadlineExceeded)
		must(t, q.Put(ctx, []byte("newer")))
		must(t, second.Defer(ctx, 0))
		third := got(q.Take(ctx))(t)
		equal(t, "the message", fmt.Sprintf("%s %d", third.Body, third.Deliveries), "job 3")
		must(t, first.Ack(ctx))
		must(t, third.Ack(ctx))
		equal(t, "the length", got(q.Len(ctx))(t), 1)
	})
}

func TestQueueUnderContention(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		const each = 25
		var seen sync.Map
		crowd(t, opts, 4, 2, func(c *client.Client, id int) error {
			q, ctx := c.Queue("q", 5, time.Hour), within(t, 2*time.Minute)
			last := make(map[int]int)
			for i := 1; i <= each; i++ {
				if id%2 == 0 {
					if err := q.Put(ctx, fmt.Append(nil, id, i)); err != nil {
						return err
					}
					continue
				}
				m, err := q.Take(ctx)
				if err != nil {
					return err
				}
				var producer, n int
				_, err = fmt.Sscan(string(m.Body), &producer, &n)
				if _, twice := seen.Swap(string(m.Body), true); twice || n <= last[producer] || err != nil {
					return fmt.Errorf("%q came twice or out of order", m.Body)
				}
				last[producer] = n
				if err := m.Ack(ctx); err != nil {
					return err
				}
			}
			return nil
		})
		equal(t, "the keys left", keyCount(t, connect(t, opts)), 1)
	})
}

// A producer stalls while it copies an older message, which is acknowledged meanwhile.
func TestStalledProducerLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	opts, ctx := at(servertest.Start(t)), patient(t)
	c := connect(t, opts)
	slow, p := throughProxy(t, opts)
	q := c.Queue("q", 5, time.Hour)
	must(t, q.Put(ctx, []byte("first")))
	copying := p.arm(holdRequest, []string{"ms pin:q/"})
	putting := later(func() (bool, error) { return true, slow.Queue("q", 5, time.Hour).Put(ctx, []byte("second")) })
	waitFor(t, "the copy", copying.sprung)
	must(t, got(q.Take(ctx))(t).Ack(ctx))
	close(copying.letGo)
	got(putting())(t)
	equal(t, "the message", string(got(q.Take(ctx))(t).Body), "second")
	equal(t, "the keys", keyCount(t, c), 1)
}

// The copy lands in the middle of the Ack, and its producer then gives up.
func TestCopyDuringAnAckLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	opts, ctx := at(servertest.Start(t)), patient(t)
	consumer, p := throughProxy(t, opts)
	c, q := connect(t, opts), consumer.Queue("q", 5, time.Hour)
	must(t, q.Put(ctx, []byte("job")))
	m := got(q.Take(ctx))(t)
	swap := p.arm(holdRequest, swaps)
	acking := later(func() (bool, error) { return true, m.Ack(ctx) })
	waitFor(t, "the Ack's swap", swap.sprung)
	put(t, c, fmt.Sprint("pin:q/", m.ID), "job")
	close(swap.letGo)
	got(acking())(t)
	equal(t, "the keys", keyCount(t, c), 1)
}

func TestQueueCostDoesNotGrowWithLength(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	filler := connect(t, opts).Queue("q", 10_000, time.Hour)
	c, p := throughProxy(t, opts)
	put(t, c, "warm", "")
	q := c.Queue("q", 10_000, time.Hour)
	cost := func(fill int) [2]int {
		for i := range fill {
			must(t, filler.Put(patient(t), []byte(strconv.Itoa(i))))
		}
		ctx, before := patient(t), p.sent.Load()
		must(t, q.Put(ctx, nil))
		must(t, got(q.Take(ctx))(t).Ack(ctx))
		return [2]int{int(p.sent.Load() - before), len(valueOf(t, c, "pin:q"))}
	}
	short := cost(3)
	equal(t, "the requests", short[0], 10)
	equal(t, "the requests and the state's size", cost(200), short)
}

// The copy lands after the Ack, and by then its producer has given up.
func TestCancelledProducerLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	c := connect(t, opts)
	slow, p := throughProxy(t, opts)
	q := c.Queue("q", 5, time.Hour)
	must(t, q.Put(patient(t), []byte("first")))
	copying := p.arm(holdRequest, []string{"ms pin:q/"})
	ctx, cancel := context.WithCancel(patient(t))
	putting := later(func() (bool, error) { return true, slow.Queue("q", 5, time.Hour).Put(ctx, []byte("second")) })
	waitFor(t, "the copy", copying.sprung)
	must(t, got(q.Take(patient(t)))(t).Ack(patient(t)))
	swap := p.arm(holdRequest, swaps)
	close(copying.letGo)
	waitFor(t, "the swap", swap.sprung)
	cancel()
	close(swap.letGo)
	wantError(t, errOf(putting()), context.Canceled)
	equal(t, "the keys", keyCount(t, c), 1)
}
