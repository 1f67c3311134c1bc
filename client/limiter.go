package client

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/store"
)

// A Limiter admits at most n calls in each period, across processes. A period
// starts with its first call, and the server times it. A period that is not a whole
// number of seconds follows the callers' clocks instead.
//
// Once a period is known to be used up, a Limiter refuses without asking the server.
//
// Around the end of a period it can admit 2n calls in a short time. On memcas,
// prefer a [TokenBucket].
type Limiter struct {
	c      *core
	key    string
	n      int
	period time.Duration

	usedUpUntil atomic.Pointer[time.Time] // nothing will be admitted before then
}

// Limiter returns the limiter with the given name.
func (c *Client) Limiter(name string, n int, period time.Duration) *Limiter {
	l := &Limiter{c: c.core, key: c.Key(name), n: n, period: period}
	l.usedUpUntil.Store(new(time.Time))
	return l
}

// Allow reports whether the call is admitted. With an error it is not.
func (l *Limiter) Allow(ctx context.Context) (ok bool, err error) {
	defer l.c.trace(&ctx, "limit", l.key).end(&err)
	if l.n <= 0 {
		return false, invalid("%d calls in a period are too few", l.n)
	}
	if err := cmp.Or(checkPeriod("period", l.period), checkKey(l.key), l.c.life.Ended(ctx)); err != nil {
		return false, err
	}
	now := time.Now()
	if now.Before(*l.usedUpUntil.Load()) {
		return false, nil
	}
	key, ttl, end := l.key, l.period, time.Time{}
	if l.period%time.Second != 0 { // a TTL cannot time it, so each period has a key
		start := now.Truncate(l.period)
		key += "/" + strconv.FormatInt(start.UnixNano(), 10)
		ttl += time.Second + memcachedEarly
		left := start.Add(l.period).Sub(now)
		end = now.Add(left) // unlike start, this has a reading of the monotonic clock
	}
	count, lasts, err := l.c.countCall(ctx, key, ttl)
	if err != nil {
		return false, err
	}
	if count >= uint64(l.n) {
		if end.IsZero() {
			end = now.Add(lasts)
		}
		l.usedUpUntil.Store(&end)
	}
	return count <= uint64(l.n), nil
}

// Wait returns when the call is admitted, or ctx ends. Waiters are not served in order.
func (l *Limiter) Wait(ctx context.Context) error {
	ctx = withMode(ctx, persistent)
	for {
		if ok, err := l.Allow(ctx); ok || err != nil {
			return err
		}
		jitter := rand.N(min(l.period, wait.LongestPause))
		_ = l.c.life.Sleep(ctx, max(time.Until(*l.usedUpUntil.Load()), 0)+jitter) // if ctx has ended, the next Allow says so
	}
}

// countCall adds one to a number that starts from zero when it is absent. The key
// gets its TTL in the same write that makes it. The key is sure to stay for the
// time lasts, which may be zero.
func (c *core) countCall(ctx context.Context, key string, ttl time.Duration) (n uint64, lasts time.Duration, err error) {
	id, err := c.identity(ctx, key)
	if err != nil {
		return 0, 0, err
	}
	if id.Memcas {
		r, err := c.do(ctx, key, store.Op{Kind: store.Incr, Mode: store.Create | store.Details, Delta: 1, Initial: 1, CreateTTL: ttl})
		if err == nil && r.TTL == 0 { // somebody else made the key, and its period would never end
			_, _ = c.touch(ctx, key, ttl, store.NoValue) // failing this, the next call tries again
		}
		return r.Number, max(r.TTL-time.Second, 0), err // the reply's TTL is rounded
	}
	for {
		n, err = c.count(ctx, store.Incr, key, 1)
		if !errors.Is(err, ErrCacheMiss) {
			return n, 0, err
		}
		_, err = c.swap(ctx, Item{Key: key, Value: []byte("1")}, ttl)
		if !errors.Is(err, ErrNotStored) {
			return 1, 0, err
		}
	}
}
