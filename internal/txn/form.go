package txn

import (
	"errors"
	"hash/crc32"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/codec"
)

// A form is a transaction as the log holds it. Numbers are varints, and bytes
// follow their length.
//
//	valid     1, wait, cluster, number of steps, steps
//	step      op, Fields, then each of those fields, lowest bit first
//	invalid   2, the fingerprint of the JSON, the error's text
const (
	validForm   = 1
	invalidForm = 2
)

// OversizeError is the error in the receipt of a transaction that was too large to be read.
const OversizeError = "the body is larger than twice the server's limit on one value"

var errMalformed = errors.New("the transaction is not in the binary form")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Fingerprint tells a repeat of a form from another form under the same ID.
func Fingerprint(form []byte) uint32 { return crc32.Checksum(form, castagnoli) }

// AppendInvalid appends a form that runs nothing, and whose receipt gives err.
func AppendInvalid(dst, body []byte, err error) []byte {
	e := codec.Encoder(dst)
	e.Uint(invalidForm)
	e.Uint(uint64(Fingerprint(body)))
	e.Text(err.Error())
	return e
}

// Oversize returns the form of a transaction whose body was too large to be read.
func Oversize() []byte {
	return AppendInvalid(nil, nil, errors.New(OversizeError))
}

// AppendForm appends the transaction's binary form. It checks nothing: [Txn.Decode] does.
func (t *Txn) AppendForm(dst []byte) []byte { return t.appendForm(dst, true) }

func (t *Txn) appendForm(dst []byte, addNonZero bool) []byte {
	e := codec.Encoder(dst)
	e.Uint(validForm)
	e.Uint(uint64(t.Wait))
	e.Text(t.Cluster)
	e.Uint(uint64(len(t.Steps)))
	for i := range t.Steps {
		s := &t.Steps[i]
		given := s.Has
		if addNonZero {
			given = s.given()
		}
		e.Uint(uint64(s.Op))
		e.Uint(uint64(given))
		for ; given != 0; given &= given - 1 {
			given.first().encode(&e, s)
		}
	}
	return e
}

func (f *field) encode(e *codec.Encoder, s *Step) {
	switch {
	case f.bytes != nil:
		e.Bytes(*f.bytes(s))
	case f.integer != nil:
		e.Uint(*f.integer(s))
	case f.duration != nil:
		e.Uint(uint64(*f.duration(s)))
	case f.float != nil:
		e.Uint(math.Float64bits(*f.float(s)))
	default:
		e.Bool(*f.boolean(s))
	}
}

// Decode fills t from a form, and reuses the memory of its steps. They share memory
// with form. An error means that the transaction is invalid, and says why.
func (t *Txn) Decode(form []byte) error {
	*t = Txn{Steps: t.Steps[:0]}
	d := codec.Decoder{Rest: form}
	switch d.Uint() {
	case validForm:
	case invalidForm:
		d.Uint()
		return errors.New(d.Text())
	default:
		return errMalformed
	}
	t.Wait = time.Duration(d.Uint())
	if !validDuration(t.Wait) {
		return fieldError("wait", errDuration)
	}
	t.Cluster = d.Text()
	count := d.Uint()
	if count > MaxSteps {
		return errTooManySteps
	}
	t.Steps = slices.Grow(t.Steps, int(count))[:count]
	for i := range t.Steps {
		s := &t.Steps[i]
		*s = Step{Op: Op(d.UpTo(math.MaxUint8))}
		given := d.Uint()
		if given > uint64(allFields) {
			return errMalformed
		}
		s.Has = Fields(given)
		for rest := s.Has; rest != 0; rest &= rest - 1 {
			rest.first().decode(&d, s)
		}
		if err := s.validate(); err != nil {
			return StepError(i, err)
		}
	}
	if d.Err != nil || d.More() {
		return errMalformed
	}
	return nil
}

func (f *field) decode(d *codec.Decoder, s *Step) {
	switch {
	case f.bytes != nil:
		*f.bytes(s) = d.Bytes()
	case f.integer != nil:
		*f.integer(s) = d.Uint()
	case f.duration != nil:
		*f.duration(s) = time.Duration(d.Uint())
	case f.float != nil:
		*f.float(s) = math.Float64frombits(d.Uint())
	default:
		*f.boolean(s) = d.Bool()
	}
}

// Waits reports whether a form is of a transaction that may wait.
func Waits(form []byte) bool { return len(form) > 1 && form[0] == validForm && form[1] != 0 }

// Keys yields the keys that the steps name, each with whether its step can write
// it. A key may come more than once.
func (t *Txn) Keys() iter.Seq2[[]byte, bool] {
	return func(yield func([]byte, bool) bool) {
		for i := range t.Steps {
			s := &t.Steps[i]
			if !yield(s.Key, s.Op.Writes()) || s.Op == Hold && !yield(s.As, true) {
				return
			}
		}
	}
}

// Keys is [Txn.Keys] for a form. An invalid form runs nothing, so it has no keys.
func Keys(form []byte) iter.Seq2[[]byte, bool] {
	return func(yield func([]byte, bool) bool) {
		r := readers.Get().(*reader) // only for the memory of its steps
		defer r.recycle()
		r.body = form
		if r.txn.Decode(form) == nil {
			r.txn.Keys()(yield)
		}
	}
}
