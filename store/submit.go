package store

import (
	"sync/atomic"

	"github.com/memcas/memcas/internal/prefix"
)

// maxKeptBuffer is the largest scratch buffer that a batch keeps for its next run.
const maxKeptBuffer = 256 << 10

// Do runs, in order, the operations of b that have no result yet. It stops
// early only as b's ValueLimit, ReadLimit and NoWait ask.
func (s *Store) Do(b *Batch) {
	for s.runReady(b) {
		before, sub := len(b.Results), s.submissionOf(b)
		if sub.finished == nil {
			sub.finished = make(chan struct{}, 1)
			sub.signal = func() { sub.finished <- struct{}{} }
		}
		if !sub.start(sub.signal, before) {
			<-sub.finished
		}
		if b.NoWait && len(b.Results) == before || b.Unread > 0 {
			return
		}
	}
}

// Submit is like [Store.Do], but does not block. It returns true if the run is
// over. Otherwise it calls done once when it is, on any goroutine, and until then
// the caller must not touch b or the memory that b points to. done must not block.
//
// Submit also stops before a transaction that may wait, unless that is the first
// operation that it runs. So the caller can pass on the earlier results first.
func (s *Store) Submit(b *Batch, done func()) (finished bool) {
	first := len(b.Results)
	return !s.runReady(b) || s.submissionOf(b).start(done, first)
}

// GroupCommit lets an event loop commit its batches itself, so that no other goroutine
// has to wake. It calls submit, which calls [Store.Submit] any number of times. If submit
// returns true, the backend may then write those batches to its disk on the calling goroutine,
// and complete them there. After such a write it calls submit again, and so on.
//
// The batches that are still pending when GroupCommit returns complete as usual.
func (s *Store) GroupCommit(submit func() (mayCommit bool)) { s.pinned.GroupCommit(submit) }

// Abandon tells a batch that [Store.Submit] has left pending to wait for no
// transaction, for example because its client has gone. The batch still ends with a call
// of done. A transaction that was not decided by then gives [Unavailable], with the cause.
func (s *Store) Abandon(b *Batch, cause error) {
	sub := b.submission
	if sub == nil {
		return
	}
	sub.abandoned.CompareAndSwap(nil, &cause)
	if w := sub.waiter.Load(); w != nil {
		w.check(nil)
	}
}

// runReady runs the operations that need no waiting. It reports whether it stopped
// at one that has to be submitted to the backend.
func (s *Store) runReady(b *Batch) (mustSubmit bool) {
	b.Unread = 0
	routes := s.routes.Load()
	for start := len(b.Results); start < len(b.Ops); start = len(b.Results) {
		if b.ValueLimit > 0 && len(b.Values) >= b.ValueLimit {
			return false
		}
		to, end := routes.group(b.Ops, start)
		if b.Guard != nil {
			end = b.firstDenied(start, end)
		}
		switch {
		case end == start:
			b.deny()
		case to == toCache:
			s.cache.do(b, end)
		case to == toNeither:
			b.Results = append(b.Results, refusal(&b.Ops[start]))
		case s.closed.Load():
			b.Results = append(b.Results, Result{Status: Closed})
		case to == toPinned:
			s.tryPinned(b, end)
		}
		if done := len(b.Results); done < end {
			full := b.Unread > 0 || b.ValueLimit > 0 && len(b.Values) >= b.ValueLimit
			return to != toCache && !full && (!b.NoWait || s.local != nil)
		}
	}
	return false
}

// tryPinned lets the backend answer those operations before end that it can answer at once.
func (s *Store) tryPinned(b *Batch, end int) {
	all, noWait := b.Ops, b.NoWait
	b.Ops, b.NoWait = all[:end], true
	s.pinned.Do(b)
	b.Ops, b.NoWait = all, noWait
}

// A submission takes a batch through the backend, in rounds. Each round copies some
// of the batch's pinned operations to a batch of its own, submits that, and copies
// the results back. The goroutine that completes a round starts the next one.
type submission struct {
	store *Store
	batch *Batch
	done  func()
	first int // the first operation of this run

	round Batch
	forms []byte // the round's transactions, compiled

	// mixed means that the round has the pinned reads of a multiget that has cache keys too.
	// The batch's limits may stop the run at a cache key, and the results after it are then
	// dropped. So those reads must change nothing: they have no RequestID, and cannot win.
	mixed bool

	// The submitter and the backend each mark the end of their part of a round.
	// The one that comes second goes on.
	arrived   atomic.Bool
	roundDone func()

	abandoned atomic.Pointer[error]     // the cause that Abandon was given, or nil
	waiter    atomic.Pointer[txnWaiter] // the last one, which may have ended

	finished chan struct{} // for Do
	signal   func()
}

