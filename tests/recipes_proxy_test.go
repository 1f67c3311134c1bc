package tests

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

func TestRecipesThroughTwemproxy(t *testing.T) {
	t.Parallel()
	addr := toolTwemproxy(t, testbed.Memcas(t), testbed.Memcas(t))
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	connect := func(classic bool) *client.Client {
		c, err := client.New(client.Options{Servers: []string{addr}, Classic: classic})
		check(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	if _, err := connect(false).Get(ctx, "k"); err == nil || !strings.Contains(err.Error(), "classic") {
		t.Errorf("without Classic the error is %v, which does not say what to do", err)
	}
	c := connect(true)
	if _, err := c.Inspect(ctx, "k"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Inspect gave %v", err)
	}
	if err := c.Queue("queue", 3, time.Hour).Put(ctx, nil); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Put gave %v", err)
	}

	clusterCtl(t, 0, "-s", addr, "--classic", "lock", "job", "--", "true")

	const shops, rounds, stock = 4, 5, 7
	check(t, c.Stock("stock").Create(ctx, stock))
	var sold, admitted, underLock atomic.Int64
	shop := func(c *client.Client) error {
		lease, err := c.Mutex("lock", 10*time.Second).Lock(ctx)
		if err != nil {
			return err
		}
		defer func() {
			if err := lease.Unlock(ctx); err != nil {
				t.Error(err)
			}
		}()
		defer underLock.Store(underLock.Load() + 1)
		if _, err := c.Stock("stock").Take(ctx, 1); err == nil {
			sold.Add(1)
		} else if !errors.Is(err, client.ErrSoldOut) {
			return err
		}
		ok, limitErr := c.Limiter("limit", stock, time.Hour).Allow(ctx)
		if ok {
			admitted.Add(1)
		}
		_, countErr := c.Counter("count", client.Forever).Add(ctx, 1)
		return errors.Join(limitErr, countErr)
	}
	var wg sync.WaitGroup
	for range shops {
		c := connect(true)
		wg.Go(func() {
			for range rounds {
				if err := shop(c); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	count, err := c.Counter("count", client.Forever).Value(ctx)
	check(t, err)
	have := [...]int64{sold.Load(), admitted.Load(), underLock.Load(), count}
	if want := [...]int64{stock, stock, shops * rounds, shops * rounds}; have != want {
		t.Errorf("sold, admitted, locked and counted are %v, want %v", have, want)
	}
}
