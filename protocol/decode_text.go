package protocol

import (
	"bytes"
	"time"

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
	end := bytes.IndexByte(in[s.scanned:], '\n')
	if end < 0 {
		if s.overlong(in) {
			p.Then = Request{Command: Quit}
			return len(in)
		}
		s.scanned = len(in)
		return 0
	}
	end += s.scanned
	s.scanned = 0
	line, next := in[:end], end+1
	if end > maxLoginLen && s.overlong(line) {
		p.Then = Request{Command: Quit}
		return next
	}
	if end > 0 && line[end-1] == '\r' {
		line = line[:end-1]
	}

	verb, args := cutWord(line)
	if s.Locked() {
		return s.decodeBeforeLogin(verb, args, in, next, p)
	}
	switch string(verb) {
	case "get":
		return s.decodeGet(getLine{}, args, len(line), next, p)
	case "gets":
		return s.decodeGet(getLine{options: withToken}, args, len(line), next, p)
	case "gat":
		return s.decodeGet(getLine{mode: store.SetTTL}, args, len(line), next, p)
	case "gats":
		return s.decodeGet(getLine{mode: store.SetTTL, options: withToken}, args, len(line), next, p)
	case "set":
		return s.decodeStore(store.Set, 0, args, in, next, p)
	case "cas":
		return s.decodeStore(store.Set, store.IfToken, args, in, next, p)
	case "add":
		return s.decodeStore(store.Add, 0, args, in, next, p)
	case "replace":
		return s.decodeStore(store.Replace, 0, args, in, next, p)
	case "append":
		return s.decodeStore(store.Append, 0, args, in, next, p)
	case "prepend":
		return s.decodeStore(store.Prepend, 0, args, in, next, p)
	case "incr":
		decodeCount(store.Incr, args, p)
	case "decr":
		decodeCount(store.Decr, args, p)
	case "delete":
		decodeDelete(args, p)
	case "touch":
		decodeTouch(args, p)
	case "mg", "ms", "md", "ma", "me":
		return s.decodeMeta(verb[1], args, in, next, p)
	default:
		decodeCommand(verb, args, p)
	}
	return next
}

