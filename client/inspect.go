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
	defer annotate(&err, "inspect", key)
	if c.opts.Classic {
		return d, fmt.Errorf("%w: it is not a classic command", errors.ErrUnsupported)
	}
	err = c.run(ctx, request{key: key}, func(cn *conn) error {
		r, err := cn.meta(&store.Op{Kind: store.Get, Mode: store.Details | store.Peek, Key: []byte(key)}, 0)
		if err != nil {
			return err
		}
		d = Details{fromMeta(key, &r), cn.pins(key), r.TTL.Truncate(time.Second), r.Idle}
		if r.TTL == 0 {
			d.TTL = Forever
		}
		return nil
	})
	return d, err
}

// Stats returns the statistics of one of [Client.Servers]: the general ones if
// group is "", or a group such as "settings".
func (c *Client) Stats(ctx context.Context, server, group string) (stats map[string]string, err error) {
	defer annotate(&err, "stats of", server)
	if strings.ContainsAny(group, "\r\n") {
		return nil, invalid("the group %q has a line break in it", group)
	}
	n, err := c.node(server)
	if err != nil {
		return nil, err
	}
	err = n.run(ctx, request{}, func(cn *conn) (err error) {
		stats, err = cn.stats(group)
		return err
	})
	return stats, err
}

// A KeyInfo is one entry in a listing of keys.
type KeyInfo struct {
	protocol.DumpEntry
	Pinned bool
	Server string
}

// Keys lists the keys that start with prefix, on all servers and in no order.
// A cluster's pinned keys come once. An error is the last thing yielded.
func (c *Client) Keys(ctx context.Context, prefix string) iter.Seq2[KeyInfo, error] {
	return func(yield func(KeyInfo, error) bool) {
		listed := make(map[string]bool) // clusters
		for _, n := range c.nodes {
			err := n.list(ctx, func(id *identity, entry protocol.DumpEntry) bool {
				pinned := id.pins(entry.Key)
				return !strings.HasPrefix(entry.Key, prefix) || pinned && listed[id.cluster] ||
					yield(KeyInfo{entry, pinned, n.address}, nil)
			})
			if err != nil {
				if !errors.Is(err, errStopped) {
					annotate(&err, "list keys of", n.address)
					yield(KeyInfo{}, err)
				}
				return
			}
			if cluster := n.identity.Load().cluster; cluster != "" {
				listed[cluster] = true
			}
		}
	}
}

var errStopped = errors.New("stopped by the caller")

// list has a connection of its own, since visit may be slow and may use the client.
func (n *node) list(ctx context.Context, visit func(*identity, protocol.DumpEntry) bool) error {
	cn, err := n.dial(ctx)
	if err != nil {
		return err
	}
	defer n.discard(cn)
	return cn.exchange(ctx, request{}, func(cn *conn) error {
		_, err := cn.Write(protocol.AppendDump(nil))
		for err == nil {
			var entry protocol.DumpEntry
			err = cn.receive(func(buf []byte) (n int, err error) {
				entry, n, err = protocol.ParseDump(buf)
				return n, err
			})
			if err != nil || entry.Key == "" {
				break
			}
			if !visit(cn.identity, entry) {
				return errStopped
			}
			_ = cn.SetDeadline(time.Now().Add(cn.timeout)) // a failure shows in the next read
			err = contextError(ctx)
		}
		return err
	})
}
