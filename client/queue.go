package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"
	"time"
)

// A Queue is a bounded first-in, first-out queue shared by processes. Each
// message is delivered until it is acknowledged, so at least once.
type Queue struct {
	c        *core
	key      string
	capacity int
	ackTime  time.Duration
}

// A Message is one delivery from a [Queue].
type Message struct {
	ID         uint64 // the same at each delivery, and higher for later messages
	Body       []byte
	Deliveries int // 1 the first time

	q *Queue
}

// largeBody is the size above which a body leaves the state at the next change,
// so that work on other messages does not have to carry it.
const largeBody = 4 << 10

// Queue returns the queue with the given name. It holds up to capacity messages,
// counting those that are taken but not acknowledged. A message comes again if it
// is not acknowledged within ackTime.
func (c *Client) Queue(name string, capacity int, ackTime time.Duration) *Queue {
	return &Queue{c.core, c.Key(name), capacity, ackTime}
}

// Put adds a message, and waits until ctx ends while the queue is full.
func (q *Queue) Put(ctx context.Context, body []byte) (err error) {
	defer annotate(&err, "put in queue", q.key)
	return q.whenReady(ctx, "put", func(s *queueState, spill func() error) (time.Duration, error) {
		if s.len() >= q.capacity {
			return Forever, nil
		}
		if err := spill(); err != nil {
			return 0, err
		}
		s.Tail, s.Inline, s.body = s.Tail+1, true, body
		return 0, nil
	})
}

