package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	firstPause   = 200 * time.Microsecond
	longestPause = 100 * time.Millisecond
)

// A backoff gives random pauses below a bound that doubles each time.
type backoff struct{ bound time.Duration }

func (b *backoff) next() time.Duration {
	b.bound = min(max(2*b.bound, firstPause), longestPause)
	return rand.N(b.bound)
}

// ended returns the reason, if there is one, why a call must stop.
func (c *core) ended(ctx context.Context) error {
	if c.life.Err() != nil {
		return ErrClosed
	}
	return contextError(ctx)
}

// contextError is ctx.Err together with its cause. Unless a lease has ended, the
// cause is only text: it may be the error of another call, as in an errgroup, and
// must not pass for the answer to this one.
func contextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, err):
		return err
	case slices.Contains([]error{ErrLeaseLost, ErrReleased, ErrClosed}, cause):
		return fmt.Errorf("%w: %w", err, cause)
	default:
		return fmt.Errorf("%w: %s", err, cause.Error())
	}
}

func (c *core) sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	case <-c.life.Done():
	}
	return c.ended(ctx)
}

// enter takes one of slots, first come first served.
func (c *core) enter(ctx context.Context, slots chan<- struct{}) error {
	select {
	case slots <- struct{}{}:
		return nil
	default:
	}
	select {
	case slots <- struct{}{}:
		return nil
	case <-ctx.Done():
	case <-c.life.Done():
	}
	return c.ended(ctx)
}

// persist repeats a step that is safe to repeat while its outcome is unknown,
// a few times. Once an outcome has been unknown, no later failure hides that.
func (c *core) persist(ctx context.Context, step func() error) error {
	const attempts = 3
	err := step()
	for i := 1; i < attempts && errors.Is(err, ErrOutcomeUnknown) && c.ended(ctx) == nil; i++ {
		if again := step(); again == nil || errors.Is(again, ErrSoldOut) {
			return again
		}
	}
	return err
}

// detach returns a context for cleaning up after a call, which works even if
// the call's own has ended.
func (c *core) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := c.opts.Timeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, max(time.Until(deadline), patience))
	} else if ctx.Err() != nil {
		limit = min(limit, 3*patience)
	}
	return context.WithTimeout(context.WithValue(context.WithoutCancel(ctx), leaseTraffic{}, true), limit)
}

// turns lines up the goroutines of one process that want the same thing, so
// that the server sees only the first of them.
type turns struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	turn  chan struct{}
	users int // guarded by turns.mu
}

// takeTurn waits for the turn at name, or without wait gives ErrLocked if it is taken.
func (c *core) takeTurn(ctx context.Context, name string, wait bool) (done func(), err error) {
	t := &c.turns
	t.mu.Lock()
	l := t.lines[name]
	if l == nil {
		if t.lines == nil {
			t.lines = make(map[string]*line)
		}
		l = &line{turn: make(chan struct{}, 1)}
		t.lines[name] = l
	} else if !wait {
		t.mu.Unlock()
		return nil, ErrLocked
	}
	l.users++
	first := l.users == 1
	if first {
		l.turn <- struct{}{}
	}
	t.mu.Unlock()

	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(t.lines, name)
		}
	}
	if !first {
		if err := c.enter(ctx, l.turn); err != nil {
			leave()
			return nil, err
		}
	}
	return func() {
		<-l.turn
		leave()
	}, nil
}
