package client

import (
	"cmp"
	"context"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"
)

// A Limiter admits at most n calls in each period, across processes. A period
// starts with its first call, and the server times it. One that is not a whole
// number of seconds follows the callers' clocks instead.
//
// Once a period is known to be used up, a Limiter refuses without asking the server.
type Limiter struct {
	c      *core
	key    string
	n      int
	period time.Duration

	closed atomic.Pointer[time.Time] // nothing will be admitted before then
}

// Limiter returns the limiter with the given name.
func (c *Client) Limiter(name string, n int, period time.Duration) *Limiter {
	l := &Limiter{c: c.core, key: c.Key(name), n: n, period: period}
	l.closed.Store(new(time.Time))
	return l
}

// Allow reports whether the call is admitted. With an error it is not.
func (l *Limiter) Allow(ctx context.Context) (ok bool, err error) {
	defer annotate(&err, "limit", l.key)
	if l.n <= 0 {
		return false, invalid("%d calls in a period are too few", l.n)
	}
	if err := cmp.Or(checkPeriod("period", l.period), checkKey(l.key), l.c.ended(ctx)); err != nil {
		return false, err
	}
	now := time.Now()
	if now.Before(*l.closed.Load()) {
		return false, nil
	}
	key, ttl, end := l.key, l.period, time.Time{}
	if l.period%time.Second != 0 { // a TTL cannot time it, so each period has a key
		start := now.Truncate(l.period)
		key += "/" + strconv.FormatInt(start.UnixNano(), 10)
		ttl, end = ttl+time.Second+memcachedEarly, now.Add(start.Add(l.period).Sub(now))
	}
	count, lasts, err := l.c.tally(ctx, key, ttl)
	if err != nil {
		return false, err
	}
	if count >= uint64(l.n) {
		if end.IsZero() {
			end = now.Add(lasts)
		}
		l.closed.Store(&end)
	}
	return count <= uint64(l.n), nil
}

// Wait returns when the call is admitted, or ctx ends. Waiters are not served in order.
func (l *Limiter) Wait(ctx context.Context) error {
	for {
		if ok, err := l.Allow(ctx); ok || err != nil {
			return err
		}
		jitter := rand.N(min(l.period, longestPause))
		_ = l.c.sleep(ctx, max(time.Until(*l.closed.Load()), 0)+jitter) // Allow reports an end
	}
}
