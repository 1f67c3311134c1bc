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
	keys   []string
	length time.Duration
	value  []byte // of a lock's keys; nil for a hold, whose key is unique
	line   string // see waitPolicy

	steps   []Step   // one for each key, which creates it
	results []Result // of the steps, if they are known to have run

	alsoOnRemove []Step
	afterRemove  func(context.Context)
}

var (
	meansLocked    = meanings{txn.Exists: ErrLocked}
	meansLeaseLost = meanings{txn.Conflict: ErrLeaseLost, txn.NotFound: ErrLeaseLost}
	holdMeanings   = meanings{txn.OutOfRange: ErrLocked, txn.Conflict: errOtherPermits}

	errOtherPermits = invalid("it is held as a semaphore with another number of permits, or as another kind of lock")
)

// newLockLease returns a lease, not yet acquired, on keys that are taken by adding them.
func (c *core) newLockLease(keys []string, length time.Duration) *Lease {
	value := Holder{ID: rand.Text(), Name: c.opts.Name}.value()
	r := &txnRecord{c: c, keys: keys, length: length, value: value, line: "lock " + strings.Join(keys, " ")}
	for _, key := range keys {
		r.steps = append(r.steps, AddStep(key, value, length).onKey().failingWith(meansLocked))
	}
	return &Lease{c: c, key: keys[0], locks: keys, length: length, record: r}
}

// newHoldLease returns a lease, not yet acquired, on an amount out of a key's total.
func (c *core) newHoldLease(key string, amount, total uint64, length time.Duration) *Lease {
	own := beside(key, rand.Text())
	hold := txn.Step{Op: txn.Hold, As: []byte(own), By: amount, Of: total, TTL: length, Holder: c.holderOfHolds()}
	r := &txnRecord{
		c: c, keys: []string{own}, length: length, line: "hold " + key,
		steps: []Step{{key: key, wire: hold, meanings: holdMeanings}},
	}
	return &Lease{c: c, key: key, length: length, record: r}
}

func (r *txnRecord) create(ctx context.Context, wait bool) (fences []uint64, sent time.Time, err error) {
	sent = time.Now()
	if wait {
		// The wait may be long, since a lease that is granted twice only runs out once unused.
		r.results, err = r.c.transactWaiting(ctx, r.steps, waitPolicy{line: r.line, limit: protocol.MaxWait})
	} else {
		r.results, err = r.c.transact(ctx, r.steps...)
	}
	for _, result := range r.results {
		fences = append(fences, result.Token)
	}
	return fences, sent, withoutStep(err)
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
	if r.afterRemove != nil {
		defer r.afterRemove(ctx)
	}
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
		case r.value != nil:
			steps = append(steps, EqualsStep(key, r.value).onKey(), DeleteStep(key).onKey())
		default:
			steps = append(steps, DeleteStep(key).onKey())
		}
	}
	return append(steps, r.alsoOnRemove...)
}
