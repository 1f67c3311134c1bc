package tests

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
)

// No call may fail, and none may count twice, while the leader is killed and then paused.
func TestGoClientCountsEachWriteOnceThroughFailovers(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c := r.client()
	const tickets = 1 << 30
	stock, orders := c.Stock("tickets"), c.Queue("orders", 100, 2*time.Second)
	check(t, stock.Create(ctx, tickets))

	var sold, counted atomic.Uint64
	var stopped atomic.Bool
	var callers errgroup.Group
	repeat := func(call func() error) {
		callers.Go(func() (err error) {
			for err == nil && !stopped.Load() {
				err = call()
			}
			return err
		})
	}
	for range 4 {
		repeat(func() error {
			_, err := c.TxnWait(ctx, stock.TakeStep(1), orders.PutStep(nil))
			sold.Add(1)
			return err
		})
		repeat(func() error {
			_, err := c.Counter("count", client.Forever).Add(ctx, 1)
			counted.Add(1)
			return err
		})
	}
	go func() { // the worker; a message whose acknowledgement fails comes again
		for order, err := orders.Take(ctx); err == nil; order, err = orders.Take(ctx) {
			_, _ = c.Txn(ctx, order.AckStep(), client.IncrStep("shipped", 1).WithInitial(0, client.Forever))
		}
	}()

	for _, name := range []string{"kill the leader", "pause the leader"} {
		time.Sleep(200 * time.Millisecond)
		leader, followers := r.roles()
		i := slices.IndexFunc(clusterFaults, func(f clusterFault) bool { return f.name == name })
		clusterFaults[i].run(r, leader, followers)
		r.waitHealthy()
	}
	stopped.Store(true)
	check(t, callers.Wait())
	_, err := c.TxnWait(ctx, client.EqualsStep("orders", []byte("0")))
	check(t, err)

	left, err := stock.Left(ctx)
	check(t, err)
	shipped, err := c.Stock("shipped").Left(ctx)
	check(t, err)
	count, err := c.Counter("count", client.Forever).Value(ctx)
	check(t, err)
	have := [...]uint64{tickets - left, shipped, uint64(count)}
	if want := [...]uint64{sold.Load(), sold.Load(), counted.Load()}; have != want {
		t.Errorf("taken, shipped and counted are %v, want %v", have, want)
	}
}
