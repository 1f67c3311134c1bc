package store

import (
	"bytes"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// A model is the rules of op.go on a plain map, with no thought for memory. Times are whole milliseconds.
type model struct {
	items    map[string]modelItem
	highest  map[string]uint64 // the last token that the store minted for a key
	now      time.Duration
	maxValue int
	pinned   bool
}

type modelItem struct {
	value    []byte
	flags    uint32
	token    uint64
	deadline time.Duration // 0 for none, negative for gone
	state    State
}

func (m *model) deadline(ttl time.Duration) time.Duration {
	if ttl <= 0 {
		return ttl
	}
	return m.now + ttl
}

func (m *model) left(it modelItem) time.Duration {
	if it.deadline <= 0 {
		return it.deadline
	}
	return it.deadline - m.now
}

func (m *model) live(key string) (modelItem, bool) {
	it, ok := m.items[key]
	return it, ok && (it.deadline == 0 || it.deadline > m.now)
}

var modelNumber = map[bool]*regexp.Regexp{
	false: regexp.MustCompile(`^[\s\v]*\+?(\d+)([\s\v\x00]|$)`),
	true:  regexp.MustCompile(`^[\s\v]*\+?(\d+)[\s\v]*$`),
}

// predict returns an operation's result, and the item that it leaves, or nil if
// it changes nothing. A new token is 0 in both.
func (m *model) predict(op Op, it modelItem, found bool) (Result, *modelItem) {
	has := func(mode Mode) bool { return op.Mode&mode != 0 }
	var res Result
	fail := func(s Status) (Result, *modelItem) { return Result{Status: s}, nil }
	mismatch := found && has(IfToken) && op.Token != it.token
	created := modelItem{deadline: m.deadline(op.CreateTTL)}
	storing := op.Kind >= Set && op.Kind <= Prepend
	counting := op.Kind == Incr || op.Kind == Decr
	joining := op.Kind == Append || op.Kind == Prepend
	next := modelItem{value: it.value, flags: it.flags, deadline: it.deadline}

	switch {
	case has(SetToken) && m.pinned:
		return fail(Forbidden)
	case storing && (has(Oversize) || len(op.Value) > m.maxValue):
		return fail(TooLarge)
	case !found && has(Create) && op.Kind == Get:
		next, res.State = created, Won|Created
		next.state = Taken | Fetched
	case !found && has(Create) && joining:
		next, res.State = created, Created
		next.value, next.flags = op.Value, op.Flags
	case !found && has(Create) && counting:
		next, res.State, res.Number = created, Created, op.Initial
		next.value = strconv.AppendUint(nil, op.Initial, 10)
	case !found && (joining || op.Kind == Replace && !has(IfToken)), found && op.Kind == Add:
		return fail(NotStored)
	case !found && op.Kind != Add && (op.Kind != Set || has(IfToken)):
		return fail(NotFound)
	case op.Kind == Get:
		next, res.State = it, it.state
		if !has(NoValue) && (!has(IfToken) || mismatch) {
			res.Value = it.value
		}
		if !has(Peek) && !m.pinned {
			next.state |= Fetched
		}
		if has(Revalidate) && it.state&Taken == 0 && (it.state&Stale != 0 || it.deadline != 0 && m.left(it) < op.Recache) {
			res.State |= Won
			next.state |= Taken
		}
		if has(SetTTL) {
			next.deadline = m.deadline(op.TTL)
		}
	case mismatch && (op.Kind == Set || op.Kind == Replace) && has(Invalidate) && op.Token < it.token:
		next.value, next.flags, next.state = op.Value, op.Flags, Stale|it.state&Taken
	case mismatch:
		return fail(Conflict)
	case joining:
		next.value = slices.Concat(it.value, op.Value)
		if op.Kind == Prepend {
			next.value = slices.Concat(op.Value, it.value)
		}
		if len(next.value) > m.maxValue {
			return fail(TooLarge)
		}
	case storing:
		next.value, next.flags = op.Value, op.Flags
		if !found || !has(KeepTTL) {
			next.deadline = m.deadline(op.TTL)
		}
	case op.Kind == Delete && !has(Empty|Invalidate):
		return res, &modelItem{deadline: -1}
	case op.Kind == Delete:
		next.state = it.state & Fetched
		if has(Empty) {
			next = modelItem{flags: op.Flags, deadline: m.deadline(op.TTL)}
		}
		if has(Invalidate) {
			next.state |= Stale
			if has(SetTTL) {
				next.deadline = m.deadline(op.TTL)
			}
		}
	default:
		var status Status
		res.Number, status = m.count(op, it.value)
		if status != OK {
			return fail(status)
		}
		next.value = strconv.AppendUint(nil, res.Number, 10)
		if has(SetTTL) {
			next.deadline = m.deadline(op.TTL)
		}
	}
	if next.token == 0 && has(SetToken) {
		next.token = op.NewToken
	}
	res.Token, res.Flags, res.Size = next.token, next.flags, len(next.value)
	if has(Details) {
		res.TTL = m.left(next)
		if found {
			res.PriorTTL = m.left(it)
		}
	}
	return res, &next
}

func (m *model) count(op Op, value []byte) (uint64, Status) {
	match := modelNumber[m.pinned].FindSubmatch(value)
	if match == nil || len(value) > 1024 {
		return 0, NotNumber
	}
	n, err := strconv.ParseUint(string(match[1]), 10, 64)
	if err != nil {
		return 0, NotNumber
	}
	delta := new(big.Int).SetUint64(op.Delta)
	if op.Kind == Decr {
		delta.Neg(delta)
	}
	switch sum := delta.Add(delta, new(big.Int).SetUint64(n)); {
	case sum.IsUint64():
		return sum.Uint64(), OK
	case m.pinned:
		return 0, OutOfRange
	case op.Kind == Decr:
		return 0, OK
	}
	return n + op.Delta, OK
}

// agrees compares a result with a prediction, leaving out what the model cannot know.
func agrees(got, want Result) bool {
	if got.Status != OK || want.Status != OK {
		return got.Status == want.Status
	}
	return (want.Token == 0 || got.Token == want.Token) && bytes.Equal(got.Value, want.Value) &&
		got.State == want.State && got.Flags == want.Flags && got.Size == want.Size && got.Number == want.Number &&
		got.TTL == want.TTL && (want.TTL == 0 && want.PriorTTL == 0 || got.PriorTTL == want.PriorTTL)
}

// charged returns what the live items count toward a budget.
func (m *model) charged() (n int64) {
	for key := range m.items {
		if it, ok := m.live(key); ok {
			n += int64(32 + len(key) + max(len(it.value), 21))
		}
	}
	return n
}
