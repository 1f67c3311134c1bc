package client_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
)

func TestQueueIsBoundedAndInOrder(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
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
	onMemcas(t, func(t *testing.T, opts client.Options) {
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
	onMemcas(t, func(t *testing.T, opts client.Options) {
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
		equal(t, "the length", got(connect(t, opts).Queue("q", 5, time.Hour).Len(patient(t)))(t), 0)
	})
}

func TestQueueDelaysAndBatches(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx, start := connect(t, opts), patient(t), time.Now()
		q := c.Queue("q", 5, time.Hour)
		must(t, q.PutDelayed(ctx, []byte("never"), time.Hour))
		must(t, q.PutBatch(ctx, [][]byte{[]byte("a"), []byte("b"), []byte("c")}))
		wantError(t, q.PutBatch(within(t, 50*time.Millisecond), make([][]byte, 2)), context.DeadlineExceeded)
		batch := got(q.TakeBatch(ctx, 10))(t)
		equal(t, "the batch", fmt.Sprintf("%d %s%s%s", len(batch), batch[0].Body, batch[1].Body, batch[2].Body), "3 abc")
		wantError(t, errOf(q.TryTake(ctx)), client.ErrEmpty)
		must(t, batch[1].Ack(ctx))
		must(t, q.AckBatch(ctx, batch))
		equal(t, "the length", got(q.Len(ctx))(t), 1)

		must(t, q.PutDelayed(ctx, []byte("soon"), 200*time.Millisecond))
		equal(t, "the message", string(got(q.Take(ctx))(t).Body), "soon")
		if took := time.Since(start); took < 200*time.Millisecond {
			t.Errorf("it came after %v", took)
		}
	})
}

func TestAckInATxnHappensOnce(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		q, count := c.Queue("q", 5, 20*time.Millisecond), client.IncrStep("done", 1).WithInitial(0, client.Forever)
		must(t, q.Put(ctx, nil))
		slow, second := got(q.Take(ctx))(t), got(q.Take(ctx))(t)
		wantError(t, errOf(c.Txn(ctx, count, slow.AckStep())), client.ErrLeaseLost)
		got(c.Txn(ctx, count, second.AckStep()))(t)
		wantError(t, errOf(c.Txn(ctx, count, second.AckStep())), client.ErrLeaseLost)
		equal(t, "the count", valueOf(t, c, "pin:done"), "1")
	})
}

func TestTakeBatchOfLargeMessages(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		q := c.Queue("q", 5, time.Minute)
		for range 3 {
			must(t, q.Put(ctx, make([]byte, 400<<10)))
		}
		wantError(t, errOf(c.Txn(ctx, q.TakeStep(3))), client.ErrTooLarge)
		batch := got(q.TakeBatch(ctx, 8))(t)
		equal(t, "the messages that fit", len(batch), 2)
		equal(t, "their deliveries", batch[0].Deliveries, 1)
	})
}

func TestQueueTakesTheLongestKey(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		ctx := patient(t)
		q := connect(t, opts).Queue("pin:"+strings.Repeat("q", 246), 1, time.Hour)
		must(t, q.Put(ctx, []byte("job")))
		equal(t, "the length", got(q.Len(ctx))(t), 1)
		equal(t, "the message", string(got(q.Take(ctx))(t).Body), "job")
	})
}

func TestLenOfACounterIsRefused(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c := connect(t, opts)
		put(t, c, "pin:n", "5")
		wantError(t, errOf(c.Queue("n", 1, time.Minute).Len(patient(t))), client.ErrBadValue, "pin:n")
		equal(t, "the counter", valueOf(t, c, "pin:n"), "5")
	})
}
