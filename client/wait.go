package client

import (
	"context"
	"errors"
	"sync"
	"time"
)

// repeatIfUnknown repeats a write a few times if its outcome is unknown. The write must
// be safe to repeat. This is for servers that do not take request ids. Once an
// outcome has been unknown, no later failure hides that.
func (c *core) repeatIfUnknown(ctx context.Context, write func() error) error {
	const attempts = 3
	err := write()
	for i := 1; i < attempts && errors.Is(err, ErrOutcomeUnknown) && c.life.Ended(ctx) == nil; i++ {
		if write() == nil {
			return nil
		}
	}
	return err
}

// cleanupContext returns a context for cleaning up after a call. It ends with the call's
// own context or after the time most, but never before the time least has passed.
func (c *core) cleanupContext(ctx context.Context, least, most time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		most = min(most, time.Until(deadline))
	}
	earliestEnd := time.Now().Add(least)
	cleanup, cancel := context.WithTimeout(withMode(context.WithoutCancel(ctx), urgent), max(least, most))
	stop := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) { // else cleanup has its own deadline
			_ = c.life.Sleep(cleanup, time.Until(earliestEnd))
			cancel()
		}
	})
	return cleanup, func() {
		stop()
		cancel()
	}
}

// turns lines up the goroutines of one process that want the same thing, so
// that the server sees only the first few of them.
type turns struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	turn  chan struct{}
	users int // guarded by turns.mu
}

// takeTurn waits until fewer than atOnce goroutines of the named line are ahead of
// the caller. Without wait, it gives ErrLocked if anyone is in the line.
func (c *core) takeTurn(ctx context.Context, name string, atOnce int, wait bool) (done func(), err error) {
	t := &c.turns
	t.mu.Lock()
	l := t.lines[name]
	if l == nil {
		if t.lines == nil {
			t.lines = make(map[string]*line)
		}
		l = &line{turn: make(chan struct{}, atOnce)}
		t.lines[name] = l
	} else if !wait {
		t.mu.Unlock()
		return nil, ErrLocked
	}
	l.users++
	alone := l.users == 1
	if alone {
		l.turn <- struct{}{}
	}
	t.mu.Unlock()

	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.users--
		if l.users == 0 {
			delete(t.lines, name)
		}
	}
	if !alone {
		if err := c.life.Acquire(ctx, l.turn); err != nil {
			leave()
			return nil, err
		}
	}
	return func() {
		<-l.turn
		leave()
	}, nil
}
