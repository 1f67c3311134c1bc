package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/internal/txn"
)

// A Loader builds the indexes of a new engine from the records of a snapshot,
// which may come in any order.
type Loader struct {
	engine   *Engine
	replaced *Engine       // not nil if the snapshot is restored as a backup
	savedAt  time.Duration // the snapshot's time
	err      error

	objects    map[uint64]*object   // by serial
	sources    map[uint64]uint64    // the serial of each hold's source
	messages   map[uint64][]message // by the serial of the queue
	deliveries map[uint64][]message
}

// Load starts to fill a new engine with the exact state of a snapshot.
func (e *Engine) Load() *Loader {
	return &Loader{
		engine: e, savedAt: e.now, objects: map[uint64]*object{}, sources: map[uint64]uint64{},
		messages: map[uint64][]message{}, deliveries: map[uint64][]message{},
	}
}

// Restore is like Load, for a backup that was made at savedAt and replaces another
// engine's state. All times keep what they had left, objects get new tokens, and
// no message id of either engine is used again. The backup's waiters are left out.
func (e *Engine) Restore(savedAt time.Duration, replaced *Engine) *Loader {
	l := e.Load()
	l.savedAt, l.replaced = savedAt, replaced
	return l
}

// Deadline converts a deadline from the snapshot's clock to the engine's.
func (l *Loader) Deadline(deadline time.Duration) time.Duration {
	if l.replaced == nil {
		return deadline
	}
	return l.engine.deadline(l.engine.host.Left(l.savedAt, deadline))
}

func (l *Loader) pastTime(t time.Duration) time.Duration { return t - l.savedAt + l.engine.now }

// Add notes a record, before the caller puts it into the table. It may change the
// bytes of the value, and returns the deadline that the record must get.
func (l *Loader) Add(key, value []byte, deadline time.Duration) time.Duration {
	deadline = l.Deadline(deadline)
	names := codec.Decoder{Rest: key[1:]}
	switch tag := key[0]; {
	case tag == receiptRecord && len(value) >= fingerprintSize && deadline != 0:
		l.engine.receipts.add(Head{Deadline: deadline, Size: len(value)}, 1)
	case tag == sessionRecord && len(value) >= sessionHeadSize && deadline != 0:
		l.engine.sessions.add(Head{Deadline: deadline, Size: len(value)}, 1)
	case tag == messageRecord && len(value) >= messageHeadSize:
		serial := names.Uint()
		m := message{id: names.Uint(), due: l.due(value), size: uint32(len(value) - messageHeadSize)}
		le.PutUint64(value[putTimeOffset:], uint64(l.pastTime(readTime(value[putTimeOffset:]))))
		l.messages[serial] = append(l.messages[serial], m)
	case tag == deliveryRecord && len(value) == deliverySize:
		serial := names.Uint()
		m := message{id: names.Uint(), due: l.due(value), deliveries: le.Uint32(value[8:])}
		l.deliveries[serial] = append(l.deliveries[serial], m)
	case tag == objectRecord:
		fields := codec.Decoder{Rest: value}
		o, source := decodeObject(&fields)
		o.serial = names.Uint()
		l.objects[o.serial], l.sources[o.serial] = o, source
		l.err = cmp.Or(l.err, fields.Err)
	default:
		names.Fail()
	}
	l.err = cmp.Or(l.err, names.Err)
	return deadline
}

// due converts the due time at the start of a record, and returns it.
func (l *Loader) due(record []byte) time.Duration {
	due := readTime(record)
	if due <= l.savedAt {
		due = 0
	}
	due = l.Deadline(due)
	le.PutUint64(record, uint64(due))
	return due
}

