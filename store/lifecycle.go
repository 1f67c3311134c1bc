package store

import (
	"errors"
	"fmt"
)

// errPanic is why a table stops when a panic interrupts the holder of a shard's lock.
var errPanic = errors.New("a panic interrupted a change, so the items may be damaged")

// fail stops the table for good: every later operation gives [Closed]. The caller
// may hold a shard's lock. Only the first cause is kept.
func (t *table) fail(cause error) {
	err := fmt.Errorf("store: stopped: %w", cause)
	t.failure.CompareAndSwap(nil, &err)
	t.closed.Store(true)
}

// err returns why the table has failed, or nil if it has not. Closing is no failure.
func (t *table) err() error {
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// close makes every later operation give [Closed]. It frees the memory, unless
// somebody has retained the table. Closing again does nothing.
func (t *table) close() {
	t.closed.Store(true)
	t.closing.Do(t.release)
}

// retain keeps the items in memory until release is called, even if the table is
// closed meanwhile. It returns false if the memory has been freed already.
func (t *table) retain() bool {
	for n := t.references.Load(); n > 0; n = t.references.Load() {
		if t.references.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (t *table) release() {
	if t.references.Add(-1) > 0 {
		return
	}
	// Taking each lock waits for the operations that began before the table closed.
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		s.resetTotals()
		s.mu.Unlock()
	}
	t.pool.Close()
}
