package engine

import (
	"math"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/internal/txn"
)

// Saved is the part of an engine's state that is in no table: its counters and its waiters.
type Saved struct {
	fields codec.Encoder
	forms  [][]byte // of the waiters, which may be large and never change
}

// Save returns the state that is in no table. It takes time for each waiter, and
// changes nothing.
func (e *Engine) Save() *Saved {
	s := new(Saved)
	s.fields.Uint(e.lastSerial)
	s.fields.Uint(e.lastID)
	s.fields.Uint(e.lastArrival)
	s.fields.Uint(uint64(len(e.waiters)))
	for _, w := range e.waitersInOrder() {
		w.encode(&s.fields)
		s.forms = append(s.forms, w.form)
	}
	return s
}

// Bytes returns what [Loader.Finish] reads. It may run beside any call to the engine.
func (s *Saved) Bytes() []byte {
	enc := append(codec.Encoder(nil), s.fields...)
	for _, form := range s.forms {
		enc.Bytes(form)
	}
	return enc
}

func (w *waiter) encode(e *codec.Encoder) {
	e.Bytes(w.id[:])
	e.Bytes(w.key)
	e.Uint(w.seq)
	e.Uint(uint64(w.fingerprint))
	e.Duration(w.ttl)
	e.Uint(w.arrival)
	e.Uint(w.origin)
	e.Duration(w.deadline)
	e.Duration(w.retryAt)
	e.Duration(w.removeAt)
	e.Uint(uint64(w.reason))
	e.Uint(uint64(w.step))
	e.Bool(w.ready.index != 0)
	e.Uint(uint64(len(w.lines)))
	for _, m := range w.lines {
		c := &m.line.condition
		e.Text(m.line.key)
		e.Uint(uint64(c.role))
		e.Uint(uint64(c.op))
		e.Uint(uint64(c.fields))
		for _, n := range c.numbers {
			e.Uint(n)
		}
		e.Uint(math.Float64bits(c.rate))
		e.Uint(c.arrival)
		e.Uint(m.amount)
	}
}

// loadWaiters reads what Save wrote after the counters.
func (e *Engine) loadWaiters(d *codec.Decoder) {
	var waiters []*waiter
	for n := d.Uint(); n > 0 && d.Err == nil; n-- {
		waiters = append(waiters, e.decodeWaiter(d))
	}
	for _, w := range waiters {
		w.form = []byte(d.Text())
		if e.decoded.Decode(w.form) != nil || e.waiters[w.id] != nil {
			d.Fail()
		}
		e.addWaiter(w, &e.decoded)
		e.setAlarm(w)
	}
}

func (e *Engine) decodeWaiter(d *codec.Decoder) *waiter {
	w := new(waiter)
	copy(w.id[:], d.Bytes())
	w.key = []byte(d.Text())
	w.seq = d.Uint()
	w.fingerprint = uint32(d.UpTo(math.MaxUint32))
	w.ttl = d.Duration()
	w.arrival = d.Uint()
	w.origin = d.Uint()
	w.deadline = d.Duration()
	w.retryAt = d.Duration()
	w.removeAt = d.Duration()
	w.reason = txn.Reason(d.UpTo(uint64(txn.WrongType)))
	w.step = int(d.UpTo(txn.MaxSteps))
	if d.Bool() {
		e.makeReady(w)
	}
	for n := d.Uint(); n > 0 && d.Err == nil; n-- {
		key := d.Bytes()
		c := condition{
			role: role(d.UpTo(uint64(reserving))), op: txn.Op(d.Uint()),
			fields: txn.Fields(d.Uint()), numbers: [3]uint64{d.Uint(), d.Uint(), d.Uint()},
			rate: math.Float64frombits(d.Uint()), arrival: d.Uint(),
		}
		w.enter(e.line(key, c)).amount = d.Uint()
	}
	return w
}
