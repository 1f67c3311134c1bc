package client

import (
	"context"
	"fmt"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/store"
)

// GetMulti reads several keys, with one round trip to all their servers at once.
// Absent keys are not in the result. If some keys cannot be read, the result has
// the others, and the error is a [*BatchError].
func (c *Client) GetMulti(ctx context.Context, keys []string) (_ map[string]Item, err error) {
	defer c.trace(&ctx, "get multi", firstOf(keys)).end(&err)
	calls, err := c.doBatch(ctx, keys, func(int) store.Op { return store.Op{Kind: store.Get} })
	items := make(map[string]Item, len(calls))
	for i := range calls {
		if calls[i].Err == nil {
			items[keys[i]] = itemOf(keys[i], &calls[i].Result)
		}
	}
	if err != nil {
		return items, err
	}
	return items, batchError(keys, calls, ErrCacheMiss)
}

// SetMulti stores several items with one TTL. See [Client.Write].
func (c *Client) SetMulti(ctx context.Context, items []Item, ttl time.Duration) error {
	var b Batch
	for _, item := range items {
		b.Set(item, ttl)
	}
	return c.Write(ctx, &b)
}

// DeleteMulti removes several keys. An absent key is no error. See [Client.Write].
func (c *Client) DeleteMulti(ctx context.Context, keys []string) (err error) {
	defer c.trace(&ctx, "delete multi", firstOf(keys)).end(&err)
	calls, err := c.doBatch(ctx, keys, func(int) store.Op { return store.Op{Kind: store.Delete} })
	if err != nil {
		return err
	}
	return batchError(keys, calls, ErrCacheMiss)
}

// A Batch collects writes for [Client.Write]. Its methods are like those of
// [Client]. The zero value is an empty batch. It is for one goroutine at a time.
type Batch struct {
	keys []string
	ops  []store.Op
	err  error // the first wrong argument
}

// Set adds a [Client.Set].
func (b *Batch) Set(item Item, ttl time.Duration) {
	b.add(item.Key, storeOp(store.Set, item, ttl), checkTTL(ttl))
}

// Add adds a [Client.Add].
func (b *Batch) Add(item Item, ttl time.Duration) {
	b.add(item.Key, storeOp(store.Add, item, ttl), checkTTL(ttl))
}

// Replace adds a [Client.Replace].
func (b *Batch) Replace(item Item, ttl time.Duration) {
	b.add(item.Key, storeOp(store.Replace, item, ttl), checkTTL(ttl))
}

// CompareAndSwap adds a [Client.CompareAndSwap].
func (b *Batch) CompareAndSwap(item Item, ttl time.Duration) {
	b.add(item.Key, swapOp(item, ttl), checkSwap(item, ttl))
}

// Touch adds a [Client.Touch].
func (b *Batch) Touch(key string, ttl time.Duration) {
	b.add(key, store.Op{Kind: store.Get, Mode: store.SetTTL | store.NoValue, TTL: wireTTL(ttl)}, checkTTL(ttl))
}

// Delete adds a [Client.Delete].
func (b *Batch) Delete(key string) { b.add(key, store.Op{Kind: store.Delete}, nil) }

func (b *Batch) add(key string, op store.Op, err error) {
	if err != nil && b.err == nil {
		b.err = fmt.Errorf("key %q: %w", key, err)
	}
	b.keys = append(b.keys, key)
	b.ops = append(b.ops, op)
}

// Write sends a batch to all its servers at once. On memcas that takes one round
// trip. A batch is not a transaction: each write succeeds or fails by itself, and
// if any fails, the error is a [*BatchError]. After [ErrInvalid] none was sent.
// Writes to the same key take effect in the order in which they were added.
func (c *Client) Write(ctx context.Context, b *Batch) (err error) {
	defer c.trace(&ctx, "write batch", firstOf(b.keys)).end(&err)
	if b.err != nil {
		return b.err
	}
	calls, err := c.doBatch(ctx, b.keys, func(i int) store.Op { return b.ops[i] })
	if err != nil {
		return err
	}
	return batchError(b.keys, calls, nil)
}

// A BatchError says which parts of a batch failed. [errors.Is] looks at all of them.
type BatchError struct {
	// Errors has an entry for each key or write, in order. It is nil for a success.
	Errors []error
}

// Error counts the failures, and describes the first.
func (e *BatchError) Error() string {
	failures := e.Unwrap()
	return fmt.Sprintf("%d of %d failed, the first with: %v", len(failures), len(e.Errors), firstOf(failures))
}

// Unwrap returns the errors that are not nil.
func (e *BatchError) Unwrap() []error {
	var failures []error
	for _, err := range e.Errors {
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}

// batchError collects the calls' errors, other than the expected one.
func batchError(keys []string, calls []conn.Call, expected error) error {
	var all []error
	for i := range calls {
		if err := calls[i].Err; err != nil && err != expected { //nolint:errorlint // an answer is not wrapped yet
			if all == nil {
				all = make([]error, len(calls))
			}
			all[i] = &callError{"key", keys[i], err}
		}
	}
	if all == nil {
		return nil
	}
	return &BatchError{all}
}

// doBatch runs an operation on each key. It returns an error only for a wrong key.
func (c *core) doBatch(ctx context.Context, keys []string, opAt func(i int) store.Op) ([]conn.Call, error) {
	size := 0
	for _, key := range keys {
		if err := c.checkSendable(key); err != nil {
			return nil, fmt.Errorf("key %q: %w", key, err)
		}
		size += len(key)
	}
	calls, text := make([]conn.Call, len(keys)), make([]byte, 0, size)
	for i, key := range keys {
		text = append(text, key...)
		calls[i].Op = opAt(i)
		calls[i].Op.Key = text[len(text)-len(key):]
	}
	c.router.DoBatch(ctx, calls, requestOf(ctx))
	return calls, nil
}

// readAll is read for several keys. The items are in the order of the keys.
func (c *core) readAll(ctx context.Context, keys []string) ([]Item, error) {
	calls, err := c.doBatch(ctx, keys, func(int) store.Op { return store.Op{Kind: store.Get} })
	items := make([]Item, len(calls))
	for i := range calls {
		if err := calls[i].Err; err != nil && err != ErrCacheMiss { //nolint:errorlint // an answer is not wrapped yet
			return nil, err
		}
		items[i] = itemOf(keys[i], &calls[i].Result)
	}
	return items, err
}

func firstOf[T any](list []T) (first T) {
	if len(list) > 0 {
		return list[0]
	}
	return first
}
