package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// This file has the steps that the recipes are made of. It alone knows how they
// differ between memcas and memcached.

const (
	// longestWait is how long one request waits on the server. A waiter that asks
	// again goes to the back of the line.
	longestWait = protocol.MaxWait

	// memcachedEarly is how much too early memcached can expire an item: its clock
	// ticks in seconds, and now and then skips one.
	memcachedEarly = 2 * time.Second
)

// errClassic sends a step on to its form for memcached.
var errClassic = errors.New("the server needs the classic commands")

// mustPoll reports whether a request to wait was not taken up.
func mustPoll(err error) bool {
	return errors.Is(err, errClassic) || errors.Is(err, protocol.ErrTooManyWaiters)
}

// storeOp is an add of item, or if it has a token, a compare-and-swap.
func storeOp(item Item, ttl time.Duration) *store.Op {
	op := &store.Op{Kind: store.Add, Key: []byte(item.Key), Value: item.Value, Flags: item.Flags, Token: item.Token}
	if item.Found() {
		op.Kind, op.Mode = store.Set, store.IfToken
	}
	if ttl != Forever {
		op.TTL = ttl
	}
	return op
}

// put runs a set, add or cas. It returns the new token, which on memcached may be 0.
func (c *core) put(ctx context.Context, key string, op *store.Op) (token uint64, err error) {
	err = c.run(ctx, request{key: key, write: true}, func(cn *conn) error {
		if !cn.memcas && isClassicKey(key) {
			return cn.classicStore(op)
		}
		r, err := cn.meta(op, 0)
		if err == nil {
			token = r.Token
		}
		return err
	})
	return token, err
}

// swap stores item if the key still has item's token, or for token 0, is still absent.
func (c *core) swap(ctx context.Context, item Item, ttl time.Duration) (token uint64, err error) {
	return c.put(ctx, item.Key, storeOp(item, ttl))
}

// remove deletes an item if it still has its token.
func (c *core) remove(ctx context.Context, item Item) error {
	return c.run(ctx, request{key: item.Key, write: true}, func(cn *conn) error {
		// The classic delete takes no token, but a cas can store an item that has expired.
		op := &store.Op{Kind: store.Set, Mode: store.IfToken, Key: []byte(item.Key), Token: item.Token, TTL: -1}
		if !cn.memcas {
			return cn.classicStore(op)
		}
		op.Kind = store.Delete
		_, err := cn.meta(op, 0)
		return err
	})
}

// count is the server's own incr or decr. Only a meta reply tells a missing key
// from a number out of range.
func (cn *conn) count(kind store.Kind, key string, delta uint64) (uint64, error) {
	if !cn.memcas && isClassicKey(key) {
		return cn.classicCount(kind, key, delta)
	}
	r, err := cn.meta(&store.Op{Kind: kind, Key: []byte(key), Delta: delta}, 0)
	return r.Number, err
}

// adjust is an incr or decr that gives ErrOutOfRange instead of wrapping or stopping at zero.
func (c *core) adjust(ctx context.Context, kind store.Kind, key string, delta uint64) (n uint64, err error) {
	err = c.run(ctx, request{key: key, write: true}, func(cn *conn) (err error) {
		if !cn.pins(key) {
			return errClassic
		}
		n, err = cn.count(kind, key, delta)
		return err
	})
	if errors.Is(err, errClassic) {
		_, err = c.updateInTurn(ctx, key, func(item Item) ([]byte, error) {
			old, err := parseNumber(item, strconv.ParseUint)
			switch {
			case !item.Found():
				err = ErrCacheMiss
			case err != nil:
				err = fmt.Errorf("%w: %.40q", ErrNotNumber, item.Value)
			case kind == store.Incr && old+delta >= old:
				n = old + delta
			case kind == store.Decr && old >= delta:
				n = old - delta
			default:
				err = ErrOutOfRange
			}
			return strconv.AppendUint(nil, n, 10), err
		})
	}
	if err != nil {
		return 0, err
	}
	return n, nil
}

