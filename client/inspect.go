package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// Details is an item with what the server knows about it.
type Details struct {
	Item
	Pinned bool
	TTL    time.Duration // in whole seconds, or Forever
	Idle   time.Duration // about how long it has gone unused
}

// Inspect reads a key without counting as a use of it, or gives [ErrCacheMiss].
// It needs memcas, or memcached 1.6 or later, and no [Options.Classic].
func (c *Client) Inspect(ctx context.Context, key string) (d Details, err error) {
	defer c.trace(&ctx, "inspect", key).end(&err)
	d, err = c.inspect(ctx, key, store.Peek)
	if err != nil {
		return Details{}, err
	}
	id, err := c.identity(ctx, key)
	d.Pinned = err == nil && id.Pins([]byte(key))
	return d, err
}

func (c *core) inspect(ctx context.Context, key string, mode store.Mode) (Details, error) {
	if c.opts.Classic {
		return Details{}, fmt.Errorf("%w: reading a TTL is not a classic command", errors.ErrUnsupported)
	}
	r, err := c.do(ctx, key, store.Op{Kind: store.Get, Mode: store.Details | mode})
	d := Details{Item: itemOf(key, &r), TTL: r.TTL.Truncate(time.Second), Idle: r.Idle}
	if r.TTL == 0 {
		d.TTL = Forever
	}
	return d, err
}

// Stats returns the statistics of one of [Client.Servers]: the general ones if
// group is "", or a group such as "settings".
func (c *Client) Stats(ctx context.Context, server, group string) (stats map[string]string, err error) {
	defer c.trace(&ctx, "stats of", server).end(&err)
	if strings.ContainsAny(group, "\r\n") {
		return nil, invalid("the group %q has a line break in it", group)
	}
	s, err := c.router.Server(server)
	if err != nil {
		return nil, err
	}
	return s.Stats(ctx, group)
}

// A KeyInfo is one entry in a listing of keys.
type KeyInfo struct {
	protocol.DumpEntry
	Pinned bool
	Server string
}

// Keys lists the keys that start with prefix, on all servers and in no order.
// A cluster's pinned keys come once, and need only a majority of its nodes. If a
// server's keys are missing, the last thing yielded is an error.
func (c *Client) Keys(ctx context.Context, prefix string) iter.Seq2[KeyInfo, error] {
	return func(yield func(KeyInfo, error) bool) {
		err := c.router.List(ctx, prefix, func(entry protocol.DumpEntry, pinned bool, server string) bool {
			return yield(KeyInfo{entry, pinned, server}, nil)
		})
		if err != nil {
			yield(KeyInfo{}, err)
		}
	}
}