// overlong reports whether line, which may be only a beginning, is past its limit.
func (s *Session) overlong(line []byte) bool {
	switch {
	case s.Locked():
		return len(line) > maxLoginLen
	case len(line) <= maxLineLen:
		return false
	}
	switch verb, _ := cutWord(line[:maxLineLen]); string(verb) {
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

// A getLine is a get, gets, gat or gats whose keys may fill many pipelines.
type getLine struct {
	mode    store.Mode
	options replyOptions
	ttl     time.Duration
	length  int // of the keys not yet decoded
	ending  int // the length of the line end after them
}

// decodeGet decodes a get line whose arguments end at end, and whose line end at next.
func (s *Session) decodeGet(g getLine, args []byte, end, next int, p *Pipeline) int {
	var expiry []byte
	if g.mode == store.SetTTL {
		expiry, args = cutWord(args)
	}
	keys, first := skipSpaces(args), len(p.formats)
	if len(keys) == 0 {
		p.refuse(lineBadFormat, 0)
		return next
	}
	if g.mode == store.SetTTL {
		seconds, ok := signed(expiry)
		if !ok {
			p.refuse(lineBadExpiry, 0)
			return next
		}
		g.ttl = ttl(seconds)
	}
	// One bad key anywhere refuses the whole line, so look at those that did not fit too.
	rest, ok := g.addKeys(keys, p)
	for unseen := rest; ok && len(unseen) > 0; {
		var key []byte
		key, unseen = cutKey(unseen)
		ok = len(key) <= store.MaxKeyLen
	}
	switch {
	case !ok:
		p.truncate(first)
		p.refuse(lineBadFormat, 0)
	case len(rest) > 0:
		g.length, g.ending = len(rest), next-end
		s.rest = g
		return end - len(rest)
	}
	return next
}

// resumeGet goes on with the get line whose remaining keys start in.
func (s *Session) resumeGet(in []byte, p *Pipeline) int {
	rest, _ := s.rest.addKeys(in[:s.rest.length], p)
	used := s.rest.length - len(rest)
	s.rest.length = len(rest)
	if len(rest) == 0 {
		used += s.rest.ending
	}
	return used
}

// addKeys adds an operation for each key until p is full, and returns the other keys.
func (g *getLine) addKeys(keys []byte, p *Pipeline) (rest []byte, ok bool) {
	for start := 0; start < len(keys); {
		if p.full() {
			return keys[start:], true
		}
		end := keyEnd(keys, start)
		if end-start > store.MaxKeyLen {
			return nil, false
		}
		op, f := p.add(store.Get, keys[start:end], styleGet, g.options)
		op.Mode, op.TTL = g.mode, g.ttl
		for start = end; start < len(keys) && keys[start] == ' '; {
			start++
		}
		if start == len(keys) {
			f.options |= lastKey
		}
	}
	return nil, true
}

// decodeStore decodes a storage command whose value starts at in[next].
func (s *Session) decodeStore(kind store.Kind, mode store.Mode, args, in []byte, next int, p *Pipeline) int {
	key, args := cutKey(args)
	flagsWord, args := cutWord(args)
	expiryWord, args := cutWord(args)
	lengthWord, args := cutWord(args)
	length, ok := valueLength(lengthWord)
	if !ok {
		p.refuse(lineBadFormat, 0)
		return next
	}
	flags, flagsOK := unsigned32(withoutPlus(flagsWord))
	expiry, expiryOK := signed(withoutPlus(expiryWord))
	token, tokenOK, rest := uint64(0), true, args
	if mode == store.IfToken {
		var word []byte
		word, rest = cutKey(args)
		token, tokenOK = decimal.ParseLong(word)
	}
	if badKey(key) || !flagsOK || !expiryOK || !tokenOK {
		p.refuse(lineBadFormat, noreply(args))
		s.skip = length + len(crlf)
		return next
	}
	options := noreply(rest)
	op, _ := p.add(kind, key, styleStore, options)
	op.Mode, op.Flags, op.TTL, op.Token = mode, flags, ttl(expiry), token
	return s.readValue(op, length, in, next, options, p)
}

// withoutPlus drops a plus sign, which memcached allows before the flags and the expiry.
// The word must not be empty.
func withoutPlus(word []byte) []byte {
	if word[0] == '+' {
		return word[1:]
	}
	return word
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

// keyAndWord splits the arguments of incr, decr and touch, or refuses them.
func keyAndWord(args []byte, p *Pipeline) (key, word []byte, options replyOptions, ok bool) {
	key, args = cutKey(args)
	word, rest := cutWord(args)
	options = noreply(rest)
	if string(word) == "noreply" {
		options = quiet
	}
	switch {
	case len(word) == 0:
		p.refuse(lineBadFormat, 0)
	case badKey(key):
		p.refuse(lineBadFormat, options)
	default:
		ok = true
	}
	return key, word, options, ok
}

func decodeCount(kind store.Kind, args []byte, p *Pipeline) {
	key, word, options, ok := keyAndWord(args, p)
	if !ok {
		return
	}
	delta, ok := decimal.Parse(word)
	if !ok {
		p.refuse(lineBadDelta, options)
		return
	}
	op, _ := p.add(kind, key, styleCount, options)
	op.Delta = delta
}

func decodeTouch(args []byte, p *Pipeline) {
	key, word, options, ok := keyAndWord(args, p)
	if !ok {
		return
	}
	expiry, ok := signed(word)
	if !ok {
		p.refuse(lineBadExpiry, options)
		return
	}
	op, _ := p.add(store.Get, key, styleTouch, options)
	op.Mode, op.TTL = store.SetTTL|store.NoValue, ttl(expiry)
}

// decodeDelete ignores a word between the key and noreply: old clients send a
// delay of 0. It refuses more, which a client would mean as further keys.
func decodeDelete(args []byte, p *Pipeline) {
	key, rest := cutKey(args)
	_, more := cutWord(rest)
	_, more = cutWord(more)
	if badKey(key) || len(skipSpaces(more)) > 0 {
		p.refuse(lineBadFormat, noreply(rest))
		return
	}
	p.add(store.Delete, key, styleDelete, noreply(rest))
}
