package protocol

import (
	"bytes"
	"encoding/base64"
	"time"

	"github.com/memcas/memcas/internal/decimal"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/store"
)

const (
	maxMetaFlags = 18
	maxTagLen    = 32 // of the O flag with its argument

	lineBadToken = wordClientError + " bad token in command line format"

	// returnPriorTTL stands in a replyFormat's returns for a t flag that comes before the
	// T or N that sets the TTL, and so reports the TTL that the item had.
	returnPriorTTL = 'p'
)

// A flagSet holds the meta flags of a request, which are the bytes 'A' to 'z'.
type flagSet uint64

func (s flagSet) has(flag byte) bool { return s&(1<<(flag-'A')) != 0 }

// when returns mode if the flag is in the set.
func (s flagSet) when(flag byte, mode store.Mode) store.Mode {
	if s.has(flag) {
		return mode
	}
	return 0
}

// metaFlags is what a request's flags say beyond what goes straight into its
// operation and its replyFormat.
type metaFlags struct {
	flagSet
	verb byte // the command is "m" and this
	mode byte // the argument of M
	wait time.Duration
}

// lastMeta is a pipeline's latest meta command, if its flags would mean the same
// for another key. Most pipelines repeat their flags, which are then read once.
type lastMeta struct {
	verb byte // zero for none
	args []byte
	at   int // the index of its operation
}

// decodeMeta decodes the command "m" + verb, whose key starts at in[at].
func (s *Session) decodeMeta(verb byte, in []byte, at int, p *Pipeline) int {
	key, at := wordAt(in, at)
	length, wellFormed := 0, len(key) > 0
	if verb == 's' {
		length, at, wellFormed = lengthAt(in, at)
	}
	args, next, ok := s.finishLine(in, at, p)
	if !ok {
		return next
	}
	if !wellFormed {
		p.refuse(lineBadFormat, 0)
		return next
	}

	op, f := p.add(store.Get, key, styleMetaWrite, 0)
	if verb == p.meta.verb && string(args) == string(p.meta.args) && len(key) <= store.MaxKeyLen {
		*op, *f = p.Batch.Ops[p.meta.at], p.formats[p.meta.at]
		op.Key, op.Value = key, nil
		if verb == 's' {
			return s.readValue(op, length, in, next, 0, p)
		}
		return next
	}
	m := metaFlags{verb: verb}
	errorLine := m.parse(args, op, f, p)
	switch {
	case errorLine != "" && verb == 'a' && errorLine != lineBadFormat:
		errorLine = wordClientError + " invalid or duplicate flag"
	case errorLine != "":
	case len(f.tag) > maxTagLen:
		errorLine = wordClientError + " opaque token too long"
	default:
		errorLine = m.interpret(op, f)
	}

	first := len(p.formats) - 1
	switch {
	case errorLine != "":
		p.truncate(first)
		p.refuse(errorLine, 0)
		if verb == 's' {
			s.skip = length + len(crlf)
		}
		return next
	case m.has('W') && first > 0: // a waiting command has a pipeline to itself
		p.truncate(first)
		return 0
	case verb == 's':
		next = s.readValue(op, length, in, next, 0, p)
	}
	if m.has('W') && len(p.formats) == 1 && op.Mode&store.Oversize == 0 {
		op.Mode |= store.Details
		p.Then = Request{Command: Wait, Duration: m.wait}
	}
	if len(p.formats) > first && !m.has('b') && !m.has('W') && op.Mode&store.Oversize == 0 {
		p.meta = lastMeta{verb, args, first}
	}
	return next
}

// parse reads the flags, which mean the same in every command. It returns an
// error line if they are bad.
func (m *metaFlags) parse(args []byte, op *store.Op, f *replyFormat, p *Pipeline) (errorLine string) {
	if len(op.Key) > store.MaxKeyLen {
		return lineBadFormat
	}
	ttlAt := 0
	for count, at := 0, 0; ; count++ {
		var word []byte
		word, at = wordAt(args, at)
		if len(word) == 0 {
			return errorLine
		}
		flag, arg := word[0], word[1:]
		switch {
		case count == maxMetaFlags:
			return wordClientError + " options flags are too long"
		case '0' <= flag && flag <= '9':
			return wordClientError + " invalid flag"
		case flag < 'A' || flag > 'z':
			return lineBadFormat
		case m.has(flag):
			return wordClientError + " duplicate flag"
		}
		switch flag {
		case 'O':
			f.tag = word
			f.addReturn(flag)
		case 't':
			ttlAt = f.addReturn(flag)
		case 'c', 'f', 'h', 'k', 'l', 's':
			f.addReturn(flag)
		case 'I', 'L', 'P', 'u', 'v', 'x':
		case 'q':
			f.options |= quiet
		case 'b':
			f.options |= base64Key
			op.Key = p.decodeKey(op.Key)
			if len(op.Key) == 0 {
				errorLine = wordClientError + " error decoding key"
			}
		case 'C', 'D', 'E', 'F', 'J', 'M', 'N', 'R', 'T', 'W', 'Y':
			if bad := m.parseArgument(flag, arg, op); bad != "" {
				errorLine = bad
			}
			if m.has('t') && (flag == 'T' || flag == 'N' && !m.has('T')) {
				f.returns = f.returns&^(0xff<<ttlAt) | returnPriorTTL<<ttlAt
			}
		default:
			return wordClientError + " invalid flag"
		}
		m.flagSet |= 1 << (flag - 'A')
	}
}

