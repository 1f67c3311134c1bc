package store

import (
	"bytes"
	"sync"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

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

// beginWait reports whether the round has left a transaction waiting. If so, the batch
// goes on when that wait ends. Such a transaction is alone in its round.
func (sub *submission) beginWait() bool {
	results := sub.round.Results
	if len(results) == 0 || results[0].Status != Pending {
		return false
	}
	var refusal error
	if sub.batch.OnWait != nil {
		refusal = sub.batch.OnWait()
	}
	if refusal != nil {
		go sub.giveUp(refusal.Error())
	} else {
		sub.wait()
	}
	return true
}

func (sub *submission) wait() {
	w := &txnWaiter{submission: sub, key: string(sub.round.Ops[0].Key)}
	w.mu.Lock() // A check must not end the wait before both steps below are done.
	sub.waiter.Store(w)
	sub.store.waiters.add(sub.store, w)
	w.mu.Unlock()
	w.check(nil)
}

func (sub *submission) endWait(result Result) {
	sub.round.Results[0] = result
	sub.resume()
}

// A txnWaiter is a batch's wait for a transaction. It has no goroutine. Whoever has news
// for it calls check, and so the goroutine that applies a release also answers the next holder.
type txnWaiter struct {
	submission *submission
	key        string

	mu    sync.Mutex
	ended bool // the submission may be in use for another batch by now
}

// check ends the wait if there is a reason to. It does not block. Unless outage is nil,
// it says why the backend has stopped working.
func (w *txnWaiter) check(outage []byte) {
	w.mu.Lock()
	if w.ended {
		w.mu.Unlock()
		return
	}
	sub := w.submission
	s, op := sub.store, &sub.round.Ops[0]
	result, decided := s.pinned.Decided(op, sub.round.User)
	abandoned := sub.abandoned.Load()
	var next func() // what must be asked of the backend before there is a result
	switch {
	case decided:
	case s.life.Err() != nil:
		result = Result{Status: Unknown, Value: []byte(ErrClosed.Error())}
	case outage != nil:
		result = Result{Status: Unknown, Value: outage}
	case abandoned != nil:
		next = func() { sub.giveUp((*abandoned).Error()) }
	case sub.batch.checkSteps(op.Value) != nil: // the rules have changed meanwhile
		next = func() { sub.giveUp(ErrDenied.Error()) }
	case result.Status != Pending: // the cluster took this node for dead, and so its clients for gone
		next = sub.attachAgain
	default:
		w.mu.Unlock()
		return
	}
	w.ended = true
	w.mu.Unlock()

	s.waiters.remove(w)
	if next != nil {
		go next()
	} else {
		sub.endWait(result)
	}
}

// attachAgain sends the transaction again, so that its line no longer passes over it.
func (sub *submission) attachAgain() {
	result := sub.store.doAlone(sub.round.Ops[0], sub.round.User)
	switch result.Status {
	case Pending:
		sub.wait()
		return
	case Unavailable:
		result.Status = Unknown // another node may have attached it meanwhile
	}
	sub.endWait(result)
}

func (sub *submission) giveUp(reason string) { sub.endWait(sub.detach(&sub.round.Ops[0], reason)) }

// detach ends a wait. The transaction may have been decided just before.
func (sub *submission) detach(op *Op, reason string) Result {
	result := sub.store.doAlone(Op{Kind: Detach, Key: op.Key, Request: op.Request}, sub.round.User)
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

// detachIfUnknown is called at the end of a round. A transaction whose outcome is unknown
// may still be in a line, although its client has its reply. So it must be detached.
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
	for s.life.Err() == nil && s.sendDetach(detach, user) != nil {
		select {
		case <-s.life.Done():
		case <-time.After(detachPeriod):
		}
	}
}

// sendDetach waits for a Detach. It returns why the backend has failed, or nil if it works.
func (s *Store) sendDetach(detach Op, user string) (outage []byte) {
	result := s.doAlone(detach, user)
	// An Unavailable without a reason is the replica's own answer to a Detach.
	if len(result.Value) > 0 && (result.Status == Unknown || result.Status == Unavailable) {
		return result.Value
	}
	return nil
}

// doAlone runs one operation on the backend, and waits for it.
func (s *Store) doAlone(op Op, user string) Result {
	b := Batch{Ops: []Op{op}, User: user}
	s.pinned.Do(&b)
	return b.Results[0]
}
