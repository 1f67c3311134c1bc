package store

import (
	"bytes"
	"sync"
	"time"

	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/internal/txn"
)

// probePeriod is how often a store with waiting transactions checks that its backend
// still works. Without a quorum no wait is ever decided, not even by its timeout.
const probePeriod = 2 * time.Second

// detachPeriod is the pause before a Detach that has failed is sent again.
const detachPeriod = 250 * time.Millisecond

// compile turns the Set of a transaction into a Txn, and reports whether that may wait.
func (sub *submission) compile(op *Op) (compiled Op, waits bool) {
	start := len(sub.forms)
	sub.forms, waits = txn.Compile(sub.forms, op.Value, op.Flags)
	if err := sub.batch.checkSteps(sub.forms[start:]); err != nil {
		sub.forms, waits = txn.AppendInvalid(sub.forms[:start], op.Value, err), false
	}
	return Op{
		Kind: Txn, Mode: op.Mode & (Oversize | Uncounted), Key: op.Key, Value: sub.forms[start:],
		TTL: op.TTL, Request: op.Request,
	}, waits
}

// beginWait reports whether the round has left a transaction waiting. If so, a
// goroutine now waits for the decision, and then resumes the batch. Such a
// transaction is alone in its round.
func (sub *submission) beginWait() bool {
	if results := sub.round.Results; len(results) == 0 || results[0].Status != Pending {
		return false
	}
	go func() {
		sub.round.Results[0] = sub.await(&sub.round.Ops[0])
		sub.resume()
	}()
	return true
}

func (sub *submission) wake() {
	select {
	case sub.woken <- struct{}{}:
	default:
	}
}

// await returns the result of a transaction that is waiting.
func (sub *submission) await(op *Op) Result {
	s := sub.store
	if onWait := sub.batch.OnWait; onWait != nil {
		if err := onWait(); err != nil {
			return sub.detach(op, err.Error())
		}
	}
	waiter := s.waiters.add(s, op.Key, sub)
	defer s.waiters.remove(op.Key, waiter)
	for {
		result, decided := s.pinned.Decided(op, sub.round.User)
		switch {
		case decided:
			return result
		case sub.abandoned.Load():
			return sub.detach(op, "the client stopped waiting")
		case sub.batch.checkSteps(op.Value) != nil: // the rules have changed meanwhile
			return sub.detach(op, ErrDenied.Error())
		case result.Status != Pending:
			// The cluster took this node for dead, and so its clients for gone.
			result = sub.doAlone(*op)
			if result.Status == Unavailable {
				result.Status = Unknown // another node may have attached it meanwhile
			}
			if result.Status != Pending {
				return result
			}
			continue
		}
		select {
		case <-sub.woken:
		case reason := <-waiter.failed:
			return Result{Status: Unknown, Value: reason}
		case <-s.life.Done():
			return Result{Status: Unknown, Value: []byte(ErrClosed.Error())}
		}
	}
}

// detach ends a wait. The transaction may have been decided just before.
func (sub *submission) detach(op *Op, reason string) Result {
	result := sub.doAlone(Op{Kind: Detach, Key: op.Key, Request: op.Request})
	if result.Status != Unavailable {
		return result
	}
	switch state, decided := sub.store.pinned.Decided(op, sub.round.User); {
	case decided:
		return state
	case state.Status == Pending: // the Detach failed, or another node has the waiter now
		return Result{Status: Unknown, Value: []byte(reason)}
	}
	return Result{Status: Unavailable, Value: []byte(reason)}
}

// detachIfUnknown is for the end of a round. If that has lost track of a transaction
// that may wait, nobody here waits for it any more.
func (sub *submission) detachIfUnknown() {
	round := &sub.round
	if len(round.Results) == 0 || round.Results[0].Status != Unknown {
		return
	}
	op := &round.Ops[0]
	if op.Kind == Txn && txn.Waits(op.Value) {
		go sub.store.detachLater(Op{Kind: Detach, Key: bytes.Clone(op.Key), Request: op.Request}, round.User)
	}
}

