package engine

import (
	"math"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A queue is the messages of a Queue object. After the object is deleted, it stays
// until their records have been removed.
type queue struct {
	serial uint64
	messageTree
}

// messageCharge is about the memory of a message besides its value.
const messageCharge = 80

func (m message) charge() uint64 { return messageCharge + uint64(m.size) }

// A messageChange is what a step did to a message. The queue's tree changes at once,
// and is changed back if the draft is discarded. The records change at the commit.
type messageChange struct {
	queue         *queue
	before, after message // before is zero for a put
	value         []byte  // of a put
}

func (c *messageChange) isPut() bool { return c.before.id == 0 }

func (d *draft) put(s *slot, step *txn.Step, res *txn.Result) txn.Reason {
	var length uint64
	if s.exists() {
		length = s.state.members
	}
	switch {
	case len(step.Value) > min(d.host.MaxValue(), txn.MaxResults):
		return txn.TooLarge
	case step.Gives(txn.ID) && step.ID <= s.state.amount:
		return txn.Conflict
	case step.Gives(txn.Capacity) && length >= step.Capacity:
		return d.block(s, step, txn.Full)
	}
	if !s.exists() {
		d.create(s, &object{kind: Queue})
		s.object.queue = &queue{serial: s.object.serial}
	}
	m := message{id: d.id + 1, due: d.deadline(step.Delay), size: uint32(len(step.Value)), deliveries: uint32(step.Deliveries)}
	if step.Gives(txn.ID) {
		m.id = step.ID
	}
	d.id = max(d.id, m.id)
	d.records.Prefetch(d.messageKey(messageRecord, s.object.queue, m.id+1)) // for the next put
	s.object.queue.add(m)
	d.messages = append(d.messages, messageChange{queue: s.object.queue, after: m, value: step.Value})

	d.markChanged(s)
	s.state.amount = m.id
	s.state.members++
	s.state.total += m.charge()
	d.growth += int64(m.charge())
	res.ID = m.id
	return txn.OK
}

func (d *draft) take(s *slot, step *txn.Step, res *txn.Result) txn.Reason {
	if !s.exists() {
		return d.block(s, step, txn.Empty)
	}
	q := s.object.queue
	count := min(max(step.Count, 1), uint64(max(txn.MaxTaken-d.taken, 1)))
	for range count {
		m, found := q.firstDue(d.now)
		if !found {
			break
		}
		reason := d.addResult(int(m.size))
		if reason != txn.OK {
			return reason
		}
		taken := m
		taken.due = d.deadline(step.TTL)
		taken.deliveries += min(math.MaxUint32-m.deliveries, 1)
		res.Messages = append(res.Messages, txn.Message{ID: m.id, Value: d.messageValue(q, m.id), Deliveries: uint64(taken.deliveries)})
		d.change(q, m, taken)
		d.taken++
	}
	if len(res.Messages) == 0 {
		d.block(s, step, txn.Empty)
		d.blocked.until = q.earliest()
		return txn.Empty
	}
	d.markChanged(s)
	return txn.OK
}

func (d *draft) messageValue(q *queue, id uint64) []byte {
	start := len(d.buffer)
	var found bool
	d.buffer, _, found = d.records.Get(d.buffer, d.messageKey(messageRecord, q, id), math.MaxInt)
	if found {
		return d.buffer[start+messageHeadSize:]
	}
	for i := range d.messages {
		if c := &d.messages[i]; c.after.id == id && c.queue == q && c.isPut() {
			return c.value
		}
	}
	return nil // the table has failed
}

func (d *draft) change(q *queue, before, after message) {
	q.update(after)
	d.messages = append(d.messages, messageChange{queue: q, before: before, after: after})
}

func (d *draft) ackOrDefer(s *slot, step *txn.Step) txn.Reason {
	if !s.exists() {
		return d.block(s, step, txn.NotFound)
	}
	q := s.object.queue
	m, found := q.find(step.ID)
	switch {
	case !found || m.due == never:
		return d.block(s, step, txn.NotFound)
	case step.Gives(txn.Deliveries) && step.Deliveries != uint64(m.deliveries):
		return d.block(s, step, txn.Conflict)
	}
	after := m
	after.due = d.deadline(step.Delay)
	if step.Op == txn.Ack {
		after.due = never
		s.state.members--
		s.state.total -= m.charge()
		d.growth -= int64(m.charge())
	}
	d.change(q, m, after)
	d.markChanged(s)
	return txn.OK
}

// discard ends a draft that is not committed.
func (d *draft) discard() {
	for _, c := range slices.Backward(d.messages) {
		if c.isPut() {
			c.queue.remove(c.after.id)
		} else {
			c.queue.update(c.before)
		}
	}
}

func (d *draft) commitMessages() {
	for i := range d.messages {
		c := &d.messages[i]
		switch {
		case c.isPut():
			d.saveMessage(c.queue, c.after, c.value)
		case c.after.due == never:
			d.removeMessage(c.queue, c.after.id)
		default:
			d.saveDelivery(c.queue, c.after)
		}
	}
}

func (e *Engine) removeMessage(q *queue, id uint64) {
	e.records.Delete(e.messageKey(messageRecord, q, id))
	e.records.Delete(e.messageKey(deliveryRecord, q, id))
	q.remove(id)
}

// reclaim removes some messages of deleted queues. The budget was freed when they
// were deleted, so no result depends on how far this has come.
func (e *Engine) reclaim(work int) {
	for len(e.deleted) > 0 && work > 0 {
		last := len(e.deleted) - 1
		m, found := e.deleted[last].firstDue(never)
		if found {
			e.removeMessage(e.deleted[last], m.id)
		} else {
			e.deleted = slices.Delete(e.deleted, last, last+1)
		}
		work -= 1 + int(m.size)/(16*bytesPerWork)
	}
}

// Age returns how long ago the oldest message of a queue was put, or zero if the
// key has no message. It changes nothing.
func (e *Engine) Age(key string) time.Duration {
	o := e.objects[key]
	if !o.is(Queue) {
		return 0
	}
	m, found := o.queue.firstDue(never)
	if !found {
		return 0
	}
	record, _, found := e.records.Get(nil, appendMessageKey(nil, messageRecord, o.serial, m.id), math.MaxInt)
	if !found {
		return 0
	}
	return e.now - readTime(record[putTimeOffset:])
}