// tally adds one to a number that starts from zero when it is absent. The key
// gets its TTL in the very write that makes it. The result includes a time that
// the key is sure to last, which may be zero.
func (c *core) tally(ctx context.Context, key string, ttl time.Duration) (n uint64, lasts time.Duration, err error) {
	err = c.run(ctx, request{key: key, write: true}, func(cn *conn) (err error) {
		if cn.memcas {
			op := &store.Op{Kind: store.Incr, Mode: store.Create | store.Details, Key: []byte(key), Delta: 1, Initial: 1, CreateTTL: ttl}
			r, err := cn.meta(op, 0)
			if err == nil && r.TTL == 0 { // somebody else made it, and it would never start again
				// The call has been counted whatever comes of this, and the next one tries again.
				_, _ = cn.meta(&store.Op{Kind: store.Get, Mode: store.SetTTL | store.NoValue, Key: op.Key, TTL: ttl}, 0)
			}
			n, lasts = r.Number, max(r.TTL-time.Second, 0) // the reply's TTL is rounded
			return err
		}
		for {
			if n, err = cn.count(store.Incr, key, 1); !errors.Is(err, ErrCacheMiss) {
				return err
			}
			n = 1
			if err = cn.classicStore(storeOp(Item{Key: key, Value: []byte("1")}, ttl)); !errors.Is(err, ErrNotStored) {
				return err
			}
		}
	})
	return n, lasts, err
}

// await returns the item once it differs from seen, or seen after the given time.
func (c *core) await(ctx context.Context, seen Item, limit time.Duration) (Item, error) {
	limit = min(max(limit, time.Millisecond), longestWait)
	item := seen
	err := c.run(ctx, request{key: seen.Key, wait: limit}, func(cn *conn) error {
		if !cn.memcas {
			return errClassic
		}
		r, err := cn.meta(&store.Op{Kind: store.Get, Mode: store.IfToken, Key: []byte(seen.Key), Token: seen.Token}, limit)
		switch {
		case errors.Is(err, ErrCacheMiss):
			item, err = Item{Key: seen.Key}, nil
		case err == nil && r.Token != seen.Token:
			item = fromMeta(seen.Key, &r)
		}
		return err
	})
	if !mustPoll(err) {
		return item, err
	}
	var pause backoff
	for end := time.Now().Add(limit); ; {
		if err := c.sleep(ctx, min(pause.next(), time.Until(end))); err != nil {
			return seen, err
		}
		if item, err = c.read(ctx, seen.Key); err != nil || !item.same(seen) || time.Now().After(end) {
			return item, err
		}
	}
}

// A grant is a lease's key, won.
type grant struct {
	fence uint64
	token uint64    // 0 if a later write must not rely on it
	sent  time.Time // when the add that won was sent
}

// addLease adds an item that lasts at least the given time. With wait, it waits
// for the key to be free, but may still give ErrNotStored.
func (c *core) addLease(ctx context.Context, item Item, length time.Duration, wait bool) (g grant, err error) {
	req := request{key: item.Key, write: true}
	add := func(cn *conn) error {
		g.sent = time.Now()
		op := storeOp(item, cn.atLeast(length))
		if cn.memcas {
			r, err := cn.meta(op, req.wait)
			g.fence, g.token = r.Token, r.Token
			return err
		}
		if err := cn.classicStore(op); err != nil {
			return err
		}
		// Tokens start again when memcached does, so this one is not kept for writes.
		switch won, err := cn.get(item.Key); {
		case err == nil && string(won.Value) == string(item.Value):
			g.fence = won.Token
			return nil
		case err == nil || errors.Is(err, ErrCacheMiss):
			return ErrNotStored
		default: // whatever became of the read, the add was applied
			return fmt.Errorf("%w: %s", ErrOutcomeUnknown, err.Error())
		}
	}
	if wait {
		req.wait = longestWait
		err = c.run(ctx, req, func(cn *conn) error {
			if !cn.memcas {
				return errClassic
			}
			return add(cn)
		})
		if req.wait = 0; !mustPoll(err) {
			return g, err
		}
	}
	for pause := new(backoff); ; {
		if err = c.run(ctx, req, add); !wait || !errors.Is(err, ErrNotStored) {
			return g, err
		}
		if err := c.sleep(ctx, pause.next()); err != nil {
			return g, err
		}
	}
}

// atLeast returns the TTL that keeps a key for at least the given time.
func (id *identity) atLeast(d time.Duration) time.Duration {
	if id.memcas || d > longestPeriod {
		return d
	}
	return d + memcachedEarly
}

// serverOf returns what is known of a key's server, after a request for that key has worked.
func (c *core) serverOf(key string) *identity {
	if id := c.owner(key).identity.Load(); id != nil {
		return id
	}
	return &identity{memcas: true} // another node of its cluster has stood in
}
