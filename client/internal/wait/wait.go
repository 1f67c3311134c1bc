// Package wait has pauses that end early when a call's context ends or its
// client is closed.
package wait

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
)

const (
	firstPause = 200 * time.Microsecond

	// LongestPause is the upper bound of a [Backoff].
	LongestPause = 100 * time.Millisecond
)

// A Backoff gives random pauses below a bound that doubles each time.
type Backoff struct{ bound time.Duration }

// Next returns the length of the next pause.
func (b *Backoff) Next() time.Duration {
	b.bound = min(max(2*b.bound, firstPause), LongestPause)
	return rand.N(b.bound)
}

// A Lifetime is a context that ends when the client is closed.
type Lifetime struct{ context.Context }

// Ended returns the reason why a call must stop, or nil.
func (l Lifetime) Ended(ctx context.Context) error {
	if l.Err() != nil {
		return errs.ErrClosed
	}
	return errs.OfContext(ctx)
}

// Sleep pauses for d, and then returns what Ended does.
func (l Lifetime) Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	case <-l.Done():
	}
	return l.Ended(ctx)
}

// For waits until done is closed.
func (l Lifetime) For(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	case <-l.Done():
	}
	return l.Ended(ctx)
}

// Acquire takes a place in a channel that serves as a semaphore. Callers are
// served in order of arrival.
func (l Lifetime) Acquire(ctx context.Context, semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	default:
	}
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
	case <-l.Done():
	}
	return l.Ended(ctx)
}
