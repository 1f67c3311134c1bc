package txn

import (
	"encoding/binary"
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

var errMalformed = errors.New("the transaction is not in the binary form")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Fingerprint tells a repeat of a form from another form under the same ID.
func Fingerprint(form []byte) uint32 { return crc32.Checksum(form, castagnoli) }

func appendInvalid(dst, body []byte, err error) []byte {
	dst = binary.AppendUvarint(append(dst, invalidForm), uint64(Fingerprint(body)))
	return codec.AppendString(dst, err.Error())
}

// AppendForm appends the transaction's binary form. It checks nothing: [Txn.Decode] does.
func (t *Txn) AppendForm(dst []byte) []byte { return t.appendForm(dst, true) }

func (t *Txn) appendForm(dst []byte, addNonZero bool) []byte {
	dst = binary.AppendUvarint(append(dst, validForm), uint64(t.Wait))
	dst = codec.AppendString(dst, t.Cluster)
	dst = binary.AppendUvarint(dst, uint64(len(t.Steps)))
	for i := range t.Steps {
		s := &t.Steps[i]
		given := s.Has
		if addNonZero {
			given = s.given()
		}
		dst = binary.AppendUvarint(append(dst, byte(s.Op)), uint64(given))
		for ; given != 0; given &= given - 1 {
			dst = given.first().appendForm(dst, s)
		}
	}
	return dst
}

func (f *field) appendForm(dst []byte, s *Step) []byte {
	switch {
	case f.bytes != nil:
		return codec.AppendBytes(dst, *f.bytes(s))
	case f.integer != nil:
		return binary.AppendUvarint(dst, *f.integer(s))
	case f.duration != nil:
		return binary.AppendUvarint(dst, uint64(*f.duration(s)))
	case f.float != nil:
		return binary.AppendUvarint(dst, math.Float64bits(*f.float(s)))
	}
	return codec.AppendBool(dst, *f.boolean(s))
}

// Decode fills t from a form, and reuses the memory of its steps. They share memory
// with form. An error means that the transaction is invalid, and says why.
func (t *Txn) Decode(form []byte) error {
	*t = Txn{Steps: t.Steps[:0]}
	d := codec.NewDecoder(form)
	switch d.Byte() {
	case validForm:
	case invalidForm:
		d.Uint()
		return errors.New(string(d.Bytes()))
	default:
		return errMalformed
	}
	t.Wait = time.Duration(d.Uint())
	if !validDuration(t.Wait) {
		return fieldError("wait", errDuration)
	}
	t.Cluster = string(d.Bytes())
	count := d.Uint()
	if count > MaxSteps {
		return errTooManySteps
	}
	t.Steps = slices.Grow(t.Steps, int(count))[:count]
	for i := range t.Steps {
		s := &t.Steps[i]
		*s = Step{Op: Op(d.Byte())}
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
	if d.End() != nil {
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
	t := new(Txn)
	if t.Decode(form) != nil {
		t.Steps = nil
	}
	return t.Keys()
}