// Finish completes the engine, once all records are in the table. saved is what
// [Saved.Bytes] gave. The caller must test whether the result is within its budget.
func (l *Loader) Finish(saved []byte) error {
	e, d := l.engine, codec.Decoder{Rest: saved}
	e.lastSerial, e.lastID, e.lastArrival = d.Uint(), d.Uint(), d.Uint()
	if l.replaced == nil {
		e.loadWaiters(&d)
	} else {
		e.lastID = max(e.lastID, l.replaced.lastID)
	}
	if err := cmp.Or(l.err, d.Err); err != nil {
		return err
	}

	serials := slices.Sorted(maps.Keys(l.objects))
	for _, serial := range serials {
		l.link(l.objects[serial])
	}
	if l.replaced != nil {
		serials = slices.DeleteFunc(serials, l.dropIfGivenBack)
	}
	for serial := range l.messages {
		q, _, _ := l.buildQueue(serial)
		e.deleted = append(e.deleted, q)
	}
	for _, serial := range serials {
		o := l.objects[serial]
		if l.replaced != nil {
			if err := l.renew(o); err != nil {
				return err
			}
		}
		e.index(o)
	}
	e.host.SetExtra(e.totals.bytes)
	return cmp.Or(l.err, e.Check())
}

// link joins a hold to its source, and a queue to its messages.
func (l *Loader) link(o *object) {
	switch o.kind {
	case Queue:
		o.queue, o.members, o.total = l.buildQueue(o.serial)
	case Hold:
		o.source = l.objects[l.sources[o.serial]]
		if !o.isHeld() {
			return
		}
		o.source.members++
		if o.source.is(Semaphore) {
			o.source.total += o.amount
		}
	}
}

// dropIfGivenBack removes a hold that has expired and has nothing left to give back.
// A restore would otherwise give it a moment to live, in which it could be confirmed.
func (l *Loader) dropIfGivenBack(serial uint64) bool {
	o := l.objects[serial]
	if o.kind != Hold || o.deadline > l.savedAt || o.isHeld() {
		return false
	}
	l.engine.records.Delete(l.engine.objectKey(o))
	return true
}

// buildQueue takes a queue's messages out of the loader.
func (l *Loader) buildQueue(serial uint64) (q *queue, count, charge uint64) {
	q = &queue{serial: serial}
	messages := l.messages[serial]
	delete(l.messages, serial)
	slices.SortFunc(messages, func(a, b message) int { return cmp.Compare(a.id, b.id) })
	for _, m := range messages {
		q.add(m)
		charge += m.charge()
	}
	for _, delivery := range l.deliveries[serial] {
		m, found := q.find(delivery.id)
		if !found {
			l.err = fmt.Errorf("%w: a delivery has no message", codec.ErrDamaged)
			continue
		}
		m.due, m.deliveries = delivery.due, delivery.deliveries
		q.update(m)
	}
	return q, uint64(len(messages)), charge
}

// renew moves a restored object to the engine's clock and tokens.
func (l *Loader) renew(o *object) error {
	e := l.engine
	if err := e.host.CheckKey([]byte(o.key)); err != nil {
		return err
	}
	if o.visible() {
		o.token = e.host.LastToken() + 1
		e.host.SetLastToken(o.token)
	}
	if o.kind == Limit {
		o.countedAt = l.pastTime(o.countedAt)
	} else {
		o.countedAt = 0
	}
	o.deadline = l.Deadline(o.deadline)
	e.saveObject(o)
	return nil
}

// Check verifies that the objects agree with each other and with the sums that are
// kept of them. It takes time for each object, and changes nothing.
func (e *Engine) Check() error {
	var sums objectTotals
	holds := map[*object]state{}
	for _, o := range e.objects {
		sums.add(o, 1)
		if o.isHeld() {
			sum := holds[o.source]
			holds[o.source] = state{members: sum.members + 1, total: sum.total + o.amount}
		}
	}
	for key, o := range e.objects {
		sum := holds[o]
		switch {
		case len(key) > txn.MaxKeyLen, o.serial > e.lastSerial,
			o.kind == Hold && o.deadline == 0,
			o.kind == Queue && o.amount > e.lastID,
			o.kind == counterLink && (o.members != sum.members || o.members == 0),
			o.kind == Semaphore && (o.members != sum.members || o.total != sum.total || o.total > o.amount):
			return fmt.Errorf("%w: the object %q does not add up", codec.ErrDamaged, key)
		}
	}
	if sums != e.totals {
		return fmt.Errorf("%w: the objects come to %+v, but are counted as %+v", codec.ErrDamaged, sums, e.totals)
	}
	return nil
}
