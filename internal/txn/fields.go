package txn

import (
	"fmt"
	"math"
	"math/bits"
	"time"
)

// Fields is a set of a step's fields. The bits are written to disk, so new ones go at the end.
type Fields uint32

// The fields of a [Step].
const (
	Key Fields = 1 << iota
	Value
	TTL
	Token
	By
	As
	ID
	Deliveries
	Flags
	Absent
	Max
	Initial
	Of
	Delay
	Capacity
	Count
	Rate
	Burst
	Holder

	allFields Fields = 1<<iota - 1
)

// maxRate bounds a limit's rate and burst to what a float64 counts exactly.
const maxRate = 1e15

// A field says how one field of a step is named, stored and checked. Exactly one
// of its accessors is set.
type field struct {
	name string

	bytes    func(*Step) *[]byte
	integer  func(*Step) *uint64
	duration func(*Step) *time.Duration
	float    func(*Step) *float64
	boolean  func(*Step) *bool

	least, most uint64 // of an integer, or of the length of bytes; a most of 0 is no limit
}

// fields is in the order of the bits of [Fields].
var fields = [...]field{
	{name: "key", bytes: func(s *Step) *[]byte { return &s.Key }, least: 1, most: MaxKeyLen},
	{name: "value", bytes: func(s *Step) *[]byte { return &s.Value }},
	{name: "ttl", duration: func(s *Step) *time.Duration { return &s.TTL }},
	{name: "token", integer: func(s *Step) *uint64 { return &s.Token }},
	{name: "by", integer: func(s *Step) *uint64 { return &s.By }},
	{name: "as", bytes: func(s *Step) *[]byte { return &s.As }, least: 1, most: MaxKeyLen},
	{name: "id", integer: func(s *Step) *uint64 { return &s.ID }},
	{name: "deliveries", integer: func(s *Step) *uint64 { return &s.Deliveries }, most: math.MaxUint32},
	{name: "flags", integer: func(s *Step) *uint64 { return &s.Flags }, most: math.MaxUint32},
	{name: "absent", boolean: func(s *Step) *bool { return &s.Absent }},
	{name: "max", integer: func(s *Step) *uint64 { return &s.Max }},
	{name: "initial", integer: func(s *Step) *uint64 { return &s.Initial }},
	{name: "of", integer: func(s *Step) *uint64 { return &s.Of }},
	{name: "delay", duration: func(s *Step) *time.Duration { return &s.Delay }},
	{name: "capacity", integer: func(s *Step) *uint64 { return &s.Capacity }},
	{name: "count", integer: func(s *Step) *uint64 { return &s.Count }, least: 1, most: math.MaxUint64},
	{name: "rate", float: func(s *Step) *float64 { return &s.Rate }},
	{name: "burst", integer: func(s *Step) *uint64 { return &s.Burst }, least: 1, most: maxRate},
	{name: "holder", bytes: func(s *Step) *[]byte { return &s.Holder }, most: MaxHolderLen},
}

// first returns the field of the lowest bit. The set must not be empty.
func (set Fields) first() *field { return &fields[bits.TrailingZeros32(uint32(set))] }

// fieldNamed returns the field with a name, or 0.
func fieldNamed(name []byte) Fields {
	for i := range fields {
		if fields[i].name == string(name) {
			return 1 << i
		}
	}
	return 0
}

// given returns Has, and all fields that are not zero.
func (s *Step) given() Fields {
	set := s.Has & allFields
	for i := range fields {
		if !fields[i].isZero(s) {
			set |= 1 << i
		}
	}
	return set
}

func (f *field) isZero(s *Step) bool {
	switch {
	case f.bytes != nil:
		return len(*f.bytes(s)) == 0
	case f.integer != nil:
		return *f.integer(s) == 0
	case f.duration != nil:
		return *f.duration(s) == 0
	case f.float != nil:
		return *f.float(s) == 0
	}
	return !*f.boolean(s)
}

var (
	errDuration = fmt.Errorf("must be a number of seconds from 0 to %d", MaxDuration/time.Second)
	errRate     = fmt.Errorf("must be above 0 and at most %g", maxRate)
)

func (f *field) validate(s *Step) error {
	outside := func(n uint64) bool { return f.most > 0 && (n < f.least || n > f.most) }
	switch {
	case f.bytes != nil && outside(uint64(len(*f.bytes(s)))):
		return fmt.Errorf("must have %d to %d bytes", f.least, f.most)
	case f.integer != nil && outside(*f.integer(s)):
		return fmt.Errorf("must be from %d to %d", f.least, f.most)
	case f.duration != nil && !validDuration(*f.duration(s)):
		return errDuration
	case f.float != nil && !(*f.float(s) > 0 && *f.float(s) <= maxRate):
		return errRate
	}
	return nil
}

func validDuration(d time.Duration) bool { return d >= 0 && d <= MaxDuration }
