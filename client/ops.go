package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/client/internal/placement"
	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// This file has the operations on one key that commands and recipes are made of.

// A sendMode in a context changes how all calls under that context are sent.
type sendMode int

const (
	ordinary sendMode = iota
	// urgent calls keep or end a lease, and do not queue behind others.
	urgent
	// persistent calls are part of a wait, and go on while the server restarts.
	persistent
)

type sendModeKey struct{}

func withMode(ctx context.Context, mode sendMode) context.Context {
	return context.WithValue(ctx, sendModeKey{}, mode)
}

// requestOf returns the request that a context's mode asks for.
func requestOf(ctx context.Context) placement.Request {
	mode, _ := ctx.Value(sendModeKey{}).(sendMode)
	return placement.Request{Urgent: mode == urgent, Persistent: mode == persistent}
}

// A singleCall is the memory for one call.
type singleCall struct {
	calls [1]conn.Call
	key   [store.MaxKeyLen]byte
}

var singleCalls = sync.Pool{New: func() any { return new(singleCall) }}

// do runs op on a key.
func (c *core) do(ctx context.Context, key string, op store.Op) (store.Result, error) {
	return c.send(ctx, key, &op, requestOf(ctx))
}

// send is do with a request. Get and Set call it directly: after a goroutine has
// waited, each function that it returns through costs about 1% of such a call.
func (c *core) send(ctx context.Context, key string, op *store.Op, req placement.Request) (store.Result, error) {
	if err := c.checkSendable(key); err != nil {
		return store.Result{}, err
	}
	single := singleCalls.Get().(*singleCall)
	call := &single.calls[0]
	call.Op = *op
	call.Op.Key = append(single.key[:0], key...)
	c.router.Do(ctx, single.calls[:], req)
	result, err := call.Result, call.Err
	*call = conn.Call{}
	singleCalls.Put(single)
	if err != nil {
		return store.Result{}, err
	}
	return result, nil
}

// identity describes the server that holds a key.
func (c *core) identity(ctx context.Context, key string) (*conn.Identity, error) {
	if err := c.checkSendable(key); err != nil {
		return nil, err
	}
	return c.router.Identity(ctx, []byte(key))
}

// wireTTL returns a TTL as a [store.Op] has it.
func wireTTL(ttl time.Duration) time.Duration {
	if ttl == Forever {
		return 0
	}
	return ttl
}

func storeOp(kind store.Kind, item Item, ttl time.Duration) store.Op {
	return store.Op{Kind: kind, Value: item.Value, Flags: item.Flags, TTL: wireTTL(ttl)}
}

// swapOp is a compare-and-swap of item, or if it has no token, an add.
func swapOp(item Item, ttl time.Duration) store.Op {
	op := storeOp(store.Add, item, ttl)
	if item.Found() {
		op.Kind, op.Mode, op.Token = store.Set, store.IfToken, item.Token
	}
	return op
}

func itemOf(key string, r *store.Result) Item {
	return Item{Key: key, Value: r.Value, Flags: r.Flags, Token: r.Token}
}

func (c *core) get(ctx context.Context, key string) (Item, error) {
	r, err := c.do(ctx, key, store.Op{Kind: store.Get})
	return itemOf(key, &r), err
}

// read is get, except that an absent key is an item without a token.
func (c *core) read(ctx context.Context, key string) (Item, error) {
	item, err := c.get(ctx, key)
	if errors.Is(err, ErrCacheMiss) {
		err = nil
	}
	return item, err
}

func (c *core) set(ctx context.Context, item Item, ttl time.Duration) error {
	_, err := c.do(ctx, item.Key, storeOp(store.Set, item, ttl))
	return err
}

// swap stores item if the key still has item's token, or for token 0, is still
// absent. It returns the new token, or on memcached 0.
func (c *core) swap(ctx context.Context, item Item, ttl time.Duration) (token uint64, err error) {
	r, err := c.do(ctx, item.Key, swapOp(item, ttl))
	return r.Token, err
}

func (c *core) delete(ctx context.Context, key string) error {
	_, err := c.do(ctx, key, store.Op{Kind: store.Delete})
	return err
}

// remove deletes an item if it still has its token.
func (c *core) remove(ctx context.Context, item Item) error {
	_, err := c.do(ctx, item.Key, store.Op{Kind: store.Delete, Mode: store.IfToken, Token: item.Token})
	return err
}

// count is the server's own incr or decr.
func (c *core) count(ctx context.Context, kind store.Kind, key string, delta uint64) (uint64, error) {
	r, err := c.do(ctx, key, store.Op{Kind: kind, Delta: delta})
	return r.Number, err
}

// memcachedEarly is how much too early memcached can expire an item: its clock
// ticks in seconds, and now and then skips one.
const memcachedEarly = 2 * time.Second

// atLeast returns the TTL that keeps a key on a server for at least the given time.
func atLeast(id *conn.Identity, d time.Duration) time.Duration {
	if id.Memcas || d > longestPeriod {
		return d
	}
	return d + memcachedEarly
}

// awaitChange returns the item once it differs from seen, or seen after the given
// time. It polls if the server cannot wait.
func (c *core) awaitChange(ctx context.Context, seen Item, limit time.Duration) (Item, error) {
	id, err := c.identity(ctx, seen.Key)
	if err != nil {
		return seen, err
	}
	req := requestOf(ctx)
	req.Wait = min(max(limit, time.Millisecond), protocol.MaxWait)
	if id.Memcas {
		r, err := c.send(ctx, seen.Key, &store.Op{Kind: store.Get, Mode: store.IfToken, Token: seen.Token}, req)
		switch {
		case errors.Is(err, ErrCacheMiss), err == nil && r.Token != seen.Token:
			return itemOf(seen.Key, &r), nil
		case !errors.Is(err, protocol.ErrTooManyWaiters):
			return seen, err
		}
	}
	var pause wait.Backoff
	for end := time.Now().Add(req.Wait); ; {
		if err := c.life.Sleep(ctx, min(pause.Next(), time.Until(end))); err != nil {
			return seen, err
		}
		item, err := c.read(ctx, seen.Key)
		if err != nil || !item.same(seen) || time.Now().After(end) {
			return item, err
		}
	}
}

// isRetryable reports whether a call failed because of the server, and its caller still waits.
func (c *core) isRetryable(ctx context.Context, err error) bool {
	return errs.Interrupted(err) && c.life.Ended(ctx) == nil
}
