package client

import (
	"context"
	"iter"
	"time"
)

// A Mutex is a lock shared by processes. On memcas, they get it in the order in
// which they asked. It also elects a leader: whoever holds it leads.
type Mutex struct {
	c     *Client
	key   string
	lease time.Duration
}

// Mutex returns the mutex with the given name. The lease, rounded up to whole
// seconds, is how long it stays locked after its holder has died, and about how
// long a holder can be out of touch with the server and keep it.
func (c *Client) Mutex(name string, lease time.Duration) *Mutex {
	return &Mutex{c, c.Key(name), lease}
}

// Lock waits for the mutex until ctx ends. If ctx derives from the context of a
// lease on this mutex, it gives [ErrDeadlock].
func (m *Mutex) Lock(ctx context.Context) (_ *Lease, err error) {
	defer annotate(&err, "lock", m.key)
	return m.lock(ctx, true)
}

// TryLock is like Lock, but gives [ErrLocked] instead of waiting.
func (m *Mutex) TryLock(ctx context.Context) (_ *Lease, err error) {
	defer annotate(&err, "lock", m.key)
	return m.lock(ctx, false)
}

func (m *Mutex) lock(ctx context.Context, wait bool) (*Lease, error) {
	if err := checkPeriod("lease", m.lease); err != nil {
		return nil, err
	}
	if held, ok := ctx.Value(heldKey{m.c.scope, m.key}).(*Lease); ok && held.Context().Err() == nil {
		return nil, ErrDeadlock
	}
	leave, err := m.c.takeTurn(ctx, m.key, wait)
	if err != nil {
		return nil, err
	}
	l := m.c.newLease(m.key, m.lease)
	if err := l.acquire(ctx, wait); err != nil {
		leave()
		return nil, err
	}
	return l.start(ctx, leave), nil
}

// Holder returns who holds the mutex, or [ErrCacheMiss] if it is free.
func (m *Mutex) Holder(ctx context.Context) (_ Holder, err error) {
	defer annotate(&err, "read holder", m.key)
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
