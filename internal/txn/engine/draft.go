package engine

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A draft is a transaction that has not been committed. Its steps work on copies
// of the keys that they name, so a failure leaves nothing to undo in the tables, and
// no observer hears of it. The only exception is a queue's index: see messageChange.
//
// An engine has one draft, and reuses its memory for each transaction.
type draft struct {
	*Engine
	slots    []*slot
	byKey    map[string]*slot // nil while there are few enough slots to search them
	messages []messageChange
	dropped  []*queue // the queues that it has deleted
	buffer   []byte   // holds the values that it has read or made

	// The engine's counters, as they will be after the commit.
	token, serial, id uint64
	growth            int64 // how many more bytes will count toward the budget

	receipt     txn.Receipt
	resultBytes int // the size of the values in the receipt
	resultRoom  int // the resultBytes that the budget for receipts or sessions allows
	taken       int // the number of messages in the receipt

	// These say what the transaction must wait for, if it fails. See block.go.
	mayWait  bool
	arrival  uint64    // its place in the order of waiters; a new transaction comes last
	blocked  blocker   // of the present step; zero unless that has failed, and waiting could help
	fits     []blocker // the claims that have succeeded so far
	lacksAny bool      // a claim has lacked its key
	blocks   []blocker // all lines that it must wait in
}

// A slot is a draft's copy of one key. The key holds an ordinary item, or an object,
// or nothing. A counter that has holds is both an item and a counterLink object.
type slot struct {
	key []byte

	hasItem  bool
	head     Head
	hasValue bool // a long value is read only if a step needs it
	value    []byte

	object *object
	state  state // the draft's copy of the object's state

	dirty     bool
	rewritten bool // more than the item's deadline has changed

	// What the key held before the transaction.
	oldCharge   int64 // zero if it had no item
	oldObject   *object
	oldDeadline time.Duration // zero for never
}

const (
	searchedSlots = 8        // more slots than this get a map
	shortValue    = 32       // a value up to this length is read with its head
	keptBuffer    = 64 << 10 // a larger buffer is not kept for reuse
)

func (e *Engine) begin() *draft {
	d := &e.draft
	if cap(d.buffer) > keptBuffer {
		*d = draft{Engine: e}
	}
	d.slots, d.messages, d.dropped, d.buffer = d.slots[:0], d.messages[:0], d.dropped[:0], d.buffer[:0]
	d.byKey, d.blocks, d.fits, d.lacksAny = nil, d.blocks[:0], d.fits[:0], false
	d.token, d.serial, d.id = e.host.LastToken(), e.lastSerial, e.lastID
	d.growth, d.resultBytes, d.taken, d.arrival = 0, 0, 0, math.MaxUint64
	d.receipt = txn.Receipt{Results: d.receipt.Results[:0]}
	return d
}

// slot returns the draft's copy of a key, and makes it at the first call.
func (d *draft) slot(key []byte) *slot {
	if s := d.findSlot(key); s != nil {
		return s
	}
	n := len(d.slots)
	d.slots = slices.Grow(d.slots, 1)[:n+1]
	if d.slots[n] == nil {
		d.slots[n] = new(slot)
	}
	s := d.slots[n]
	d.load(s, key)
	if n == searchedSlots {
		d.byKey = map[string]*slot{}
		for _, s := range d.slots {
			d.byKey[string(s.key)] = s
		}
	} else if n > searchedSlots {
		d.byKey[string(key)] = s
	}
	return s
}

func (d *draft) findSlot(key []byte) *slot {
	if d.byKey != nil {
		return d.byKey[string(key)]
	}
	for _, s := range d.slots {
		if string(s.key) == string(key) {
			return s
		}
	}
	return nil
}

func (d *draft) slotOf(o *object) *slot {
	start := len(d.buffer)
	d.buffer = append(d.buffer, o.key...)
	return d.slot(d.buffer[start:])
}

func (d *draft) load(s *slot, key []byte) {
	*s = slot{key: key, object: d.objects[string(key)]}
	if s.object != nil {
		s.oldObject, s.state = s.object, s.object.state
	}
	if !s.object.visible() {
		start := len(d.buffer)
		d.buffer, s.head, s.hasItem = d.data.Get(d.buffer, key, shortValue)
		s.value, s.hasValue = d.buffer[start:], s.head.Size <= shortValue
	}
	s.oldCharge, s.oldDeadline = d.itemCharge(s), s.deadline()
}

// value returns what a get of a present key shows.
func (d *draft) value(s *slot) []byte {
	start := len(d.buffer)
	switch {
	case !s.hasItem:
		return d.format(s.object.number(&s.state))
	case !s.hasValue:
		d.buffer, _, _ = d.data.Get(d.buffer, s.key, math.MaxInt)
		s.value, s.hasValue = d.buffer[start:], true
	}
	return s.value
}

