package protocol

import "github.com/memcas/memcas/store"

// A server may keep a large value out of the byte streams, so that it moves between
// the socket and the store without a copy. This file has the two directions.

// PeekValue describes the storage request at the start of in, whose value the last
// Decode found cut short. The value starts at in[start] and has length bytes. op is
// in p, and is nil if the request is of another kind or may have to wait.
func (s *Session) PeekValue(in []byte, p *Pipeline) (op *store.Op, start, length int) {
	peek := *s
	peek.need, peek.MaxValue = 0, 0 // so that Decode stops before the value, to skip it
	start = peek.Decode(in, p, 1)
	if len(p.formats) == 0 || peek.skip == 0 {
		return nil, 0, 0
	}
	op, length = &p.Batch.Ops[0], peek.skip
	if op.Kind == store.Add && p.formats[0].style == styleMetaWrite { // it may have the W flag
		return nil, 0, 0
	}
	if s.Dialect != Binary {
		length -= len(crlf)
	}
	op.Mode &^= store.Oversize
	return op, start, length
}

// OmitValue says that the value which PeekValue described is left out of the input.
// The next Decode gives its operation an empty Value.
func (s *Session) OmitValue(length int) {
	s.valueOmitted = true
	s.need -= length
}

// lengthInInput returns how many bytes a value of this length takes in the input.
func (s *Session) lengthInInput(length int) int {
	if s.valueOmitted {
		s.valueOmitted = false
		return 0
	}
	return length
}

// A splitValue is the value of a result that lies in several places.
type splitValue struct {
	result int // its index in the batch
	length int
	parts  [][]byte
}

// SetValue gives the batch's last result a value that is in parts, in place of its
// Value. The parts must stay as they are until the [Output] is reset.
func (p *Pipeline) SetValue(parts [][]byte, length int) {
	p.split = append(p.split, splitValue{len(p.Batch.Results) - 1, length, parts})
}

// valueLen returns the length of the value of r, which is being encoded.
func (o *Output) valueLen(r *store.Result) int { return len(r.Value) + o.split.length }
