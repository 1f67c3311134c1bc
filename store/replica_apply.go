package store

import (
	"strconv"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/internal/txn/engine"
	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/counter"
)

// Apply moves the replica's time forward to now, and runs the operations of b that
// have no result yet. New tokens count up from the last one or from floor,
// whichever is higher. b may be nil.
//
// First it ends the holds and the waits that are due. If there are too many for one
// call, NextDeadline asks for another at once.
func (r *Replica) Apply(b *Batch, now time.Duration, floor uint64) {
	r.lock()
	defer r.unlock()
	t := r.table.Load()
	r.lastToken.Store(max(r.LastToken(), floor))
	if b == nil || now > r.Now() {
		r.advance(max(now, r.Now()))
	} else {
		r.engine.Resume()
	}
	if b == nil {
		return
	}
	r.calls.nextOp = nil
	r.eachRun(b, func(end int) { t.do(b, end) }, func(op *Op) {
		if op.Request.Session != 0 && op.Kind < Txn {
			r.applyOnce(b, op)
		} else {
			r.applyOne(b, op)
		}
	})
}

func (r *Replica) advance(now time.Duration) {
	r.now.Store(int64(now))
	if !r.stopped() {
		r.table.Load().expire(now)
		r.records.expire(now)
		r.engine.Advance(now)
	}
}

// Read answers the operations at the start of b that change nothing, as they would
// be answered at now. It stops before an operation that needs Apply: a write, a Get
// that would win, or one whose answer depends on a deadline that is due by now. It
// changes nothing that replicas share, and never sees a part of a transaction.
func (r *Replica) Read(b *Batch, now time.Duration) {
	r.view.RLock()
	defer r.view.RUnlock()
	t := r.table.Load()
	now = max(now, r.Now())
	r.eachRun(b, func(end int) { t.read(b, end, now) }, func(op *Op) {
		switch {
		case op.alwaysWrites() || op.Request.Session != 0:
		case txn.IsKey(op.Key):
			r.getReceipt(b, op, now, true)
		case r.engine.Due(now):
		default:
			if info, found := r.engine.Describe(op.Key); found {
				r.getObject(b, op, info, now)
			} else {
				t.read(b, len(b.Results)+1, now)
			}
		}
	})
}

// eachRun divides the operations of b that have no result yet. It calls plain for
// each run that concerns the table alone, and special for each other operation.
// It stops when one of them leaves an operation without a result.
func (r *Replica) eachRun(b *Batch, plain func(end int), special func(*Op)) {
	b.Unread = 0
	for start := len(b.Results); start < len(b.Ops); start = len(b.Results) {
		if b.ValueLimit > 0 && len(b.Values) >= b.ValueLimit {
			return
		}
		end := start
		for end < len(b.Ops) && r.isPlain(&b.Ops[end]) {
			end++
		}
		switch {
		case end > start:
			plain(end)
		case r.stopped():
			b.Results = append(b.Results, Result{Status: Closed})
		case len(b.Ops[start].Key) == 0 || len(b.Ops[start].Key) > MaxKeyLen:
			b.Results = append(b.Results, Result{Status: BadKey})
		default:
			special(&b.Ops[start])
		}
		if len(b.Results) < max(end, start+1) {
			return
		}
	}
}

func (r *Replica) isPlain(op *Op) bool {
	return op.Request.Session == 0 && op.Kind < Txn && !txn.IsKey(op.Key) && !r.engine.Tracks(op.Key)
}

func (r *Replica) applyOne(b *Batch, op *Op) {
	if txn.IsKey(op.Key) {
		r.applyToTxn(b, op)
		return
	}
	t, i := r.table.Load(), len(b.Results)
	if !r.engine.Tracks(op.Key) {
		t.do(b, i+1)
		return
	}
	r.engine.Expire(op.Key)
	if info, found := r.engine.Describe(op.Key); found {
		r.applyToObject(b, op, info)
		return
	}
	t.do(b, i+1)
	if len(b.Results) > i && b.Results[i].Status == OK && !op.IsRead() {
		keepsItem := op.Kind == Get || op.Kind == Incr || op.Kind == Decr
		r.engine.Changed(op.Key, !keepsItem || b.Results[i].State&Created != 0)
	}
}

