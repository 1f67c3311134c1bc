package engine

import (
	"slices"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A line is the waiters that wait for the same thing of one key, in order of
// arrival. What is true for the first of them is true for all. So a change of the
// key wakes only the first, and when that one leaves the line, it wakes the next.
type line struct {
	key       string
	condition condition
	members   indexedHeap[*membership] // never empty
}

func (l *line) first() *waiter { return l.members.first().waiter }

// A role says why the waiters are in a line. The values are written to disk.
type role uint8

const (
	// failing: a step fails until the key changes.
	failing role = iota

	// lacking: a claim cannot have the key. Later adds or holds of the key wait
	// behind this line, even if they would fit.
	lacking

	// fitting: a claim would succeed, but another step fails. The waiter must be tried
	// again when the key changes, because it may lack the key then.
	fitting

	// reserving: a claim would succeed after it has had to wait, but a later claim fails.
	// Later adds or holds of the key must leave enough for the first in this line.
	reserving
)

// A condition tells the lines of one key apart. Steps with equal conditions
// succeed and fail together.
type condition struct {
	role    role
	op      txn.Op
	fields  txn.Fields
	numbers [3]uint64
	rate    float64
	arrival uint64 // if not zero, the line is for that waiter alone
}

// A membership is a waiter's place in a line.
type membership struct {
	line   *line
	waiter *waiter
	entry  heapEntry[*membership]
	amount uint64 // that the waiter has reserved

	// These are valid only during join.
	stays     bool
	newAmount uint64
}

// join puts a waiter into the lines of blocks, and takes it out of all others. It
// returns the earliest time that could unblock a line in which the waiter is first.
func (e *Engine) join(w *waiter, blocks []blocker) time.Duration {
	for _, m := range w.lines {
		m.stays, m.newAmount = false, 0
	}
	until := never
	for i := range blocks {
		b := &blocks[i]
		if b.private {
			b.condition.arrival = w.arrival
		}
		l := e.line(b.key, b.condition)
		m := w.membership(l)
		if m == nil {
			m = w.enter(l)
			e.wakeOvertaken(m)
		}
		m.stays = true
		if l.condition.role == reserving {
			m.newAmount = saturatingAdd(m.newAmount, b.amount)
		}
		if l.first() == w {
			until = min(until, b.until)
		}
	}
	for _, m := range w.lines {
		switch {
		case !m.stays:
			e.leave(m)
		case m.newAmount != m.amount:
			m.amount = m.newAmount
			e.wakeLines(e.lines[m.line.key])
		}
	}
	w.lines = slices.DeleteFunc(w.lines, func(m *membership) bool { return !m.stays })
	return until
}

// wakeOvertaken is for a new membership. If its waiter is now the first to lack a
// key, later waiters whose claims have fitted so far must go behind it.
func (e *Engine) wakeOvertaken(m *membership) {
	if m.line.condition.role != lacking || m.line.first() != m.waiter {
		return
	}
	for c, l := range e.lines[m.line.key] {
		if c.role != fitting || c.op != m.line.condition.op {
			continue
		}
		for _, p := range l.members {
			if later := p.item.waiter; later.arrival > m.waiter.arrival {
				e.makeReady(later)
			}
		}
	}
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

// membership returns the waiter's place in a line, or nil. The line may be nil.
func (w *waiter) membership(l *line) *membership {
	if l == nil {
		return nil
	}
	for _, m := range w.lines {
		if m.line == l {
			return m
		}
	}
	return nil
}

func (w *waiter) enter(l *line) *membership {
	m := &membership{line: l, waiter: w}
	l.members.set(&m.entry, m, 0, w.arrival)
	w.lines = append(w.lines, m)
	return m
}

func (e *Engine) leave(m *membership) {
	l, lines := m.line, e.lines[m.line.key]
	wasFirst := l.members.first() == m
	l.members.remove(&m.entry)
	if len(l.members) == 0 {
		delete(lines, l.condition)
	}
	switch {
	case len(lines) == 0:
		delete(e.lines, l.key)
	case wasFirst && l.condition.role == reserving: // more of the key is free for the others
		e.wakeLines(lines)
	case wasFirst && len(l.members) > 0:
		e.makeReady(l.first())
	}
}

// wake is for a key that has changed.
func (e *Engine) wake(key []byte) {
	if len(e.lines) > 0 {
		e.wakeLines(e.lines[string(key)])
	}
}

// wakeLines lets the first waiter of each line try again. The order of the map does
// not matter, because waiters are tried in order of arrival.
func (e *Engine) wakeLines(lines map[condition]*line) {
	for _, l := range lines {
		e.makeReady(l.first())
	}
}

// JoinsLine reports whether a form starts with a claim on a key that other waiters
// already lack. It changes nothing.
func (e *Engine) JoinsLine(form []byte) bool {
	var t txn.Txn
	if len(e.lines) == 0 || t.Decode(form) != nil || len(t.Steps) == 0 {
		return false
	}
	return e.lines[string(t.Steps[0].Key)][condition{role: lacking, op: t.Steps[0].Op}] != nil
}

// Waiters returns how many transactions wait for a key. It changes nothing.
func (e *Engine) Waiters(key string) int {
	lines := e.lines[key]
	if len(lines) == 0 {
		return 0
	}
	waiters := map[*waiter]bool{}
	for c, l := range lines {
		if c.role == fitting {
			continue
		}
		for _, p := range l.members {
			waiters[p.item.waiter] = true
		}
	}
	return len(waiters)
}
