package client_test

import (
	"bytes"
	"context"
	"fmt"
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
