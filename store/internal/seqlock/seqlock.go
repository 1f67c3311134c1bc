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
	fenced   bool   // guarded by mu
}

// Lock locks m. Lock and Unlock count with plain stores, which are cheaper than
// atomic ones, and are enough where [Optimistic] is true.
//
//go:norace
func (m *Mutex) Lock() {
	m.mu.Lock()
	if m.fenced {
		atomic.AddUint32(&m.sequence, 1)
	} else {
		m.sequence++
	}
}

// Unlock unlocks m.
//
//go:norace
func (m *Mutex) Unlock() {
	m.sequence++
	m.mu.Unlock()
}

// EnableFence makes every later Lock visible to readers before it returns.
//
// That matters when a reader announces that it waits for a change, and then reads.
// Without the fence, a writer could miss the announcement while the reader misses the write.
func (m *Mutex) EnableFence() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fenced = true
}

// BeginRead starts a read without the lock. It returns false if a writer holds the lock.
func (m *Mutex) BeginRead() (sequence uint32, ok bool) {
	sequence = atomic.LoadUint32(&m.sequence)
	return sequence, sequence%2 == 0
}

// Validate reports whether nobody has held the lock since BeginRead returned sequence.
func (m *Mutex) Validate(sequence uint32) bool { return atomic.LoadUint32(&m.sequence) == sequence }
