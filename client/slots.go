package client

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// scanWidth is how many slots one request reads.
	scanWidth = 64

	// lookAgain is how often the first in line looks for a slot whose holder died,
	// and so rang no bell.
	lookAgain = time.Second

	// lineLease is how long a process that died while first in line holds the line up.
	lineLease = 2 * time.Second
)

// slots is a set of keys to be leased one at a time: a semaphore's permits or a
// pool's things. Each is held just as a mutex is, which is all that safety needs.
//
// Fairness comes from two more keys. Those who find no slot queue for the mutex
// KEY/line, and its holder waits for KEY/bell, which each release writes.
type slots struct {
	c     *Client
	key   string
	lease time.Duration

	count int
	keyOf func(i int) string
	gone  func(i int, item Item) bool // whether a slot will never be free again; item may be unread
}

func (s *slots) line() string { return s.key + "/line" }
func (s *slots) bell() string { return s.key + "/bell" }

// take leases a slot. If all are held it waits, or without wait gives ErrLocked.
// If all are gone it gives ErrSoldOut.
func (s *slots) take(ctx context.Context, wait bool) (slot int, l *Lease, err error) {
	if err := checkPeriod("lease", s.lease); err != nil {
		return 0, nil, err
	}
	slot, l, err = s.scan(ctx, wait)
	for wait && errors.Is(err, ErrLocked) {
		// Nothing renews the lease while its winner leaves the line.
		if slot, l, err = s.queue(ctx); err == nil && l.left() < l.trusted()/2 {
			var won bool
			if won, err = l.confirm(ctx); !won {
				l.abandon(ctx)
				err = cmp.Or(harmless(err), ErrLocked)
			}
		}
	}
	if err != nil {
		return 0, nil, err
	}
	l.released = s.ring
	return slot, l, nil
}

func (s *slots) queue(ctx context.Context) (int, *Lease, error) {
	first, err := (&Mutex{s.c, s.line(), lineLease}).lock(ctx, true)
	if err != nil {
		return 0, nil, err
	}
	defer first.Unlock(ctx) //nolint:errcheck // losing the line costs only fairness
	// The bell is read before the slots, so that no release can fall between the two.
	bell, err := s.c.read(ctx, s.bell())
	for ; err == nil; bell, err = s.c.await(ctx, bell, lookAgain) {
		if slot, l, err := s.scan(ctx, false); !errors.Is(err, ErrLocked) {
			return slot, l, err
		}
	}
	return 0, nil, err
}

func (s *slots) ring(ctx context.Context) {
	_ = s.c.set(ctx, Item{Key: s.bell()}, time.Minute) // failing this, the waiter looks again soon
}

// scan tries each free slot, from a random one on. If polite, it gives ErrLocked
// rather than pass those who are in line.
func (s *slots) scan(ctx context.Context, polite bool) (int, *Lease, error) {
	result := ErrSoldOut
	for start, seen := rand.N(s.count), 0; seen < s.count; {
		var (
			some []int
			keys []string
		)
		for ; seen < s.count && len(some) < scanWidth; seen++ {
			if i := (start + seen) % s.count; !s.gone(i, Item{}) {
				some, keys = append(some, i), append(keys, s.keyOf(i))
			}
		}
		if len(some) == 0 {
			break
		}
		items, err := s.c.readMany(ctx, append(slices.Clip(keys), s.line()))
		if err != nil {
			return 0, nil, err
		}
		for k, i := range some {
			item := items[keys[k]]
			if s.gone(i, item) {
				continue
			}
			if polite && items[s.line()].Found() {
				return 0, nil, ErrLocked
			}
			if result = ErrLocked; !item.Found() {
				l := s.c.newLease(item.Key, s.lease)
				if err := l.acquire(ctx, false); !errors.Is(err, ErrLocked) {
					return i, l, err
				}
			}
		}
	}
	return 0, nil, result
}
