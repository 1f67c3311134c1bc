// Package txn describes transactions and their receipts, and converts them between
// JSON, Go values and the binary form that the log holds. It runs nothing: package
// engine does. docs/transactions.md says what each step means.
package txn

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// KeyPrefix starts the key under which a transaction is stored. Its ID follows.
const KeyPrefix = "memcas:txn:"

// The limits of one transaction.
const (
	MaxSteps   = 1000
	MaxResults = 1 << 20 // the bytes of all values and messages that it returns
	MaxKeyLen  = 250

	// MaxHolderLen bounds the name that a hold shows in listings.
	MaxHolderLen = 250

	// MaxTaken bounds the messages that a transaction takes. Beyond it, each further
	// take gives one message.
	MaxTaken = 1000

	// MaxDuration bounds every time in a transaction, so that no deadline overflows.
	MaxDuration = 100 * 365 * 24 * time.Hour

	// MaxID bounds the id that a put may choose. It leaves room for later ids
	// below 2^53, where every JSON reader is exact.
	MaxID = 1 << 52
)

// IsKey reports whether key is the key of a transaction.
func IsKey(key []byte) bool {
	return len(key) >= len(KeyPrefix) && string(key[:len(KeyPrefix)]) == KeyPrefix
}

// A Txn is a list of steps that runs all or nothing.
type Txn struct {
	Steps   []Step
	Wait    time.Duration // how long it may wait until it can succeed
	Cluster string        // if not empty, it is invalid on any other cluster
}

// An Op says what a [Step] does. The values are written to disk, so new ones go at the end.
type Op uint8

// The kinds of step.
const (
	Get Op = iota + 1
	Check
	Set
	Add
	Replace
	Delete
	Touch
	Incr
	Decr
	Hold
	Confirm
	Put
	Take
	Ack
	Defer
	Limit
)

// ops gives each op's name, and the fields that it must and may have besides its key.
var ops = [...]struct {
	name               string
	required, optional Fields
}{
	Get:     {"get", 0, 0},
	Check:   {"check", 0, Token | Value | Absent},
	Set:     {"set", 0, Value | Flags | TTL | Token},
	Add:     {"add", 0, Value | Flags | TTL | Token},
	Replace: {"replace", 0, Value | Flags | TTL | Token},
	Delete:  {"delete", 0, Token},
	Touch:   {"touch", TTL, Token},
	Incr:    {"incr", 0, By | Max | Initial | TTL},
	Decr:    {"decr", 0, By | Max | Initial | TTL},
	Hold:    {"hold", As | TTL, By | Of | Holder},
	Confirm: {"confirm", 0, Token},
	Put:     {"put", 0, Value | Delay | Capacity | ID | Deliveries},
	Take:    {"take", TTL, Count},
	Ack:     {"ack", ID, Deliveries},
	Defer:   {"defer", ID, Deliveries | Delay},
	Limit:   {"limit", Rate | Burst, By},
}

func (op Op) known() bool { return op > 0 && int(op) < len(ops) }

// String returns the op's name in JSON.
func (op Op) String() string {
	if !op.known() {
		return fmt.Sprintf("op %d", uint8(op))
	}
	return ops[op].name
}

// Writes reports whether a step of this kind can change its key.
func (op Op) Writes() bool { return op != Get && op != Check }

// UsesItem reports whether a step of this kind is for an ordinary item, and not for
// a hold, a queue or a limit.
func (op Op) UsesItem() bool { return op <= Hold }

// A Step is one operation of a transaction.
type Step struct {
	Op Op

	// Has names the fields that are given. Whoever builds a step needs it only for
	// a field that is given as zero: [Txn.AppendJSON] and [Txn.AppendForm] add
	// all that are not. A step that was read has it complete.
	Has Fields

	Absent         bool
	Key, Value, As []byte
	Holder         []byte
	TTL, Delay     time.Duration
	Rate           float64

	Token, Flags                    uint64
	By, Max, Initial, Of, Burst     uint64
	Capacity, Count, ID, Deliveries uint64
}

// Gives reports whether any of the fields is in Has.
func (s *Step) Gives(f Fields) bool { return s.Has&f != 0 }

// Amount returns By, or 1 if that is not given.
func (s *Step) Amount() uint64 {
	if s.Gives(By) {
		return s.By
	}
	return 1
}

// validate checks a step whose Has is complete.
func (s *Step) validate() error {
	if !s.Op.known() {
		return errors.New(`field "op" is missing`)
	}
	required := ops[s.Op].required | Key
	if extra := s.Has &^ (required | ops[s.Op].optional); extra != 0 {
		return fmt.Errorf("%v takes no field %q", s.Op, extra.first().name)
	}
	if missing := required &^ s.Has; missing != 0 {
		return fmt.Errorf("%v needs the field %q", s.Op, missing.first().name)
	}
	for rest := s.Has; rest != 0; rest &= rest - 1 {
		f := rest.first()
		if err := f.validate(s); err != nil {
			return fmt.Errorf("field %q %w", f.name, err)
		}
	}
	switch {
	case (s.Op == Hold || s.Op == Take) && s.TTL == 0:
		return fmt.Errorf(`%v needs a "ttl" above 0`, s.Op)
	case (s.Op == Hold || s.Op == Limit) && s.Amount() == 0:
		return fmt.Errorf(`%v needs a "by" above 0`, s.Op)
	case s.Op == Hold && slices.Equal(s.As, s.Key):
		return errors.New(`"as" must differ from "key"`)
	case s.Op == Limit && s.Amount() > s.Burst:
		return errors.New(`"by" is above "burst", so it could never pass`)
	case s.Absent && s.Gives(Token|Value):
		return errors.New(`"absent" cannot go with "token" or "value"`)
	case (s.Op == Incr || s.Op == Decr) && s.Gives(TTL) && !s.Gives(Initial):
		return errors.New(`"ttl" is only for a new counter, so it needs "initial"`)
	case s.Op == Put && s.Gives(ID) && (s.ID == 0 || s.ID > MaxID):
		return fmt.Errorf(`field "id" must be from 1 to %d`, MaxID)
	}
	return nil
}

var errTooManySteps = fmt.Errorf("more than %d steps", MaxSteps)

// StepError returns err with the number of the step at fault.
func StepError(step int, err error) error { return fmt.Errorf("step %d: %w", step, err) }
