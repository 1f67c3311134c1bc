package engine

import (
	"iter"
	"math"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A Kind says what an object is. The values are written to disk.
type Kind uint8

// The kinds of object.
const (
	Hold      Kind = iota + 1
	Semaphore      // the key of holds that have "of"
	Queue
	Limit

	// A counterLink joins holds to the counter that they took from. It has the same key
	// as that counter, and users do not see it. When the counter is deleted or set anew,
	// the link goes away, and so its holds have nothing to give back to.
	counterLink

	kinds
)

// An object is a key that is not an ordinary item.
type object struct {
	state
	kind   Kind
	serial uint64 // names its record, and is never used again
	key    string
	holder string  // of a hold: the name that its step gave
	source *object // of a hold: its counterLink or semaphore, which may have been removed
	queue  *queue
	expiry heapEntry[*object]

	refunds indexedHeap[*refund] // of a counterLink or a semaphore, by deadline
}

// state is the part of an object that changes. A transaction works on a copy.
type state struct {
	token    uint64
	deadline time.Duration // zero for none
	amount   uint64        // a hold's "by", a semaphore's "of", or a queue's last id
	used     float64       // what a limit's bucket lacked at countedAt

	// For a limit, countedAt is the time of its last step. For a counterLink or a
	// semaphore, all holds that expired by countedAt have given their amounts back.
	countedAt time.Duration

	// These are sums over other records, so they are not saved.
	members uint64 // the number of holds, or of a queue's messages
	total   uint64 // the amount that a semaphore's holds have, or the charge of a queue's messages
}

// objectCharge is about the memory of an object and its record, besides the key
// and the holder, which both of them have.
const objectCharge = 224

// charge returns what an object in a state counts toward the budget. o may be nil.
func (o *object) charge(s *state) int64 {
	if o == nil {
		return 0
	}
	charge := int64(objectCharge + 2*len(o.key) + 2*len(o.holder))
	if o.kind == Queue {
		charge += int64(s.total)
	}
	return charge
}

func (o *object) is(kind Kind) bool { return o != nil && o.kind == kind }
func (o *object) visible() bool     { return o != nil && o.kind != counterLink }

// number returns what a get of the object shows.
func (o *object) number(s *state) uint64 {
	switch o.kind {
	case Semaphore:
		return s.amount - s.total
	case Queue:
		return s.members
	case Limit:
		return uint64(math.Ceil(s.used))
	}
	return s.amount
}

// objectTotals counts the objects.
type objectTotals struct {
	kinds    [kinds]int64
	messages int64
	bytes    int64 // that count toward the budget
}

// add counts an object in, or with a sign of -1, out. o may be nil.
func (c *objectTotals) add(o *object, sign int64) {
	if o == nil {
		return
	}
	c.kinds[o.kind] += sign
	c.bytes += sign * o.charge(&o.state)
	if o.kind == Queue {
		c.messages += sign * int64(o.members)
	}
}

// index enters a new or changed object into the indexes.
func (e *Engine) index(o *object) {
	e.objects[o.key] = o
	e.totals.add(o, 1)
	e.addRefund(o)
	if o.deadline != 0 {
		e.expiries.set(&o.expiry, o, o.deadline, o.serial)
	} else {
		e.expiries.remove(&o.expiry)
	}
}

func (e *Engine) expire(o *object) {
	if o.kind == Hold {
		e.counts.ExpiredHolds++
	}
	d := e.begin()
	d.remove(d.slotOf(o))
	d.commit()
}

// Expire does what is due for one key, in case Advance had too much to do and left it.
// It removes the key's object if that has expired, or gives the key back the amounts
// of its expired holds.
func (e *Engine) Expire(key []byte) {
	if e.expiries.firstTime() > e.now {
		return
	}
	o := e.objects[string(key)]
	switch {
	case o == nil:
	case o.deadline != 0 && o.deadline <= e.now:
		e.expire(o)
	case o.refunds.firstTime() <= e.now:
		e.refundDue(o)
	}
}

// Tracks reports whether a key has an object or waiters. It changes nothing. To run a
// plain operation on such a key:
//
//  1. Call Expire.
//  2. Call Describe. If it finds an object, change that only through Step.
//  3. Otherwise change the item in the table, and then call Changed.
func (e *Engine) Tracks(key []byte) bool {
	return len(e.objects) > 0 && e.objects[string(key)] != nil || len(e.lines) > 0 && e.lines[string(key)] != nil
}

// Changed reports a plain write of an ordinary item. replaced says that the item
// was deleted, created or set anew, and not just counted or touched.
func (e *Engine) Changed(key []byte, replaced bool) {
	if replaced && e.objects[string(key)] != nil {
		d := e.begin()
		d.setObject(d.slot(key), nil)
		d.commit()
	}
	e.wake(key)
	e.catchUp()
}

// Step runs one delete or touch by itself, with no receipt.
func (e *Engine) Step(s *txn.Step) txn.Reason {
	d := e.begin()
	reason := d.step(s, nil)
	if reason == txn.OK {
		d.commit()
		e.catchUp()
	}
	return reason
}

// An Info describes an object.
type Info struct {
	Key      string
	Kind     Kind
	Holder   string
	Number   uint64 // its value: what a hold holds, a semaphore has left, a queue's length, a limit's use
	Token    uint64
	Deadline time.Duration // zero for none
}

func (o *object) info() Info {
	return Info{o.key, o.kind, o.holder, o.number(&o.state), o.token, o.deadline}
}

// Describe returns the object at a key, if there is one. It changes nothing.
func (e *Engine) Describe(key []byte) (Info, bool) {
	o := e.objects[string(key)]
	if !o.visible() {
		return Info{}, false
	}
	return o.info(), true
}

// Objects yields all objects, in no particular order. It changes nothing. The engine
// may change between two of them; one that lasts throughout still comes exactly once.
func (e *Engine) Objects() iter.Seq[Info] {
	return func(yield func(Info) bool) {
		for _, o := range e.objects {
			if o.visible() && !yield(o.info()) {
				return
			}
		}
	}
}
