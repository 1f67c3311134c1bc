package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"sync"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

const (
	minReceiptTTL = time.Minute
	sessionTTL    = 20 * time.Minute

	// receiptReserve is the room that a new transaction needs in the budget for receipts.
	receiptReserve = 256

	// minSessionBudget lets clients work however small the budget for data is.
	minSessionBudget = 16 << 20

	fingerprintSize = 4
	sessionHeadSize = 8 + 1
)

// The kinds of answer that a session holds.
const (
	noAnswer = iota // the request waits, or has stopped waiting without a decision
	plainAnswer
	receiptAnswer
)

// A Request names a transaction, or a plain operation of a session.
type Request struct {
	User         string
	Key          []byte // of a transaction
	Session, Seq uint64 // if Session is zero, the receipt is kept under Key
	Origin       uint64 // the node of the client
}

// A Status says what became of a [Request].
type Status uint8

// The statuses.
const (
	Unseen     Status = iota // it has not run, and no client waits for it
	Decided                  // it has run, now or earlier
	Waiting                  // it waits, and its client is attached
	Reused                   // the ID or the Seq belongs to another request
	Superseded               // the session has a later request
	Refused                  // it did not run, because receipts or sessions are full
)

// A recordID is the key of a receipt or a session. It is a hash, so that a long ID
// or user name takes no memory. No user can find an ID that gives another user's hash.
type recordID [16]byte

func (id *recordID) isSession() bool { return id[0] == sessionRecord }

func (r *Request) recordID() (id recordID) {
	if r.Session != 0 && r.User == "" {
		id[0] = sessionRecord
		le.PutUint64(id[1:], r.Session)
		return id
	}
	text := make([]byte, 0, 128)
	text = append(binary.AppendUvarint(text, uint64(len(r.User))), r.User...)
	if r.Session != 0 {
		id[0], text = sessionRecord, le.AppendUint64(text, r.Session)
	} else {
		id[0], text = receiptRecord, append(text, r.Key...)
	}
	sum := sha256.Sum256(text)
	copy(id[1:], sum[:])
	return id
}

// Run runs a transaction, unless it is known. Its receipt lasts for ttl. With a
// session, Run appends the receipt's JSON to dst once it is decided.
func (e *Engine) Run(dst []byte, r *Request, form []byte, ttl time.Duration) ([]byte, Status) {
	id := r.recordID()
	if w := e.waiters[id]; w != nil && w.seq == r.Seq {
		switch {
		case r.Session != 0 && !txn.Waits(form):
			e.timeOut(w)
		case r.Session == 0 && txn.Fingerprint(form) != w.fingerprint:
			return dst, Reused
		default:
			e.attach(w, r.Origin)
		}
		e.catchUp()
		return e.Lookup(dst, r)
	}
	e.records.Prefetch(e.recordKey(&id))
	invalid := e.decode(&e.arrived, form)
	p := pending{id: id, seq: r.Seq, ttl: min(max(ttl, minReceiptTTL), txn.MaxDuration)}
	var status Status
	var old Head
	if r.Session != 0 {
		_, old, status = e.admitToSession(&id, r.Seq, receiptAnswer)
	} else {
		p.fingerprint = txn.Fingerprint(form)
		status = e.admitReceipt(&p)
	}
	switch status {
	case Unseen:
		if invalid != nil {
			return e.answer(dst, &p, old, &txn.Receipt{Reason: txn.Invalid, Error: invalid.Error()})
		}
		return e.runNew(dst, r, form, &p, old)
	case Decided:
		return e.Lookup(dst, r)
	}
	return dst, status
}

// pending is what it takes to keep a transaction's receipt once that is decided.
type pending struct {
	id          recordID
	seq         uint64
	fingerprint uint32
	ttl         time.Duration
}

func (e *Engine) admitReceipt(p *pending) Status {
	record, _, found := e.readRecord(&p.id, math.MaxInt)
	switch {
	case found && le.Uint32(record) != p.fingerprint:
		return Reused
	case found:
		e.counts.Repeated++
		return Decided
	case e.Busy():
		e.counts.Refused++
		return Refused
	}
	return Unseen
}

// readRecord returns a value that is valid until the next record is read or written.
func (e *Engine) readRecord(id *recordID, upTo int) ([]byte, Head, bool) {
	return e.records.Get(e.scratch.value, e.recordKey(id), upTo)
}

// Busy reports whether the budget for receipts is full. It changes nothing.
func (e *Engine) Busy() bool { return e.receipts.bytes+receiptReserve > e.host.Budget() }

// resultRoom returns how many bytes of values a waiter's receipt may hold. Waiters
// were admitted earlier, and this keeps many of them from going far beyond the
// budget together.
func (e *Engine) resultRoom(id *recordID) int {
	budget := e.host.Budget()
	if id.isSession() {
		budget = 2 * e.sessionBudget()
	}
	return int(max(budget+txn.MaxResults-e.ledgerOf(id).bytes, receiptReserve))
}

