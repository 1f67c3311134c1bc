package protocol

import (
	"bytes"
	"encoding/binary"

	"github.com/memcas/memcas/store"
)

// maxBodyLen is the longest body that is skipped rather than hung up on.
const maxBodyLen = 1 << 30

// A shape is what an opcode means, and what its packet must hold.
type shape struct {
	class  class
	kind   store.Kind
	mode   store.Mode
	traits traits
	extras int
}

type class uint8

const (
	classUnknown class = iota
	classKey           // an operation with a key and no value
	classValue         // an operation with a key and a value
	classBare          // a command with no body
	classOther         // a command that checks its own body
)

var shapes = func() (s [256]shape) {
	pair := func(loud, hushed opcode, sh shape) {
		s[loud] = sh
		sh.traits |= quiet
		s[hushed] = sh
	}
	pair(opGet, opGetQ, shape{class: classKey})
	pair(opGetK, opGetKQ, shape{class: classKey, traits: withKey})
	pair(opGAT, opGATQ, shape{class: classKey, mode: store.SetTTL, extras: expiryExtrasLen})
	pair(opGATK, opGATKQ, shape{class: classKey, mode: store.SetTTL, extras: expiryExtrasLen, traits: withKey})
	s[opTouch] = shape{class: classKey, mode: store.SetTTL | store.NoValue, extras: expiryExtrasLen}
	pair(opSet, opSetQ, shape{class: classValue, kind: store.Set, extras: storeExtrasLen})
	pair(opAdd, opAddQ, shape{class: classValue, kind: store.Add, extras: storeExtrasLen})
	pair(opReplace, opReplaceQ, shape{class: classValue, kind: store.Replace, extras: storeExtrasLen})
	pair(opAppend, opAppendQ, shape{class: classValue, kind: store.Append})
	pair(opPrepend, opPrependQ, shape{class: classValue, kind: store.Prepend})
	pair(opDelete, opDeleteQ, shape{class: classKey, kind: store.Delete})
	pair(opIncrement, opIncrementQ, shape{class: classKey, kind: store.Incr, extras: counterExtrasLen})
	pair(opDecrement, opDecrementQ, shape{class: classKey, kind: store.Decr, extras: counterExtrasLen})
	pair(opQuit, opQuitQ, shape{class: classBare})
	pair(opFlush, opFlushQ, shape{class: classOther})
	s[opNoop], s[opVersion], s[opSASLList] = shape{class: classBare}, shape{class: classBare}, shape{class: classBare}
	s[opStat], s[opSASLAuth], s[opSASLStep] = shape{class: classOther}, shape{class: classOther}, shape{class: classOther}
	return s
}()

// A frame is the lengths in a request's header.
type frame struct{ extras, key, value int }

// fits reports whether a packet of these lengths can be the given request.
func (f frame) fits(code opcode, sh *shape) bool {
	switch {
	case f.key > store.MaxKeyLen:
		return false
	case sh.class == classKey:
		return f.extras == sh.extras && f.key > 0 && f.value == 0
	case sh.class == classValue:
		return f.extras == sh.extras && f.key > 0
	case sh.class == classBare:
		return f == frame{}
	case code == opFlush || code == opFlushQ:
		return f == frame{} || f == frame{extras: expiryExtrasLen}
	case code == opStat:
		return f.extras == 0 && f.value == 0
	case code == opSASLAuth || code == opSASLStep:
		return f.extras == 0 && f.key > 0 && f.value <= maxLoginLen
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
	sh := &shapes[code]
	body := binary.BigEndian.Uint32(in[offBodyLen:])
	fr := frame{extras: int(in[offExtrasLen]), key: int(binary.BigEndian.Uint16(in[offKeyLen:]))}
	fr.value = int(min(body, maxBodyLen+1)) - fr.extras - fr.key

	var fatal binaryStatus
	switch {
	case fr.value < 0:
		fatal = statusUnknownCommand
	case body > maxBodyLen:
		fatal = statusInvalid
	case s.Locked() && code != opVersion && (code < opSASLList || code > opSASLStep):
		fatal = statusAuthError
	case !fr.fits(code, sh):
		fatal = statusInvalid
	}
	if fatal != statusOK {
		p.beginBinary(in, sh).decideBinary(fatal, fatal.message())
		p.Then.Command = Quit
		return headerLen
	}
	if sh.class == classUnknown {
		p.beginBinary(in, sh).decideBinary(statusUnknownCommand, statusUnknownCommand.message())
		s.skip = int(body)
		return headerLen
	}

	fr.value = s.lengthInInput(fr.value)
	keyAt := headerLen + fr.extras
	valueAt, end := keyAt+fr.key, keyAt+fr.key+fr.value
	oversize := sh.class == classValue && fr.value > s.MaxValue
	if oversize {
		end = valueAt
	}
	if len(in) < end {
		s.need = end
		return 0
	}
	extras, key, value := in[headerLen:keyAt], in[keyAt:valueAt], in[valueAt:end]
	if sh.class >= classBare {
		s.decodeBinaryCommand(p.beginBinary(in, sh), extras, key, value)
		return end
	}
	op, f := p.add(sh.kind, key, styleBinary, sh.traits)
	f.opcode, f.opaque = code, binary.BigEndian.Uint32(in[offOpaque:])
	op.Mode, op.Value = sh.mode, value
	if oversize {
		op.Mode |= store.Oversize
		s.skip = fr.value
	}
	decodeExtras(op, extras, binary.BigEndian.Uint64(in[offToken:]))
	return end
}

// beginBinary starts the request that ends p, from its header.
func (p *Pipeline) beginBinary(header []byte, sh *shape) *Request {
	p.Then = Request{form: form{
		style:  styleBinary,
		traits: sh.traits,
		opcode: opcode(header[offOpcode]),
		opaque: binary.BigEndian.Uint32(header[offOpaque:]),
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
	switch code := r.form.opcode; {
	case code == opNoop:
		r.decideBinary(statusOK, "")
	case code == opVersion:
		r.decideBinary(statusOK, Version)
	case code == opQuit || code == opQuitQ:
		r.decideBinary(statusOK, "")
		r.Command = Quit
	case code == opFlush || code == opFlushQ:
		if r.Command = Flush; len(extras) > 0 {
			r.Duration = max(ttl(binaryExpiry(extras)), 0)
		}
	case code == opStat && string(key) == "reset":
		r.Command = ResetStats
	case code == opStat:
		r.Command, r.Group = Stats, string(key)
	case !s.NeedLogin:
		r.decideBinary(statusUnknownCommand, statusUnknownCommand.message())
	case code == opSASLList:
		r.decideBinary(statusOK, saslPlain)
	default:
		// RFC 4616: an optional name to act as, the user and the password.
		parts := bytes.SplitN(value, []byte{0}, 3)
		if code != opSASLAuth || string(key) != saslPlain || len(parts) != 3 {
			r.decideBinary(statusAuthError, statusAuthError.message())
			return
		}
		r.Command, r.User, r.Password = Login, parts[1], parts[2]
	}
}
