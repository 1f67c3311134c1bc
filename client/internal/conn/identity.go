package conn

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/store"
)

// transactionLevel is the value of the statistic memcas_features from which a
// server has transactions and request ids.
const transactionLevel = 2

// An Identity is what a server said about itself when a connection was made.
type Identity struct {
	Memcas       bool
	Transactions bool // it has transactions, and makes writes with a request id safe to repeat

	Cluster string // the same on all nodes of a cluster; "" for a server on its own
	Joining bool   // it waits to form a cluster, or to be added to one

	// Skew is its clock less ours, if that is too much to come from rounding.
	Skew time.Duration

	// Clock is the time of its pinned keys, in seconds. See [store.RequestID].
	Clock uint64

	prefixes prefix.Set // of pinned keys
	asked    time.Duration
}

// Pins reports whether the server pins a key.
func (id *Identity) Pins(key []byte) bool { return prefix.Match(id.prefixes, key) }

// Age returns the time since the server was asked.
func (id *Identity) Age() time.Duration { return monotonic() - id.asked }

// Identity returns what the server said last, or nil if it was never reached.
func (s *Server) Identity() *Identity { return s.identity.Load() }

// Identify is Identity, after asking the server if it was never reached.
func (s *Server) Identify(ctx context.Context) (*Identity, error) {
	if id := s.Identity(); id != nil {
		return id, nil
	}
	return s.Reidentify(ctx)
}

// Reidentify asks the server what it is.
func (s *Server) Reidentify(ctx context.Context) (*Identity, error) {
	q := s.Inquire()
	if err := s.config.Life.For(ctx, q.done); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", errs.ErrUnavailable, s.Address, err)
	}
	if q.Err != nil {
		return nil, q.Err
	}
	return s.Identity(), nil
}

// An Inquiry is a dial that is made to learn a server's identity.
type Inquiry struct {
	Server *Server
	Err    error // valid when it is no longer pending
	done   chan struct{}
}

// Pending reports whether the inquiry is still under way.
func (q *Inquiry) Pending() bool {
	select {
	case <-q.done:
		return false
	default:
		return true
	}
}

// Inquire starts an inquiry, or joins the one that is under way.
func (s *Server) Inquire() *Inquiry {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inquiry != nil && s.inquiry.Pending() {
		return s.inquiry
	}
	q := &Inquiry{Server: s, done: make(chan struct{})}
	s.inquiry = q
	first := s.Identity() == nil
	go func() {
		defer close(q.done)
		var cn *conn
		cn, q.Err = s.dial(s.config.Life)
		switch {
		case q.Err != nil:
		case cn.identity.Memcas && first:
			s.release(cn)
		default: // later inquiries must not fill the pool, and gomemcache makes its own connections
			s.discard(cn)
		}
	}()
	return q
}

func (cn *conn) identify() error {
	id := cn.identity
	stats, err := cn.stats("")
	if err != nil {
		return err
	}
	// memcached's clock moves once a second, and starts up to two seconds behind.
	if seconds, err := strconv.ParseInt(stats["time"], 10, 64); err == nil {
		if skew := time.Until(time.Unix(seconds, 0)); skew.Abs() > 3*time.Second {
			id.Skew = skew
		}
	}
	_, id.Memcas = stats["memcas_version"]
	if !id.Memcas {
		return nil
	}
	level, _ := strconv.Atoi(stats["memcas_features"]) // an old server has no such line
	id.Transactions = level >= transactionLevel
	id.Clock, _ = strconv.ParseUint(stats["txn_clock"], 10, 64) // a reading that is too low is safe
	switch stats["cluster_nodes"] {
	case "", "1": // lone nodes that were started from copies of one folder have one id too
	case "0":
		id.Joining = true
	default:
		id.Cluster = stats["cluster_id"]
		id.Joining = id.Cluster == ""
	}

	settings, err := cn.stats("settings")
	id.prefixes = prefix.Union([]string{store.PinPrefix, store.TxnPrefix}, prefix.Decode(settings["pin_prefixes"]))
	return err
}
