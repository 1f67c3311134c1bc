package txntest

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// state is all that a step can see or change.
type state struct {
	now       time.Duration
	token, id uint64 // the last ones
	keys      map[string]entry
	spared    map[claim]uint64 // what an add or a hold must leave for earlier waiters

	// These are about the present transaction.
	lacks      []claim
	retryAfter time.Duration
}

// A claim is an add or a hold of a key.
type claim struct {
	op  txn.Op
	key string
}

type entry struct {
	kind     store.ItemType
	value    string
	flags    uint64
	token    uint64
	deadline time.Duration
	born     uint64 // its first token, which tells it from earlier entries of the key

	amount     uint64 // a hold's "by", or a semaphore's "of"
	source     string // of a hold
	sourceBorn uint64
	messages   []message
	used       float64
	usedAt     time.Duration
}

type message struct {
	txn.Message
	due time.Duration
}

func (s *state) clone() *state {
	c := &state{now: s.now, token: s.token, id: s.id, keys: maps.Clone(s.keys), spared: s.spared}
	for key, e := range c.keys {
		e.messages = slices.Clone(e.messages)
		c.keys[key] = e
	}
	return c
}

func (s *state) after(ttl time.Duration) time.Duration {
	if ttl == 0 {
		return 0
	}
	return roundUp(s.now, time.Millisecond) + roundUp(ttl, time.Millisecond)
}

func (s *state) left(deadline time.Duration) time.Duration {
	if deadline == 0 {
		return 0
	}
	return max(deadline-roundUp(s.now, time.Millisecond), time.Millisecond)
}

// expire removes what is due: first the ordinary items, then the rest by deadline and age.
func (s *state) expire() {
	isDue := func(e entry) bool { return e.deadline != 0 && e.deadline <= s.now }
	maps.DeleteFunc(s.keys, func(_ string, e entry) bool { return isDue(e) && e.kind == store.PlainItem })
	for _, key := range slices.SortedFunc(maps.Keys(s.keys), func(a, b string) int {
		return cmp.Or(cmp.Compare(s.keys[a].deadline, s.keys[b].deadline), cmp.Compare(s.keys[a].born, s.keys[b].born))
	}) {
		if isDue(s.keys[key]) {
			s.remove(key, true)
		}
	}
}

// write gives a key the entry, with a new token.
func (s *state) write(key string, e entry) uint64 {
	s.token++
	e.token, e.born = s.token, cmp.Or(e.born, s.token)
	s.keys[key] = e
	return e.token
}

// held returns the sum of the holds on a key.
func (s *state) held(key string) (sum uint64) {
	for _, e := range s.keys {
		if e.source == key && e.sourceBorn == s.keys[key].born {
			sum += e.amount
		}
	}
	return sum
}

func (s *state) value(key string) string {
	switch e := s.keys[key]; e.kind {
	case store.HoldItem:
		return decimal(e.amount)
	case store.SemaphoreItem:
		return decimal(e.amount - s.held(key))
	case store.QueueItem:
		return decimal(uint64(len(e.messages)))
	case store.LimitItem:
		return decimal(uint64(math.Ceil(e.used)))
	default:
		return e.value
	}
}

func (s *state) remove(key string, refund bool) {
	e := s.keys[key]
	delete(s.keys, key)
	source, found := s.keys[e.source]
	switch {
	case !found || source.born != e.sourceBorn:
	case source.kind == store.SemaphoreItem:
		s.write(e.source, source)
		if s.held(e.source) == 0 {
			delete(s.keys, e.source)
		}
	case refund:
		n, _ := strconv.ParseUint(source.value, 10, 64)
		source.value = decimal(n + e.amount)
		s.write(e.source, source)
	}
}

// lack notes that the transaction lacks a key, unless it fits and leaves enough for others.
func (s *state) lack(op txn.Op, key string, fits bool, spare uint64) bool {
	if fits && spare >= s.spared[claim{op, key}] {
		return false
	}
	s.lacks = append(s.lacks, claim{op, key})
	return true
}

// kinds gives the type that a step's key must have if it is present.
var kinds = map[txn.Op]store.ItemType{
	txn.Set: store.PlainItem, txn.Replace: store.PlainItem, txn.Incr: store.PlainItem, txn.Decr: store.PlainItem,
	txn.Confirm: store.HoldItem, txn.Limit: store.LimitItem,
	txn.Put: store.QueueItem, txn.Take: store.QueueItem, txn.Ack: store.QueueItem, txn.Defer: store.QueueItem,
}

func (s *state) step(step *txn.Step) (txn.Result, txn.Reason) {
	key, res := string(step.Key), txn.Result{Op: step.Op}
	e, found := s.keys[key]
	if kind, typed := kinds[step.Op]; typed && found && kind != e.kind {
		return res, txn.WrongType
	}
	reason := txn.OK
	switch step.Op {
	case txn.Get:
		res.Found, res.Flags, res.Token, res.TTL = found, uint32(e.flags), e.token, s.left(e.deadline)
		res.Value = []byte(s.value(key))
	case txn.Check:
		if found == step.Absent || step.Gives(txn.Token) && step.Token != e.token ||
			step.Gives(txn.Value) && string(step.Value) != s.value(key) {
			reason = txn.Conflict
		}
	case txn.Incr, txn.Decr:
		reason = s.count(step, &res)
	case txn.Hold:
		reason = s.hold(step, &res)
	case txn.Put, txn.Take, txn.Ack, txn.Defer:
		reason = s.queue(step, &res)
	case txn.Limit:
		reason = s.limit(step)
	default:
		reason = s.change(step, &res)
	}
	return res, reason
}

