package client

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/protocol"
)

// A txnRecord is a lease as keys that transactions create, touch and delete
// together. A touch keeps a key's token, so that is both the fence and the proof
// of ownership.
type txnRecord struct {
	c      *core
	length time.Duration
	line   string // see waitPolicy

	// The first keys are locks, which hold value. The others are holds, whose names are unique.
	keys  []string
	locks int
	value []byte

	steps   []Step   // that create the keys; the last ones give the keys' tokens, in order
	results []Result // one for each key, if the steps are known to have run
}

var (
	meansLocked    = meanings{txn.Exists: ErrLocked}
	meansLeaseLost = meanings{txn.Conflict: ErrLeaseLost, txn.NotFound: ErrLeaseLost}
	holdMeanings   = meanings{txn.OutOfRange: ErrLocked, txn.Conflict: errOtherPermits}

	errOtherPermits = invalid("it is held as a semaphore with another number of permits, or as another kind of lock")
)

// newLockRecord returns a record of keys that are taken by adding them.
func (c *core) newLockRecord(keys []string, length time.Duration) *txnRecord {
	value := c.newHolder().value()
	r := &txnRecord{c: c, keys: keys, locks: len(keys), length: length, value: value, line: "lock " + strings.Join(keys, " ")}
	for _, key := range keys {
		r.steps = append(r.steps, AddStep(key, value, length).onKey().failingWith(meansLocked))
	}
	return r
}

// lease returns a lease on the record that has not been acquired yet.
func (r *txnRecord) lease() *Lease {
	return &Lease{c: r.c, key: r.keys[0], locks: r.keys[:r.locks], length: r.length, record: r}
}

// addExisting makes a hold that the caller already has a part of r.
func (r *txnRecord) addExisting(hold string) {
	r.keys = append(r.keys, hold)
	renew := TouchStep(hold, r.length).onKey().failingWith(meansLeaseLost)
	r.steps = slices.Concat([]Step{renew}, r.steps, []Step{GetStep(hold).onKey()})
}

// newHoldKey returns a name for a hold on key.
func newHoldKey(key string) string {
	own := beside(key, rand.Text())
	if len(own) > txn.MaxKeyLen {
		return derivedKey(key, "/", own)
	}
	return own
}

// holdStep holds an amount out of a key's total, under the key own.
func (c *core) holdStep(key, own string, amount, total uint64, ttl time.Duration) Step {
	hold := txn.Step{Op: txn.Hold, As: []byte(own), By: amount, Of: total, TTL: ttl, Holder: c.holderOfHolds()}
	return Step{key: key, wire: hold, meanings: holdMeanings}
}

// newHoldLease returns a lease, not yet acquired, on an amount out of a key's total.
func (c *core) newHoldLease(key string, amount, total uint64, length time.Duration) *Lease {
	own := newHoldKey(key)
	r := &txnRecord{c: c, keys: []string{own}, length: length, line: "hold " + key}
	r.steps = []Step{c.holdStep(key, own, amount, total, length)}
	return &Lease{c: c, key: key, length: length, record: r}
}

func (r *txnRecord) create(ctx context.Context, wait bool) (fences []uint64, sent time.Time, err error) {
	sent = time.Now()
	if wait {
		// The wait may outlast the session. If the lease is granted twice, the unused one runs out.
		r.results, err = r.c.transactWaiting(ctx, r.steps, waitPolicy{line: r.line, limit: protocol.MaxWait})
	} else {
		r.results, err = r.c.transact(ctx, r.steps...)
	}
	if err != nil {
		return nil, sent, withoutStep(err)
	}
	r.results = r.results[len(r.results)-len(r.keys):]
	for _, result := range r.results[:max(r.locks, 1)] {
		fences = append(fences, result.Token)
	}
	return fences, sent, nil
}

// owned limits a step on the i-th key to this lease.
func (r *txnRecord) owned(i int, step Step) Step {
	return step.onKey().IfToken(r.results[i].Token).failingWith(meansLeaseLost)
}

func (r *txnRecord) guard() Step { return r.owned(0, ExistsStep(r.keys[0])) }

func (r *txnRecord) renew(ctx context.Context) error {
	steps := make([]Step, len(r.keys))
	for i, key := range r.keys {
		steps[i] = r.owned(i, TouchStep(key, r.length))
	}
	_, err := r.c.transact(ctx, steps...)
	return withoutStep(err)
}

func (r *txnRecord) remove(ctx context.Context) error {
	steps := r.removalSteps()
	var lost error
	for len(steps) > 0 {
		_, err := r.c.transact(ctx, steps...)
		failure, failed := errors.AsType[*StepError](err)
		switch {
		case !failed:
			return errors.Join(lost, err)
		case errors.Is(err, ErrLeaseLost):
			lost = ErrLeaseLost
		}
		if r.results == nil { // the keys were created together, or not at all
			return failure.Err
		}
		steps = slices.Delete(steps, failure.Step, failure.Step+1) // the other keys must still be freed
	}
	return lost
}

func (r *txnRecord) removalSteps() []Step {
	var steps []Step
	for i, key := range r.keys {
		switch {
		case r.results != nil:
			steps = append(steps, r.owned(i, DeleteStep(key)))
		case i < r.locks:
			steps = append(steps, EqualsStep(key, r.value).onKey(), DeleteStep(key).onKey())
		default:
			steps = append(steps, DeleteStep(key).onKey())
		}
	}
	return steps
}
