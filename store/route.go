package store

import (
	"slices"

	"github.com/memcas/memcas/internal/prefix"
)

// A route is where an operation goes.
type route uint8

const (
	toCache route = iota
	toPinned
	toTransaction // to the pinned side, after it has been compiled
	toNeither     // see refusal
)

// A routeTable tells pinned keys from cache keys. It never changes; the store
// replaces it when the backend's prefixes do.
type routeTable struct {
	prefixes prefix.Set // PinPrefix first
	initials [256]bool  // the first bytes of keys that may be pinned

	// incomplete means that a cluster may pin more prefixes than these. A lock or
	// a counter could then exist twice: in the cluster, and in this cache.
	incomplete bool
}

func newRouteTable(prefixes []string, complete bool) *routeTable {
	t := &routeTable{incomplete: !complete}
	for _, p := range append([]string{PinPrefix}, prefixes...) {
		if p != "" && !slices.Contains(t.prefixes, p) {
			t.prefixes = append(t.prefixes, p)
			t.initials[p[0]] = true
		}
	}
	t.initials[TxnPrefix[0]] = true
	return t
}

func (t *routeTable) pins(key []byte) bool {
	return len(key) > 0 && t.initials[key[0]] && t.matches(key)
}

func (t *routeTable) matches(key []byte) bool {
	return prefix.Has(key, PinPrefix) || prefix.Has(key, TxnPrefix) || prefix.Match(t.prefixes[1:], key)
}

func (t *routeTable) of(op *Op) route {
	switch {
	case !t.pins(op.Key):
		if t.incomplete && locksOrCounts(op) {
			return toNeither
		}
		return toCache
	case op.Kind > Decr:
		return toNeither
	case isTransaction(op):
		return toTransaction
	}
	return toPinned
}

// group returns the route of ops[start], and the end of the operations that share it.
func (t *routeTable) group(ops []Op, start int) (to route, end int) {
	to, end = t.of(&ops[start]), start+1
	switch {
	case to == toCache && !t.incomplete: // the usual case, without a call for each key
		for end < len(ops) && !t.pins(ops[end].Key) {
			end++
		}
	case to == toCache || to == toPinned:
		for end < len(ops) && t.of(&ops[end]) == to {
			end++
		}
	}
	return to, end
}

// locksOrCounts reports whether op is one by which clients win a lock or count.
func locksOrCounts(op *Op) bool {
	return op.Kind == Add || op.Kind == Incr || op.Kind == Decr || op.Kind != Get && op.Mode&IfToken != 0
}

var prefixesUnknown = []byte("this node has not yet learned which prefixes its cluster pins")

// refusal answers an operation that goes to neither side.
func refusal(op *Op) Result {
	if op.Kind > Decr {
		return Result{Status: Forbidden}
	}
	return Result{Status: Unavailable, Value: prefixesUnknown}
}

// followPrefixes routes by the backend's prefixes as well as by the store's own.
func (s *Store) followPrefixes(own, backend []string, known bool) {
	old, next := s.routes.Load(), newRouteTable(slices.Concat(own, backend), known)
	if !next.prefixes.Covers(old.prefixes) {
		s.dropHidden(old)
	}
	s.routes.Store(next)
}

// dropHidden deletes the cache items that were stored before their prefix was
// pinned. Otherwise they would come back, stale, when it no longer is.
func (s *Store) dropHidden(routes *routeTable) {
	for item, err := range s.cache.Scan(false) {
		if key := keyBytes(item.Key); err == nil && routes.pins(key) {
			s.cache.doOne(&Op{Kind: Delete, Mode: Uncounted, Key: key}, new(Result), nil)
		}
	}
}
