package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/memcas/memcas/client/internal/placement"
)

// A waitPolicy says how a transaction waits.
type waitPolicy struct {
	// line, if set, names a line in this process. Only the first few goroutines in
	// it wait on the server, where each of them needs a connection.
	line string
	// seldomWaits says that the transaction usually succeeds at once, so it tries a
	// shared connection first.
	seldomWaits bool
	// limit is how long one request waits. The next one starts at the end of the
	// server's line. The default is the longest that is safe for any write.
	limit time.Duration
}

// waitersPerLine is how many goroutines of a line wait on the server at once. With
// more than one, the server has the next waiter at hand when a lock is released.
const waitersPerLine = 16

// transactWaiting runs steps as soon as they can succeed. It outlasts a restart of the server.
func (c *core) transactWaiting(ctx context.Context, steps []Step, policy waitPolicy) (results []Result, err error) {
	ctx = withMode(ctx, persistent)
	defer func() {
		if ended := c.life.Ended(ctx); ended != nil && err != nil && !errors.Is(err, ErrOutcomeUnknown) {
			err = ended
		}
	}()
	if policy.seldomWaits || c.waiters.Load() >= waitersPerLine {
		results, err = c.transact(ctx, steps...)
		if _, failed := errors.AsType[*StepError](err); !failed {
			return results, err
		}
	}
	if policy.line != "" {
		leave, err := c.takeTurn(ctx, policy.line, waitersPerLine, true)
		if err != nil {
			return nil, err
		}
		defer leave()
	}
	c.waiters.Add(1)
	defer c.waiters.Add(-1)
	limit := cmp.Or(policy.limit, placement.LongestSafeWait)
	for {
		start := time.Now()
		results, err = c.transactFor(ctx, steps, limit)
		if !timedOut(err, start, limit) {
			return results, err
		}
	}
}

// timedOut reports whether a transaction failed because its wait was over. A
// failure that comes early is of a kind that waiting does not cure.
func timedOut(err error, start time.Time, wait time.Duration) bool {
	_, failed := errors.AsType[*StepError](err)
	return failed && time.Since(start) >= wait/2
}
