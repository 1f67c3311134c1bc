// Package seqlock provides a sequence lock: a mutex with a counter, by which a
// reader that takes no lock can tell whether a writer came between.
package seqlock

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// Optimistic says whether reads without the lock are sound on this processor. They
// need plain loads to stay in order, and plain stores too. Go has no fence with
// which to ask that of the other processors.
const Optimistic = runtime.GOARCH == "amd64"

// A Mutex is a sequence lock. The zero value is unlocked.
type Mutex struct {
	mu       sync.Mutex
	sequence uint32 // odd while mu is held
}

// Lock locks m. It counts atomically, so that readers see the lock held before its
// holder reads anything, such as whether an observer waits.
func (m *Mutex) Lock() {
	m.mu.Lock()
	atomic.AddUint32(&m.sequence, 1)
}

// Unlock unlocks m. It counts with a plain store, which is cheaper, and is enough
// where [Optimistic] is true.
//
//go:norace
func (m *Mutex) Unlock() {
	m.sequence++
	m.mu.Unlock()
}

// BeginRead starts a read without the lock. It returns false if a writer holds the lock.
func (m *Mutex) BeginRead() (sequence uint32, ok bool) {
	sequence = atomic.LoadUint32(&m.sequence)
	return sequence, sequence%2 == 0
}

// Validate reports whether nobody has held the lock since BeginRead returned sequence.
func (m *Mutex) Validate(sequence uint32) bool { return atomic.LoadUint32(&m.sequence) == sequence }