func (d *draft) format(n uint64) []byte {
	start := len(d.buffer)
	d.buffer = strconv.AppendUint(d.buffer, n, 10)
	return d.buffer[start:]
}

func (s *slot) exists() bool { return s.hasItem || s.object.visible() }

// isAbsentOr reports whether the key is absent or an object of the given kind.
func (s *slot) isAbsentOr(kind Kind) bool { return !s.exists() || s.object.is(kind) }

func (s *slot) token() uint64 {
	if s.hasItem {
		return s.head.Token
	}
	return s.state.token
}

func (s *slot) deadline() time.Duration {
	if s.hasItem {
		return s.head.Deadline
	}
	return s.state.deadline
}

func (d *draft) nextToken() uint64 {
	d.token++
	return d.token
}

func (d *draft) itemCharge(s *slot) int64 {
	if !s.hasItem {
		return 0
	}
	return d.host.Charge(len(s.key), s.head.Size)
}

// write gives the key an ordinary item with a new token. It leaves a counterLink in place.
func (d *draft) write(s *slot, value []byte, flags uint32, deadline time.Duration) {
	d.growth -= d.itemCharge(s)
	s.hasItem, s.head = true, Head{Token: d.nextToken(), Deadline: deadline, Flags: flags, Size: len(value)}
	s.value, s.hasValue, s.dirty, s.rewritten = value, true, true, true
	d.growth += d.itemCharge(s)
}

// setObject replaces the key's object, if any, by a new one or by nil.
func (d *draft) setObject(s *slot, o *object) {
	if s.object == o {
		return
	}
	d.growth -= s.object.charge(&s.state)
	s.object, s.state, s.dirty = o, state{}, true
	d.growth += o.charge(&s.state)
}

// create gives a new object its serial and its key, and puts it into the slot.
func (d *draft) create(s *slot, o *object) {
	d.serial++
	o.serial, o.key = d.serial, string(s.key)
	d.setObject(s, o)
}

// markChanged marks a visible object as changed, and gives it a new token.
func (d *draft) markChanged(s *slot) { s.state.token, s.dirty = d.nextToken(), true }

// remove deletes whatever the key holds.
func (d *draft) remove(s *slot) {
	switch {
	case s.object.is(Hold):
		d.release(s, true)
	case s.object.is(Queue):
		d.dropped = append(d.dropped, s.object.queue)
	}
	d.setObject(s, nil)
	d.growth -= d.itemCharge(s)
	s.hasItem, s.dirty = false, true
}

// end commits the draft if all its steps have succeeded, and discards it otherwise.
func (d *draft) end() {
	if d.receipt.Reason == txn.OK {
		d.commit()
	} else {
		d.discard()
	}
}

// commit writes the draft to the tables and the indexes, and wakes waiters.
func (d *draft) commit() {
	d.host.SetLastToken(d.token)
	d.lastSerial, d.lastID = d.serial, d.id
	d.commitMessages()
	d.deleted = append(d.deleted, d.dropped...)
	d.reclaim(2 * len(d.messages)) // deleted queues must shrink faster than new ones grow

	// The data table tests its budget at each write. So the writes that free room
	// must come before those that take it.
	extra := d.totals.bytes
	for _, s := range d.slots {
		if s.dirty {
			d.commitObject(s)
		}
	}
	if d.totals.bytes < extra {
		d.host.SetExtra(d.totals.bytes)
	}
	for _, grows := range [...]bool{false, true} {
		for _, s := range d.slots {
			if s.dirty && grows == (d.itemCharge(s) > s.oldCharge) {
				d.commitItem(s)
				d.wake(s.key)
			}
		}
	}
	if d.totals.bytes > extra {
		d.host.SetExtra(d.totals.bytes)
	}
}

func (d *draft) commitObject(s *slot) {
	old, o := s.oldObject, s.object
	d.totals.add(old, -1)
	d.subtractRefund(old)
	if old != nil && old != o {
		d.expiries.remove(&old.expiry)
		d.records.Delete(d.objectKey(old))
		if o == nil {
			delete(d.objects, old.key)
		}
	}
	if o != nil {
		// A counterLink changes with each hold, but its record has only countedAt.
		mustSave := o != old || o.visible() || o.countedAt != s.state.countedAt
		o.state = s.state
		d.index(o)
		if mustSave {
			d.saveObject(o)
		}
	}
	if old.visible() || o.visible() {
		d.host.Notify(s.key)
	}
}

func (d *draft) commitItem(s *slot) {
	switch {
	case s.hasItem && s.rewritten:
		d.data.Put(s.key, s.value, s.head)
	case s.hasItem && s.head.Deadline != s.oldDeadline:
		d.data.SetDeadline(s.key, s.head.Deadline)
	case !s.hasItem && s.oldCharge > 0:
		d.data.Delete(s.key)
	}
}
