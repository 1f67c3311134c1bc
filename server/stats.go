package server

import (
	"sync/atomic"

	"github.com/memcas/memcas/store"
)

// counts holds the statistics that the store does not keep. None is touched for
// an ordinary operation.
type counts struct {
	accepted, rejected, handovers atomic.Uint64
	acceptPauses                  atomic.Uint64
	idleKicks, bufferKicks        atomic.Uint64
	logins, loginFailures         atomic.Uint64
	handshakeFailures             atomic.Uint64
	slowRequests                  atomic.Uint64
	flushes                       atomic.Uint64
	verbosity                     atomic.Uint64
	denials                       atomic.Uint64
	denialWarned                  atomic.Int64 // the time of the last warning
	acceptWarned                  atomic.Int64 // the time of the last warning

	closed traffic // of the connections that have closed; guarded by Server.mu
}

// traffic is a sum of the counts that each connection keeps for itself.
type traffic struct{ read, written, metaCommands uint64 }

func (t *traffic) add(c *conn) {
	t.read += c.read.Load()
	t.written += c.written.Load()
	t.metaCommands += c.metaCommands.Load()
}

// A Stat is one of a server's figures, under memcached's name where it has one.
type Stat struct {
	Name, Help string
	Value      uint64
	Counter    bool // it only rises; otherwise it is a level
}

// Stats returns the server's figures since it was made; "stats reset" does not
// touch them. Commands are counted for all keys, and memory for cache keys and
// pinned keys apart.
func (s *Server) Stats() []Stat {
	s.mu.Lock()
	open, total := len(s.conns), s.counts.closed
	for c := range s.conns {
		total.add(c)
	}
	s.mu.Unlock()

	var stats []Stat
	level := func(name string, value int64, help string) {
		stats = append(stats, Stat{Name: name, Help: help, Value: uint64(value)})
	}
	count := func(name string, value uint64, help string) {
		stats = append(stats, Stat{Name: name, Help: help, Value: value, Counter: true})
	}
	n := &s.counts
	level("max_connections", int64(s.cfg.MaxConns), "Limit on open connections.")
	level("curr_connections", int64(open), "Open connections.")
	count("total_connections", n.accepted.Load(), "Connections accepted.")
	count("rejected_connections", n.rejected.Load(), "Connections refused at the limit.")
	count("listen_disabled_num", n.acceptPauses.Load(), "Times that accepting had to pause.")
	count("conn_handovers", n.handovers.Load(), "Connections that left their first event loop, for a commit loop or a goroutine.")
	count("idle_kicks", n.idleKicks.Load(), "Connections closed for being idle.")
	count("buffer_kicks", n.bufferKicks.Load(), "Connections closed because their buffers were needed.")
	level("buffer_bytes", s.budget.held(), "Memory held for large requests and replies in transit.")
	level("curr_waiters", int64(s.waits.waiting()), "Commands that are waiting.")
	count("bytes_read", total.read, "Bytes received.")
	count("bytes_written", total.written, "Bytes sent.")
	count("auth_cmds", n.logins.Load(), "Attempts to log in.")
	count("auth_errors", n.loginFailures.Load(), "Attempts to log in that failed.")
	count("acl_denied", n.denials.Load(), "Requests refused because the user lacks the right.")
	count("ssl_handshake_errors", n.handshakeFailures.Load(), "TLS handshakes that failed.")
	count("slow_requests", n.slowRequests.Load(), "Requests that were slow, and did not wait for a key.")
	count("cmd_flush", n.flushes.Load(), "Flush commands.")
	count("cmd_meta", total.metaCommands, "Meta commands on a key: mg, ms, md, ma and me.")

	tables := s.store.Stats()
	for _, command := range commandStats {
		count(command.name, command.of(&tables.Cache)+command.of(&tables.Pinned), command.help)
	}
	cache, pinned := &tables.Cache, &tables.Pinned
	level("limit_maxbytes", cache.Limit, "Memory limit for cache keys, index included.")
	level("bytes", cache.Bytes, "Memory that cache items take.")
	level("total_malloced", cache.ArenaBytes, "Memory in use for cache keys.")
	level("hash_bytes", cache.IndexBytes, "Memory that the index of cache keys takes.")
	level("curr_items", cache.Items, "Cache items held.")
	count("total_items", cache.Stored, "Cache items stored.")
	count("evictions", cache.Evictions, "Live items dropped to make room.")
	count("evicted_unfetched", cache.EvictedUnfetched, "Items evicted without having been read.")
	count("reclaimed", cache.Expired, "Expired cache items whose memory was taken back.")
	count("expired_unfetched", cache.ExpiredUnfetched, "Cache items that expired without having been read.")
	level("pinned_items", pinned.Items, "Pinned items held.")
	level("pinned_bytes", pinned.Bytes, "Bytes of the pinned budget in use.")
	level("pinned_limit_maxbytes", pinned.Limit, "Budget for pinned keys.")
	count("pinned_no_memory", pinned.NoMemory, "Writes refused because the pinned budget was full.")

	txn := &pinned.Txn
	count("txn_committed", txn.Committed, "Transactions in which all steps happened.")
	count("txn_failed", txn.Failed, "Transactions in which a step failed.")
	count("txn_invalid", txn.Invalid, "Transactions that were wrong, and did not run.")
	count("txn_repeated", txn.Repeated, "Requests that were answered from a receipt or a session.")
	count("txn_refused", txn.Refused, "Requests refused because the budget for receipts or sessions was full.")
	count("txn_waits", txn.Waits, "Transactions that began to wait.")
	level("txn_waiters", txn.Waiters, "Transactions that are waiting, at any node.")
	level("txn_receipts", txn.Receipts, "Receipts held.")
	level("txn_receipt_bytes", txn.ReceiptBytes, "Bytes of the budget for receipts in use.")
	level("txn_sessions", txn.Sessions, "Sessions held.")
	level("txn_session_bytes", txn.SessionBytes, "Bytes of the budget for sessions in use.")
	level("txn_clock", txn.Clock, "Seconds on the clock of pinned keys, at the last write.")
	level("curr_holds", txn.Holds, "Holds that are open.")
	count("expired_holds", txn.ExpiredHolds, "Holds that expired and gave their amount back.")
	level("curr_semaphores", txn.Semaphores, "Semaphores that have holds.")
	level("curr_queues", txn.Queues, "Queues held.")
	level("curr_messages", txn.Messages, "Messages in all queues that are not acknowledged.")
	level("curr_limits", txn.Limits, "Token buckets that are not full.")
	return stats
}

