package client

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A TokenBucket limits a rate across processes. Each call takes tokens from a
// bucket that fills steadily, by the server's clock. It needs memcas.
//
// While the bucket is known to be empty, Allow refuses without asking the server.
type TokenBucket struct {
	c     *core
	key   string
	rate  float64
	burst int

	emptyUntil atomic.Pointer[time.Time]
}

// TokenBucket returns the bucket with the given name. It gains rate tokens a
// second, and holds at most burst. It starts full.
func (c *Client) TokenBucket(name string, rate float64, burst int) *TokenBucket {
	return &TokenBucket{c: c.core, key: c.Key(name), rate: rate, burst: burst}
}

// Allow takes one token, and reports whether there was one.
func (b *TokenBucket) Allow(ctx context.Context) (bool, error) { return b.AllowN(ctx, 1) }

// AllowN takes n tokens, or reports false and takes none.
func (b *TokenBucket) AllowN(ctx context.Context, n int) (ok bool, err error) {
	defer b.c.trace(&ctx, "take tokens", b.key).end(&err)
	step, now := b.TakeStep(n), time.Now()
	if until := b.emptyUntil.Load(); until != nil && now.Before(*until) && step.err == nil {
		return false, b.c.life.Ended(ctx)
	}
	_, err = b.c.transact(ctx, step)
	if failure, failed := errors.AsType[*StepError](err); failed && failure.reason == txn.Limited {
		if n == 1 {
			b.emptyUntil.Store(new(now.Add(failure.RetryAfter)))
		}
		return false, nil
	}
	return err == nil, withoutStep(err)
}

// Wait takes one token, and waits for it until ctx ends.
func (b *TokenBucket) Wait(ctx context.Context) error { return b.WaitN(ctx, 1) }

// WaitN takes n tokens, and waits for them until ctx ends.
func (b *TokenBucket) WaitN(ctx context.Context, n int) (err error) {
	defer b.c.trace(&ctx, "wait for tokens", b.key).end(&err)
	_, err = b.c.transactWaiting(ctx, []Step{b.TakeStep(n)}, waitPolicy{line: "limit " + b.key, seldomWaits: true})
	return withoutStep(err)
}

// TakeStep takes n tokens as a step of a transaction, or fails with [ErrLimited].
func (b *TokenBucket) TakeStep(n int) Step {
	step := Step{key: b.key, wire: txn.Step{Op: txn.Limit, Rate: b.rate, Burst: uint64(b.burst), By: uint64(n)}}
	switch {
	case !(b.rate > 0) || math.IsInf(b.rate, 1):
		step.err = invalid("the rate %v is not a positive number", b.rate)
	case n <= 0 || n > b.burst:
		step.err = invalid("%d tokens are not between 1 and the burst of %d", n, b.burst)
	}
	return step
}
