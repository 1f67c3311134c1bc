package client

import (
	"context"
	"strconv"
	"time"
)

// A Semaphore lets at most a given number of holders in at once, across
// processes. Each permit is a [Lease], so that of a crashed holder comes back.
type Semaphore struct{ slots slots }

// Semaphore returns the semaphore with the given name and n permits. If its users
// disagree on n, the largest counts. The lease is as in [Client.Mutex].
func (c *Client) Semaphore(name string, n int, lease time.Duration) *Semaphore {
	key := c.Key(name)
	return &Semaphore{slots{
		c: c, key: key, lease: lease, count: n,
		keyOf: func(i int) string { return key + "/" + strconv.Itoa(i) },
		gone:  func(int, Item) bool { return false },
	}}
}

// Acquire waits for a permit until ctx ends.
func (s *Semaphore) Acquire(ctx context.Context) (*Lease, error) { return s.acquire(ctx, true) }

// TryAcquire is like Acquire, but gives [ErrLocked] instead of waiting.
func (s *Semaphore) TryAcquire(ctx context.Context) (*Lease, error) { return s.acquire(ctx, false) }

func (s *Semaphore) acquire(ctx context.Context, wait bool) (_ *Lease, err error) {
	defer annotate(&err, "acquire", s.slots.key)
	if s.slots.count <= 0 {
		return nil, invalid("%d permits are too few", s.slots.count)
	}
	if err := checkKey(s.slots.key); err != nil {
		return nil, err
	}
	_, l, err := s.slots.take(ctx, wait)
	if err != nil {
		return nil, err
	}
	return l.start(ctx, nil), nil
}
