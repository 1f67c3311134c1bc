package server

import (
	"iter"
	"strings"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// listingSize is about the most that the store's iterator keeps between two keys.
const listingSize = 1 << 20

// progressKeys is how many keys a listing skips before it shows the client that it is still at work.
const progressKeys = 100_000

// A listing is a list of keys that is made as the client reads it.
type listing struct {
	request protocol.Request
	listed  uint64
	skipped uint64
	next    func() (store.Item, error, bool)
	stop    func()
}

func (c *conn) startListing(r *protocol.Request) {
	c.listing = &listing{request: *r}
	c.listing.next, c.listing.stop = iter.Pull2(c.srv.store.KeysToSearch(r.Prefix))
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
		case !strings.HasPrefix(item.Key, l.request.Prefix) || !c.maySee(item.Key):
			l.skipped++
			if l.skipped%progressKeys != 0 {
				continue
			}
			out.BeginListing(&l.request)
			return false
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