func (s *state) change(step *txn.Step, res *txn.Result) txn.Reason {
	key := string(step.Key)
	e, found := s.keys[key]
	creates := step.Op == txn.Set || step.Op == txn.Add
	switch {
	case step.Op == txn.Add && s.lack(txn.Add, key, !found, 0):
		return txn.Exists
	case !found && (!creates || step.Gives(txn.Token)):
		return txn.NotFound
	case step.Gives(txn.Token) && step.Token != e.token:
		return txn.Conflict
	case creates || step.Op == txn.Replace:
		res.Token = s.write(key, entry{value: string(step.Value), flags: step.Flags, deadline: s.after(step.TTL)})
	case e.kind == store.SemaphoreItem:
		return txn.WrongType
	case step.Op != txn.Touch:
		s.remove(key, step.Op == txn.Delete)
	case e.kind == store.LimitItem || e.kind == store.HoldItem && step.TTL == 0:
		return txn.WrongType
	default:
		e.deadline = s.after(step.TTL)
		s.keys[key] = e
	}
	return txn.OK
}

// count does not know of numbers near 2^64.
func (s *state) count(step *txn.Step, res *txn.Result) txn.Reason {
	e, found := s.keys[string(step.Key)]
	if !found && !step.Gives(txn.Initial) {
		if step.Op == txn.Decr {
			s.lack(txn.Hold, string(step.Key), false, 0)
		}
		return txn.NotFound
	}
	if !found {
		e = entry{value: decimal(step.Initial), deadline: s.after(step.TTL)}
	}
	n, err := strconv.ParseInt(e.value, 10, 64)
	if err != nil {
		return txn.NotNumber
	}
	if step.Op == txn.Incr {
		n += int64(step.Amount())
	} else {
		n -= int64(step.Amount())
	}
	if n < 0 {
		s.lack(txn.Hold, string(step.Key), false, 0)
	}
	if n < 0 || step.Gives(txn.Max) && uint64(n) > step.Max {
		return txn.OutOfRange
	}
	e.value = decimal(uint64(n))
	res.Number, res.Token = uint64(n), s.write(string(step.Key), e)
	return txn.OK
}

func (s *state) hold(step *txn.Step, res *txn.Result) txn.Reason {
	key, as, by := string(step.Key), string(step.As), step.Amount()
	e, found := s.keys[key]
	left, err := strconv.ParseUint(s.value(key), 10, 64)
	kind := store.PlainItem
	if step.Gives(txn.Of) {
		kind, left, err = store.SemaphoreItem, step.Of-s.held(key), nil
	}
	_, asFound := s.keys[as]
	switch {
	case found && e.kind != kind:
		return txn.WrongType
	case step.Gives(txn.Of) && found && e.amount != step.Of:
		return txn.Conflict
	case step.Gives(txn.Of) && by > step.Of:
		return txn.OutOfRange
	case !step.Gives(txn.Of) && !found:
		s.lack(txn.Hold, key, false, 0)
		return txn.NotFound
	case err != nil:
		return txn.NotNumber
	case s.lack(txn.Add, as, !asFound, 0):
		return txn.Exists
	case s.lack(txn.Hold, key, by <= left, left-by):
		return txn.OutOfRange
	}
	e.kind, e.amount, e.value = kind, step.Of, decimal(left-by)
	s.write(key, e)
	hold := entry{kind: store.HoldItem, amount: by, deadline: s.after(step.TTL), source: key, sourceBorn: s.keys[key].born}
	res.Number, res.Token = left-by, s.write(as, hold)
	return txn.OK
}

func (s *state) queue(step *txn.Step, res *txn.Result) txn.Reason {
	e := s.keys[string(step.Key)]
	i := slices.IndexFunc(e.messages, func(m message) bool { return m.ID == step.ID })
	switch {
	case step.Op == txn.Put && step.Gives(txn.Capacity) && uint64(len(e.messages)) >= step.Capacity:
		return txn.Full
	case step.Op == txn.Put:
		s.id++
		res.ID, e.kind = s.id, store.QueueItem
		e.messages = append(e.messages, message{txn.Message{ID: s.id, Value: step.Value}, s.after(step.Delay)})
	case step.Op == txn.Take:
		for i := range e.messages {
			if m := &e.messages[i]; m.due <= s.now && uint64(len(res.Messages)) < max(step.Count, 1) {
				m.Deliveries++
				m.due = s.after(step.TTL)
				res.Messages = append(res.Messages, m.Message)
			}
		}
		if len(res.Messages) == 0 {
			return txn.Empty
		}
	case i < 0:
		return txn.NotFound
	case step.Gives(txn.Deliveries) && step.Deliveries != e.messages[i].Deliveries:
		return txn.Conflict
	case step.Op == txn.Ack:
		e.messages = slices.Delete(e.messages, i, i+1)
	default:
		e.messages[i].due = s.after(step.Delay)
	}
	s.write(string(step.Key), e)
	return txn.OK
}

func (s *state) limit(step *txn.Step) txn.Reason {
	e := s.keys[string(step.Key)]
	timeFor := func(tokens float64) time.Duration { return time.Duration(math.Ceil((tokens - 5e-7) * 1e9 / step.Rate)) }
	used := max(e.used-float64(s.now-e.usedAt)*step.Rate/1e9, 0) + float64(step.Amount())
	if used > float64(step.Burst)+1e-6 {
		s.retryAfter = min(roundUp(timeFor(used-float64(step.Burst)), time.Millisecond), s.left(e.deadline))
		return txn.Limited
	}
	e.kind, e.used, e.usedAt, e.deadline = store.LimitItem, used, s.now, s.after(timeFor(used))
	s.write(string(step.Key), e)
	return txn.OK
}
