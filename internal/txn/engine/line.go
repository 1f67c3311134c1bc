package engine

import (
	"slices"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A line is the waiters that wait for the same thing of one key, in order of
// arrival. If the first cannot go on, none can. So a change of the key wakes only
// the first, and each waiter that leaves the line wakes the next.
//
// The lines of add and hold do more: a later add or hold goes behind them, even if
// it would fit.
type line struct {
	key       string
	condition condition
	waiters   heapOf[*waiter]
}

// A condition tells the lines of one key apart. Steps with equal conditions
// succeed and fail together.
type condition struct {
	op      txn.Op
	fields  txn.Fields
	numbers [3]uint64
	rate    float64
	arrival uint64 // if not zero, the line is for that waiter alone
}

// A blocker is a line that a transaction has to wait in.
type blocker struct {
	key       []byte
	condition condition
	private   bool          // the condition is no other waiter's
	until     time.Duration // when time alone could unblock it, or never
}

// block notes that a step fails for now, and could succeed once its key changes.
func (d *draft) block(s *slot, step *txn.Step, reason txn.Reason) txn.Reason {
	c := condition{op: step.Op, fields: step.Has & (txn.Token | txn.Max | txn.Initial | txn.Deliveries)}
	switch step.Op {
	case txn.Incr, txn.Decr:
		c.numbers = [3]uint64{step.Amount(), step.Max, step.Initial}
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
	// After its own earlier steps, a transaction sees the key as no other does.
	private := s.dirty || step.Op == txn.Check && step.Gives(txn.Value)
	d.blocked = blocker{s.key, c, private, never}
	return reason
}

// lack notes that an add or a hold cannot have its key for now.
func (d *draft) lack(s *slot, op txn.Op, reason txn.Reason) txn.Reason {
	d.blocked = blocker{key: s.key, condition: condition{op: op}, until: never}
	return reason
}

// noteFit notes an add or a hold that fits for now. If another step makes the
// transaction wait, somebody may take the key meanwhile, and later ones must then go
// behind the waiter. So it joins a line of those for which this step still fits.
func (d *draft) noteFit(s *slot, step *txn.Step) {
	if d.mayWait {
		c := condition{op: step.Op, fields: txn.By, numbers: [3]uint64{step.Amount(), step.Of}}
		d.fits = append(d.fits, blocker{s.key, c, s.dirty, never})
	}
}

// fits reports whether the condition is from noteFit.
func (c *condition) fits() bool { return c.fields == txn.By }

// behind reports whether an earlier waiter lacks the key for an add, or for a hold.
func (d *draft) behind(s *slot, op txn.Op) bool {
	first := d.firstToLack(s.key, op)
	return first != nil && first.arrival < d.arrival
}

// firstToLack returns the earliest waiter that lacks a key for an add or for a hold, or nil.
func (d *draft) firstToLack(key []byte, op txn.Op) *waiter {
	if len(d.lines) == 0 {
		return nil
	}
	l := d.lines[string(key)][condition{op: op}]
	if l == nil {
		return nil
	}
	return l.waiters.first()
}

// keepPlaces is for a waiter that takes several locks, and is blocked at the last
// of steps. It stays first in line for the locks before that which it has had to
// wait for. Otherwise it would never run while others use those locks in turn.
//
// That is like taking the locks one by one, in the order of the steps. But waiters
// cannot deadlock, because the earliest one goes behind nobody.
func (d *draft) keepPlaces(w *waiter, steps []txn.Step) {
	for i := range steps {
		if !steps[i].IsLock() {
			return
		}
	}
	for i := range len(steps) - 1 {
		step := &steps[i]
		if d.firstToLack(step.Key, step.Op) == w {
			d.addBlock(blocker{key: step.Key, condition: condition{op: step.Op}, until: never})
		}
	}
}

// findBlocks lists the lines that a transaction must wait in, after a step has been
// blocked: that step's, and those of the later adds and holds that lack their keys too.
func (d *draft) findBlocks(later []txn.Step) {
	d.addBlock(d.blocked)
	for len(later) > 0 && !claims(&later[len(later)-1]) {
		later = later[:len(later)-1]
	}
	var unused txn.Result
	for i := range later {
		step := &later[i]
		unused.Messages = unused.Messages[:0]
		d.step(step, &unused)
		if claims(step) && d.blocked.key != nil && d.blocked.condition.fields == 0 {
			d.addBlock(d.blocked)
		}
	}
	for _, b := range d.fits {
		d.addBlock(b)
	}
}

func claims(step *txn.Step) bool { return step.Op == txn.Add || step.Op == txn.Hold }

func (d *draft) addBlock(b blocker) {
	if expires := d.slot(b.key).expires; expires != 0 {
		b.until = min(b.until, expires)
	}
	d.blocks = append(d.blocks, b)
}

// A membership is a waiter's place in a line.
type membership struct {
	line  *line
	place place[*waiter]
	stale bool
}

// join puts a waiter into the lines of blocks, and takes it out of all others. It
// returns the earliest time that could unblock a line in which the waiter is first.
func (e *Engine) join(w *waiter, blocks []blocker) time.Duration {
	for _, m := range w.lines {
		m.stale = true
	}
	until := never
	for i := range blocks {
		b := &blocks[i]
		if b.private {
			b.condition.arrival = w.arrival
		}
		l := e.line(b.key, b.condition)
		m := w.membership(l)
		m.stale = false
		if l.waiters.first() == w {
			until = min(until, b.until)
		}
	}
	w.lines = slices.DeleteFunc(w.lines, func(m *membership) bool {
		if m.stale {
			e.leave(m)
		}
		return m.stale
	})
	return until
}

// line returns a key's line, and makes it if there is none.
func (e *Engine) line(key []byte, c condition) *line {
	lines := e.lines[string(key)]
	if l := lines[c]; l != nil {
		return l
	}
	l := &line{key: string(key), condition: c}
	if lines == nil {
		lines = map[condition]*line{}
		e.lines[l.key] = lines
	}
	lines[c] = l
	return l
}

// membership returns the waiter's place in a line, and adds it if it has none.
func (w *waiter) membership(l *line) *membership {
	for _, m := range w.lines {
		if m.line == l {
			return m
		}
	}
	m := &membership{line: l}
	l.waiters.set(&m.place, w, 0, w.arrival)
	w.lines = append(w.lines, m)
	return m
}

func (e *Engine) leave(m *membership) {
	l := m.line
	wasFirst := l.waiters.first() == m.place.item
	l.waiters.remove(&m.place)
	switch {
	case len(l.waiters) > 0 && wasFirst:
		e.makeReady(l.waiters.first())
	case len(l.waiters) > 0:
	case len(e.lines[l.key]) == 1:
		delete(e.lines, l.key)
	default:
		delete(e.lines[l.key], l.condition)
	}
}

// wake lets the first waiter of each of a key's lines try again. The order of the
// map does not matter, because they are tried in order of arrival.
func (e *Engine) wake(key []byte) {
	if len(e.lines) == 0 {
		return
	}
	for _, l := range e.lines[string(key)] {
		e.makeReady(l.waiters.first())
	}
}

// Waiters returns how many transactions wait for a key. It changes nothing.
func (e *Engine) Waiters(key string) (n int) {
	for _, l := range e.lines[key] {
		if !l.condition.fits() {
			n += len(l.waiters)
		}
	}
	return n
}
