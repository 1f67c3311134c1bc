package conn

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/memcas/memcas/store"
)

const (
	// largeValue is the size above which a value travels on a connection of its own.
	largeValue = 32 << 10

	// largeBatch is the number of calls above which a group has a connection of its own.
	largeBatch = 256
)

// isLarge reports whether the calls, or their replies, would hold up a shared connection.
func (s *Server) isLarge(calls []Call) bool {
	size := 0
	for i := range calls {
		op := &calls[i].Op
		size += len(op.Value)
		if op.Kind == store.Get && s.largeKeys.has(op.Key) {
			return true
		}
	}
	return size > largeValue || len(calls) > largeBatch
}

// largeKeys remembers the keys whose last read gave a large value. It is a table
// of hashes, in which a new key can push out an old one. That costs only time.
type largeKeys struct {
	used   atomic.Bool // saves the hashing while no value has been large
	hashes [1024]atomic.Uint64
}

var largeKeySeed = maphash.MakeSeed()

func (l *largeKeys) place(key []byte) (*atomic.Uint64, uint64) {
	hash := maphash.Bytes(largeKeySeed, key)
	return &l.hashes[hash%uint64(len(l.hashes))], hash
}

func (l *largeKeys) has(key []byte) bool {
	if !l.used.Load() {
		return false
	}
	place, hash := l.place(key)
	return place.Load() == hash
}

func (l *largeKeys) note(key []byte, large bool) {
	if large {
		place, hash := l.place(key)
		place.Store(hash)
		l.used.Store(true)
	} else if l.has(key) {
		place, _ := l.place(key)
		place.Store(0)
	}
}
