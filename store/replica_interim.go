package store

import (
	"errors"
	"io"
	"time"
)

// The methods below are replaced by the transaction engine.

// Read answers the operations at the start of b that change nothing.
func (r *Replica) Read(b *Batch, now time.Duration) { r.table.Load().read(b, len(b.Ops), now) }

// A Snapshot is a replica's state at one instant.
type Snapshot struct{ *tableSnapshot }

// Snapshot captures the state.
func (r *Replica) Snapshot() *Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &Snapshot{r.table.Load().openSnapshot()}
}

// Restore is not available yet.
func (r *Replica) Restore(io.Reader, uint64) error { return errors.ErrUnsupported }

// SetPrefixes has no effect without transactions.
func (r *Replica) SetPrefixes([]string) {}

// SetCluster has no effect without transactions.
func (r *Replica) SetCluster(string) {}

// Disconnect has no effect without transactions.
func (r *Replica) Disconnect(uint64) {}

// Origins is empty without transactions.
func (r *Replica) Origins() []uint64 { return nil }

// Decided finds nothing without transactions.
func (r *Replica) Decided(*Op, string) (Result, bool) { return Result{Status: NotFound}, false }

// Err says why the replica has stopped.
func (r *Replica) Err() error { return r.table.Load().err() }