type table = *store.TableStats

var commandStats = [...]struct {
	name, help string
	of         func(table) uint64
}{
	{"cmd_get", "Keys read.", func(t table) uint64 { return t.GetHits + t.GetMisses }},
	{"cmd_set", "Storage commands, cas included.", func(t table) uint64 { return t.Sets }},
	{"cmd_touch", "Touch commands, gat included.", func(t table) uint64 { return t.TouchHits + t.TouchMisses }},
	{"get_hits", "Reads that found the key.", func(t table) uint64 { return t.GetHits }},
	{"get_misses", "Reads that did not find the key.", func(t table) uint64 { return t.GetMisses }},
	{"get_expired", "Reads that found the item expired.", func(t table) uint64 { return t.GetExpired }},
	{"get_flushed", "Reads that found the item flushed.", func(t table) uint64 { return t.GetFlushed }},
	{"delete_hits", "Deletes that removed an item.", func(t table) uint64 { return t.DeleteHits }},
	{"delete_misses", "Deletes that removed nothing.", func(t table) uint64 { return t.DeleteMisses }},
	{"incr_hits", "Increments made.", func(t table) uint64 { return t.IncrHits }},
	{"incr_misses", "Increments of an absent key.", func(t table) uint64 { return t.IncrMisses }},
	{"decr_hits", "Decrements made.", func(t table) uint64 { return t.DecrHits }},
	{"decr_misses", "Decrements of an absent key.", func(t table) uint64 { return t.DecrMisses }},
	{"cas_hits", "Swaps made.", func(t table) uint64 { return t.CASHits }},
	{"cas_misses", "Swaps of an absent key.", func(t table) uint64 { return t.CASMisses }},
	{"cas_badval", "Swaps refused for their token.", func(t table) uint64 { return t.CASConflicts }},
	{"touch_hits", "Touches that found the key.", func(t table) uint64 { return t.TouchHits }},
	{"touch_misses", "Touches that did not find the key.", func(t table) uint64 { return t.TouchMisses }},
	{"store_too_large", "Writes refused for their size.", func(t table) uint64 { return t.TooLarge }},
	{"store_no_memory", "Writes refused for want of memory.", func(t table) uint64 { return t.NoMemory }},
}

// resetStats makes the counters that clients see start again from zero.
func (s *Server) resetStats() {
	baseline := make(map[string]uint64)
	for _, stat := range s.Stats() {
		if stat.Counter {
			baseline[stat.Name] = stat.Value
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.baseline = baseline
}

// statsSinceReset is Stats as clients see it.
func (s *Server) statsSinceReset() []Stat {
	s.mu.Lock()
	baseline := s.baseline
	s.mu.Unlock()
	stats := s.Stats()
	for i := range stats {
		stats[i].Value -= min(baseline[stats[i].Name], stats[i].Value)
	}
	return stats
}
