package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
)

// LoadOptions say how long [Client.GetOrLoad] keeps a value.
type LoadOptions struct {
	// TTL is how long a loaded value is fresh.
	TTL time.Duration

	// Stale is how long after that the value is still returned, while one caller
	// loads a new one in the background. The server tells a value's age in whole
	// seconds. Stale does not work with [Options.Classic].
	Stale time.Duration
}

const (
	// loadLease is how long the others wait for a process that died while it loaded.
	loadLease = 4 * time.Second

	// shortestRefresh is the least time that a load in the background is given.
	shortestRefresh = time.Minute
)

// GetOrLoad returns a key's value. If the key is absent, one caller among all
// processes calls load and stores the result, and the others wait for it.
//
// An error from load is returned and not stored, and then the next process tries.
// If the server is away or cannot store the value, each process loads for itself.
// A load in the background reports its error only to the [Hook].
func (c *Client) GetOrLoad(ctx context.Context, key string, opts LoadOptions,
	load func(context.Context) ([]byte, error),
) (_ []byte, err error) {
	defer c.trace(&ctx, "get or load", key).end(&err)
	if err := checkTTL(opts.TTL); err != nil {
		return nil, err
	}
	if opts.Stale < 0 {
		return nil, invalid("Stale %v is negative", opts.Stale)
	}
	l := loader{c.core, key, opts, load}
	item, fresh, err := l.read(ctx)
	switch {
	case err != nil && !c.isRetryable(ctx, err):
		return nil, err
	case !item.Found():
		return l.loadShared(ctx, err == nil)
	case !fresh:
		l.refreshInBackground(ctx)
	}
	return item.Value, nil
}

// A loader is the arguments of GetOrLoad.
type loader struct {
	c   *core
	key string
	LoadOptions
	load func(context.Context) ([]byte, error)
}

// lifetime is the TTL that a value is stored with.
func (l loader) lifetime() time.Duration {
	if l.TTL > longestPeriod || l.Stale == 0 {
		return l.TTL
	}
	return l.TTL + l.staleTime() + time.Second // the server rounds the TTL that it reports
}

func (l loader) staleTime() time.Duration {
	return (min(l.Stale, longestPeriod) + time.Second - 1).Truncate(time.Second)
}

func (l loader) read(ctx context.Context) (item Item, fresh bool, err error) {
	if l.Stale == 0 {
		item, err = l.c.read(ctx, l.key)
		return item, item.Found(), err
	}
	d, err := l.c.inspect(ctx, l.key, 0)
	if errors.Is(err, ErrCacheMiss) {
		return d.Item, false, nil
	}
	return d.Item, d.TTL > l.staleTime(), err
}

func (l loader) lockKey() string { return derivedKey(l.key, ":memcas:load:", "") }

// loadShared loads once for all goroutines of this process that want the key.
func (l loader) loadShared(ctx context.Context, serverIsUp bool) ([]byte, error) {
	for {
		outcomes := l.c.loads.DoChan(l.key, func() (any, error) {
			var o loadOutcome
			if serverIsUp {
				o.value, o.err = l.loadLocked(ctx, true)
			} else {
				o.value, o.err = l.callLoad(ctx)
			}
			o.cancelled = o.err != nil && ctx.Err() != nil
			return &o, nil
		})
		select {
		case <-ctx.Done():
			return nil, errs.OfContext(ctx)
		case result := <-outcomes:
			o := result.Val.(*loadOutcome)
			if !o.cancelled { // else it ran under the context of a caller that has left
				return bytes.Clone(o.value), o.err
			}
		}
	}
}

type loadOutcome struct {
	value     []byte
	err       error
	cancelled bool
}

func (l loader) refreshInBackground(ctx context.Context) {
	// A singleflight.Group would keep a channel for each call, until the load has ended.
	if _, running := l.c.refreshes.LoadOrStore(l.key, nil); running {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(l.staleTime(), shortestRefresh))
	go func() {
		defer cancel()
		defer l.c.refreshes.Delete(l.key)
		defer context.AfterFunc(l.c.life, cancel)()
		_, _ = l.loadLocked(ctx, false) // the hook sees an error of the load
	}()
}

// loadLocked loads and stores the value under a lock, unless another process has
// done so by then. Without wait, it gives ErrLocked if another is at it.
func (l loader) loadLocked(ctx context.Context, wait bool) ([]byte, error) {
	lease, err := l.c.lockKey(ctx, l.lockKey(), loadLease, wait)
	switch {
	case err == nil:
		defer lease.drop()
	case errors.Is(err, ErrLocked) || l.c.life.Ended(ctx) != nil:
		return nil, err
	}
	item, fresh, _ := l.read(ctx) // after a failure the key counts as absent
	if fresh || item.Found() && wait {
		return item.Value, nil
	}
	item.Value, err = l.callLoad(ctx)
	if err != nil {
		return nil, err
	}
	// This spares a value that was written meanwhile. Failing it costs only another load.
	_, _ = l.c.swap(ctx, item, l.lifetime())
	return item.Value, nil
}

// callLoad calls the user's function. It runs on a goroutine of ours, where a panic
// would end the program, so that becomes an error.
func (l loader) callLoad(ctx context.Context) (_ []byte, err error) {
	defer l.c.trace(&ctx, "load", l.key).end(&err)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return l.load(ctx)
}
