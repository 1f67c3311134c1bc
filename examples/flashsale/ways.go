package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/examples/internal/demo"
)

var ways = []struct {
	name string
	sell func(ctx context.Context, clients []*client.Client, key string) (sold int, err error)
}{
	{"check, then act", purchase(checkThenAct).forEachBuyer},
	{"cas loop", purchase(casLoop).forEachBuyer},
	{"lock", purchase(underLock).forEachBuyer},
	{"queue", throughQueue},
	{"Stock", purchase(fromStock).forEachBuyer},
}

// checkThenAct is wrong if it runs twice at once: both see the same item and sell it.
func checkThenAct(ctx context.Context, c *client.Client, key string) error {
	item, err := c.Get(ctx, key)
	if err != nil {
		return err
	}
	if item.Value, err = oneLess(item.Value, true); err != nil {
		return err
	}
	return c.Set(ctx, item, client.Forever)
}

func oneLess(count []byte, _ bool) ([]byte, error) {
	left, err := strconv.Atoi(string(count))
	if err == nil && left == 0 {
		err = client.ErrSoldOut
	}
	return []byte(strconv.Itoa(left - 1)), err
}

// casLoop writes only if nobody else has since it checked, and otherwise checks again.
func casLoop(ctx context.Context, c *client.Client, key string) error {
	_, err := c.Update(ctx, key, client.Forever, oneLess)
	return err
}

// underLock lets one buyer at a time check and act.
func underLock(ctx context.Context, c *client.Client, key string) error {
	lease, err := c.Mutex(key+"/lock", 10*time.Second).Lock(ctx)
	if err != nil {
		return err
	}
	err = checkThenAct(lease.Context(), c, key)
	return errors.Join(err, lease.Unlock(ctx))
}

// fromStock has the server check and act in one step.
func fromStock(ctx context.Context, c *client.Client, key string) error {
	_, err := c.Stock(key).Take(ctx, 1)
	return err
}

// throughQueue has the shops queue orders, which one clerk fills in turn.
func throughQueue(ctx context.Context, clients []*client.Client, key string) (sold int, err error) {
	orders := func(c *client.Client) *client.Queue { return c.Queue(key+"/orders", buyers, time.Minute) }
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return demo.Crowd(ctx, len(clients), buyers, func(ctx context.Context, shop, buyer int) error {
			return orders(clients[shop]).Put(ctx, []byte(strconv.Itoa(buyer)))
		})
	})
	group.Go(func() error {
		clerk := clients[0]
		for range buyers {
			order, err := orders(clerk).Take(ctx)
			if err != nil {
				return err
			}
			if err := checkThenAct(ctx, clerk, key); err == nil {
				sold++
			} else if !errors.Is(err, client.ErrSoldOut) {
				return err
			}
			if err := order.Ack(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	err = group.Wait()
	return sold, err
}
