package bench

import (
	"context"
	"sync"
	"time"
)

// A turn is one operation of an actor, however many requests that takes.
type turn func(ctx context.Context, actor int) (Counts, error)

// act plays a round with a goroutine for each connection, for work that an event
// loop cannot do because it blocks. A turn that is under way when the round ends
// gets the grace to finish, since one that is cut short leaves the counts in doubt.
func (r *round) act(ctx context.Context, grace time.Duration, take turn) (*Report, error) {
	m := newMeter(r.Conns)
	r.meters = []*meter{m}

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
		if wait := plan.due - r.now(); wait > 0 {
			sleep(running, wait)
		}
		due := plan.due
		plan.advance(1)
		return due
	}
	writeOff := sync.OnceFunc(func() {
		mu.Lock()
		defer mu.Unlock()
		if r.Rate > 0 {
			plan.writeOff(m, r.now())
		}
	})

	return r.run(ctx, r.Conns, func(running context.Context, actor int) error {
		defer writeOff()
		turnCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		context.AfterFunc(running, func() {
			sleep(turnCtx, grace)
			cancel()
		})
		for due := nextDue(running); running.Err() == nil; due = nextDue(running) {
			counts, err := take(turnCtx, actor)
			if err != nil {
				return err
			}
			m.record(actor, counts, r.now()-due)
		}
		return nil
	})
}
