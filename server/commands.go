package server

import (
	"github.com/memcas/memcas/protocol"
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
