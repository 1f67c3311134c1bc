package client

import (
	"bytes"
	"context"
	"errors"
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

// same looks at the value too, since tokens start again when memcached does.
func (it Item) same(other Item) bool {
	return it.Token == other.Token && bytes.Equal(it.Value, other.Value)
}

// Get reads a key, or gives [ErrCacheMiss].
func (c *Client) Get(ctx context.Context, key string) (_ Item, err error) {
	defer annotate(&err, "get", key)
	return c.get(ctx, key)
}

// Set stores an item, whatever the key held. It ignores the item's token.
func (c *Client) Set(ctx context.Context, item Item, ttl time.Duration) (err error) {
	defer annotate(&err, "set", item.Key)
	if err := checkTTL(ttl); err != nil {
		return err
	}
	return c.set(ctx, item, ttl)
}

// Add stores an item, or gives [ErrNotStored] if the key is present. It ignores
// the item's token.
func (c *Client) Add(ctx context.Context, item Item, ttl time.Duration) (err error) {
	defer annotate(&err, "add", item.Key)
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
	defer annotate(&err, "cas", item.Key)
	if err := checkTTL(ttl); err != nil {
		return err
	}
	if !item.Found() {
		return invalid("the token is zero")
	}
	_, err = c.swap(ctx, item, ttl)
	return err
}

// Delete removes a key, or gives [ErrCacheMiss].
func (c *Client) Delete(ctx context.Context, key string) (err error) {
	defer annotate(&err, "delete", key)
	return c.delete(ctx, key)
}

// Incr adds to an unsigned decimal value and returns the sum. Past 2^64-1 a
// cache key wraps, and a pinned key gives [ErrOutOfRange].
func (c *Client) Incr(ctx context.Context, key string, delta uint64) (_ uint64, err error) {
	defer annotate(&err, "incr", key)
	return c.count(ctx, store.Incr, key, delta)
}

// Decr is like Incr, but subtracts. Below zero a cache key stops at zero, and a
// pinned key gives [ErrOutOfRange].
func (c *Client) Decr(ctx context.Context, key string, delta uint64) (_ uint64, err error) {
	defer annotate(&err, "decr", key)
	return c.count(ctx, store.Decr, key, delta)
}

func (c *core) get(ctx context.Context, key string) (Item, error) {
	item := Item{Key: key}
	err := c.run(ctx, request{key: key}, func(cn *conn) (err error) {
		item, err = cn.get(key)
		return err
	})
	return item, err
}

// read is get, except that an absent key is an item without a token.
func (c *core) read(ctx context.Context, key string) (Item, error) {
	item, err := c.get(ctx, key)
	if errors.Is(err, ErrCacheMiss) {
		err = nil
	}
	return item, err
}

// readMany is read for keys that are all pinned or all not, with one request to each server.
func (c *core) readMany(ctx context.Context, keys []string) (map[string]Item, error) {
	shares := make(map[*node][]string)
	items := make(map[string]Item, len(keys))
	for _, key := range keys {
		if err := checkKey(key); err != nil {
			return nil, err
		}
		n := c.owner(key)
		shares[n] = append(shares[n], key)
		items[key] = Item{Key: key}
	}
	for _, share := range shares {
		err := c.run(ctx, request{key: share[0]}, func(cn *conn) error {
			found, err := cn.getMany(share)
			for key, item := range found {
				if err == nil {
					items[key], err = fromClassic(item)
				}
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (c *core) set(ctx context.Context, item Item, ttl time.Duration) error {
	item.Token = 0
	op := storeOp(item, ttl)
	op.Kind = store.Set
	_, err := c.put(ctx, item.Key, op)
	return err
}

func (c *core) delete(ctx context.Context, key string) error {
	return c.run(ctx, request{key: key, write: true}, func(cn *conn) error { return cn.delete(key) })
}

func (c *core) count(ctx context.Context, kind store.Kind, key string, delta uint64) (n uint64, err error) {
	err = c.run(ctx, request{key: key, write: true}, func(cn *conn) (err error) {
		n, err = cn.count(kind, key, delta)
		return err
	})
	return n, err
}
