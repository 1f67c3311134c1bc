package server

import (
	"iter"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// listingSize is about the most that the store's iterator keeps between two keys.
const listingSize = 1 << 20

// A listing is a list of keys that is made as the client reads it.
type listing struct {
	request protocol.Request
	listed  uint64
	next    func() (store.Item, error, bool)
	stop    func()
}

func (c *conn) startListing(r *protocol.Request) {
	c.listing = &listing{request: *r}
	c.listing.next, c.listing.stop = iter.Pull2(c.srv.store.KeysWithPrefix(r.Prefix))
}

// continueListing lists some more keys, and reports whether those were the last.
func (c *conn) continueListing(out *protocol.Output) bool {
	l, now := c.listing, time.Now()
	for out.Len() < 2*allowance {
		item, err, ok := l.next()
		switch {
		case err != nil:
			out.Failed(&l.request, err)
		case !ok || l.listed > 0 && l.listed == l.request.Number:
			out.Done(&l.request)
		case !c.maySee(item.Key):
			continue
		default:
			item.Waiters += c.srv.waits.waitingFor(item.Key)
			out.Listed(&l.request, item, now)
			l.listed++
			continue
		}
		c.stopListing()
		return true
	}
	return false
}

func (c *conn) stopListing() {
	if c.listing != nil {
		c.listing.stop()
		c.listing = nil
	}
}
