package engine

import (
	"math"
	"time"
)

const (
	sessionTTL = 20 * time.Minute

	// minSessionBudget lets clients work however small the budget for data is.
	minSessionBudget = 16 << 20

	sessionHeadSize = 8 + 1
)

// The kinds of answer that a session holds.
const (
	noAnswer = iota // the request waits, or has stopped waiting without a decision
	plainAnswer
	receiptAnswer
)

// sessionBudget is what sessions may take before new ones are refused. Known
// sessions go on up to twice as much.
func (e *Engine) sessionBudget() int64 { return max(e.host.Budget(), minSessionBudget) }

// sessionAnswer compares a request with its session's record.
func sessionAnswer(record []byte, seq uint64, kind byte) ([]byte, Status) {
	last, lastKind := le.Uint64(record), record[sessionHeadSize-1]
	switch {
	case seq < last:
		return nil, Superseded
	case seq > last || lastKind == noAnswer:
		return nil, Unseen
	case kind != lastKind:
		return nil, Reused
	}
	return record[sessionHeadSize:], Decided
}

// admitToSession says whether a request of a session may run. old is the head of the
// session's record.
//
// With Unseen it may run, and an older request that waits in the session has been
// dropped. With Decided it is a repeat, and answer is valid until the next record is used.
func (e *Engine) admitToSession(id *recordID, r *Request, kind byte) (answer []byte, old Head, status Status) {
	w := e.waiters[*id]
	if w != nil && w.seq > r.Seq {
		return nil, old, Superseded
	}
	record, old, found := e.readRecord(id, math.MaxInt)
	budget := e.sessionBudget()
	if found {
		answer, status = sessionAnswer(record, r.Seq, kind)
		budget = 2*budget + int64(old.Size)
	} else if r.Until != 0 && r.Until <= uint64(e.now/time.Second) {
		status = Superseded // it may have run before the session expired
	}
	switch {
	case status == Decided:
		e.counts.Repeated++
		e.keepSession(id, old, record, old.Token)
	case status == Unseen && e.sessions.bytes >= budget:
		e.counts.Refused++
		status = Refused
	case status == Unseen && w != nil:
		e.removeWaiter(w)
		e.catchUp() // the waiters behind it must go before this request
	}
	return answer, old, status
}

func (e *Engine) sessionHead(seq uint64, kind byte) []byte {
	return append(le.AppendUint64(e.scratch.value, seq), kind)
}

func (e *Engine) keepSession(id *recordID, old Head, record []byte, token uint64) {
	e.putCounted(id, old, record, Head{Token: token, Deadline: e.lifetime(sessionTTL)})
}

// An Admission is a session's permission to run one plain operation.
type Admission struct {
	id  recordID
	seq uint64
	old Head
}

// Begin admits a plain operation of a session. With Unseen, the caller must run it
// and call Finish. With Decided, Begin returns the answer that Finish was given,
// which is valid until the next call to the engine.
func (e *Engine) Begin(r *Request) (Admission, []byte, Status) {
	id := r.recordID()
	answer, old, status := e.admitToSession(&id, r, plainAnswer)
	return Admission{id, r.Seq, old}, answer, status
}

// Finish keeps the answer to a plain operation.
func (e *Engine) Finish(t *Admission, answer []byte) {
	e.keepSession(&t.id, t.old, append(e.sessionHead(t.seq, plainAnswer), answer...), noToken)
	e.catchUp()
}