// detachLater sends a Detach once the backend works again. Without that, a waiter
// whose client has gone during an outage could still be granted a lock or a message.
// If the client has come back, its batch attaches the waiter again.
func (s *Store) detachLater(detach Op, user string) {
	for s.life.Err() == nil {
		b := Batch{Ops: []Op{detach}, User: user}
		s.pinned.Do(&b)
		result := b.Results[0]
		// An Unavailable without a reason is the replica's own answer to a Detach.
		failed := result.Status == Unknown || result.Status == Unavailable && len(result.Value) > 0
		if !failed {
			return
		}
		select {
		case <-s.life.Done():
		case <-time.After(detachPeriod):
		}
	}
}

// doAlone runs one operation on the backend, and waits for it.
func (sub *submission) doAlone(op Op) Result {
	b := Batch{Ops: []Op{op}, User: sub.round.User}
	sub.store.pinned.Do(&b)
	return b.Results[0]
}

// A txnWaiter is a batch that waits for a transaction.
type txnWaiter struct {
	submission *submission
	failed     chan []byte // gets the reason if the backend stops working
}

// txnWaiters wakes the batches whose transactions may have been decided.
type txnWaiters struct {
	observe   sync.Once // the backend is observed only from the first wait on
	unobserve func()

	mu      sync.Mutex // guards the fields below; taken under the backend's locks
	byKey   map[string]map[*txnWaiter]struct{}
	probing bool
}

func (t *txnWaiters) add(s *Store, key []byte, sub *submission) *txnWaiter {
	t.observe.Do(func() { t.unobserve = s.pinned.Observe(t.changed) })
	waiter := &txnWaiter{submission: sub, failed: make(chan []byte, 1)}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string]map[*txnWaiter]struct{}{}
	}
	if t.byKey[string(key)] == nil {
		t.byKey[string(key)] = map[*txnWaiter]struct{}{}
	}
	t.byKey[string(key)][waiter] = struct{}{}
	if !t.probing {
		t.probing = true
		go t.probe(s)
	}
	return waiter
}

func (t *txnWaiters) remove(key []byte, waiter *txnWaiter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	same := t.byKey[string(key)]
	delete(same, waiter)
	if len(same) == 0 {
		delete(t.byKey, string(key))
	}
}

// changed is the backend's hook. A nil key stands for every key.
func (t *txnWaiters) changed(key []byte) {
	if key != nil && !prefix.Has(key, TxnPrefix) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if key == nil {
		t.each(func(w *txnWaiter) { w.submission.wake() })
	}
	for w := range t.byKey[string(key)] {
		w.submission.wake()
	}
}

// each needs t.mu held.
func (t *txnWaiters) each(visit func(*txnWaiter)) {
	for _, same := range t.byKey {
		for w := range same {
			visit(w)
		}
	}
}

// probe reads a pinned key now and then, for as long as anybody waits. If the read
// fails, all waits end, so that their clients can go to another node.
func (t *txnWaiters) probe(s *Store) {
	for waiting := true; waiting; {
		select {
		case <-s.life.Done():
			return
		case <-time.After(probePeriod):
		}
		b := Batch{Ops: []Op{{Key: []byte(PinPrefix), Mode: NoValue | Peek | Uncounted}}}
		s.pinned.Do(&b)
		waiting = t.report(b.Results[0])
	}
}

// report passes on the result of a probe, and tells whether anybody still waits.
func (t *txnWaiters) report(probe Result) (waiting bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.each(func(w *txnWaiter) {
		switch {
		case probe.Status == Unavailable && len(w.failed) == 0:
			w.failed <- probe.Value
		case w.submission.batch.Guard != nil: // it may have lost its rights
			w.submission.wake()
		}
	})
	t.probing = len(t.byKey) > 0
	return t.probing
}

func (t *txnWaiters) stop() {
	t.observe.Do(func() {})
	if t.unobserve != nil {
		t.unobserve()
	}
}
