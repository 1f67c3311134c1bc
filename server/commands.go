package server

import (
	"iter"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// blocks reports whether a command may take too long for an event loop.
func blocks(command protocol.Command) bool {
	switch command {
	case protocol.Wait, protocol.ListKeys, protocol.MemLimit, protocol.PinMemLimit, protocol.RefreshCerts:
		return true
	default:
		return false
	}
}

// execute carries out a request that is not an operation on a key, and reports
// whether the connection goes on.
func (c *conn) execute(r *protocol.Request, out *protocol.Output) bool {
	if !c.mayRun(r.Command) {
		out.Denied(r)
		return true
	}
	s := c.srv
	allowed, err := true, error(nil)
	defer c.endCommand(r.Command, s.now())
	switch r.Command {
	case protocol.None, protocol.Wait:
		return true
	case protocol.Quit:
		return false
	case protocol.Login:
		allowed = c.login(r)
	case protocol.Flush:
		s.counts.flushes.Add(1)
		allowed = !s.cfg.DisableFlush
		if allowed {
			err = s.store.Flush(r.Duration)
		}
	case protocol.Stats, protocol.SetDetail:
		if c.reportActivity(r, out) {
			return true
		}
		allowed = s.report(r.Group, func(name, value string) { out.Stat(r, name, value) })
	case protocol.ListNodes:
		addrs := c.nodeAddrs()
		out.Nodes(s.nodes.versionOf(addrs), addrs)
		return true
	case protocol.ResetStats:
		s.resetStats()
		s.activity.reset()
	case protocol.ListKeys:
		allowed = !s.cfg.DisableDump
		if allowed {
			out.BeginListing(r)
			c.startListing(r)
			return true
		}
	case protocol.Verbosity:
		s.counts.verbosity.Store(r.Number)
		if s.cfg.OnVerbosity != nil {
			s.cfg.OnVerbosity(int(r.Number))
		}
	case protocol.MemLimit:
		err = s.store.SetMaxBytes(int64(r.Number))
	case protocol.PinMemLimit:
		err = s.store.SetPinBytes(int64(r.Number))
	case protocol.RefreshCerts:
		allowed = s.cfg.OnRefreshCerts != nil
		if allowed {
			err = s.cfg.OnRefreshCerts()
		}
	case protocol.Shutdown:
		allowed = s.cfg.OnShutdown != nil
		if allowed {
			s.cfg.OnShutdown()
			return false
		}
	}
	switch {
	case !allowed:
		out.Refused(r)
	case err != nil:
		out.Failed(r, err)
	default:
		out.Done(r)
	}
	return true
}

// login judges the credentials in r. A client that was logged in and fails is logged out.
func (c *conn) login(r *protocol.Request) bool {
	s := c.srv
	s.counts.logins.Add(1)
	c.session.LoggedIn = s.cfg.Authenticate(r.User, r.Password)
	if c.session.LoggedIn {
		if s.cfg.Authorize != nil {
			c.guard = &guard{conn: c, user: string(r.User)}
		}
		c.loginBy.Store(0)
		return true
	}
	c.loginBy.CompareAndSwap(0, int64(s.now()+s.cfg.LoginTimeout))
	s.counts.loginFailures.Add(1)
	s.cfg.Logger.Debug("login failed", "client", c.remote)
	return false
}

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
