package engine

import (
	"math"
	"sync"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

const (
	minReceiptTTL = time.Minute

	// receiptReserve is the room that a new transaction needs in the budget for receipts.
	receiptReserve = 256

	fingerprintSize = 4
)

// admitReceipt gives Unseen if a transaction outside a session may run.
func (e *Engine) admitReceipt(t *receiptTerms) Status {
	record, _, found := e.readRecord(&t.id, math.MaxInt)
	switch {
	case found && le.Uint32(record) != t.fingerprint:
		return Reused
	case found:
		e.counts.Repeated++
		return Decided
	case e.busy():
		e.counts.Refused++
		return Refused
	}
	return Unseen
}

// busy reports whether the budget for receipts is full. It changes nothing.
func (e *Engine) busy() bool { return e.receipts.bytes+receiptReserve > e.host.Budget() }

// resultRoom returns how many bytes of values a waiter's receipt may hold. Waiters
// were admitted when there was room. Without this bound, many of them together could
// go far beyond the budget.
func (e *Engine) resultRoom(id *recordID) int {
	budget := e.host.Budget()
	if id.isSession() {
		budget = 2 * e.sessionBudget()
	}
	return int(max(budget+txn.MaxResults-e.usageOf(id).bytes, receiptReserve))
}

// keepReceipt stores the outcome of a transaction. old is the head of its session's record.
func (e *Engine) keepReceipt(t *receiptTerms, old Head, receipt *txn.Receipt) {
	switch receipt.Reason {
	case txn.OK:
		e.counts.Committed++
	case txn.Invalid:
		e.counts.Invalid++
	default:
		e.counts.Failed++
	}
	base := e.host.LastToken() + 1
	if t.id.isSession() {
		e.keepSession(&t.id, old, receipt.AppendForm(e.sessionHead(t.seq, receiptAnswer), base), base)
		return
	}
	record := receipt.AppendForm(le.AppendUint32(e.scratch.value, t.fingerprint), base)
	e.putCounted(&t.id, old, record, Head{Token: base, Deadline: e.lifetime(t.ttl)})
}

// DeleteReceipt frees a receipt's results, and reports whether there were any. The
// ID stays spent. A transaction that still waits ends without effect.
func (e *Engine) DeleteReceipt(r *Request) bool {
	id := r.recordID()
	if w := e.waiters[id]; w != nil {
		e.timeOut(w)
		defer e.catchUp()
	}
	record, head, _ := e.readRecord(&id, math.MaxInt)
	if len(record) <= fingerprintSize {
		return false
	}
	e.putCounted(&id, head, record[:fingerprintSize], head)
	return true
}

// A recordCopy is a receipt's or a session's record, for a method that changes nothing.
// Such methods run beside each other, so they cannot use the engine's scratch memory.
type recordCopy struct {
	id      recordID
	found   bool
	head    Head
	value   []byte
	receipt txn.Receipt
}

var recordCopies = sync.Pool{New: func() any { return new(recordCopy) }}

// copyRecord reads the record of a request. Put the copy into recordCopies after use.
func (e *Engine) copyRecord(r *Request) *recordCopy {
	c := recordCopies.Get().(*recordCopy)
	c.id = r.recordID()
	c.value, c.head, c.found = e.records.Get(c.value[:0], c.id[:], math.MaxInt)
	return c
}

// appendJSON appends the JSON of the receipt in form, which is a part of c.value.
func (c *recordCopy) appendJSON(dst, form []byte) []byte {
	if err := c.receipt.Decode(form, c.head.Token); err != nil {
		c.receipt = txn.Receipt{Reason: txn.Invalid, Error: "the stored receipt cannot be read: " + err.Error()}
	}
	return c.receipt.AppendJSON(dst)
}

// Lookup says what has become of a transaction, and appends the receipt's JSON to
// dst if it is decided and has a session. It changes nothing.
func (e *Engine) Lookup(dst []byte, r *Request) ([]byte, Status) {
	record := e.copyRecord(r)
	defer recordCopies.Put(record)
	w := e.waiters[record.id]
	switch {
	case w != nil && w.seq > r.Seq:
		return dst, Superseded
	case w != nil && w.seq == r.Seq && w.attached():
		return dst, Waiting
	case !record.found:
		return dst, Unseen
	case r.Session == 0:
		return dst, Decided
	}
	answer, status := sessionAnswer(record.value, r.Seq, receiptAnswer)
	if status == Decided {
		dst = record.appendJSON(dst, answer)
	}
	return dst, status
}

// AppendReceipt appends what a get of a transaction's key shows, which is nothing
// for a miss. deadline is the end of the receipt, and until is the earliest time at
// which Advance could change the answer. It changes nothing.
func (e *Engine) AppendReceipt(dst []byte, r *Request) (_ []byte, deadline, until time.Duration) {
	record := e.copyRecord(r)
	defer recordCopies.Put(record)
	end := record.head.Deadline
	switch {
	case len(record.value) > fingerprintSize:
		return record.appendJSON(dst, record.value[fingerprintSize:]), end, end
	case record.found: // it has been deleted
		return dst, 0, end
	case e.waiters[record.id] != nil:
		return dst, 0, e.nextChange()
	case e.busy():
		return append(dst, txn.Busy...), 0, min(e.receipts.order.firstTime(), e.nextChange())
	}
	return dst, 0, never
}
