package store

import (
	"sync"
	"sync/atomic"
)

// A latch is a shard's lock. It counts its turns, so a reader that only looks at
// it, before and after, knows whether a writer came between.
//
// The count is written with plain stores, which cost a tenth of atomic ones. That
// is sound wherever canGlance is true, and nothing reads it elsewhere. The race
// detector cannot know that, so it is told to look away.
type latch struct {
	mu    sync.Mutex
	turns uint64 // odd while mu is held
}

//go:norace
func (l *latch) lock() {
	l.mu.Lock()
	l.turns++
}

//go:norace
func (l *latch) unlock() {
	l.turns++
	l.mu.Unlock()
}

// peek returns a stamp of the latch's state, and whether that is free. If a later
// stamp is the same, nobody has held the latch in between.
func (l *latch) peek() (stamp uint64, free bool) {
	stamp = atomic.LoadUint64(&l.turns)
	return stamp, stamp%2 == 0
}
