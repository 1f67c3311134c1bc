package server

import (
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// A Right is something that [Config.Authorize] may grant to a user.
type Right uint8

// The rights. Read and Write are about one key.
const (
	// Read lets a user read a key, wait for it, and see it in listings and statistics.
	Read Right = iota + 1
	// Write lets a user change a key. The replies to writes can show its value.
	Write
	// Flush allows flush_all, which drops the cache keys of all users.
	Flush
	// Limits allows the commands that change the server's settings: cache_memlimit,
	// pin_memlimit, verbosity, refresh_certs, stats reset and stats detail.
	Limits
	// Shutdown allows the shutdown command, if [Config.OnShutdown] is set.
	Shutdown
)

// String returns the right's name in lower case.
func (r Right) String() string {
	return [...]string{"none", "read", "write", "flush", "limits", "shutdown"}[r]
}

// rightFor returns the right that a command needs, or zero if every user may send it.
func rightFor(command protocol.Command) Right {
	switch command {
	case protocol.Flush:
		return Flush
	case protocol.MemLimit, protocol.PinMemLimit, protocol.Verbosity, protocol.RefreshCerts, protocol.ResetStats, protocol.SetDetail:
		return Limits
	case protocol.Shutdown:
		return Shutdown
	default:
		return 0
	}
}

// A guard applies [Config.Authorize] to one login. It is a [store.Guard]. A
// connection has none if it may do everything.
type guard struct {
	conn *conn
	user string
}

func keyRight(write bool) Right {
	if write {
		return Write
	}
	return Read
}

func (g *guard) Allows(key []byte, write bool) bool {
	return g.conn.srv.cfg.Authorize(g.user, keyRight(write), key) || !write && string(key) == protocol.ProbeKey
}

func (g *guard) Denied(key []byte, write bool) { g.recordDenial(keyRight(write), key) }

// limitRevalidation keeps a user from winning the right to refresh a stale item that
// the user may not write. Only one client wins it, so then nobody would refresh the item.
func (g *guard) limitRevalidation(ops []store.Op) {
	for i := range ops {
		op := &ops[i]
		if op.Mode&store.Revalidate != 0 && !g.Allows(op.Key, true) {
			op.Mode &^= store.Revalidate
		}
	}
}

// recordDenial counts a refusal, and logs it unless another was logged just before.
func (g *guard) recordDenial(right Right, key []byte) {
	s := g.conn.srv
	total := s.counts.denials.Add(1)
	if !s.mayWarn(&s.counts.denialWarned) {
		return
	}
	log := s.cfg.Logger.With("user", g.user, "client", g.conn.remote, "right", right.String(), "denied_so_far", total)
	if key != nil && !s.cfg.DisableDump {
		log = log.With("key", string(key))
	}
	log.Warn("access denied")
}

// mayRun reports whether the client may send a command. It counts and logs a refusal.
func (c *conn) mayRun(command protocol.Command) bool {
	right := rightFor(command)
	if c.guard == nil || right == 0 || c.srv.cfg.Authorize(c.guard.user, right, nil) {
		return true
	}
	c.guard.recordDenial(right, nil)
	return false
}

// maySee reports whether a listing or a statistic may name this key to the client.
func (c *conn) maySee(key string) bool { return c.guard == nil || c.guard.Allows([]byte(key), false) }

// guardBatch makes the worker's batch run with the client's rights. A worker serves many clients.
func (c *conn) guardBatch(w *worker) {
	if c.guard == nil {
		w.Batch.Guard, w.Batch.User = nil, ""
	} else {
		w.Batch.Guard, w.Batch.User = c.guard, c.guard.user
	}
}

// warnInterval is the least time between two warnings of one kind.
const warnInterval = 10 * time.Second

// mayWarn reports whether a warning is due, given when the last one of its kind was.
func (s *Server) mayWarn(last *atomic.Int64) bool {
	now, before := int64(s.now()), last.Load()
	return (before == 0 || now-before > int64(warnInterval)) && last.CompareAndSwap(before, now)
}
