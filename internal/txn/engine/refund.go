package engine

import (
	"math"
	"math/bits"
	"time"
)

// When a hold expires, its amount must be back in the same instant. But if 100,000 holds
// expire together, one entry of the log cannot remove them all.
//
// So the engine keeps, for each source of holds (a counterLink or a semaphore), the sum
// of the holds with each deadline. That sum is a refund. Before a step sees a source,
// the source gets all refunds that are due. The expired holds themselves are removed
// later, and then give nothing back.

// A refundID names the holds of one source that have one deadline.
type refundID struct {
	source   *object
	deadline time.Duration
}

// A refund is what those holds give back when they expire.
type refund struct {
	holds         uint64
	amount, carry uint64 // the low and high half of the sum, which can pass 2^64 if the counter is restocked
	entry         heapEntry[*refund]
}

// isHeld reports whether o is a hold whose amount has not gone back. o may be nil.
func (o *object) isHeld() bool {
	return o != nil && o.source != nil && o.deadline > o.source.countedAt
}

// addRefund adds a hold to the refund of its deadline. It ignores any other object.
func (e *Engine) addRefund(o *object) {
	if !o.isHeld() {
		return
	}
	id := refundID{o.source, o.deadline}
	r := e.refunds[id]
	if r == nil {
		r = new(refund)
		e.refunds[id] = r
		o.source.refunds.set(&r.entry, r, o.deadline, 0)
	}
	amount, carry := bits.Add64(r.amount, o.amount, 0)
	r.holds, r.amount, r.carry = r.holds+1, amount, r.carry+carry
}

// subtractRefund undoes addRefund.
func (e *Engine) subtractRefund(o *object) {
	if !o.isHeld() {
		return
	}
	r := e.refunds[refundID{o.source, o.deadline}]
	if r == nil { // it has been given back, and the source was removed with its last hold
		return
	}
	amount, borrow := bits.Sub64(r.amount, o.amount, 0)
	r.holds, r.amount, r.carry = r.holds-1, amount, r.carry-borrow
	if r.holds == 0 {
		e.dropRefund(o.source, r)
	}
}

func (e *Engine) dropRefund(source *object, r *refund) {
	delete(e.refunds, refundID{source, r.entry.time})
	source.refunds.remove(&r.entry)
}

// refundDue gives a source back the amounts of all its holds that have expired. It
// takes time for each distinct deadline, and not for each hold.
func (e *Engine) refundDue(source *object) {
	var holds, amount uint64
	for source.refunds.firstTime() <= e.now {
		r := source.refunds.first()
		holds += r.holds
		amount = saturatingAdd(amount, r.amount)
		if r.carry > 0 {
			amount = math.MaxUint64
		}
		e.dropRefund(source, r)
	}
	d := e.begin()
	s := d.slotOf(source)
	s.state.countedAt = e.now
	d.endHolds(s, holds, amount, true)
	d.commit()
}

func saturatingAdd(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }
