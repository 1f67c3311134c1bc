package driver

import (
	"context"
	"sync"
	"time"
)

// An Operation does one operation for a worker, however many requests that takes.
type Operation func(ctx context.Context, worker int) (Counts, error)

// RunGoroutines has n goroutines repeat an operation, and measures them. It is for
// work that blocks, which an event loop cannot do. An operation that is under way
// when the round ends gets r.Timeout to finish, because one that is cut short
// would leave the totals in doubt.
func (r *Round) RunGoroutines(ctx context.Context, n int, operation Operation) (*Result, error) {
	m := r.newMeter(n)

	var mu sync.Mutex // guards plan
	var plan schedule
	if r.Rate > 0 {
		plan.interval = float64(time.Second) / r.Rate
	}
	nextDue := func(running context.Context) time.Duration {
		if r.Rate == 0 {
			return r.now()
		}
		mu.Lock()
		defer mu.Unlock()
		due := plan.due
		if due > r.now() {
			Sleep(running, due-r.now())
		}
		plan.advance(1)
		return due
	}
	recordUnsent := sync.OnceFunc(func() {
		mu.Lock()
		defer mu.Unlock()
		plan.recordUnsent(m, r.now())
	})

	return r.Run(ctx, n, func(running context.Context, worker int) error {
		defer recordUnsent()
		operationCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		context.AfterFunc(running, func() {
			Sleep(operationCtx, r.Timeout)
			cancel()
		})
		for {
			due := nextDue(running)
			if running.Err() != nil {
				return nil
			}
			counts, err := operation(operationCtx, worker)
			if err != nil {
				return err
			}
			m.record(worker, counts, r.now()-due)
		}
	})
}