// Take returns the oldest message that nobody is working on, and waits until ctx
// ends while there is none.
func (q *Queue) Take(ctx context.Context) (m *Message, err error) {
	defer annotate(&err, "take from queue", q.key)
	err = q.whenReady(ctx, "take", func(s *queueState, _ func() error) (time.Duration, error) {
		for {
			d, wait := s.next(q.now())
			if d == nil {
				return wait, nil
			}
			body := s.body
			if !s.isInline(d.Number) {
				item, err := q.c.read(ctx, q.bodyKey(d.Number))
				if err != nil {
					return 0, err
				}
				if body = item.Value; !item.Found() { // its Ack got halfway
					s.drop(d.Number)
					continue
				}
			}
			d.Count, d.Due = d.Count+1, q.due(q.ackTime)
			m = &Message{ID: d.Number, Body: body, Deliveries: d.Count, q: q}
			return 0, nil
		}
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Len returns the number of messages that have not been acknowledged.
func (q *Queue) Len(ctx context.Context) (_ int, err error) {
	defer annotate(&err, "read queue", q.key)
	s, err := q.state(ctx)
	if err != nil {
		return 0, err
	}
	return s.len(), nil
}

// Ack removes the message from the queue. It may be late or repeated.
func (m *Message) Ack(ctx context.Context) (err error) {
	q := m.q
	defer annotate(&err, "acknowledge in queue", q.key)
	return q.c.persist(ctx, func() error {
		_, err := q.change(ctx, func(s *queueState, _ func() error) error {
			// The body goes first: Take clears up a message that has none, but
			// nothing would find a body without its message.
			if err := q.c.delete(ctx, q.bodyKey(m.ID)); err != nil && !errors.Is(err, ErrCacheMiss) {
				return err
			}
			s.drop(m.ID)
			return nil
		})
		if err == nil {
			// A stalled producer may have copied the body meanwhile. One that does so
			// from now on sees that the message is gone, and deletes the copy itself.
			q.dropCopy(ctx, m.ID)
		}
		return err
	})
}

// Defer makes the message come again after d from now, in place of the queue's
// ackTime: a long d gives more time to work, and 0 hands the message back. If it
// has been delivered again or acknowledged, that gives [ErrLeaseLost].
func (m *Message) Defer(ctx context.Context, d time.Duration) (err error) {
	q := m.q
	defer annotate(&err, "defer in queue", q.key)
	if d < 0 {
		return invalid("the delay %v is negative", d)
	}
	_, err = q.change(ctx, func(s *queueState, _ func() error) error {
		taken := s.find(m.ID)
		if taken == nil || taken.Count != m.Deliveries {
			return ErrLeaseLost
		}
		taken.Due = q.due(d)
		return nil
	})
	return err
}

func (q *Queue) bodyKey(number uint64) string { return q.key + "/" + strconv.FormatUint(number, 10) }

// now is the server's time, as nearly as is known. A wrong clock can only make
// a message come again early or late.
func (q *Queue) now() time.Time { return time.Now().Add(q.c.serverOf(q.key).skew) }

func (q *Queue) due(after time.Duration) int64 {
	if after == 0 {
		return 0
	}
	return q.now().Add(min(after, longestPeriod)).UnixMilli() + 1
}

// whenReady repeats a change until step asks for no more waiting. In between it
// waits for the queue to change, for as long as step says.
func (q *Queue) whenReady(ctx context.Context, side string, step func(s *queueState, spill func() error) (time.Duration, error)) error {
	if q.capacity <= 0 {
		return invalid("capacity %d is not positive", q.capacity)
	}
	if err := cmp.Or(checkPeriod("ackTime", q.ackTime), checkKey(q.key), checkKey(q.bodyKey(math.MaxUint64))); err != nil {
		return err
	}
	done, err := q.c.takeTurn(ctx, side+" "+q.key, true)
	if err != nil {
		return err
	}
	defer done()
	for {
		var wait time.Duration
		item, err := q.change(ctx, func(s *queueState, spill func() error) (err error) {
			wait, err = step(s, spill)
			return err
		})
		if err != nil && wait > 0 {
			return harmless(err) // it only tidied up
		}
		if err != nil || wait == 0 {
			return err
		}
		if _, err := q.c.await(ctx, item, wait); err != nil {
			return err
		}
	}
}

// change applies edit to the state. Edit calls spill to move the inline body to its own key.
func (q *Queue) change(ctx context.Context, edit func(s *queueState, spill func() error) error) (Item, error) {
	var spilled uint64 // the message whose body the last attempt copied
	item, err := q.c.updateInTurn(ctx, q.key, func(item Item) ([]byte, error) {
		s, err := parseQueueState(item)
		if err != nil {
			return nil, err
		}
		if spilled != 0 && !s.holds(spilled) { // the copy may have come after its Ack
			q.dropCopy(ctx, spilled)
			spilled = 0
		}
		spill := func() error {
			if !s.Inline {
				return nil
			}
			spilled = s.Tail - 1
			if err := q.c.set(ctx, Item{Key: q.bodyKey(spilled), Value: s.body}, Forever); err != nil {
				return harmless(err)
			}
			s.Inline, s.body = false, nil
			return nil
		}
		tail := s.Tail
		if err := edit(s, spill); err != nil {
			return nil, err
		}
		if s.Tail == tail && len(s.body) > largeBody {
			_ = spill() // without room for the copy, the body stays where it is
		}
		value, err := s.value()
		if !item.Found() && s.len() == 0 || bytes.Equal(value, item.Value) {
			return nil, errUnchanged
		}
		return value, err
	})
	if err != nil && spilled != 0 { // no further attempt has looked
		ctx, cancel := q.c.detach(ctx)
		defer cancel()
		if s, err := q.state(ctx); err == nil && !s.holds(spilled) {
			q.dropCopy(ctx, spilled)
		}
	}
	return item, err
}

func (q *Queue) state(ctx context.Context) (*queueState, error) {
	item, err := q.c.read(ctx, q.key)
	if err != nil {
		return nil, err
	}
	return parseQueueState(item)
}

// dropCopy deletes the body of a message that has left the queue, even if ctx
// has ended, since nobody else would.
func (q *Queue) dropCopy(ctx context.Context, number uint64) {
	ctx, cancel := q.c.detach(ctx)
	defer cancel()
	_ = q.c.delete(ctx, q.bodyKey(number)) // mostly there is none
}