func (s *Store) submissionOf(b *Batch) *submission {
	if sub := b.submission; sub != nil && sub.batch == b && sub.store == s {
		return sub
	}
	sub := &submission{store: s, batch: b}
	sub.roundDone = func() {
		if sub.arrived.Swap(true) {
			sub.resume()
		}
	}
	b.submission = sub
	return sub
}

func (sub *submission) start(done func(), first int) (finished bool) {
	sub.done, sub.first = done, first
	sub.abandoned.Store(nil)
	return sub.run()
}

// run submits rounds for as long as they complete at once.
func (sub *submission) run() (finished bool) {
	for sub.fillRound() {
		sub.arrived.Store(false)
		sub.store.pinned.Submit(&sub.round, sub.roundDone)
		if !sub.arrived.Swap(true) || sub.beginWait() {
			return false
		}
		if !sub.endRound() {
			break
		}
	}
	return true
}

// resume goes on after a round that did not complete at once.
func (sub *submission) resume() {
	if !sub.beginWait() && (!sub.endRound() || sub.run()) {
		sub.done()
	}
}

// fillRound picks the operations of the next round, and reports whether there are any.
func (sub *submission) fillRound() bool {
	b, round, routes := sub.batch, &sub.round, sub.store.routes.Load()
	round.Reset()
	round.User, round.ValueLimit = b.User, max(b.ValueLimit-len(b.Values), 0)
	sub.forms, sub.mixed = sub.forms[:0], false
	onlyReads := true
	for i := len(b.Results); i < len(b.Ops); i++ {
		op := &b.Ops[i]
		onlyReads = onlyReads && op.IsRead()
		to := routes.of(op)
		switch {
		case i > len(b.Results) && !b.Allows(op): // runReady has checked the first
			return len(round.Ops) > 0
		case sub.mixed && (!onlyReads || op.Request.Session != 0):
			return true
		case to == toCache && onlyReads && len(round.Ops) > 0:
			// A multiget may mix both sides. All its pinned keys share this round.
			sub.mixed = true
		case to == toPinned:
			round.Ops = append(round.Ops, *op)
			if sub.mixed {
				round.Ops[len(round.Ops)-1].Mode &^= Revalidate
			}
		case to == toTransaction:
			compiled, waits := sub.compile(op)
			if waits && (i > sub.first || b.NoWait) {
				return len(round.Ops) > 0
			}
			round.Ops = append(round.Ops, compiled)
			if waits { // what follows must see its outcome
				return true
			}
		default:
			return len(round.Ops) > 0
		}
	}
	return len(round.Ops) > 0
}

// endRound moves the round's results to the batch, and runs what needs no waiting
// after them. It reports whether another round is needed.
func (sub *submission) endRound() (more bool) {
	s, b, round := sub.store, sub.batch, &sub.round
	sub.detachIfUnknown()
	for i := range round.Results {
		if sub.mixed && (!sub.readCacheBefore(&round.Ops[i]) || sub.missedWin(&round.Results[i])) {
			break
		}
		b.AppendResult(round.Results[i])
	}
	clear(round.Ops) // they point into the caller's memory
	if cap(round.Values) > maxKeptBuffer || cap(sub.forms) > maxKeptBuffer {
		sub.round, sub.forms = Batch{}, nil
	}
	return b.Unread == 0 && s.runReady(b)
}

// readCacheBefore runs the cache reads of a mixed multiget that come before the
// pinned read next. It reports false if the batch's limits stop the run first.
func (sub *submission) readCacheBefore(next *Op) bool {
	b := sub.batch
	end := len(b.Results)
	for string(b.Ops[end].Key) != string(next.Key) {
		end++
	}
	sub.store.cache.do(b, end)
	return len(b.Results) == end
}

// missedWin reports whether the batch's next operation could have won the stale item that
// it found in a mixed round. It then runs again, at the start of the next round.
func (sub *submission) missedWin(r *Result) bool {
	b := sub.batch
	return b.Ops[len(b.Results)].Mode&Revalidate != 0 && r.State&(Stale|Taken|Won) == Stale
}

// isTransaction reports whether op stores a transaction.
func isTransaction(op *Op) bool {
	return (op.Kind == Set || op.Kind == Add) && op.Mode&IfToken == 0 && prefix.Has(op.Key, TxnPrefix)
}
