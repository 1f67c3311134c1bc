package protocol

import (
	"bytes"
	"encoding/binary"

	"github.com/memcas/memcas/store"
)

// maxBodyLen is the longest body that is skipped rather than hung up on.
const maxBodyLen = 1 << 30

// An opcodeSpec is what an opcode means, and what its packet must hold.
type opcodeSpec struct {
	class   class
	kind    store.Kind
	mode    store.Mode
	options replyOptions
	extras  int
}

type class uint8

const (
	classUnknown class = iota
	classKey           // an operation with a key and no value
	classValue         // an operation with a key and a value
	classBare          // a command with no body
	classOther         // a command that checks its own body
)

var opcodeSpecs = func() (s [256]opcodeSpec) {
	pair := func(normal, quietForm opcode, spec opcodeSpec) {
		s[normal] = spec
		spec.options |= quiet
		s[quietForm] = spec
	}
	pair(opGet, opGetQ, opcodeSpec{class: classKey})
	pair(opGetK, opGetKQ, opcodeSpec{class: classKey, options: withKey})
	pair(opGAT, opGATQ, opcodeSpec{class: classKey, mode: store.SetTTL, extras: expiryExtrasLen})
	pair(opGATK, opGATKQ, opcodeSpec{class: classKey, mode: store.SetTTL, extras: expiryExtrasLen, options: withKey})
	s[opTouch] = opcodeSpec{class: classKey, mode: store.SetTTL | store.NoValue, extras: expiryExtrasLen}
	pair(opSet, opSetQ, opcodeSpec{class: classValue, kind: store.Set, extras: storeExtrasLen})
	pair(opAdd, opAddQ, opcodeSpec{class: classValue, kind: store.Add, extras: storeExtrasLen})
	pair(opReplace, opReplaceQ, opcodeSpec{class: classValue, kind: store.Replace, extras: storeExtrasLen})
	pair(opAppend, opAppendQ, opcodeSpec{class: classValue, kind: store.Append})
	pair(opPrepend, opPrependQ, opcodeSpec{class: classValue, kind: store.Prepend})
	pair(opDelete, opDeleteQ, opcodeSpec{class: classKey, kind: store.Delete})
	pair(opIncrement, opIncrementQ, opcodeSpec{class: classKey, kind: store.Incr, extras: counterExtrasLen})
	pair(opDecrement, opDecrementQ, opcodeSpec{class: classKey, kind: store.Decr, extras: counterExtrasLen})
	pair(opQuit, opQuitQ, opcodeSpec{class: classBare})
	pair(opFlush, opFlushQ, opcodeSpec{class: classOther})
	s[opNoop], s[opVersion], s[opSASLList] = opcodeSpec{class: classBare}, opcodeSpec{class: classBare}, opcodeSpec{class: classBare}
	s[opStat], s[opSASLAuth], s[opSASLStep] = opcodeSpec{class: classOther}, opcodeSpec{class: classOther}, opcodeSpec{class: classOther}
	return s
}()

// bodyLengths holds the lengths in a request's header.
type bodyLengths struct{ extras, key, value int }

// fits reports whether a packet of these lengths can be the given request.
func (l bodyLengths) fits(code opcode, spec *opcodeSpec) bool {
	switch {
	case l.key > store.MaxKeyLen:
		return false
	case spec.class == classKey:
		return l.extras == spec.extras && l.key > 0 && l.value == 0
	case spec.class == classValue:
		return l.extras == spec.extras && l.key > 0
	case spec.class == classBare:
		return l == bodyLengths{}
	case code == opFlush || code == opFlushQ:
		return l == bodyLengths{} || l == bodyLengths{extras: expiryExtrasLen}
	case code == opStat:
		return l.extras == 0 && l.value == 0
	case code == opSASLAuth || code == opSASLStep:
		return l.extras == 0 && l.key > 0 && l.value <= maxLoginLen
	}
	return true
}

