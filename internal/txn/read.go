package txn

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// base64Suffix ends the name of a field whose bytes are written in base64.
const base64Suffix = "_base64"

// A reader reads the JSON of a transaction.
type reader struct {
	body    []byte
	input   bytes.Buffer // of body, which the decoder then reads in place
	decoder jsontext.Decoder
	txn     Txn
	decoded []byte // the strings that had escapes or were in base64
}

var readers = sync.Pool{New: func() any { return new(reader) }}

// The reader finds repeated fields itself, which is much cheaper.
var readerOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true)}

// Compile appends the binary form of the JSON transaction in body to dst, and
// reports whether the transaction may wait. Bad input compiles to a form that
// [Txn.Decode] refuses, and that so gives the receipt "invalid".
// flags are those that the client stored the body with.
func Compile(dst, body []byte, flags uint32) (form []byte, waits bool) {
	r := readers.Get().(*reader)
	defer r.recycle()
	if err := r.read(body); err != nil {
		if flags != 0 && !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
			err = fmt.Errorf("the body is not a JSON object, and has the flags %d: turn off the client's compression and serializer for it", flags)
		}
		return AppendInvalid(dst, body, err), false
	}
	return r.txn.appendForm(dst, false), r.txn.Wait > 0
}

// Parse reads a JSON transaction. The result may share memory with body.
func Parse(body []byte) (*Txn, error) {
	r := new(reader)
	if err := r.read(body); err != nil {
		return nil, err
	}
	for i := range r.txn.Steps {
		if err := r.txn.Steps[i].validate(); err != nil {
			return nil, StepError(i, err)
		}
	}
	return &r.txn, nil
}

// recycle returns the reader to its pool, unless that would keep a large body in memory.
func (r *reader) recycle() {
	const keep = 64 << 10
	if len(r.body) < keep {
		readers.Put(r)
	}
}

func (r *reader) read(body []byte) error {
	r.body = bytes.TrimPrefix(body, []byte("\ufeff"))
	r.input = *bytes.NewBuffer(r.body)
	r.decoder.Reset(&r.input, readerOptions...)
	r.txn, r.decoded = Txn{Steps: r.txn.Steps[:0]}, r.decoded[:0]
	if err := r.open('{', "a transaction must be a JSON object"); err != nil {
		return err
	}
	var hasSteps, hasWait, hasCluster bool
	for r.decoder.PeekKind() != '}' {
		name, err := r.name()
		if err != nil {
			return err
		}
		var seen *bool
		switch string(name) {
		case "steps":
			seen, err = &hasSteps, r.steps()
		case "wait":
			seen, err = &hasWait, r.wait()
		case "cluster":
			seen, err = &hasCluster, r.cluster()
		default:
			return unknownField(name)
		}
		if *seen {
			return repeatedField(name)
		}
		if err != nil {
			return err
		}
		*seen = true
	}
	if err := r.close(); err != nil {
		return err
	}
	if len(bytes.TrimLeft(r.body[r.decoder.InputOffset():], " \t\r\n")) > 0 {
		return errors.New("bad JSON: more text follows the transaction")
	}
	if !hasSteps {
		return errors.New(`field "steps" is missing`)
	}
	return nil
}

func (r *reader) wait() error {
	value, err := r.value()
	if err != nil {
		return err
	}
	r.txn.Wait, err = parseDuration(value)
	return fieldError("wait", err)
}

func (r *reader) cluster() error {
	value, err := r.value()
	if err != nil {
		return err
	}
	id, err := r.text(value)
	if err == nil && (len(id) == 0 || len(id) > MaxKeyLen) {
		err = fmt.Errorf("must have 1 to %d bytes", MaxKeyLen)
	}
	r.txn.Cluster = string(id)
	return fieldError("cluster", err)
}

func (r *reader) steps() error {
	if err := r.open('[', `field "steps" must be a list`); err != nil {
		return err
	}
	for r.decoder.PeekKind() != ']' {
		i := len(r.txn.Steps)
		if i == MaxSteps {
			return errTooManySteps
		}
		r.txn.Steps = append(r.txn.Steps, Step{})
		if err := r.step(&r.txn.Steps[i]); err != nil {
			return StepError(i, err)
		}
	}
	return r.close()
}

func (r *reader) step(s *Step) error {
	if err := r.open('{', "a step must be a JSON object"); err != nil {
		return err
	}
	for r.decoder.PeekKind() != '}' {
		name, err := r.name()
		if err != nil {
			return err
		}
		value, err := r.value()
		if err != nil {
			return err
		}
		if string(name) == "op" {
			err = r.op(s, value)
		} else {
			err = r.field(s, name, value)
		}
		if err != nil {
			return err
		}
	}
	return r.close()
}

