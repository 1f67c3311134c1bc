package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/bench/internal/driver"
)

// lease is long enough that none runs out by accident on a busy machine.
const lease = 30 * time.Second

// criticalSection raises the number by a plain get and set, which loses updates
// unless the lock works.
func (c *contention) criticalSection(ctx context.Context, who *contender) error {
	defer c.holders.Add(-1)
	if c.holders.Add(1) > 1 {
		return driver.Wrong("lock %s has two holders", c.lock)
	}
	n, err := c.number(ctx, who.Client)
	if err != nil {
		return err
	}
	return c.setNumber(ctx, who.Client, n+1)
}

func (c *contention) underMutex(ctx context.Context, who *contender) error {
	held, err := who.mutex.Lock(ctx)
	if err != nil {
		return err
	}
	earlier := c.fence.Swap(held.Fence())
	if earlier >= held.Fence() {
		err = driver.Wrong("the fencing token of lock %s went from %d to %d", c.lock, earlier, held.Fence())
	} else {
		err = c.criticalSection(ctx, who)
	}
	unlockErr := held.Unlock(ctx)
	if err == nil && unlockErr != nil {
		// The number has been raised, so this must not count as a refusal.
		return fmt.Errorf("releasing: %s", unlockErr.Error())
	}
	return err
}

func (c *contention) underSpinLock(ctx context.Context, who *contender) (retries int64, err error) {
	item := memcache.Item{Key: c.lock, Value: []byte("held"), Expiration: int32(lease / time.Second)}
	for ; ctx.Err() == nil; retries++ {
		err := who.plain.Add(&item)
		if err == nil {
			return retries, cmp.Or(c.criticalSection(ctx, who), who.plain.Delete(c.lock))
		}
		if !errors.Is(err, memcache.ErrNotStored) {
			return retries, fmt.Errorf("add %s: %w", c.lock, err)
		}
	}
	return retries, ctx.Err()
}

// playWaiters holds the lock while the contenders wait for it. It does no
// operations: the CPU that waiting costs is the figure.
func (c *contention) playWaiters(ctx context.Context, r *round) (*driver.Result, error) {
	holder, err := c.newContender()
	if err != nil {
		return nil, err
	}
	defer holder.Close()
	held, err := holder.mutex.Lock(ctx)
	if err != nil {
		return nil, err
	}
	result, err := r.timed(c.target).Run(ctx, len(c.contenders), func(running context.Context, worker int) error {
		won, err := c.contenders[worker].mutex.Lock(running)
		switch {
		case err == nil:
			return errors.Join(driver.Wrong("a waiter got lock %s while it was held", c.lock), won.Unlock(ctx))
		case running.Err() != nil:
			return nil
		}
		return err
	})
	return result, errors.Join(err, held.Unlock(ctx))
}