// decodeBinary decodes the packet at the start of in. It returns the bytes that
// it took, or zero if it needs more. It judges a packet by its header, so that
// it never waits for a body that it is going to refuse.
func (s *Session) decodeBinary(in []byte, p *Pipeline) int {
	if in[offMagic] != magicRequest {
		p.Then = Request{Command: Quit}
		return len(in)
	}
	if len(in) < headerLen {
		return 0
	}
	code := opcode(in[offOpcode])
	spec := &opcodeSpecs[code]
	body := binary.BigEndian.Uint32(in[offBodyLen:])
	lengths := bodyLengths{extras: int(in[offExtrasLen]), key: int(binary.BigEndian.Uint16(in[offKeyLen:]))}
	lengths.value = int(min(body, maxBodyLen+1)) - lengths.extras - lengths.key

	var fatal binaryStatus
	switch {
	case lengths.value < 0:
		fatal = statusUnknownCommand
	case body > maxBodyLen:
		fatal = statusInvalid
	case s.Locked() && code != opVersion && (code < opSASLList || code > opSASLStep):
		fatal = statusAuthError
	case !lengths.fits(code, spec):
		fatal = statusInvalid
	}
	if fatal != statusOK {
		p.beginBinary(in, spec).setBinaryReply(fatal, fatal.message())
		p.Then.Command = Quit
		return headerLen
	}
	if spec.class == classUnknown {
		p.beginBinary(in, spec).setBinaryReply(statusUnknownCommand, statusUnknownCommand.message())
		s.skip = int(body)
		return headerLen
	}

	lengths.value = s.lengthInInput(lengths.value)
	keyAt := headerLen + lengths.extras
	valueAt, end := keyAt+lengths.key, keyAt+lengths.key+lengths.value
	if spec.class == classValue && len(in) < valueAt { // the limit on the value depends on the key
		s.need = valueAt
		return 0
	}
	oversize := spec.class == classValue && s.tooLarge(in[keyAt:valueAt], lengths.value)
	if oversize {
		end = valueAt
	}
	if len(in) < end {
		s.need = end
		return 0
	}
	extras, key, value := in[headerLen:keyAt], in[keyAt:valueAt], in[valueAt:end]
	if spec.class >= classBare {
		s.decodeBinaryCommand(p.beginBinary(in, spec), extras, key, value)
		return end
	}
	op, f := p.add(spec.kind, key, styleBinary, spec.options)
	f.opcode, f.opaque = code, binary.BigEndian.Uint32(in[offOpaque:])
	op.Mode, op.Value = spec.mode, value
	if oversize {
		op.Mode |= store.Oversize
		s.skip = lengths.value
	}
	decodeExtras(op, extras, binary.BigEndian.Uint64(in[offToken:]))
	return end
}

// beginBinary starts the request that ends p, from its header.
func (p *Pipeline) beginBinary(header []byte, spec *opcodeSpec) *Request {
	p.Then = Request{format: replyFormat{
		style:   styleBinary,
		options: spec.options,
		opcode:  opcode(header[offOpcode]),
		opaque:  binary.BigEndian.Uint32(header[offOpaque:]),
	}}
	return &p.Then
}

func binaryExpiry(field []byte) int64 { return int64(binary.BigEndian.Uint32(field)) }

// decodeExtras completes op. The length of the extras tells their layout.
func decodeExtras(op *store.Op, extras []byte, token uint64) {
	switch len(extras) {
	case expiryExtrasLen:
		op.TTL = ttl(binaryExpiry(extras))
	case storeExtrasLen:
		op.Flags, op.TTL = binary.BigEndian.Uint32(extras), ttl(binaryExpiry(extras[4:]))
	case counterExtrasLen:
		op.Delta, op.Initial = binary.BigEndian.Uint64(extras), binary.BigEndian.Uint64(extras[8:])
		if expiry := binaryExpiry(extras[16:]); expiry != noCreateExpiry {
			op.Mode |= store.Create
			op.CreateTTL = ttl(expiry)
		}
	}
	if token != 0 && op.Kind != store.Get {
		op.Mode |= store.IfToken
		op.Token = token
		if op.Kind == store.Add { // with a token, all three stores are a compare-and-swap
			op.Kind = store.Set
		}
	}
}

func (s *Session) decodeBinaryCommand(r *Request, extras, key, value []byte) {
	switch code := r.format.opcode; {
	case code == opNoop:
		r.setBinaryReply(statusOK, "")
	case code == opVersion:
		r.setBinaryReply(statusOK, Version)
	case code == opQuit || code == opQuitQ:
		r.setBinaryReply(statusOK, "")
		r.Command = Quit
	case code == opFlush || code == opFlushQ:
		r.Command = Flush
		if len(extras) > 0 {
			r.Duration = max(ttl(binaryExpiry(extras)), 0)
		}
	case code == opStat && string(key) == "reset":
		r.Command = ResetStats
	case code == opStat:
		r.decodeBinaryStats(key)
	case !s.NeedLogin:
		r.setBinaryReply(statusUnknownCommand, statusUnknownCommand.message())
	case code == opSASLList:
		r.setBinaryReply(statusOK, saslPlain)
	default:
		// RFC 4616: an optional name to act as, the user and the password.
		parts := bytes.SplitN(value, []byte{0}, 3)
		if code != opSASLAuth || string(key) != saslPlain || len(parts) != 3 {
			r.setBinaryReply(statusAuthError, statusAuthError.message())
			return
		}
		r.Command, r.User, r.Password = Login, parts[1], parts[2]
	}
}
