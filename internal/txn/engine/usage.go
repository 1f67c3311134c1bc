package engine

import "time"

const (
	// recordCharge is the memory of a receipt or a session besides its value: its
	// key, its head, and its place in the table's index.
	recordCharge = 36

	// lifetimeUnit is what the deadlines of receipts and sessions are rounded up to.
	lifetimeUnit = time.Second
)

// A usage counts what receipts or sessions take of their budget. The table's own count
// would not do, because each replica's table removes expired records at its own pace.
// A usage subtracts them exactly at their deadline, so all replicas agree on it.
type usage struct {
	count, bytes int64 // bytes include waiters
	groups       map[time.Duration]*expiryGroup
	order        indexedHeap[*expiryGroup]
}

// An expiryGroup counts the records that have one deadline.
type expiryGroup struct {
	count, bytes int64
	entry        heapEntry[*expiryGroup]
}

// add counts a record in, or with a sign of -1, out.
func (u *usage) add(h Head, sign int64) {
	g := u.groups[h.Deadline]
	if g == nil {
		if u.groups == nil {
			u.groups = map[time.Duration]*expiryGroup{}
		}
		g = new(expiryGroup)
		u.groups[h.Deadline] = g
		u.order.set(&g.entry, g, h.Deadline, 0)
	}
	bytes := sign * int64(recordCharge+h.Size)
	g.count, g.bytes = g.count+sign, g.bytes+bytes
	u.count, u.bytes = u.count+sign, u.bytes+bytes
	if g.count == 0 {
		u.drop(g)
	}
}

func (u *usage) drop(g *expiryGroup) {
	u.count, u.bytes = u.count-g.count, u.bytes-g.bytes
	delete(u.groups, g.entry.time)
	u.order.remove(&g.entry)
}

func (u *usage) expire(now time.Duration) {
	for u.order.firstTime() <= now {
		u.drop(u.order.first())
	}
}

// putCounted writes a receipt or a session, and counts it toward its budget. h gives
// its token and its deadline. old is the head of the record that it replaces, or zero.
func (e *Engine) putCounted(id *recordID, old Head, value []byte, h Head) {
	h.Size = len(value)
	if old.Deadline != h.Deadline || old.Size != h.Size {
		u := e.usageOf(id)
		u.add(h, 1)
		if old.Deadline != 0 {
			u.add(old, -1)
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
	return (e.deadline(ttl) + lifetimeUnit - 1).Truncate(lifetimeUnit)
}

func (e *Engine) usageOf(id *recordID) *usage {
	if id.isSession() {
		return &e.sessions
	}
	return &e.receipts
}