// finish gives a result to an operation that the table has not seen, and counts it.
// The result's value is what was appended to b.Values from start on.
func (r *Replica) finish(b *Batch, op *Op, res Result, start int) {
	if len(b.Values) > start {
		res.Value = b.Values[start:len(b.Values):len(b.Values)]
	}
	b.Results = append(b.Results, res)
	if op.Mode&Uncounted == 0 && op.Kind != Detach {
		s := &r.table.Load().shards[0]
		s.locked(func() { s.counts.add(op, res.Status, res.Status != NotFound, false) })
	}
}

// finishGet is finish for a Get that has found a value.
func (r *Replica) finishGet(b *Batch, op *Op, res Result, start int) {
	res.Size = len(b.Values) - start
	switch {
	case op.Mode&NoValue != 0 || op.Mode&IfToken != 0 && op.Token == res.Token:
		b.Values = b.Values[:start]
	case b.ReadLimit > 0 && res.Size > max(b.ReadLimit, counter.MaxDigits):
		b.Values, b.Unread = b.Values[:start], res.Size
		return
	}
	if op.Mode&Details == 0 {
		res.TTL, res.PriorTTL = 0, 0
	}
	r.finish(b, op, res, start)
}

func (r *Replica) getObject(b *Batch, op *Op, info engine.Info, now time.Duration) {
	ttl, start := clock.DeadlineAt(info.Deadline).Left(now), len(b.Values)
	res := Result{Token: info.Token, TTL: ttl, PriorTTL: ttl}
	if op.Mode&SetTTL != 0 {
		res.TTL = op.TTL
	}
	b.Values = strconv.AppendUint(b.Values, info.Number, 10)
	r.finishGet(b, op, res, start)
}

// applyToObject runs a plain operation on a hold, a semaphore, a queue or a limit.
func (r *Replica) applyToObject(b *Batch, op *Op, info engine.Info) {
	res, step := Result{Status: WrongType}, txn.Step{Op: txn.Delete, Key: op.Key}
	switch {
	case op.Kind == Get:
		if op.TTL >= 0 {
			step.Op, step.TTL = txn.Touch, op.TTL
		}
		if op.Mode&SetTTL == 0 || r.step(step) {
			r.getObject(b, op, info, r.Now())
			return
		}
	case op.Kind == Add:
		ttl := clock.DeadlineAt(info.Deadline).Left(r.Now())
		res = Result{Status: NotStored, TTL: ttl, PriorTTL: ttl}
	case op.Kind != Delete || op.Mode&(Invalidate|Empty) != 0:
	case op.Mode&IfToken != 0 && op.Token != info.Token:
		res.Status = Conflict
	case r.step(step):
		res.Status = OK
	}
	r.finish(b, op, res, len(b.Values))
}

func (r *Replica) step(s txn.Step) bool { return r.engine.Step(&s) == txn.OK }

// applyOnce runs a plain operation of a session, or repeats its result.
func (r *Replica) applyOnce(b *Batch, op *Op) {
	request, i := requestOf(op, b.User, b.Origin), len(b.Results)
	turn, answer, status := r.engine.Begin(&request)
	switch status {
	case engine.Unseen:
		r.applyOne(b, op)
		if len(b.Results) > i {
			r.answer = b.Results[i].Encode(r.answer[:0])
			r.engine.Finish(&turn, r.answer)
		}
	case engine.Decided:
		_ = b.AppendEncoded(answer) // Encode wrote it, so it is well formed.
	default:
		b.Results = append(b.Results, Result{Status: requestStatuses[status]})
	}
}
