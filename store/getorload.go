package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// LoadOptions say how long [Store.GetOrLoad] keeps a value.
type LoadOptions struct {
	// TTL is how long a loaded value is fresh. Zero means for ever.
	TTL time.Duration

	// Stale is how long after that the value is still returned, while a new one is
	// loaded in the background.
	Stale time.Duration
}

// minRefreshTime is the least time that a load in the background is given.
const minRefreshTime = time.Minute

// loads are the calls of load functions that are under way, by key.
type loads struct {
	misses    singleflight.Group
	refreshes sync.Map
}

// GetOrLoad returns a key's value. If the key is absent, one caller's load runs and
// its result is stored, while the other callers wait for it. If that caller's ctx
// ends first, another caller's load takes over.
//
// An error or a panic in load is returned to all who wait, and is not stored. A
// loaded value is returned even if it cannot be stored. It never replaces a value
// that was written while load ran. A load in the background only logs its error.
func (s *Store) GetOrLoad(ctx context.Context, key string, opts LoadOptions,
	load func(context.Context) ([]byte, error),
) ([]byte, error) {
	if opts.TTL < 0 || opts.Stale < 0 {
		return nil, fmt.Errorf("store: key %q: %w: TTL %v or Stale %v is negative", key, ErrBadOption, opts.TTL, opts.Stale)
	}
	call := loadCall{s, key, opts, load}
	item, err := s.Get(key)
	switch {
	case errors.Is(err, ErrNotFound):
		return call.loadShared(ctx)
	case err == nil && !call.isFresh(&item):
		call.refreshInBackground(ctx)
	}
	return item.Value, err
}

// A loadCall is the arguments of GetOrLoad.
type loadCall struct {
	store *Store
	key   string
	LoadOptions
	load func(context.Context) ([]byte, error)
}

func (c loadCall) isFresh(item *Item) bool {
	return item.State&Stale == 0 && (item.TTL == 0 || item.TTL > c.Stale)
}

// lifetime is the TTL with which a value is stored.
func (c loadCall) lifetime() time.Duration {
	if c.TTL == 0 {
		return 0
	}
	return c.TTL + min(c.Stale, math.MaxInt64-c.TTL)
}

// errCallerLeft is the outcome of a shared load that failed after its caller's context ended.
var errCallerLeft = errors.New("the caller has left")

func (c loadCall) loadShared(ctx context.Context) ([]byte, error) {
	for ctx.Err() == nil {
		outcome := c.store.loads.misses.DoChan(c.key, func() (any, error) {
			value, err := c.loadAndStore(ctx)
			if err != nil && ctx.Err() != nil {
				err = errCallerLeft
			}
			return value, err
		})
		select {
		case <-ctx.Done():
		case result := <-outcome:
			if !errors.Is(result.Err, errCallerLeft) {
				value, _ := result.Val.([]byte)
				return bytes.Clone(value), result.Err
			}
		}
	}
	return nil, context.Cause(ctx)
}

func (c loadCall) refreshInBackground(ctx context.Context) {
	s := c.store
	if _, running := s.loads.refreshes.LoadOrStore(c.key, nil); running {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(c.Stale, minRefreshTime))
	go func() {
		defer cancel()
		defer s.loads.refreshes.Delete(c.key)
		defer context.AfterFunc(s.life, cancel)()
		_, err := c.loadAndStore(ctx)
		if err != nil && s.life.Err() == nil {
			s.logger.Warn("a stale value could not be loaded again", "key", c.key, "error", err)
		}
	}()
}

// loadAndStore loads the value, unless an earlier load has just stored it. It runs
// on a goroutine of the store's, where a panic would end the program.
func (c loadCall) loadAndStore(ctx context.Context) (value []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("store: key %q: panic in load: %v\n%s", c.key, cause, debug.Stack())
		}
	}()
	old, err := c.store.Get(c.key)
	found := err == nil
	if found && c.isFresh(&old) {
		return old.Value, nil
	}
	value, err = c.load(ctx)
	if err != nil {
		return nil, err
	}
	// If storing fails, that costs only another load.
	if found {
		_, _ = c.store.CompareAndSwap(c.key, old.Token, value, c.lifetime())
	} else {
		_, _ = c.store.Add(c.key, value, c.lifetime())
	}
	return value, nil
}