func (r *reader) op(s *Step, value jsontext.Value) error {
	if s.Op != 0 {
		return repeatedField([]byte("op"))
	}
	name, err := r.text(value)
	if err != nil {
		return fieldError("op", err)
	}
	for op := Get; op.known(); op++ {
		if ops[op].name == string(name) {
			s.Op = op
			return nil
		}
	}
	return fmt.Errorf("unknown op %.40q", name)
}

func (r *reader) field(s *Step, name []byte, value jsontext.Value) (err error) {
	plainName, inBase64 := bytes.CutSuffix(name, []byte(base64Suffix))
	bit := fieldNamed(plainName)
	if bit == 0 || inBase64 && bit.first().bytes == nil {
		return unknownField(name)
	}
	if s.Gives(bit) {
		return repeatedField(plainName)
	}
	s.Has |= bit
	switch f := bit.first(); {
	case inBase64:
		*f.bytes(s), err = r.base64(value)
	case f.bytes != nil:
		*f.bytes(s), err = r.text(value)
	case f.integer != nil:
		*f.integer(s), err = parseInteger(value)
	case f.duration != nil:
		*f.duration(s), err = parseDuration(value)
	case f.float != nil:
		*f.float(s), err = parseFloat(value)
	case value.Kind() == 't' || value.Kind() == 'f':
		*f.boolean(s) = value.Kind() == 't'
	default:
		err = errors.New("must be true or false")
	}
	if err != nil {
		return fieldError(string(name), err)
	}
	return nil
}

// open reads the bracket that starts an object or a list.
func (r *reader) open(kind jsontext.Kind, otherwise string) error {
	token, err := r.decoder.ReadToken()
	if err == nil && token.Kind() != kind {
		return errors.New(otherwise)
	}
	return syntaxError(err)
}

func (r *reader) close() error {
	_, err := r.decoder.ReadToken()
	return syntaxError(err)
}

// value reads the next value, and returns it as a part of the body. The decoder's
// own slice is valid only until the next read.
func (r *reader) value() (jsontext.Value, error) {
	value, err := r.decoder.ReadValue()
	if err != nil {
		return nil, syntaxError(err)
	}
	end := int(r.decoder.InputOffset())
	return r.body[end-len(value) : end], nil
}

func (r *reader) name() ([]byte, error) {
	value, err := r.value()
	if err != nil {
		return nil, err
	}
	return r.text(value)
}

// text returns the content of a JSON string.
func (r *reader) text(value jsontext.Value) (text []byte, err error) {
	if value[0] != '"' {
		return nil, errors.New("must be a string")
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1], nil
	}
	start := len(r.decoded)
	r.decoded, err = jsontext.AppendUnquote(r.decoded, value)
	return r.decoded[start:], err
}

func (r *reader) base64(value jsontext.Value) ([]byte, error) {
	text, err := r.text(value)
	if err != nil {
		return nil, err
	}
	start := len(r.decoded)
	r.decoded, err = base64.StdEncoding.AppendDecode(r.decoded, text)
	if err != nil {
		return nil, fmt.Errorf("must be base64: %w", err)
	}
	return r.decoded[start:], nil
}

func parseFloat(value jsontext.Value) (float64, error) {
	if value.Kind() != '0' {
		return 0, errors.New("must be a number")
	}
	x, _ := strconv.ParseFloat(string(value), 64) // one that is out of range gives an infinity
	return x, nil
}

// parseInteger also accepts 5.0 and 1e3, which some languages write for whole numbers.
func parseInteger(value jsontext.Value) (uint64, error) {
	if value.Kind() == '0' {
		if n, err := strconv.ParseUint(string(value), 10, 64); err == nil {
			return n, nil
		}
	}
	x, err := parseFloat(value)
	if err != nil || x < 0 || x >= 1<<53 || x != math.Trunc(x) {
		return 0, fmt.Errorf("must be a whole number from 0 to %d", uint64(math.MaxUint64))
	}
	return uint64(x), nil
}

func parseDuration(value jsontext.Value) (time.Duration, error) {
	seconds, err := parseFloat(value)
	if err != nil || seconds < 0 || seconds > MaxDuration.Seconds() {
		return 0, errDuration
	}
	return fromSeconds(seconds), nil
}

// fromSeconds never rounds to zero, which as a TTL would mean forever.
func fromSeconds(seconds float64) time.Duration {
	if seconds <= 0 {
		return 0
	}
	whole, fraction := math.Modf(seconds)
	return max(time.Duration(whole)*time.Second+time.Duration(math.Round(fraction*1e9)), 1)
}

func unknownField(name []byte) error  { return fmt.Errorf("unknown field %.40q", name) }
func repeatedField(name []byte) error { return fmt.Errorf("field %q is given twice", name) }

func fieldError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("field %q %w", name, err)
}

func syntaxError(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("bad JSON: it ends too early")
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("bad JSON at byte %d: %w", syntax.ByteOffset, syntax.Err)
	}
	return fmt.Errorf("bad JSON: %w", err)
}
