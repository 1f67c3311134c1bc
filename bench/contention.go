package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/bench/internal/keys"
	"github.com/memcas/memcas/client"
)

const (
	// endlessStock is more than any run sells. finalStock is what [contention.sellOut] offers.
	endlessStock = 1_000_000_000_000_000
	finalStock   = 100
)

// A contention is the data of a contended workload: a number that the contenders
// change, and for some workloads a lock around it.
type contention struct {
	target          *Target
	workload        Workload
	numberKey, lock string
	contenders      []*contender
	checker         *client.Client
	hasKeys         bool // a key may exist

	confirmed, unknown atomic.Int64 // changes of the number
	holders            atomic.Int32 // of the lock, as this process sees it
	fence              atomic.Uint64
}

// A contender has the recipes, and a gomemcache client for the loops that do without.
type contender struct {
	*client.Client
	plain   *memcache.Client
	counter *client.Counter
	stock   *client.Stock
	mutex   *client.Mutex
}

func newContention(t *Target, l *Load) *contention {
	space := keys.NewSpace(l.fullPrefix(), l.KeyLen)
	return &contention{
		target: t, workload: l.Workload, contenders: make([]*contender, l.Conns),
		numberKey: string(space.Key(nil, 0)), lock: string(space.Key(nil, 1)),
	}
}

func (c *contention) newContender() (*contender, error) {
	recipes, err := c.target.newClient(c.target.Addrs...)
	if err != nil {
		return nil, err
	}
	recipes = recipes.WithPrefix("")
	// A plain loop works on one key, so it needs only that key's server.
	key := c.numberKey
	if c.workload == SpinLock {
		key = c.lock
	}
	plain := c.target.newGomemcache(recipes, recipes.ServerFor(key), len(c.contenders))
	return &contender{
		Client: recipes, plain: plain,
		counter: recipes.Counter(c.numberKey, client.Forever), stock: recipes.Stock(c.numberKey), mutex: recipes.Mutex(c.lock, lease),
	}, nil
}

func (c *contention) sells() bool { return c.workload == Stock || c.workload == StockLoop }

func (c *contention) prepare(ctx context.Context) (err error) {
	for i := range c.contenders {
		if i > 0 && (c.workload == Counter || c.workload == CounterLoop) {
			c.contenders[i] = c.contenders[0]
			continue
		}
		c.contenders[i], err = c.newContender()
		if err != nil {
			return err
		}
	}
	c.checker = c.contenders[0].Client
	_, err = c.checker.Get(ctx, c.numberKey)
	if !errors.Is(err, client.ErrCacheMiss) {
		return cmp.Or(err, fmt.Errorf("key %s is in use", c.numberKey))
	}
	c.hasKeys = true
	if c.sells() {
		return c.setNumber(ctx, c.checker, endlessStock)
	}
	return c.setNumber(ctx, c.checker, counterStart)
}

func (c *contention) setNumber(ctx context.Context, by *client.Client, n uint64) error {
	return by.Set(ctx, client.Item{Key: c.numberKey, Value: strconv.AppendUint(nil, n, 10)}, client.Forever)
}

func (c *contention) number(ctx context.Context, by *client.Client) (uint64, error) {
	item, err := by.Get(ctx, c.numberKey)
	if err != nil {
		return 0, err
	}
	return parseCounter([]byte(c.numberKey), item.Value)
}

func (c *contention) play(ctx context.Context, r *round) (*driver.Result, error) {
	if c.workload == Waiters {
		return c.playWaiters(ctx, r)
	}
	return r.timed(c.target).RunGoroutines(ctx, r.Conns, c.update)
}

// update has a contender change the number once.
func (c *contention) update(ctx context.Context, worker int) (counts Counts, err error) {
	who := c.contenders[worker]
	switch c.workload {
	case Counter:
		_, err = who.counter.Add(ctx, 1)
	case Stock:
		_, err = who.stock.Take(ctx, 1)
	case CounterLoop, StockLoop:
		counts.Retries, err = c.casLoop(ctx, who)
	case Lock:
		err = c.underMutex(ctx, who)
	default:
		counts.Retries, err = c.underSpinLock(ctx, who)
	}
	switch {
	case err == nil:
		c.confirmed.Add(1)
		counts.Ops++
		return counts, nil
	case errors.Is(err, client.ErrOutcomeUnknown):
		c.unknown.Add(1)
	case errors.Is(err, client.ErrCacheMiss):
		return counts, driver.Wrong("a key has vanished: %w", err)
	case !errors.Is(err, client.ErrUnavailable):
		return counts, err
	}
	counts.Refused++
	return counts, ctx.Err()
}

// casLoop raises the counter or lowers the stock as most programs do: after a
// conflict, it tries again at once.
func (c *contention) casLoop(ctx context.Context, who *contender) (retries int64, err error) {
	for ; ctx.Err() == nil; retries++ {
		item, err := who.plain.Get(c.numberKey)
		if err != nil {
			return retries, fmt.Errorf("gets %s: %w", c.numberKey, err)
		}
		n, err := parseCounter([]byte(c.numberKey), item.Value)
		switch {
		case err != nil:
			return retries, err
		case !c.sells():
			n++
		case n == 0:
			return retries, client.ErrSoldOut
		default:
			n--
		}
		item.Value = strconv.AppendUint(item.Value[:0], n, 10)
		err = who.plain.CompareAndSwap(item)
		if err == nil {
			return retries, nil
		}
		if !errors.Is(err, memcache.ErrCASConflict) {
			return retries, fmt.Errorf("cas %s: %w", c.numberKey, err)
		}
	}
	return retries, ctx.Err()
}

func (c *contention) verify(ctx context.Context) error {
	n, err := c.number(ctx, c.checker)
	if err != nil {
		return err
	}
	if !c.sells() {
		return driver.CheckCount(int64(n-counterStart), c.confirmed.Load(), c.unknown.Load())
	}
	if err := driver.CheckCount(int64(endlessStock-n), c.confirmed.Load(), c.unknown.Load()); err != nil {
		return err
	}
	return c.sellOut(ctx)
}

// sellOut has all buyers race for the last things, which is when stock is oversold.
func (c *contention) sellOut(ctx context.Context) error {
	if err := c.setNumber(ctx, c.checker, finalStock); err != nil {
		return err
	}
	c.confirmed.Store(0)
	c.unknown.Store(0)
	ctx, cancel := context.WithTimeout(ctx, c.target.timeout())
	defer cancel()
	var buyers errgroup.Group
	for worker := range c.contenders {
		buyers.Go(func() (err error) {
			for err == nil && c.confirmed.Load() <= finalStock {
				_, err = c.update(ctx, worker)
			}
			if errors.Is(err, client.ErrSoldOut) {
				return nil
			}
			return err
		})
	}
	err := buyers.Wait()
	sold := c.confirmed.Load()
	switch {
	case sold > finalStock:
		return driver.Wrong("oversold: %d buyers got one of %d things", sold, finalStock)
	case err == nil && sold+c.unknown.Load() < finalStock:
		return driver.Wrong("sold out after only %d of %d things", sold, finalStock)
	}
	return err
}

func (c *contention) cleanUp(ctx context.Context) (err error) {
	if c.hasKeys {
		for _, key := range []string{c.numberKey, c.lock} {
			deleteErr := c.checker.Delete(ctx, key)
			if !errors.Is(deleteErr, client.ErrCacheMiss) {
				err = cmp.Or(err, deleteErr)
			}
		}
	}
	for _, who := range c.contenders {
		if who != nil {
			who.plain.Close()
			who.Close()
		}
	}
	return err
}
