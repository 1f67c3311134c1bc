package client

import (
	"context"
	"errors"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/internal/txn"
)

// A Queue is a bounded first-in, first-out queue shared by processes. Each
// message is delivered until it is acknowledged, so at least once. It needs memcas.
type Queue struct {
	c        *core
	key      string
	capacity int
	ackTime  time.Duration

	typeChecked atomic.Bool // Len has found that the key holds a queue
}

// A Message is one delivery from a [Queue].
type Message struct {
	ID         uint64 // the same at each delivery, and higher for later messages
	Body       []byte
	Deliveries int // 1 the first time

	q *Queue
}

// Queue returns the queue with the given name. It holds up to capacity messages,
// counting those that are delayed, and those that are taken but not acknowledged.
// A message comes again if it is not acknowledged within ackTime.
func (c *Client) Queue(name string, capacity int, ackTime time.Duration) *Queue {
	return &Queue{c: c.core, key: c.Key(name), capacity: capacity, ackTime: ackTime}
}

// step returns a step on the queue.
func (q *Queue) step(wire txn.Step) Step {
	step := Step{key: q.key, wire: wire, queue: q}
	if q.capacity <= 0 {
		step.err = invalid("capacity %d is not positive", q.capacity)
	}
	return step.withError(checkPeriod("ackTime", q.ackTime))
}

// PutStep adds a message as a step of a transaction, or fails with [ErrFull]. Its
// result has the message's ID. See also [Step.WithDelay].
func (q *Queue) PutStep(body []byte) Step {
	return q.step(txn.Step{Op: txn.Put, Value: body, Capacity: uint64(q.capacity)})
}

// TakeStep takes up to n messages as a step of a transaction, or fails with
// [ErrEmpty]. Its result has the Messages. If they have more than 1 MiB together, it
// fails with [ErrTooLarge].
func (q *Queue) TakeStep(n int) Step {
	step := q.step(txn.Step{Op: txn.Take, TTL: q.ackTime, Count: uint64(n)})
	if n <= 0 {
		return step.withError(invalid("%d messages are too few to take", n))
	}
	return step
}

// Put adds a message, and waits until ctx ends while the queue is full.
func (q *Queue) Put(ctx context.Context, body []byte) error { return q.put(ctx, q.PutStep(body)) }

// PutDelayed is like Put, but the message cannot be taken until the delay is over.
func (q *Queue) PutDelayed(ctx context.Context, body []byte, delay time.Duration) error {
	return q.put(ctx, q.PutStep(body).WithDelay(delay))
}

// PutBatch adds up to 1,000 messages, all or none. It waits until ctx ends while
// the queue has no room for all of them.
func (q *Queue) PutBatch(ctx context.Context, bodies [][]byte) error {
	if len(bodies) == 0 {
		return nil
	}
	steps := make([]Step, len(bodies))
	for i, body := range bodies {
		steps[i] = q.PutStep(body)
	}
	if len(bodies) > q.capacity {
		steps[0] = steps[0].withError(invalid("%d messages are more than the capacity of %d", len(bodies), q.capacity))
	}
	return q.put(ctx, steps...)
}

func (q *Queue) put(ctx context.Context, steps ...Step) (err error) {
	defer q.c.trace(&ctx, "put in queue", q.key).end(&err)
	_, err = q.c.transactWaiting(ctx, steps, waitPolicy{line: "put " + q.key, seldomWaits: true})
	return withoutStep(err)
}

// Take returns the oldest message that is due, and waits until ctx ends while there is none.
func (q *Queue) Take(ctx context.Context) (*Message, error) {
	messages, err := q.TakeBatch(ctx, 1)
	return firstOf(messages), err
}

// TakeBatch is like Take, but returns up to n messages, and at most 1,000 or 1 MiB
// of them. It waits only for the first.
func (q *Queue) TakeBatch(ctx context.Context, n int) (_ []*Message, err error) {
	defer q.c.trace(&ctx, "take from queue", q.key).end(&err)
	for {
		results, err := q.c.transactWaiting(ctx, []Step{q.TakeStep(n)}, waitPolicy{line: "take " + q.key})
		if n <= 1 || !errors.Is(err, ErrTooLarge) {
			return firstOf(results).Messages, withoutStep(err)
		}
		n = min(n, txn.MaxTaken) / 2
	}
}

