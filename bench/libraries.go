package bench

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// A library runs a get, set or delete through a client library. It returns the
// value of a get.
type library func(context.Context, *store.Op) ([]byte, error)

// playLibrary has goroutines share one client for each server, as in an ordinary program.
func (d *cacheData) playLibrary(ctx context.Context, r *round) (*driver.Result, error) {
	libraries := make([]library, len(d.target.Addrs))
	for server, addr := range d.target.Addrs {
		ours, err := d.target.newClient(addr)
		if err != nil {
			return nil, err
		}
		defer ours.Close()
		libraries[server] = throughClient(ours)
		if r.Workload == Gomemcache {
			theirs := d.target.newGomemcache(ours, addr, r.Conns)
			defer theirs.Close()
			libraries[server] = throughGomemcache(theirs)
		}
	}
	scripts := d.goroutineScripts(r)
	return r.timed(d.target).RunGoroutines(ctx, r.Conns, func(ctx context.Context, worker int) (counts Counts, err error) {
		script := scripts[worker]
		script.chooseKind()
		script.chooseKey()
		value, err := libraries[script.server](ctx, &script.op)
		switch {
		case err == nil:
			script.result = store.Result{Status: store.OK, Value: value}
		case errors.Is(err, client.ErrCacheMiss): // gomemcache gives the same error
			script.result = store.Result{Status: store.NotFound}
		default:
			return counts, err
		}
		err = script.checkResult(&counts)
		return counts, err
	})
}

func throughClient(c *client.Client) library {
	return func(ctx context.Context, op *store.Op) ([]byte, error) {
		key := string(op.Key)
		switch op.Kind {
		case store.Set:
			return nil, c.Set(ctx, client.Item{Key: key, Value: op.Value}, cmp.Or(op.TTL, client.Forever))
		case store.Delete:
			return nil, c.Delete(ctx, key)
		}
		item, err := c.Get(ctx, key)
		return item.Value, err
	}
}

func throughGomemcache(c *memcache.Client) library {
	return func(_ context.Context, op *store.Op) ([]byte, error) {
		key := string(op.Key)
		switch op.Kind {
		case store.Set:
			return nil, c.Set(&memcache.Item{Key: key, Value: op.Value, Expiration: int32(protocol.Expiry(op.TTL, time.Now))})
		case store.Delete:
			return nil, c.Delete(key)
		}
		item, err := c.Get(key)
		if err != nil {
			return nil, err
		}
		return item.Value, nil
	}
}
