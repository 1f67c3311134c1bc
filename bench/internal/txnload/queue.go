package txnload

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/internal/txn"
)

// Message is what the producers put in a queue.
var Message = []byte("a message of thirty-two bytes...")

// TakeWait is how long a worker waits for a message. It is short, so that a round
// can end soon after the producers have stopped.
const TakeWait = 100 * time.Millisecond

// A Queue has producers that put messages, and workers that take and acknowledge
// them. Each of the three is a request. An operation is an acknowledged message.
type Queue struct {
	// Waiting messages are put before the run, and workers take them first.
	// Delayed messages are put too, but are not due during the run.
	Waiting, Delayed int

	key    []byte
	ledger Ledger[uint64]
}

// NewQueue returns a queue whose key starts with prefix, which must be pinned.
func NewQueue(prefix string) *Queue {
	return &Queue{key: []byte(prefix + uniqueName() + "/queue")}
}

// Prepare puts the waiting and the delayed messages.
func (q *Queue) Prepare(ctx context.Context, conn *driver.Conn) error {
	if err := requireSupport(ctx, conn); err != nil {
		return err
	}
	if err := q.fill(ctx, conn, q.Delayed, 24*time.Hour); err != nil {
		return err
	}
	return q.fill(ctx, conn, q.Waiting, 0)
}

func (q *Queue) fill(ctx context.Context, conn *driver.Conn, n int, delay time.Duration) error {
	p := &producer{queue: q}
	for ; n > 0; n -= len(p.txn.Steps) {
		p.txn.Steps = p.txn.Steps[:0]
		for range min(n, txn.MaxSteps) {
			p.txn.Steps = append(p.txn.Steps, txn.Step{Op: txn.Put, Key: q.key, Value: Message, Delay: delay})
		}
		if _, err := conn.Step(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// Script returns a producer for an even i, and a worker for an odd one. Each needs
// a connection of its own.
func (q *Queue) Script(i int) driver.Script {
	if i%2 == 0 {
		return &producer{queue: q, txn: txn.Txn{Steps: []txn.Step{{Op: txn.Put, Key: q.key, Value: Message}}}}
	}
	return &worker{
		queue: q,
		take:  txn.Txn{Steps: []txn.Step{{Op: txn.Take, Key: q.key, TTL: time.Hour}}, Wait: TakeWait},
		ack:   txn.Txn{Steps: []txn.Step{{Op: txn.Ack, Key: q.key}}},
	}
}

// Verify checks that the queue holds the messages that were put and not acknowledged.
func (q *Queue) Verify(ctx context.Context, conn *driver.Conn) error {
	left, err := readNumber(ctx, conn, q.key)
	if err != nil {
		return err
	}
	return q.ledger.Check(left)
}

// CleanUp deletes the queue.
func (q *Queue) CleanUp(ctx context.Context, conn *driver.Conn) error {
	return deleteKeys(ctx, conn, 1, func(dst []byte, _ int) []byte { return append(dst, q.key...) })
}

type producer struct {
	queue  *Queue
	sender Sender
	txn    txn.Txn
}

func (p *producer) Request(dst []byte) ([]byte, int, error) {
	dst, err := p.sender.AppendTxn(dst, &p.txn)
	return dst, 0, err
}

func (p *producer) Reply(buf []byte, _ *driver.Counts) (int, bool, error) {
	receipt, n, err := p.sender.ParseReceipt(buf)
	if n == 0 || err != nil {
		return n, false, err
	}
	if receipt.Reason != txn.OK {
		return n, false, Failure("put", receipt)
	}
	p.queue.ledger.Put(len(receipt.Results))
	return n, true, nil
}

type worker struct {
	queue     *Queue
	sender    Sender
	take, ack txn.Txn
	holding   bool // it has a message to acknowledge
}

func (w *worker) Underway() bool { return w.holding }

func (w *worker) Request(dst []byte) ([]byte, int, error) {
	next := &w.take
	if w.holding {
		next = &w.ack
	}
	dst, err := w.sender.AppendTxn(dst, next)
	return dst, 0, err
}

func (w *worker) Reply(buf []byte, c *driver.Counts) (int, bool, error) {
	receipt, n, err := w.sender.ParseReceipt(buf)
	switch {
	case n == 0 || err != nil:
		return n, false, err
	case w.holding && receipt.Reason == txn.OK:
		w.holding = false
		c.Ops++
		return n, true, nil
	case w.holding:
		return n, false, Failure("ack", receipt)
	case receipt.Reason == txn.Empty:
		return n, true, nil
	case len(receipt.Results) != 1 || len(receipt.Results[0].Messages) != 1:
		return n, false, Failure("take", receipt)
	}
	message := receipt.Results[0].Messages[0]
	w.holding = true
	w.ack.Steps[0].ID = message.ID
	w.ack.Steps[0].Deliveries = message.Deliveries
	return n, true, w.queue.ledger.Deliver(message.ID, message.Value)
}

// A Ledger counts the messages of a queue, in which each delivery is acknowledged.
type Ledger[ID comparable] struct {
	mu        sync.Mutex // guards the rest
	put       int64
	delivered map[ID]struct{}
}

// Put records that the server confirmed n more messages.
func (l *Ledger[ID]) Put(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.put += int64(n)
}

// Deliver checks that a message is whole, and comes for the first time.
func (l *Ledger[ID]) Deliver(id ID, value []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, seen := l.delivered[id]
	if seen {
		return driver.Wrong("message %v was delivered twice", id)
	}
	if !bytes.Equal(value, Message) {
		return driver.Wrong("message %v holds %.80q, which was never put", id, value)
	}
	if l.delivered == nil {
		l.delivered = make(map[ID]struct{})
	}
	l.delivered[id] = struct{}{}
	return nil
}

// Check compares the ledger with the number of messages that the server has left.
func (l *Ledger[ID]) Check(left int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if int64(len(l.delivered))+left != l.put {
		return driver.Wrong("%d messages were put and %d acknowledged, but %d are left", l.put, len(l.delivered), left)
	}
	return nil
}
