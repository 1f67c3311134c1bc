package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A Request names a transaction, or a plain operation of a session.
type Request struct {
	User         string
	Key          []byte // of a transaction
	Session, Seq uint64 // if Session is zero, the receipt is kept under Key
	Until        uint64 // if not zero, the second from which the request may not start its session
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
	Superseded               // the session has a later request, or may have expired
	Refused                  // it did not run, because receipts or sessions are full
)

// A recordID is the key of a receipt or a session: the kind of record, and a hash of
// 88 bits. So a long ID or user name takes no memory. A user who wants to hit another
// user's hash must guess it, at one request for each guess.
type recordID [12]byte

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

// receiptTerms is what the engine must know to keep a transaction's receipt.
type receiptTerms struct {
	id          recordID
	seq         uint64 // in a session
	fingerprint uint32 // of the form, outside a session
	ttl         time.Duration
}

// A Call is a transaction that [Engine.Prepare] has read. It can be used again for another.
type Call struct {
	request Request
	terms   receiptTerms
	form    []byte
	txn     txn.Txn
	invalid error
}

// Prepare reads a transaction into c, which then shares memory with r and form. Its
// receipt will last for ttl. Prepare changes nothing.
//
// It also starts to load what the transaction needs from the tables. So it saves time
// to prepare each transaction before the previous one runs.
func (e *Engine) Prepare(c *Call, r *Request, form []byte, ttl time.Duration) {
	c.request, c.form = *r, form
	c.terms = receiptTerms{id: r.recordID(), seq: r.Seq, ttl: min(max(ttl, minReceiptTTL), txn.MaxDuration)}
	e.records.Prefetch(c.terms.id[:])
	if r.Session == 0 {
		c.terms.fingerprint = txn.Fingerprint(form)
	}
	c.invalid = e.decode(&c.txn, form)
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
		err := e.host.CheckKey(s.Key)
		if s.Op == txn.Hold {
			e.data.Prefetch(s.As)
			err = cmp.Or(err, e.host.CheckKey(s.As))
		}
		if err != nil {
			return txn.StepError(i, err)
		}
		if s.Op.UsesItem() {
			e.data.Prefetch(s.Key)
		}
	}
	return nil
}

// Run runs a prepared transaction, unless it is known. In a session, Run appends the
// receipt's JSON to dst once the transaction is decided. Outside a session, it does so
// only if withReceipt is true and this very call decides the transaction.
func (e *Engine) Run(dst []byte, c *Call, withReceipt bool) ([]byte, Status) {
	if w := e.waiters[c.terms.id]; w != nil && w.seq == c.terms.seq {
		return e.repeatWaiting(dst, c, w)
	}
	old, status := e.admit(c)
	if status == Decided {
		return e.Lookup(dst, &c.request)
	}
	if status != Unseen {
		return dst, status
	}
	receipt := e.runNew(c, old)
	status = Waiting
	if receipt != nil {
		status = Decided
		e.keepReceipt(&c.terms, old, receipt)
		if withReceipt || c.terms.id.isSession() {
			dst = receipt.AppendJSON(dst)
		}
	}
	e.catchUp()
	return dst, status
}

// repeatWaiting is Run for a transaction that is waiting already.
func (e *Engine) repeatWaiting(dst []byte, c *Call, w *waiter) ([]byte, Status) {
	switch {
	case c.terms.fingerprint != w.fingerprint:
		return dst, Reused
	case w.id.isSession() && !txn.Waits(c.form): // this is how a session ends a wait
		e.timeOut(w)
	default:
		e.attach(w, c.request.Origin)
	}
	e.catchUp()
	return e.Lookup(dst, &c.request)
}

// admit gives Unseen if a transaction may run. old is the head of its session's record.
func (e *Engine) admit(c *Call) (old Head, status Status) {
	if !c.terms.id.isSession() {
		return old, e.admitReceipt(&c.terms)
	}
	_, old, status = e.admitToSession(&c.terms.id, &c.request, receiptAnswer)
	return old, status
}

// runNew runs a transaction that has been admitted. It returns a receipt that is valid
// until the next draft begins, or nil if the transaction now waits.
func (e *Engine) runNew(c *Call, old Head) *txn.Receipt {
	if c.invalid != nil {
		return &txn.Receipt{Reason: txn.Invalid, Error: c.invalid.Error()}
	}
	d := e.attempt(&c.txn, nil, txn.MaxResults)
	d.end()
	if len(d.blocks) == 0 {
		return &d.receipt
	}
	if c.terms.id.isSession() {
		e.keepSession(&c.terms.id, old, e.sessionHead(c.terms.seq, noAnswer), noToken)
	}
	e.startWaiting(c, d)
	return nil
}
