package store

import (
	"fmt"

	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/internal/txn"
)

// A Guard limits the keys that a [Batch] may use. An operation that it does not allow
// gives [Denied], and a transaction with such a step gets the receipt "invalid". The
// key of a transaction itself is always allowed, since [Batch].User keeps those apart.
//
// The methods may run on any goroutine. They must be quick, and must not keep the key.
type Guard interface {
	// Allows may be asked more than once about one operation.
	Allows(key []byte, write bool) bool
	// Denied is called once for each operation or transaction that was refused.
	Denied(key []byte, write bool)
}

// RecheckGuards ends the waits of the transactions that their guards no longer allow. Call it
// when rights have been taken away. Otherwise such a transaction can still run for 2 s.
func (s *Store) RecheckGuards() { checkAll(s.waiters.find(nil), nil) }

// Allows reports whether b's guard, if it has one, lets op run.
func (b *Batch) Allows(op *Op) bool {
	return b.Guard == nil || prefix.Has(op.Key, TxnPrefix) || b.Guard.Allows(op.Key, !op.IsRead())
}

// firstDenied returns the first operation from start on that may not run, or end.
func (b *Batch) firstDenied(start, end int) int {
	for start < end && b.Allows(&b.Ops[start]) {
		start++
	}
	return start
}

// deny refuses the next operation.
func (b *Batch) deny() {
	op := &b.Ops[len(b.Results)]
	b.Guard.Denied(op.Key, !op.IsRead())
	b.Results = append(b.Results, Result{Status: Denied})
}

// checkSteps returns an error if the guard refuses a step of a compiled transaction.
func (b *Batch) checkSteps(form []byte) error {
	if b.Guard == nil {
		return nil
	}
	for key, write := range txn.Keys(form) {
		if !b.Guard.Allows(key, write) {
			b.Guard.Denied(key, write)
			return fmt.Errorf("%w to key %q", ErrDenied, key)
		}
	}
	return nil
}
