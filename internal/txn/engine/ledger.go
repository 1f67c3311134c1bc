package engine

import "time"

const (
	// recordCharge is the memory of a receipt or a session besides its value: its
	// key, its head, and its place in the table's index.
	recordCharge = 36

	// ledgerTick is what the deadlines of receipts and sessions are rounded up to.
	ledgerTick = time.Second
)

// A ledger counts receipts or sessions toward their budget. The table removes expired
// records in an order and at a pace that differ between replicas. The ledger takes
// them off at the exact time, and needs memory only for each distinct deadline.
type ledger struct {
	count, bytes int64 // bytes include waiters
	cohorts      map[time.Duration]*cohort
	order        heapOf[*cohort]
}

// A cohort is the records with one deadline.
type cohort struct {
	count, bytes int64
	place        place[*cohort]
}

// add counts a record in, or with a sign of -1, out.
func (l *ledger) add(h Head, sign int64) {
	c := l.cohorts[h.Deadline]
	if c == nil {
		if l.cohorts == nil {
			l.cohorts = map[time.Duration]*cohort{}
		}
		c = new(cohort)
		l.cohorts[h.Deadline] = c
		l.order.set(&c.place, c, h.Deadline, 0)
	}
	bytes := sign * int64(recordCharge+h.Size)
	c.count, c.bytes = c.count+sign, c.bytes+bytes
	l.count, l.bytes = l.count+sign, l.bytes+bytes
	if c.count == 0 {
		l.drop(c)
	}
}

func (l *ledger) drop(c *cohort) {
	l.count, l.bytes = l.count-c.count, l.bytes-c.bytes
	delete(l.cohorts, c.place.time)
	l.order.remove(&c.place)
}

func (l *ledger) expire(now time.Duration) {
	for l.order.firstTime() <= now {
		l.drop(l.order.first())
	}
}

// keep writes a receipt or a session with the token and the deadline of h. old is the
// head of the record that it replaces, or zero.
func (e *Engine) keep(id *recordID, old Head, value []byte, h Head) {
	h.Size = len(value)
	if old.Deadline != h.Deadline || old.Size != h.Size {
		l := e.ledgerOf(id)
		l.add(h, 1)
		if old.Deadline != 0 {
			l.add(old, -1)
		}
	}
	e.putRecord(e.recordKey(id), value, h)
}

// readRecord returns a value that is valid until the next record is read or written.
func (e *Engine) readRecord(id *recordID, upTo int) ([]byte, Head, bool) {
	return e.records.Get(e.scratch.value, e.recordKey(id), upTo)
}

func (e *Engine) recordKey(id *recordID) []byte {
	e.scratch.key = append(e.scratch.key[:0], id[:]...)
	return e.scratch.key
}

// lifetime returns the deadline of a receipt or a session that must last for ttl.
func (e *Engine) lifetime(ttl time.Duration) time.Duration {
	return (e.deadline(ttl) + ledgerTick - 1).Truncate(ledgerTick)
}

func (e *Engine) ledgerOf(id *recordID) *ledger {
	if id.isSession() {
		return &e.sessions
	}
	return &e.receipts
}
