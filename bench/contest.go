package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
)

const (
	// endlessStock outlasts any run, and finalStock is what the closing sale offers.
	endlessStock = 1_000_000_000_000_000
	finalStock   = 100
)

// A contest is the data of a contended workload: a number that the contenders
// change, and for some workloads a lock around it.
type contest struct {
	target          *Target
	workload        Workload
	numberKey, lock string
	contenders      []*contender
	referee         *client.Client
	opened          bool // a key may exist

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

func newContest(t *Target, l *Load) *contest {
	keys := newKeyspace(l)
	return &contest{
		target: t, workload: l.Workload, contenders: make([]*contender, l.Conns),
		numberKey: string(keys.key(nil, 0)), lock: string(keys.key(nil, 1)),
	}
}

func (c *contest) newContender() (*contender, error) {
	t := c.target
	recipes, err := client.New(client.Options{Servers: t.Addrs, TLS: t.TLS, User: t.User, Password: t.Password, Timeout: t.Timeout})
	if err != nil {
		return nil, err
	}
	recipes = recipes.WithPrefix("")
	// gomemcache is given a placeholder, since each plain loop needs only one key
	// and the recipes' client knows how to reach it.
	key := c.numberKey
	if c.workload == SpinLock {
		key = c.lock
	}
	plain := memcache.New(client.DefaultServer)
	plain.Timeout, plain.MaxIdleConns = t.timeout(), len(c.contenders)
	plain.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return recipes.Dial(ctx, recipes.ServerFor(key))
	}
	return &contender{
		Client: recipes, plain: plain,
		counter: recipes.Counter(c.numberKey, client.Forever), stock: recipes.Stock(c.numberKey), mutex: recipes.Mutex(c.lock, lease),
	}, nil
}

func (c *contest) sells() bool { return c.workload == Stock || c.workload == StockLoop }

func (c *contest) prepare(ctx context.Context) (err error) {
	for i := range c.contenders {
		if i > 0 && (c.workload == Counter || c.workload == CounterLoop) {
			c.contenders[i] = c.contenders[0]
		} else if c.contenders[i], err = c.newContender(); err != nil {
			return err
		}
	}
	c.referee = c.contenders[0].Client
	if _, err := c.referee.Get(ctx, c.numberKey); !errors.Is(err, client.ErrCacheMiss) {
		return cmp.Or(err, fmt.Errorf("key %s is in use", c.numberKey))
	}
	c.opened = true
	if c.sells() {
		return c.setNumber(ctx, c.referee, endlessStock)
	}
	return c.setNumber(ctx, c.referee, counterStart)
}

func (c *contest) setNumber(ctx context.Context, by *client.Client, n uint64) error {
	return by.Set(ctx, client.Item{Key: c.numberKey, Value: strconv.AppendUint(nil, n, 10)}, client.Forever)
}

func (c *contest) number(ctx context.Context, by *client.Client) (uint64, error) {
	item, err := by.Get(ctx, c.numberKey)
	if err != nil {
		return 0, err
	}
	return parseCounter([]byte(c.numberKey), item.Value)
}

func (c *contest) play(ctx context.Context, r *round) (*Report, error) {
	if c.workload == Waiters {
		return c.playWaiters(ctx, r)
	}
	return r.act(ctx, c.target.timeout(), c.turn)
}

// turn has a contender change the number once.
func (c *contest) turn(ctx context.Context, actor int) (counts Counts, err error) {
	switch who := c.contenders[actor]; c.workload {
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
		return counts, wrong("a key has vanished: %w", err)
	case !errors.Is(err, client.ErrUnavailable):
		return counts, err
	}
	counts.Refused++
	return counts, ctx.Err()
}

// casLoop raises the counter or lowers the stock as most programs do: at once
// again after each conflict.
func (c *contest) casLoop(ctx context.Context, who *contender) (retries int64, err error) {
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
		if err := who.plain.CompareAndSwap(item); err == nil {
			return retries, nil
		} else if !errors.Is(err, memcache.ErrCASConflict) {
			return retries, fmt.Errorf("cas %s: %w", c.numberKey, err)
		}
	}
	return retries, ctx.Err()
}

func (c *contest) verify(ctx context.Context) error {
	n, err := c.number(ctx, c.referee)
	if err != nil {
		return err
	}
	if !c.sells() {
		return checkCount(int64(n-counterStart), c.confirmed.Load(), c.unknown.Load())
	}
	if err := checkCount(int64(endlessStock-n), c.confirmed.Load(), c.unknown.Load()); err != nil {
		return err
	}
	return c.sellOut(ctx)
}

// sellOut has all buyers race for the last things, which is when stock is oversold.
func (c *contest) sellOut(ctx context.Context) error {
	if err := c.setNumber(ctx, c.referee, finalStock); err != nil {
		return err
	}
	c.confirmed.Store(0)
	c.unknown.Store(0)
	ctx, cancel := context.WithTimeout(ctx, c.target.timeout())
	defer cancel()
	var buyers errgroup.Group
	for actor := range c.contenders {
		buyers.Go(func() (err error) {
			for err == nil && c.confirmed.Load() <= finalStock {
				_, err = c.turn(ctx, actor)
			}
			if errors.Is(err, client.ErrSoldOut) {
				return nil
			}
			return err
		})
	}
	err := buyers.Wait()
	switch sold := c.confirmed.Load(); {
	case sold > finalStock:
		return wrong("oversold: %d buyers got one of %d things", sold, finalStock)
	case err == nil && sold+c.unknown.Load() < finalStock:
		return wrong("sold out after only %d of %d things", sold, finalStock)
	}
	return err
}

func (c *contest) cleanUp(ctx context.Context) (err error) {
	if c.opened {
		for _, key := range []string{c.numberKey, c.lock} {
			if e := c.referee.Delete(ctx, key); !errors.Is(e, client.ErrCacheMiss) {
				err = cmp.Or(err, e)
			}
		}
	}
	for _, who := range c.contenders {
		if who != nil {
			_, _ = who.plain.Close(), who.Close()
		}
	}
	return err
}
