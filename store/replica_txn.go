package store

import (
	"bytes"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/internal/txn/engine"
	"github.com/memcas/memcas/store/internal/clock"
)

// receiptToken is the token of every receipt, since none ever changes.
const receiptToken = 1

var requestStatuses = [...]Status{
	engine.Unseen: NotFound, engine.Decided: OK, engine.Waiting: Pending,
	engine.Reused: Reused, engine.Superseded: Superseded, engine.Refused: NoMemory,
}

func requestOf(op *Op, user string, origin uint64) engine.Request {
	r := engine.Request{User: user, Key: op.Key, Origin: origin}
	if op.Request.Session != 0 {
		r.Session, r.Seq, r.Until = op.Request.Session, op.Request.Seq, op.Request.Until
	}
	return r
}

// applyToTxn runs an operation on the key of a transaction.
func (r *Replica) applyToTxn(b *Batch, op *Op) {
	request, start := requestOf(op, b.User, b.Origin), len(b.Values)
	res := Result{Status: Forbidden}
	switch {
	case op.Kind == Get:
		r.getReceipt(b, op, r.Now(), false)
		return
	case op.Kind == Delete && op.Mode&IfToken != 0 && op.Token != receiptToken:
		res.Status = Conflict
	case op.Kind == Delete && op.Mode&(Invalidate|Empty) == 0:
		res.Status = NotFound
		if r.engine.DeleteReceipt(&engine.Request{User: b.User, Key: op.Key}) {
			res.Status = OK
		}
	case op.Kind == Txn:
		r.runTxn(b, op)
		return
	case op.Kind == Detach:
		r.engine.Detach(&request)
		values, status := r.engine.Lookup(b.Values, &request)
		b.Values = values
		res = txnResult(status, len(b.Values)-start)
		if status == engine.Unseen || status == engine.Waiting {
			res.Status = Unavailable
		}
	}
	r.finish(b, op, res, start)
}

// A lookahead lets a replica prepare each transaction of a batch before the previous
// one runs. The index of the tables is then in the processor's cache when it is needed.
type lookahead struct {
	calls  [2]engine.Call
	next   int // the call that holds nextOp
	nextOp *Op // nil if nothing has been prepared
}

// callFor returns the prepared call of op, which is the first operation of b that has no result.
func (r *Replica) callFor(b *Batch, op *Op) *engine.Call {
	l := &r.calls
	call := &l.calls[l.next]
	if l.nextOp != op {
		r.prepare(call, b, op)
	}
	l.next, l.nextOp = 1-l.next, nil
	later := b.Ops[len(b.Results)+1:]
	for i := range min(len(later), 2) { // the get of op's receipt may come between
		if later[i].Kind == Txn {
			l.nextOp = &later[i]
			r.prepare(&l.calls[l.next], b, l.nextOp)
			break
		}
	}
	return call
}

func (r *Replica) prepare(call *engine.Call, b *Batch, op *Op) {
	request, form := requestOf(op, b.User, b.Origin), op.Value
	if op.Mode&Oversize != 0 {
		form = txn.Oversize()
	}
	r.engine.Prepare(call, &request, form, op.TTL)
}

// runTxn runs a transaction. If the next operation just reads the receipt, runTxn
// also answers that, so that the receipt need not be looked up and decoded again.
func (r *Replica) runTxn(b *Batch, op *Op) {
	get, start := receiptGetAfter(b, op), len(b.Values)
	values, status := r.engine.Run(b.Values, r.callFor(b, op), get != nil)
	b.Values = values
	if op.Request.Session != 0 {
		r.finish(b, op, txnResult(status, len(values)-start), start)
		return
	}
	if status == engine.Refused {
		status = engine.Decided // many clients hide errors, so the get says "busy"
	}
	r.finish(b, op, txnResult(status, 0), len(values))
	if len(values) > start {
		r.finishGet(b, get, Result{Token: receiptToken}, start)
	}
}

// receiptGetAfter returns the operation after op, if that is a simple Get of op's key.
func receiptGetAfter(b *Batch, op *Op) *Op {
	i := len(b.Results) + 1
	if i == len(b.Ops) {
		return nil
	}
	get := &b.Ops[i]
	if get.Kind != Get || get.Mode&^Uncounted != 0 || get.Request.Session != 0 || !bytes.Equal(get.Key, op.Key) {
		return nil
	}
	return get
}

func txnResult(status engine.Status, size int) Result {
	if status == engine.Decided {
		return Result{Token: receiptToken, Size: size}
	}
	return Result{Status: requestStatuses[status]}
}

// getReceipt answers a Get of a transaction's key. For Read, it leaves the Get
// without a result if the answer may have changed by now.
func (r *Replica) getReceipt(b *Batch, op *Op, now time.Duration, forRead bool) {
	start := len(b.Values)
	if op.Mode&(SetTTL|Create) != 0 {
		r.finish(b, op, Result{Status: Forbidden}, start)
		return
	}
	values, deadline, until := r.engine.AppendReceipt(b.Values, &engine.Request{User: b.User, Key: op.Key})
	switch {
	case forRead && until <= now:
	case len(values) == start:
		r.finish(b, op, Result{Status: NotFound}, start)
	default:
		ttl := clock.DeadlineAt(deadline).Left(now)
		b.Values = values
		r.finishGet(b, op, Result{Token: receiptToken, TTL: ttl, PriorTTL: ttl}, start)
	}
}

// Decided returns the result of a Txn that gave [Pending], and whether it has one.
// If it has none, the status is Pending while the transaction waits with its client
// attached. Otherwise it is [NotFound], and the caller may send the Txn again.
// Observers hear of the Txn's key whenever this answer changes from Pending.
func (r *Replica) Decided(op *Op, user string) (Result, bool) {
	r.view.RLock()
	defer r.view.RUnlock()
	if r.stopped() {
		return Result{Status: Unknown, Value: []byte(ErrClosed.Error())}, true
	}
	request := requestOf(op, user, 0)
	receipt, status := r.engine.Lookup(nil, &request)
	res := txnResult(status, len(receipt))
	res.Value = receipt
	return res, status != engine.Unseen && status != engine.Waiting
}

// Disconnect detaches all waiting transactions whose batches had the given Origin.
func (r *Replica) Disconnect(origin uint64) {
	r.lock()
	defer r.unlock()
	if !r.stopped() {
		r.engine.Disconnect(origin)
	}
}

// Origins returns the nodes at which the clients of waiting transactions are
// attached, in order.
func (r *Replica) Origins() []uint64 {
	r.view.RLock()
	defer r.view.RUnlock()
	return r.engine.Origins()
}
