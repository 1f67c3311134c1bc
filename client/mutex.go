package client

import (
	"cmp"
	"context"
	"iter"
	"sync"
	"time"
)

// A Mutex is a lock shared by processes. On memcas, they get it in the order in
// which they asked. It also elects a leader: whoever holds it leads.
type Mutex struct {
	c     *Client
	key   string
	lease time.Duration
}

// Mutex returns the mutex with the given name. The lease is how long it stays
// locked after its holder has died, and about how long a holder can be out of touch
// with the server and keep it. On memcached it is rounded up to whole seconds.
func (c *Client) Mutex(name string, lease time.Duration) *Mutex {
	return &Mutex{c, c.Key(name), lease}
}

// Lock waits for the mutex until ctx ends. If ctx derives from the context of a
// lease on this mutex, it gives [ErrDeadlock].
func (m *Mutex) Lock(ctx context.Context) (_ *Lease, err error) {
	defer m.c.trace(&ctx, "lock", m.key).end(&err)
	return m.lock(ctx, true)
}

// TryLock is like Lock, but gives [ErrLocked] instead of waiting.
func (m *Mutex) TryLock(ctx context.Context) (_ *Lease, err error) {
	defer m.c.trace(&ctx, "lock", m.key).end(&err)
	return m.lock(ctx, false)
}

func (m *Mutex) lock(ctx context.Context, wait bool) (*Lease, error) {
	if wait {
		ctx = withMode(ctx, persistent)
	}
	return m.c.lockKey(ctx, m.key, m.lease, wait)
}

// lockKey takes a mutex: by transactions if its key can be in one, and else by add and cas.
func (c *core) lockKey(ctx context.Context, key string, length time.Duration, wait bool) (*Lease, error) {
	if err := cmp.Or(checkPeriod("lease", length), c.checkNotHeld(ctx, key)); err != nil {
		return nil, err
	}
	id, err := c.identity(ctx, key)
	if err != nil {
		return nil, err
	}
	if id.Transactions && id.Pins([]byte(key)) {
		return c.newLockRecord([]string{key}, length).lease().acquire(ctx, wait)
	}
	// Without transactions, the server may not keep waiters in order. So the goroutines
	// of this client wait in a line of their own.
	leave, err := c.takeTurn(ctx, "cas lock "+key, 1, wait)
	if err != nil {
		return nil, err
	}
	l := c.newCASLease(key, length, id)
	l.leave = sync.OnceFunc(leave)
	if _, err := l.acquire(ctx, wait); err != nil {
		leave()
		return nil, err
	}
	return l, nil
}

// Holder returns who holds the mutex, or [ErrCacheMiss] if it is free.
func (m *Mutex) Holder(ctx context.Context) (_ Holder, err error) {
	defer m.c.trace(&ctx, "read holder", m.key).end(&err)
	item, err := m.c.get(ctx, m.key)
	h, _ := item.Holder()
	return h, err
}

// Holders yields the holder, or the zero Holder for none, now and whenever that
// changes. Errors are as in [Client.Watch].
func (m *Mutex) Holders(ctx context.Context) iter.Seq2[Holder, error] {
	return func(yield func(Holder, error) bool) {
		var last *Holder
		for item, err := range m.c.Watch(ctx, m.key) {
			h, _ := item.Holder()
			if err == nil {
				if last != nil && h.ID == last.ID {
					continue // a renewal
				}
				last = &h
			}
			if !yield(h, err) {
				return
			}
		}
	}
}
