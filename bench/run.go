package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/memcas/memcas/bench/internal/driver"
)

// A workload owns some keys on the target and plays rounds on them.
type workload interface {
	prepare(context.Context) error
	play(context.Context, *round) (*driver.Result, error)

	// verify compares what the servers hold with what they confirmed in all rounds.
	verify(context.Context) error

	// cleanUp deletes the keys, however far the rest got.
	cleanUp(context.Context) error
}

func newWorkload(t *Target, l *Load) workload {
	switch l.Workload {
	case Cache, Connect, Client, Gomemcache:
		return newCacheData(t, l)
	case Incr, CAS:
		return &counters{dataset: newDataset(t, l)}
	case Purchase, Queue:
		return newTransactions(t, l)
	}
	return newContention(t, l)
}

// Run plays a load. If the final counts are wrong, it returns the report as well
// as the error.
func Run(ctx context.Context, t Target, l Load) (report *Report, err error) {
	err = withWorkload(ctx, &t, &l, func(w workload) error {
		result, err := w.play(ctx, &round{Load: &l})
		if err == nil {
			report = newReport(&l, result)
		}
		return err
	})
	return report, err
}

// Sweep finds the top rate in a closed loop, unless the load has a Rate, and then
// plays the load at that many even steps up to it. It returns a report for each step.
func Sweep(ctx context.Context, t Target, l Load, steps int) (reports Curve, err error) {
	if steps < 1 {
		return nil, fmt.Errorf("--steps %d: want at least 1", steps)
	}
	if l.Workload == Queue {
		return nil, errQueueRate
	}
	err = withWorkload(ctx, &t, &l, func(w workload) error {
		top := l.Rate
		if top == 0 {
			result, err := w.play(ctx, &round{Load: &l})
			if err != nil {
				return err
			}
			top = result.Throughput
		}
		for step := 1; step <= steps; step++ {
			l.Rate = max(top*float64(step)/float64(steps), 1)
			result, err := w.play(ctx, &round{Load: &l, number: uint64(step)})
			if err != nil {
				return err
			}
			reports = append(reports, newReport(&l, result))
		}
		return nil
	})
	return reports, err
}

// withWorkload checks the settings, prepares the workload and calls play. Then it
// verifies the totals and cleans up.
func withWorkload(ctx context.Context, t *Target, l *Load, play func(workload) error) error {
	err := cmp.Or(t.check(), l.check(), require(l.Conns >= len(t.Addrs) || l.Workload.contended(),
		"--conns %d: want at least one for each of the %d servers", l.Conns, len(t.Addrs)))
	if err != nil {
		return err
	}
	w := newWorkload(t, l)
	err = w.prepare(ctx)
	if err == nil {
		err = play(w)
	}
	if err == nil {
		err = w.verify(ctx)
	}
	return errors.Join(err, cleanUpAfter(ctx, l, w.cleanUp))
}

// cleanUpAfter cleans up even if the run was cancelled, and says what is left if it cannot.
func cleanUpAfter(ctx context.Context, l *Load, cleanUp func(context.Context) error) error {
	if err := cleanUp(context.WithoutCancel(ctx)); err != nil {
		return fmt.Errorf("keys that start with %q may be left: %w", l.fullPrefix(), err)
	}
	return nil
}
