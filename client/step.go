package client

import (
	"cmp"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A Step is one operation of a [Client.Txn]. The functions that make one take a
// name, as the recipes do: its key is [Client.Key] of that name. A wrong argument
// is reported when the transaction is run.
type Step struct {
	key      string
	isName   bool     // key still lacks the client's prefix
	wire     txn.Step // without its key
	meanings meanings // of failures, where they differ from the usual ones
	queue    *Queue   // that the key belongs to, if any
	err      error
}

func namedStep(name string, wire txn.Step) Step { return Step{key: name, isName: true, wire: wire} }

// withTTL sets a step's TTL, which may be Forever.
func (s Step) withTTL(ttl time.Duration) Step {
	if ttl != Forever {
		s.wire.TTL = min(ttl, txn.MaxDuration)
	}
	return s.withError(checkTTL(ttl))
}

// withError records what is wrong with a step's arguments. It keeps the first error.
func (s Step) withError(err error) Step {
	s.err = cmp.Or(s.err, err)
	return s
}

// GetStep reads a key. Its result has the Item and the TTL. An absent key is no
// failure; see [Item.Found].
func GetStep(name string) Step { return namedStep(name, txn.Step{Op: txn.Get}) }

// ExistsStep fails with [ErrCASConflict] unless the key is present.
func ExistsStep(name string) Step { return namedStep(name, txn.Step{Op: txn.Check}) }

// AbsentStep fails with [ErrCASConflict] unless the key is absent.
func AbsentStep(name string) Step { return namedStep(name, txn.Step{Op: txn.Check, Absent: true}) }

// EqualsStep fails with [ErrCASConflict] unless the key holds value.
func EqualsStep(name string, value []byte) Step {
	return namedStep(name, txn.Step{Op: txn.Check, Has: txn.Value, Value: value})
}

// SetStep stores a value. Its result has the new Token.
func SetStep(name string, value []byte, ttl time.Duration) Step {
	return namedStep(name, txn.Step{Op: txn.Set, Value: value}).withTTL(ttl)
}

// AddStep is like [SetStep], but fails with [ErrNotStored] if the key is present.
func AddStep(name string, value []byte, ttl time.Duration) Step {
	return namedStep(name, txn.Step{Op: txn.Add, Value: value}).withTTL(ttl)
}

// ReplaceStep is like [SetStep], but fails with [ErrCacheMiss] if the key is absent.
func ReplaceStep(name string, value []byte, ttl time.Duration) Step {
	return namedStep(name, txn.Step{Op: txn.Replace, Value: value}).withTTL(ttl)
}

// DeleteStep removes a key, or fails with [ErrCacheMiss].
func DeleteStep(name string) Step { return namedStep(name, txn.Step{Op: txn.Delete}) }

// TouchStep gives a key a new TTL and keeps its token, or fails with [ErrCacheMiss].
func TouchStep(name string, ttl time.Duration) Step {
	return namedStep(name, txn.Step{Op: txn.Touch, Has: txn.TTL}).withTTL(ttl)
}

// IncrStep adds to an unsigned decimal value. Its result has the sum as Number. It
// fails with [ErrCacheMiss], [ErrNotNumber] or [ErrOutOfRange].
func IncrStep(name string, delta uint64) Step {
	return namedStep(name, txn.Step{Op: txn.Incr, Has: txn.By, By: delta})
}

// DecrStep is like [IncrStep], but subtracts. Below zero it fails with [ErrOutOfRange].
func DecrStep(name string, delta uint64) Step {
	return namedStep(name, txn.Step{Op: txn.Decr, Has: txn.By, By: delta})
}

// IfToken makes a step fail with [ErrCASConflict] unless its key has the token. It
// goes with [ExistsStep], [SetStep], [ReplaceStep], [DeleteStep] and [TouchStep].
func (s Step) IfToken(token uint64) Step {
	if token == 0 {
		return s.withError(invalid("the token is zero"))
	}
	s.wire.Token = token
	return s
}

// WithFlags sets the flags of the item that a step stores.
func (s Step) WithFlags(flags uint32) Step {
	s.wire.Flags = uint64(flags)
	return s
}

// WithInitial makes an [IncrStep] or [DecrStep] create an absent counter, with the
// given value and TTL, before it changes that.
func (s Step) WithInitial(value uint64, ttl time.Duration) Step {
	s.wire.Has |= txn.Initial
	s.wire.Initial = value
	return s.withTTL(ttl)
}

// WithMax makes an [IncrStep] fail with [ErrOutOfRange] if the sum is above limit.
func (s Step) WithMax(limit uint64) Step {
	s.wire.Has |= txn.Max
	s.wire.Max = limit
	return s
}

// WithDelay keeps the message of a [Queue.PutStep] from being taken for the given time.
func (s Step) WithDelay(delay time.Duration) Step {
	if delay < 0 {
		return s.withError(invalid("the delay %v is negative", delay))
	}
	s.wire.Delay = min(delay, txn.MaxDuration)
	return s
}

// failingWith sets what the step's failures mean.
func (s Step) failingWith(m meanings) Step {
	s.meanings = m
	return s
}

// onKey says that the step's name is a full key.
func (s Step) onKey() Step {
	s.isName = false
	return s
}

func (s *Step) result(r *txn.Result) Result {
	result := Result{Item: Item{s.key, r.Value, r.Flags, r.Token}, Number: r.Number, ID: r.ID}
	if r.Found {
		result.TTL = cmp.Or(r.TTL, Forever)
	}
	for _, m := range r.Messages {
		result.Messages = append(result.Messages, &Message{ID: m.ID, Body: m.Value, Deliveries: int(m.Deliveries), q: s.queue})
	}
	return result
}
