package tests

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

// A recipeUse uses a recipe once. Its calls are numbered from 1. It gives an error
// if the result shows that an earlier call was lost, or has counted twice.
type recipeUse func(ctx context.Context, call int) error

func recipeWant[T comparable](got, want T, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return err
}

// recipeLeaseUse takes and releases a lease. One that was left behind would block the next call.
func recipeLeaseUse(acquire func(context.Context) (*client.Lease, error)) recipeUse {
	var last uint64
	return func(ctx context.Context, _ int) error {
		lease, err := acquire(ctx)
		if err != nil {
			return err
		}
		if lease.Fence() <= last {
			return fmt.Errorf("the fence %d came after %d", lease.Fence(), last)
		}
		last = lease.Fence()
		return lease.Unlock(ctx)
	}
}

// recipeUses has a use of each recipe in the first table of docs/recipes.md.
func recipeUses(t *testing.T, c *client.Client) map[string]recipeUse {
	const plenty, long = 1_000_000, time.Hour
	stock, held, queue := c.Stock("stock"), c.Stock("held"), c.Queue("queue", 1, long)
	commandMust(t, errors.Join(stock.Create(t.Context(), plenty), held.Create(t.Context(), plenty)))
	lent := c.Pool("lent", []string{"only"}, long)
	return map[string]recipeUse{
		"Mutex":      recipeLeaseUse(c.Mutex("mutex", long).Lock),
		"MultiMutex": recipeLeaseUse(c.MultiMutex([]string{"left", "right"}, long).Lock),
		"RWMutex":    recipeLeaseUse(c.RWMutex("rw", long).Lock),
		"Semaphore":  recipeLeaseUse(c.Semaphore("permits", 1, long).Acquire),
		"Pool.Borrow": recipeLeaseUse(func(ctx context.Context) (*client.Lease, error) {
			_, lease, err := lent.Borrow(ctx)
			return lease, err
		}),
		"Pool.Give": func(ctx context.Context, call int) error {
			thing, err := c.Pool(fmt.Sprint("given", call), []string{"only"}, long).Give(ctx, "ann")
			return recipeWant(thing, "only", err)
		},
		"UpdateJSON": func(ctx context.Context, call int) error {
			n, err := client.UpdateJSON(ctx, c, "updated", long, func(n *int) error { *n++; return nil })
			return recipeWant(n, call, err)
		},
		"Counter": func(ctx context.Context, call int) error {
			n, err := c.Counter("counter", long).Add(ctx, 1)
			return recipeWant(int(n), call, err)
		},
		"Claim": func(ctx context.Context, call int) error {
			_, err := c.Claim(ctx, "seat", strconv.Itoa(call), long)
			return errors.Join(err, c.Unclaim(ctx, "seat", strconv.Itoa(call)))
		},
		"Transition and Watch": func(ctx context.Context, call int) error {
			name := fmt.Sprint("state", call)
			for item, err := range c.Watch(ctx, name) {
				if errors.Is(err, client.ErrUnavailable) {
					continue
				}
				if err != nil || item.Found() {
					return recipeWant(string(item.Value), "paid", err)
				}
				if err := c.Transition(ctx, name, "", "paid", long); err != nil {
					return err
				}
			}
			return errors.New("the watch has ended")
		},
		"Stock": func(ctx context.Context, call int) error {
			left, err := stock.Take(ctx, 1)
			return recipeWant(int(left), plenty-call, err)
		},
		"Stock.Hold": func(ctx context.Context, call int) error {
			hold, err := held.Hold(ctx, "order", 1, long)
			if err != nil {
				return err
			}
			confirmErr := hold.Confirm(ctx)
			left, err := held.Left(ctx)
			return recipeWant(int(left), plenty-call, errors.Join(confirmErr, err))
		},
		"Queue": func(ctx context.Context, call int) error {
			if err := queue.Put(ctx, []byte(strconv.Itoa(call))); err != nil {
				return err
			}
			message, err := queue.TryTake(ctx)
			if err != nil {
				return err
			}
			return recipeWant(string(message.Body), strconv.Itoa(call), message.Ack(ctx))
		},
		"TokenBucket": func(ctx context.Context, call int) error {
			admitted, err := c.TokenBucket(fmt.Sprint("bucket", call), 0.001, 1).Allow(ctx)
			return recipeWant(admitted, true, err)
		},
		"Limiter": func(ctx context.Context, call int) error {
			admitted, err := c.Limiter(fmt.Sprint("limiter", call), 1, long).Allow(ctx)
			return recipeWant(admitted, true, err)
		},
	}
}

func TestEveryGoRecipeWithEachNodeKilled(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	uses := recipeUses(t, r.client())
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	calls := make(map[string]*atomic.Int64)
	for name, use := range uses {
		done := new(atomic.Int64)
		calls[name] = done
		running.Go(func() {
			for call := 1; ctx.Err() == nil; call++ {
				if err := use(ctx, call); err != nil && ctx.Err() == nil {
					t.Errorf("call %d of %s: %v", call, name, err)
					return
				}
				done.Add(1)
				time.Sleep(time.Millisecond) // to leave some CPU to other tests
			}
		})
	}
	awaitProgress := func() {
		goals := make(map[string]int64)
		for name, done := range calls {
			goals[name] = done.Load() + 2
		}
		for name, done := range calls {
			testbed.Eventually(t, name+" to go on", func() bool { return done.Load() >= goals[name] || t.Failed() })
		}
	}
	for _, node := range r.nodes {
		awaitProgress()
		node.Kill()
		awaitProgress()
		r.start(node, 0)
		r.waitServing(node)
	}
}
