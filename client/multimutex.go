package client

import (
	"context"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A MultiMutex takes several mutexes at once, or none of them. So two callers
// cannot deadlock, in whatever order they name them. It needs memcas.
type MultiMutex struct {
	c     *core
	keys  []string
	lease time.Duration
}

// MultiMutex returns the mutexes with the given names as one lock. Each is the
// same lock as [Client.Mutex] of its name. They must be on one server or cluster.
func (c *Client) MultiMutex(names []string, lease time.Duration) *MultiMutex {
	m := &MultiMutex{c: c.core, lease: lease}
	for _, name := range names {
		m.keys = append(m.keys, c.Key(name))
	}
	return m
}

// Lock waits until all the mutexes are free or ctx ends. Those who ask later cannot
// keep it waiting for ever: it stays first in line for each mutex that it has waited for,
// in the order of the names. So code that locks them one by one must use that order too.
// If ctx derives from the context of a lease on one of them, it gives [ErrDeadlock].
func (m *MultiMutex) Lock(ctx context.Context) (*Lease, error) { return m.lock(ctx, true) }

// TryLock is like Lock, but gives [ErrLocked] instead of waiting.
func (m *MultiMutex) TryLock(ctx context.Context) (*Lease, error) { return m.lock(ctx, false) }

// maxMutexes leaves two steps for each key, which it takes to free one whose token is not known.
const maxMutexes = txn.MaxSteps / 2

func (m *MultiMutex) lock(ctx context.Context, wait bool) (_ *Lease, err error) {
	defer m.c.trace(&ctx, "lock", firstOf(m.keys)).end(&err)
	if len(m.keys) == 0 || len(m.keys) > maxMutexes {
		return nil, invalid("a MultiMutex has 1 to %d names, not %d", maxMutexes, len(m.keys))
	}
	for i, key := range m.keys {
		if slices.Contains(m.keys[:i], key) {
			return nil, invalid("the mutex %q is listed twice", key)
		}
	}
	if err := m.c.checkNotHeld(ctx, m.keys...); err != nil {
		return nil, err
	}
	return m.c.newLockRecord(m.keys, m.lease).lease().acquire(ctx, wait)
}
