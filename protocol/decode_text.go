package protocol

import (
	"bytes"
	"math"

	"github.com/memcas/memcas/internal/decimal"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/store"
)

const (
	lineBadChunk  = wordClientError + " bad data chunk"
	lineBadDelta  = wordClientError + " invalid numeric delta argument"
	lineBadExpiry = wordClientError + " invalid exptime argument"
)

// decodeText decodes the text or meta request at the start of in. It returns
// the bytes that it took, or zero if the request must be left for later.
func (s *Session) decodeText(in []byte, p *Pipeline) int {
	if s.rest.length > 0 {
		return s.resumeGet(in, p)
	}
	if s.scanned > 0 { // a line that comes in pieces is not read again for each of them
		_, next, ok := s.finishLine(in, 0, p)
		if !ok {
			return next
		}
	}
	start := skipSpaces(in, 0)
	end := endOfWord(in, start)
	verb, at := in[start:end], skipSpaces(in, end)
	if s.Locked() {
		return s.decodeOther(verb, in, at, p)
	}
	switch string(verb) {
	case "get":
		return s.decodeGet(&getLine{}, in, at, p)
	case "gets":
		return s.decodeGet(&getLine{options: withToken}, in, at, p)
	case "gat":
		return s.decodeGetAndTouch(0, in, at, p)
	case "gats":
		return s.decodeGetAndTouch(withToken, in, at, p)
	case "set":
		return s.decodeStore(store.Set, 0, in, at, p)
	case "cas":
		return s.decodeStore(store.Set, store.IfToken, in, at, p)
	case "add":
		return s.decodeStore(store.Add, 0, in, at, p)
	case "replace":
		return s.decodeStore(store.Replace, 0, in, at, p)
	case "append":
		return s.decodeStore(store.Append, 0, in, at, p)
	case "prepend":
		return s.decodeStore(store.Prepend, 0, in, at, p)
	case "incr":
		return s.decodeCount(store.Incr, in, at, p)
	case "decr":
		return s.decodeCount(store.Decr, in, at, p)
	case "delete":
		return s.decodeDelete(in, at, p)
	case "touch":
		return s.decodeTouch(in, at, p)
	case "mg", "ms", "md", "ma", "me":
		return s.decodeMeta(verb[1], in, at, p)
	}
	return s.decodeOther(verb, in, at, p)
}

// decodeOther decodes a request that comes before login, or is not an operation on a key.
func (s *Session) decodeOther(verb, in []byte, at int, p *Pipeline) int {
	args, next, ok := s.finishLine(in, at, p)
	switch {
	case !ok:
	case s.Locked():
		return s.decodeBeforeLogin(verb, args, in, next, p)
	default:
		decodeCommand(verb, args, p)
	}
	return next
}

// finishLine returns the rest of in's first line from in[at] on, and where the next line starts.
// The words before at count only if ok is true. If not, the line is unfinished or too long,
// and the decoder must return next.
func (s *Session) finishLine(in []byte, at int, p *Pipeline) (rest []byte, next int, ok bool) {
	if at < maxLoginLen && s.scanned == 0 && hasCRLF(in, at) { // the usual line needs no search
		return nil, at + len(crlf), true
	}
	from := max(at, s.scanned)
	end := bytes.IndexByte(in[from:], '\n')
	if end < 0 {
		if s.overlong(in) {
			p.Then = Request{Command: Quit}
			return nil, len(in), false
		}
		s.scanned = len(in)
		return nil, 0, false
	}
	end += from
	s.scanned, next = 0, end+1
	if end > maxLoginLen && s.overlong(in[:end]) {
		p.Then = Request{Command: Quit}
		return nil, next, false
	}
	if end > at && in[end-1] == '\r' {
		end--
	}
	return in[at:end], next, true
}

// overlong reports whether line, which may be only a beginning, is past its limit.
func (s *Session) overlong(line []byte) bool {
	switch {
	case s.Locked():
		return len(line) > maxLoginLen
	case len(line) <= maxLineLen:
		return false
	}
	start := line[:maxLineLen]
	verb, _ := wordAt(start, skipSpaces(start, 0))
	switch string(verb) {
	case "get", "gets", "gat", "gats":
		return len(line) > maxGetLineLen
	}
	return true
}

// noreply returns the reply options of a classic command whose line ends in rest.
func noreply(rest []byte) replyOptions {
	if len(rest) > 0 && string(lastWord(rest)) == "noreply" {
		return quiet
	}
	return 0
}

func badKey(key []byte) bool { return len(key) == 0 || len(key) > store.MaxKeyLen }

