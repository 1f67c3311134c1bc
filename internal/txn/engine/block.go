package engine

import (
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// This file finds the lines that a transaction must wait in. line.go keeps those lines.
//
// A claim is a step that takes something for which others may wait: an add, a hold or a
// decr. A claim fits if the key has what it needs. Otherwise the transaction lacks the key.

// A blocker is a line that a transaction has to wait in.
type blocker struct {
	key       []byte
	condition condition
	private   bool          // no other waiter may share the line
	until     time.Duration // when time alone could unblock it, or never
	amount    uint64        // what a reservation sets aside
	tooLittle bool          // the step is a decr, and its counter is absent or too low
}

// conditionOf returns the parts of a step that decide whether it succeeds.
func conditionOf(r role, step *txn.Step) condition {
	c := condition{role: r, op: step.Op, fields: step.Has & (txn.Token | txn.Max | txn.Initial | txn.Deliveries)}
	switch step.Op {
	case txn.Incr, txn.Decr:
		c.numbers = [3]uint64{step.Amount(), step.Max, step.Initial}
	case txn.Hold:
		c.numbers = [3]uint64{step.Amount(), step.Of}
	case txn.Limit:
		c.numbers, c.rate = [3]uint64{step.Amount(), step.Burst}, step.Rate
	case txn.Put:
		c.numbers[0] = step.Capacity
	default:
		c.numbers = [3]uint64{step.Token, step.ID, step.Deliveries}
	}
	if step.Absent {
		c.fields |= txn.Absent
	}
	return c
}

// block notes that a step fails for now, and could succeed once its key changes.
func (d *draft) block(s *slot, step *txn.Step, reason txn.Reason) txn.Reason {
	// A transaction that has changed the key sees it differently from all others.
	// A value is too long to be part of a condition.
	private := s.dirty || step.Op == txn.Check && step.Gives(txn.Value)
	d.blocked = blocker{key: s.key, condition: conditionOf(failing, step), private: private, until: never}
	return reason
}

// blockCount is block for an incr or a decr. tooLittle says that the counter is absent or too low.
func (d *draft) blockCount(s *slot, step *txn.Step, reason txn.Reason, tooLittle bool) txn.Reason {
	d.block(s, step, reason)
	d.blocked.tooLittle = tooLittle && step.Op == txn.Decr
	return reason
}

// lack notes that an add or a hold cannot have its key for now.
func (d *draft) lack(s *slot, op txn.Op, reason txn.Reason) txn.Reason {
	d.blocked = blocker{key: s.key, condition: condition{role: lacking, op: op}, until: never}
	return reason
}

// noteFit notes a claim that succeeds for now. Call it before the step changes s.
func (d *draft) noteFit(s *slot, step *txn.Step) {
	if !d.mayWait {
		return
	}
	c := conditionOf(fitting, step)
	if step.Op == txn.Hold {
		c.numbers[2] = d.reserved(s, txn.Hold)
	}
	d.fits = append(d.fits, blocker{key: s.key, condition: c, private: s.dirty, until: never, amount: step.Amount()})
}

// noteFree notes that the key which a hold would make is free for now. If somebody
// takes that key, the waiter no longer needs the amount, and must not block others.
func (d *draft) noteFree(as *slot) {
	if d.mayWait {
		d.fits = append(d.fits, blocker{key: as.key, condition: condition{role: fitting, op: txn.Add}, private: as.dirty, until: never})
	}
}

func isClaim(step *txn.Step) bool {
	return step.Op == txn.Add || step.Op == txn.Hold || step.Op == txn.Decr
}

// ahead returns the first member of a line, if it arrived before the draft's transaction.
func (d *draft) ahead(s *slot, r role, op txn.Op) *membership {
	if len(d.lines) == 0 {
		return nil
	}
	l := d.lines[string(s.key)][condition{role: r, op: op}]
	if l == nil || l.first().arrival >= d.arrival {
		return nil
	}
	return l.members.first()
}

// reserved returns how much of a key an add or a hold must leave for an earlier waiter.
func (d *draft) reserved(s *slot, op txn.Op) uint64 {
	if m := d.ahead(s, reserving, op); m != nil {
		return m.amount
	}
	return 0
}

// mustYield reports whether an add or a hold must wait for an earlier waiter, although
// it fits. spare is what would be left of the key after it.
func (d *draft) mustYield(s *slot, op txn.Op, spare uint64) bool {
	return d.ahead(s, lacking, op) != nil || d.reserved(s, op) > spare
}

// findBlocks fills d.blocks, after a step has been blocked. It also runs the later
// steps, to learn which claims lack their keys. w is nil for a new transaction.
func (d *draft) findBlocks(later []txn.Step, w *waiter) {
	d.addBlock(d.blocked)
	d.addLack(w)
	for len(later) > 0 && !isClaim(&later[len(later)-1]) {
		later = later[:len(later)-1]
	}
	var unused txn.Result
	for i := range later {
		unused.Messages = unused.Messages[:0]
		d.step(&later[i], &unused)
		d.addLack(w)
	}
	for _, b := range d.fits {
		d.addBlock(b)
	}
}

// addLack adds the lines for the step that has just run, if it is a claim that lacks its key.
func (d *draft) addLack(w *waiter) {
	switch {
	case d.blocked.tooLittle: // later holds must not take what the decr waits for
		d.addBlock(blocker{key: d.blocked.key, condition: condition{role: lacking, op: txn.Hold}, until: never})
	case d.blocked.condition.role != lacking:
		return
	}
	d.addBlock(d.blocked)
	if w != nil && !d.lacksAny {
		d.reserve(w)
	}
	d.lacksAny = true
}

// reserve is for the first claim that lacks its key. It sets aside what the earlier
// adds and holds need, on each key that the waiter has already had to wait for.
// Otherwise it would never run while others use its keys in turn.
//
// That is like taking the keys one by one, in the order of the steps. But waiters
// cannot deadlock, because the earliest one yields to nobody.
func (d *draft) reserve(w *waiter) {
	for _, fit := range d.fits {
		lines, op := d.lines[string(fit.key)], fit.condition.op
		c := condition{role: reserving, op: op}
		hasWaited := w.membership(lines[c]) != nil || w.membership(lines[condition{role: lacking, op: op}]) != nil
		if hasWaited && fit.amount > 0 {
			d.addBlock(blocker{key: fit.key, condition: c, until: never, amount: fit.amount})
		}
	}
}

func (d *draft) addBlock(b blocker) {
	if expires := d.slot(b.key).oldDeadline; expires != 0 {
		b.until = min(b.until, expires)
	}
	d.blocks = append(d.blocks, b)
}
