package client

import (
	"context"
	"time"
)

// An RWMutex is a lock for many readers or one writer, across processes. They get
// it in the order in which they asked, so readers cannot starve a writer. It needs memcas.
type RWMutex struct {
	c     *core
	key   string
	lease time.Duration
}

// maxReaders is the total of an RWMutex. A reader holds 1 of it, and a writer all.
const maxReaders = 1_000_000

// RWMutex returns the read-write lock with the given name. The lease is as in [Client.Mutex].
func (c *Client) RWMutex(name string, lease time.Duration) *RWMutex {
	return &RWMutex{c.core, c.Key(name), lease}
}

// Lock waits until nobody else has the lock, or until ctx ends. If ctx derives from
// the context of a lease on this lock, it gives [ErrDeadlock].
func (m *RWMutex) Lock(ctx context.Context) (*Lease, error) {
	return m.lock(ctx, "lock", maxReaders, true)
}

// TryLock is like Lock, but gives [ErrLocked] instead of waiting.
func (m *RWMutex) TryLock(ctx context.Context) (*Lease, error) {
	return m.lock(ctx, "lock", maxReaders, false)
}

// RLock is like Lock, but shares the lock with other readers. A reader must not
// call it again, since a writer may have come between.
func (m *RWMutex) RLock(ctx context.Context) (*Lease, error) {
	return m.lock(ctx, "read-lock", 1, true)
}

// TryRLock is like RLock, but gives [ErrLocked] instead of waiting.
func (m *RWMutex) TryRLock(ctx context.Context) (*Lease, error) {
	return m.lock(ctx, "read-lock", 1, false)
}

func (m *RWMutex) lock(ctx context.Context, call string, amount uint64, wait bool) (_ *Lease, err error) {
	defer m.c.trace(&ctx, call, m.key).end(&err)
	if err := m.c.checkNotHeld(ctx, m.key); err != nil {
		return nil, err
	}
	l := m.c.newHoldLease(m.key, amount, maxReaders, m.lease)
	l.locks = []string{m.key}
	return l.acquire(ctx, wait)
}