// TryTake is like Take, but gives [ErrEmpty] instead of waiting.
func (q *Queue) TryTake(ctx context.Context) (_ *Message, err error) {
	defer q.c.trace(&ctx, "take from queue", q.key).end(&err)
	result, err := q.c.runStep(ctx, q.TakeStep(1))
	return firstOf(result.Messages), err
}

// Len returns the number of messages that have not been acknowledged. It gives
// [ErrBadValue] if the key holds anything but a queue.
func (q *Queue) Len(ctx context.Context) (_ int, err error) {
	defer q.c.trace(&ctx, "read queue", q.key).end(&err)
	if err := q.c.needTransactions(ctx, q.key); err != nil {
		return 0, err
	}
	item, err := q.readAfterTakeOver(ctx)
	if err != nil || !item.Found() {
		return 0, err
	}
	if err := q.checkType(ctx); err != nil {
		return 0, err
	}
	return strconv.Atoi(string(item.Value))
}

// checkType tells a queue from a counter, which looks the same to a read. It acknowledges
// a message that no queue has. That takes a commit, so it is done only once. If the
// check cannot be made, as for a user who may only read, that is no error.
func (q *Queue) checkType(ctx context.Context) error {
	if q.typeChecked.Load() {
		return nil
	}
	_, err := q.c.runStep(ctx, Step{key: q.key, wire: txn.Step{Op: txn.Ack, ID: math.MaxUint64}})
	if errors.Is(err, ErrBadValue) {
		return err
	}
	q.typeChecked.Store(!errs.Interrupted(err))
	return nil
}

// AckStep removes the message as a step of a transaction. It fails with
// [ErrLeaseLost] if the message has been delivered again or acknowledged. So the
// other steps of that transaction happen exactly once for each message.
func (m *Message) AckStep() Step {
	return m.q.step(txn.Step{Op: txn.Ack, ID: m.ID, Deliveries: uint64(m.Deliveries)}).failingWith(meansLeaseLost)
}

// Ack removes the message from the queue. It also succeeds if the message has been
// delivered again, or has been acknowledged before.
func (m *Message) Ack(ctx context.Context) error { return m.q.AckBatch(ctx, []*Message{m}) }

// AckBatch is [Message.Ack] for up to 1,000 messages of this queue.
func (q *Queue) AckBatch(ctx context.Context, messages []*Message) (err error) {
	defer q.c.trace(&ctx, "acknowledge in queue", q.key).end(&err)
	steps := make([]Step, len(messages))
	for i, m := range messages {
		if m.q.key != q.key {
			return invalid("message %d is from the queue %q", m.ID, m.q.key)
		}
		steps[i] = q.step(txn.Step{Op: txn.Ack, ID: m.ID})
	}
	return q.ack(ctx, steps)
}

func (q *Queue) ack(ctx context.Context, steps []Step) error {
	for len(steps) > 0 {
		_, err := q.c.transact(ctx, steps...)
		failure, failed := errors.AsType[*StepError](err)
		if !failed || failure.reason != txn.NotFound {
			return withoutStep(err)
		}
		// That message was acknowledged before. The others still have to be.
		if err := q.ack(ctx, steps[:failure.Step]); err != nil {
			return err
		}
		steps = steps[failure.Step+1:]
	}
	return nil
}

// Defer makes the message come again after d from now, in place of the queue's
// ackTime: a long d gives more time to work, and 0 hands the message back. If it
// has been delivered again or acknowledged, that gives [ErrLeaseLost].
func (m *Message) Defer(ctx context.Context, d time.Duration) (err error) {
	defer m.q.c.trace(&ctx, "defer in queue", m.q.key).end(&err)
	_, err = m.q.c.runStep(ctx, m.DeferStep(d))
	return err
}

// DeferStep is [Message.Defer] as a step of a transaction.
func (m *Message) DeferStep(d time.Duration) Step {
	step := m.AckStep().WithDelay(d)
	step.wire.Op = txn.Defer
	return step
}