// decodeStore decodes a storage command, with its value. Like memcached, it allows a plus
// sign before the flags and the expiry.
func (s *Session) decodeStore(kind store.Kind, mode store.Mode, in []byte, at int, p *Pipeline) int {
	key, at := wordAt(in, at)
	flags, at, flagsOK := numberAt(in, skipSign(in, at, '+'), math.MaxUint32)
	expiry, at, expiryOK := signedAt(in, skipSign(in, at, '+'))
	length, at, lengthOK := lengthAt(in, at)
	token, end, tokenOK := uint64(0), at, true
	if mode == store.IfToken {
		var word []byte
		word, end = wordAt(in, at)
		token, tokenOK = decimal.ParseLong(word)
	}
	rest, next, ok := s.finishLine(in, end, p)
	switch {
	case !ok:
	case !lengthOK:
		p.refuse(lineBadFormat, 0)
	case badKey(key) || !flagsOK || !expiryOK || !tokenOK:
		p.refuse(lineBadFormat, noreply(in[at:end+len(rest)]))
		s.skip = length + len(crlf)
	default:
		options := noreply(rest)
		op, _ := p.add(kind, key, styleStore, options)
		op.Mode, op.Flags, op.TTL, op.Token = mode, uint32(flags), ttl(expiry), token
		return s.readValue(op, length, in, next, options, p)
	}
	return next
}

// readValue gives op, which is p's last operation, the value at in[start:], and returns
// where the request ends. If the value is unfinished or lacks its CRLF, it removes op from p.
func (s *Session) readValue(op *store.Op, length int, in []byte, start int, onError replyOptions, p *Pipeline) int {
	length = s.lengthInInput(length)
	end := start + length + len(crlf)
	switch {
	case s.tooLarge(op.Key, length):
		op.Mode |= store.Oversize
		s.skip = length + len(crlf)
		return start
	case len(in) < end:
		p.truncate(len(p.formats) - 1)
		s.need = end
		return 0
	case string(in[start+length:end]) != crlf:
		p.truncate(len(p.formats) - 1)
		p.refuse(lineBadChunk, onError)
		return end
	}
	op.Value = in[start : start+length]
	return end
}

// tooLarge reports whether a value is to be skipped. A transaction may be twice as
// long as other values, so that it can hold the longest one in base64.
func (s *Session) tooLarge(key []byte, length int) bool {
	return length > s.MaxValue && (length-s.MaxValue > s.MaxValue || !prefix.Has(key, store.TxnPrefix))
}

func (s *Session) decodeCount(kind store.Kind, in []byte, at int, p *Pipeline) int {
	key, at := wordAt(in, at)
	delta, end, deltaOK := numberAt(in, at, math.MaxUint64)
	rest, next, ok := s.finishLine(in, end, p)
	switch {
	case !ok:
	case badKey(key) || !deltaOK:
		p.refuseKeyOrNumber(key, in[at:end+len(rest)], lineBadDelta)
	default:
		op, _ := p.add(kind, key, styleCount, noreply(rest))
		op.Delta = delta
	}
	return next
}

func (s *Session) decodeTouch(in []byte, at int, p *Pipeline) int {
	key, at := wordAt(in, at)
	expiry, end, expiryOK := signedAt(in, at)
	rest, next, ok := s.finishLine(in, end, p)
	switch {
	case !ok:
	case badKey(key) || !expiryOK:
		p.refuseKeyOrNumber(key, in[at:end+len(rest)], lineBadExpiry)
	default:
		op, _ := p.add(store.Get, key, styleTouch, noreply(rest))
		op.Mode, op.TTL = store.SetTTL|store.NoValue, ttl(expiry)
	}
	return next
}

// refuseKeyOrNumber words the error of an incr, decr or touch. args is what follows the key.
func (p *Pipeline) refuseKeyOrNumber(key, args []byte, lineBadNumber string) {
	number, _ := wordAt(args, 0)
	options := noreply(number) | noreply(args)
	if len(number) == 0 || badKey(key) {
		p.refuse(lineBadFormat, options)
	} else {
		p.refuse(lineBadNumber, options)
	}
}

// decodeDelete ignores a word between the key and noreply: old clients send a
// delay of 0. It refuses more, which a client would mean as further keys.
func (s *Session) decodeDelete(in []byte, at int, p *Pipeline) int {
	key, at := wordAt(in, at)
	rest, next, ok := s.finishLine(in, at, p)
	_, more := wordAt(rest, 0)
	_, more = wordAt(rest, more)
	switch {
	case !ok:
	case badKey(key) || more < len(rest):
		p.refuse(lineBadFormat, noreply(rest))
	default:
		p.add(store.Delete, key, styleDelete, noreply(rest))
	}
	return next
}