func (m *metaFlags) parseArgument(flag byte, arg []byte, op *store.Op) (errorLine string) {
	ok, errorLine := true, lineBadToken
	switch flag {
	case 'T':
		op.TTL, ok = parseTTL(arg)
		if m.verb != 's' { // for an item that mg or ma makes, the later of T and N counts
			op.CreateTTL = op.TTL
		}
	case 'N':
		op.CreateTTL, ok = parseTTL(arg)
	case 'R':
		op.Recache, ok = parseTTL(arg)
	case 'C':
		op.Token, ok = decimal.ParseLong(arg)
	case 'E':
		op.NewToken, ok = decimal.Parse(arg)
	case 'F':
		op.Flags, ok = unsigned32(arg)
		errorLine = lineBadFormat
	case 'J':
		op.Initial, ok = decimal.Parse(arg)
		errorLine = wordClientError + " invalid numeric initial value"
	case 'D':
		op.Delta, ok = decimal.Parse(arg)
		errorLine = wordClientError + " invalid numeric delta value"
	case 'M':
		m.mode = ' '
		if len(arg) > 0 {
			m.mode = arg[0]
		}
	case 'W':
		var millis uint32
		millis, ok = unsigned32(arg)
		m.wait = time.Duration(millis) * time.Millisecond
		ok = ok && m.wait <= MaxWait
	case 'Y':
		op.Request, ok = parseRequestID(arg)
		errorLine = wordClientError + " invalid flag" // as memcached, which has no Y, answers
	}
	if ok {
		return ""
	}
	return errorLine
}

func parseTTL(word []byte) (time.Duration, bool) {
	expiry, ok := signed(word)
	return ttl(expiry), ok
}

// parseRequestID parses "SESSION.SEQ" or "SESSION.SEQ.UNTIL".
func parseRequestID(word []byte) (store.RequestID, bool) {
	sessionWord, rest, _ := bytes.Cut(word, []byte{'.'})
	seqWord, untilWord, hasUntil := bytes.Cut(rest, []byte{'.'})
	session, sessionOK := decimal.Parse(sessionWord)
	seq, seqOK := decimal.Parse(seqWord)
	until, untilOK := decimal.Parse(untilWord)
	ok := sessionOK && seqOK && session != 0 && untilOK == hasUntil
	return store.RequestID{Session: session, Seq: seq, Until: until}, ok
}

// decodeKey returns the key that encoded stands for, or nothing if it is not base64.
func (p *Pipeline) decodeKey(encoded []byte) []byte {
	start := len(p.keys)
	keys, err := base64.StdEncoding.AppendDecode(p.keys, encoded)
	if err != nil {
		return nil
	}
	p.keys = keys
	return keys[start:]
}

// interpret turns the flags into the operation that the command means by them.
// It returns an error line if they mean nothing.
func (m *metaFlags) interpret(op *store.Op, f *replyFormat) (errorLine string) {
	op.Mode = m.when('C', store.IfToken) | m.when('E', store.SetToken)
	switch m.verb {
	case 'g':
		f.style = styleMetaGet
		op.Mode |= store.Revalidate | m.when('T', store.SetTTL) | m.when('N', store.Create) | m.when('u', store.Peek) |
			m.when('t', store.Details) | m.when('l', store.Details) | m.when('h', store.Details)
		if !m.has('v') {
			op.Mode |= store.NoValue
		}
	case 'e':
		f.style = styleMetaDebug
		op.Mode = store.NoValue | store.Peek | store.Details | store.Uncounted
	case 's':
		errorLine = m.interpretSet(op)
	case 'd':
		op.Kind = store.Delete
		op.Mode |= m.when('I', store.Invalidate) | m.when('x', store.Empty) | m.when('T', store.SetTTL)
	case 'a':
		errorLine = m.interpretCount(op, f)
	}
	if errorLine == "" && (m.has('W') && !m.canWait(op) || m.has('Y') && m.verb == 'e') {
		return wordClientError + " invalid flag"
	}
	return errorLine
}

// canWait reports whether op may have the W flag. A waiting command is tried many
// times, so a try that fails must change nothing and must not be remembered.
func (m *metaFlags) canWait(op *store.Op) bool {
	switch {
	case m.has('Y'):
		return false
	case op.Kind == store.Add:
		return !prefix.Has(op.Key, store.TxnPrefix)
	}
	return m.verb == 'g' && !m.has('T')
}

func (m *metaFlags) interpretSet(op *store.Op) (errorLine string) {
	switch m.mode {
	case 0, 'S':
		op.Kind = store.Set
	case 'E':
		op.Kind = store.Add
	case 'R':
		op.Kind = store.Replace
	case 'A':
		op.Kind = store.Append
	case 'P':
		op.Kind = store.Prepend
	default:
		return wordClientError + " invalid mode for ms M token"
	}
	switch {
	case op.Kind == store.Append || op.Kind == store.Prepend:
		op.Mode |= m.when('N', store.Create)
		unconditionalIfZero(op)
	case op.Token != 0:
		op.Mode |= m.when('I', store.Invalidate)
	}
	return ""
}

func (m *metaFlags) interpretCount(op *store.Op, f *replyFormat) (errorLine string) {
	switch m.mode {
	case 0, 'I', '+':
		op.Kind = store.Incr
	case 'D', '-':
		op.Kind = store.Decr
	default:
		return wordClientError + " invalid mode for ma M token"
	}
	op.Mode |= m.when('T', store.SetTTL) | m.when('N', store.Create) | m.when('t', store.Details)
	unconditionalIfZero(op)
	if !m.has('D') {
		op.Delta = 1
	}
	if m.has('v') {
		f.options |= withValue
	}
	return ""
}

// unconditionalIfZero drops IfToken if the token is zero. memcached does so for ma, and for
// an ms that appends or prepends.
func unconditionalIfZero(op *store.Op) {
	if op.Token == 0 {
		op.Mode &^= store.IfToken
	}
}
