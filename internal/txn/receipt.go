package txn

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/codec"
)

// A Reason says why a transaction failed. The values are written to disk, so new
// ones go at the end.
type Reason uint8

// The reasons. OK is none.
const (
	OK Reason = iota
	Invalid
	Conflict
	Exists
	NotFound
	OutOfRange
	NotNumber
	Full
	Empty
	Limited
	NoMemory
	TooLarge
	WrongType
)

var reasonNames = []string{
	OK: "ok", Invalid: "invalid", Conflict: "conflict", Exists: "exists", NotFound: "not_found",
	OutOfRange: "out_of_range", NotNumber: "not_number", Full: "full", Empty: "empty", Limited: "limited",
	NoMemory: "no_memory", TooLarge: "too_large", WrongType: "wrong_type",
}

// String returns the reason's name in JSON.
func (r Reason) String() string { return reasonNames[r] }

// A Receipt is the outcome of a transaction.
type Receipt struct {
	Reason     Reason
	Results    []Result      // with OK: one for each step
	Step       int           // the step that failed, unless the reason is OK or Invalid
	Error      string        // with Invalid
	RetryAfter time.Duration // with Limited
}

// A Result is what one step gives. Its op says which fields apply.
type Result struct {
	Op       Op // JSON does not carry it, so [ParseReceipt] leaves it zero
	Found    bool
	Flags    uint32
	Value    []byte
	TTL      time.Duration // zero if the key does not expire
	Token    uint64
	Number   uint64
	ID       uint64
	Messages []Message
}

// A Message is one delivery from a queue.
type Message struct {
	ID         uint64
	Value      []byte
	Deliveries uint64 // 1 the first time
}

// AppendForm appends the receipt in the compact form in which servers keep it.
// It stores each token as its distance below base, which is mostly one byte.
func (r *Receipt) AppendForm(dst []byte, base uint64) []byte {
	e := codec.Encoder(dst)
	e.Uint(uint64(r.Reason))
	if r.Reason == Invalid {
		e.Text(r.Error)
		return e
	}
	if r.Reason != OK {
		e.Uint(uint64(r.Step))
		e.Uint(uint64(r.RetryAfter))
		return e
	}
	for i := range r.Results {
		res := &r.Results[i]
		e.Uint(uint64(res.Op))
		switch res.Op {
		case Get:
			e.Bool(res.Found)
			if res.Found {
				e.Bytes(res.Value)
				e.Uint(uint64(res.Flags))
				e.Uint(uint64(res.TTL))
			}
		case Incr, Decr, Hold:
			e.Uint(res.Number)
		case Put:
			e.Uint(res.ID)
		case Take:
			e.Uint(uint64(len(res.Messages)))
			for _, m := range res.Messages {
				e.Uint(m.ID)
				e.Uint(m.Deliveries)
				e.Bytes(m.Value)
			}
		}
		if res.hasToken() {
			e.Uint(base - res.Token)
		}
	}
	return e
}

func (res *Result) hasToken() bool {
	switch res.Op {
	case Set, Add, Replace, Incr, Decr, Hold:
		return true
	}
	return res.Found
}

// Decode fills r from what AppendForm wrote with the same base, and reuses the memory
// of its results. They share memory with b.
func (r *Receipt) Decode(b []byte, base uint64) error {
	d := codec.Decoder{Rest: b}
	*r = Receipt{Reason: Reason(d.UpTo(math.MaxUint8)), Results: r.Results[:0]}
	switch {
	case r.Reason == OK:
		r.decodeResults(&d, base)
	case r.Reason == Invalid:
		r.Error = d.Text()
	case int(r.Reason) < len(reasonNames):
		r.Step = int(d.Uint())
		r.RetryAfter = time.Duration(d.Uint())
	default:
		return errors.New("a receipt has an unknown reason")
	}
	return d.Err
}

func (r *Receipt) decodeResults(d *codec.Decoder, base uint64) {
	for d.More() {
		r.Results = slices.Grow(r.Results, 1)[:len(r.Results)+1]
		res := &r.Results[len(r.Results)-1]
		*res = Result{Op: Op(d.UpTo(math.MaxUint8)), Messages: res.Messages[:0]}
		switch res.Op {
		case Get:
			res.Found = d.Bool()
			if res.Found {
				res.Value = d.Bytes()
				res.Flags = uint32(d.Uint())
				res.TTL = time.Duration(d.Uint())
			}
		case Incr, Decr, Hold:
			res.Number = d.Uint()
		case Put:
			res.ID = d.Uint()
		case Take:
			for n := d.Uint(); n > 0 && d.More(); n-- {
				res.Messages = append(res.Messages, Message{ID: d.Uint(), Deliveries: d.Uint(), Value: d.Bytes()})
			}
		}
		if res.hasToken() {
			res.Token = base - d.Uint()
		}
	}
}
