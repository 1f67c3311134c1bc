package client

import (
	"bytes"
	"context"
	"time"

	"github.com/memcas/memcas/store"
)

// An Item is a key and what it holds.
type Item struct {
	Key   string
	Value []byte
	Flags uint32 // opaque to the server
	Token uint64 // changes with each write; 0 if the key is absent
}

// Found reports whether the key was present when the item was read.
func (it Item) Found() bool { return it.Token != 0 }

// same reports whether two reads saw the same write. It compares the values too, since
// tokens start again when memcached does.
func (it Item) same(other Item) bool {
	return it.Token == other.Token && bytes.Equal(it.Value, other.Value)
}

// Get reads a key, or gives [ErrCacheMiss].
func (c *Client) Get(ctx context.Context, key string) (_ Item, err error) {
	defer c.trace(&ctx, "get", key).end(&err)
	r, err := c.send(ctx, key, &store.Op{Kind: store.Get}, requestOf(ctx))
	return itemOf(key, &r), err
}

// Set stores an item, whatever the key held. It ignores the item's token.
func (c *Client) Set(ctx context.Context, item Item, ttl time.Duration) (err error) {
	defer c.trace(&ctx, "set", item.Key).end(&err)
	if err := checkTTL(ttl); err != nil {
		return err
	}
	op := storeOp(store.Set, item, ttl)
	_, err = c.send(ctx, item.Key, &op, requestOf(ctx))
	return err
}

// Replace stores an item, or gives [ErrNotStored] if the key is absent. It ignores
// the item's token.
func (c *Client) Replace(ctx context.Context, item Item, ttl time.Duration) (err error) {
	defer c.trace(&ctx, "replace", item.Key).end(&err)
	if err := checkTTL(ttl); err != nil {
		return err
	}
	_, err = c.do(ctx, item.Key, storeOp(store.Replace, item, ttl))
	return err
}

// Append adds data at the end of a value, or gives [ErrNotStored] if the key is
// absent. The item keeps its flags and its TTL.
func (c *Client) Append(ctx context.Context, key string, data []byte) (err error) {
	defer c.trace(&ctx, "append", key).end(&err)
	_, err = c.do(ctx, key, store.Op{Kind: store.Append, Value: data})
	return err
}

// Prepend is like Append, but adds data at the start.
func (c *Client) Prepend(ctx context.Context, key string, data []byte) (err error) {
	defer c.trace(&ctx, "prepend", key).end(&err)
	_, err = c.do(ctx, key, store.Op{Kind: store.Prepend, Value: data})
	return err
}

// Touch gives a key a new TTL, or gives [ErrCacheMiss].
func (c *Client) Touch(ctx context.Context, key string, ttl time.Duration) (err error) {
	defer c.trace(&ctx, "touch", key).end(&err)
	_, err = c.touch(ctx, key, ttl, store.NoValue)
	return err
}

// GetAndTouch reads a key and gives it a new TTL, or gives [ErrCacheMiss].
func (c *Client) GetAndTouch(ctx context.Context, key string, ttl time.Duration) (_ Item, err error) {
	defer c.trace(&ctx, "get and touch", key).end(&err)
	return c.touch(ctx, key, ttl, 0)
}

func (c *core) touch(ctx context.Context, key string, ttl time.Duration, mode store.Mode) (Item, error) {
	if err := checkTTL(ttl); err != nil {
		return Item{Key: key}, err
	}
	r, err := c.do(ctx, key, store.Op{Kind: store.Get, Mode: store.SetTTL | mode, TTL: wireTTL(ttl)})
	return itemOf(key, &r), err
}

// Add stores an item, or gives [ErrNotStored] if the key is present. It ignores
// the item's token.
func (c *Client) Add(ctx context.Context, item Item, ttl time.Duration) (err error) {
	defer c.trace(&ctx, "add", item.Key).end(&err)
	if err := checkTTL(ttl); err != nil {
		return err
	}
	item.Token = 0
	_, err = c.swap(ctx, item, ttl)
	return err
}

// CompareAndSwap stores an item if the key still has the item's token. If not,
// it gives [ErrCASConflict], or [ErrCacheMiss] if the key is gone.
func (c *Client) CompareAndSwap(ctx context.Context, item Item, ttl time.Duration) (err error) {
	defer c.trace(&ctx, "cas", item.Key).end(&err)
	if err := checkSwap(item, ttl); err != nil {
		return err
	}
	_, err = c.swap(ctx, item, ttl)
	return err
}

func checkSwap(item Item, ttl time.Duration) error {
	if !item.Found() {
		return invalid("the token is zero")
	}
	return checkTTL(ttl)
}

// Delete removes a key, or gives [ErrCacheMiss].
func (c *Client) Delete(ctx context.Context, key string) (err error) {
	defer c.trace(&ctx, "delete", key).end(&err)
	return c.delete(ctx, key)
}

// Incr adds to an unsigned decimal value and returns the sum. Past 2^64-1 a
// cache key wraps, and a pinned key gives [ErrOutOfRange].
func (c *Client) Incr(ctx context.Context, key string, delta uint64) (_ uint64, err error) {
	defer c.trace(&ctx, "incr", key).end(&err)
	return c.count(ctx, store.Incr, key, delta)
}

// Decr is like Incr, but subtracts. Below zero a cache key stops at zero, and a
// pinned key gives [ErrOutOfRange].
func (c *Client) Decr(ctx context.Context, key string, delta uint64) (_ uint64, err error) {
	defer c.trace(&ctx, "decr", key).end(&err)
	return c.count(ctx, store.Decr, key, delta)
}
