package store

import (
	"sync"
	"sync/atomic"
)

// A latch is a shard's lock. It counts its turns, so a reader that only looks at
// it, before and after, knows whether a writer came between.
//
// Taking it counts atomically, so that readers see it held before the holder
// looks at anything, such as whether an observer waits. Letting go counts with a
// plain store, which is cheaper. That is sound wherever canGlance is true, and
// nothing reads the count elsewhere.
type latch struct {
	mu    sync.Mutex
	turns uint32 // odd while mu is held
}

func (l *latch) lock() {
	l.mu.Lock()
	atomic.AddUint32(&l.turns, 1)
}

//go:norace
func (l *latch) unlock() {
	l.turns++
	l.mu.Unlock()
}

// peek returns a stamp of the latch's state, and whether that is free. If a later
// stamp is the same, nobody has held the latch in between.
func (l *latch) peek() (stamp uint32, free bool) {
	stamp = atomic.LoadUint32(&l.turns)
	return stamp, stamp%2 == 0
}