// runNew runs the transaction that has arrived, or makes it wait.
func (e *Engine) runNew(dst []byte, r *Request, form []byte, p *pending, old Head) ([]byte, Status) {
	d := e.attempt(&e.arrived, nil, txn.MaxResults)
	receipt := d.end()
	if len(d.blocks) == 0 {
		return e.answer(dst, p, old, receipt)
	}
	if r.Session != 0 {
		e.keepSession(&p.id, old, e.sessionHead(r.Seq, noAnswer))
	}
	e.startWaiting(r, form, p, e.deadline(e.arrived.Wait))
	return dst, Waiting
}

// answer ends a transaction that has not had to wait.
func (e *Engine) answer(dst []byte, p *pending, old Head, receipt *txn.Receipt) ([]byte, Status) {
	e.keepReceipt(p, old, receipt)
	if p.id.isSession() {
		dst = receipt.AppendJSON(dst, true)
	}
	e.catchUp()
	return dst, Decided
}

// end commits the draft if all its steps have succeeded, and discards it otherwise.
func (d *draft) end() *txn.Receipt {
	if d.receipt.Reason == txn.OK {
		d.commit()
	} else {
		d.discard()
	}
	return &d.receipt
}

// decode reads a form, and says why it is invalid here, if it is.
func (e *Engine) decode(t *txn.Txn, form []byte) error {
	if err := t.Decode(form); err != nil {
		return err
	}
	if t.Cluster != "" {
		if err := e.host.CheckCluster(t.Cluster); err != nil {
			return err
		}
	}
	for i := range t.Steps {
		s := &t.Steps[i]
		e.data.Prefetch(s.Key)
		err := e.host.CheckKey(s.Key)
		if s.Op == txn.Hold {
			err = cmp.Or(err, e.host.CheckKey(s.As))
		}
		if err != nil {
			return txn.StepError(i, err)
		}
	}
	return nil
}

func (e *Engine) keepReceipt(p *pending, old Head, receipt *txn.Receipt) {
	switch receipt.Reason {
	case txn.OK:
		e.counts.Committed++
	case txn.Invalid:
		e.counts.Invalid++
	default:
		e.counts.Failed++
	}
	if p.id.isSession() {
		e.keepSession(&p.id, old, receipt.AppendForm(e.sessionHead(p.seq, receiptAnswer)))
	} else {
		e.keep(&p.id, old, receipt.AppendForm(le.AppendUint32(e.scratch.value, p.fingerprint)), e.lifetime(p.ttl))
	}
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
	e.keep(&id, head, record[:fingerprintSize], head.Deadline)
	return true
}

// A reading is the memory for one call that reads a receipt beside other such calls.
type reading struct {
	id      recordID
	record  []byte
	receipt txn.Receipt
}

var readings = sync.Pool{New: func() any { return new(reading) }}

func (e *Engine) read(r *Request) (*reading, Head, bool) {
	rd := readings.Get().(*reading)
	rd.id = r.recordID()
	record, head, found := e.records.Get(rd.record[:0], rd.id[:], math.MaxInt)
	rd.record = record
	return rd, head, found
}

func (rd *reading) appendJSON(dst, form []byte) []byte {
	if err := rd.receipt.Decode(form); err != nil {
		rd.receipt = txn.Receipt{Reason: txn.Invalid, Error: "the stored receipt cannot be read: " + err.Error()}
	}
	return rd.receipt.AppendJSON(dst, rd.id.isSession())
}

// Lookup says what has become of a transaction, and appends the receipt's JSON to
// dst if it is decided and has a session. It changes nothing.
func (e *Engine) Lookup(dst []byte, r *Request) ([]byte, Status) {
	rd, _, found := e.read(r)
	defer readings.Put(rd)
	w := e.waiters[rd.id]
	switch {
	case w != nil && w.seq > r.Seq:
		return dst, Superseded
	case w != nil && w.seq == r.Seq && w.attached():
		return dst, Waiting
	case !found:
		return dst, Unseen
	case r.Session == 0:
		return dst, Decided
	}
	answer, status := sessionAnswer(rd.record, r.Seq, receiptAnswer)
	if status == Decided {
		dst = rd.appendJSON(dst, answer)
	}
	return dst, status
}

// AppendReceipt appends what a get of a transaction's key shows, which is nothing
// for a miss. until is the earliest time at which Advance could change that, and
// deadline is the receipt's own. It changes nothing.
func (e *Engine) AppendReceipt(dst []byte, r *Request) (_ []byte, deadline, until time.Duration) {
	rd, head, found := e.read(r)
	defer readings.Put(rd)
	switch {
	case len(rd.record) > fingerprintSize:
		return rd.appendJSON(dst, rd.record[fingerprintSize:]), head.Deadline, head.Deadline
	case found:
		return dst, 0, head.Deadline
	case e.waiters[rd.id] != nil:
		return dst, 0, e.nextChange()
	case e.Busy():
		return append(dst, txn.Busy...), 0, min(e.receipts.order.firstTime(), e.nextChange())
	}
	return dst, 0, never
}
