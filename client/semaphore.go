package client

import (
	"cmp"
	"context"
	"time"

	"github.com/memcas/memcas/client/internal/wait"
)

// A Semaphore lets at most a given number of holders in at once, across
// processes, in the order in which they asked. Each permit is a [Lease], so that of
// a crashed holder comes back. It needs memcas.
type Semaphore struct {
	c       *core
	key     string
	permits int
	lease   time.Duration
}

// Semaphore returns the semaphore with the given name and n permits. While any is
// held, a caller with another n gets [ErrInvalid]. The lease is as in [Client.Mutex].
func (c *Client) Semaphore(name string, n int, lease time.Duration) *Semaphore {
	return &Semaphore{c.core, c.Key(name), n, lease}
}

// Acquire waits for a permit until ctx ends.
func (s *Semaphore) Acquire(ctx context.Context) (*Lease, error) {
	return s.acquire(withMode(ctx, persistent), true)
}

// TryAcquire is like Acquire, but gives [ErrLocked] instead of waiting.
func (s *Semaphore) TryAcquire(ctx context.Context) (*Lease, error) { return s.acquire(ctx, false) }

func (s *Semaphore) acquire(ctx context.Context, block bool) (_ *Lease, err error) {
	defer s.c.trace(&ctx, "acquire", s.key).end(&err)
	if s.permits <= 0 {
		return nil, invalid("%d permits are too few", s.permits)
	}
	if err := cmp.Or(checkPeriod("lease", s.lease), s.c.needTransactions(ctx, s.key)); err != nil {
		return nil, err
	}
	for {
		old, err := s.countOldPermits(ctx)
		if err != nil {
			return nil, err
		}
		if old < s.permits {
			l, err := s.c.newHoldLease(s.key, 1, uint64(s.permits), s.lease).acquire(ctx, block)
			if err != nil || l.record.(*txnRecord).results[0].Number >= uint64(old) {
				return l, err
			}
			l.drop() // too few are left to cover the old ones
		}
		if !block {
			return nil, ErrLocked
		}
		if err := s.c.life.Sleep(ctx, wait.LongestPause); err != nil {
			return nil, err
		}
	}
}
