package protocol

import (
	"time"

	"github.com/memcas/memcas/store"
)

// A getLine is a get, gets, gat or gats whose keys may fill many pipelines.
type getLine struct {
	mode    store.Mode
	options replyOptions
	ttl     time.Duration
	length  int // of the keys not yet decoded
	ending  int // the length of the line end after them
}

// decodeGetAndTouch is decodeGet for a line that has an expiry before its keys.
func (s *Session) decodeGetAndTouch(options replyOptions, in []byte, at int, p *Pipeline) int {
	expiry, at, ok := signedAt(in, at)
	if ok || endsWord(in, at) { // decodeGet refuses a line without keys
		return s.decodeGet(&getLine{mode: store.SetTTL, options: options, ttl: ttl(expiry)}, in, at, p)
	}
	_, next, ok := s.finishLine(in, at, p)
	if ok {
		p.refuse(lineBadExpiry, 0)
	}
	return next
}

// decodeGet decodes a get line whose keys start at in[at].
func (s *Session) decodeGet(g *getLine, in []byte, at int, p *Pipeline) int {
	first := len(p.formats)
	at = g.addKeys(in, at, p)
	rest, next, ok := s.finishLine(in, at, p)
	switch {
	case !ok:
		p.truncate(first)
	case len(p.formats) == first || len(rest) > 0 && hasLongKey(rest): // one bad key refuses the whole line
		p.truncate(first)
		p.refuse(lineBadFormat, 0)
	case len(rest) > 0:
		g.length, g.ending = len(rest), next-at-len(rest)
		s.rest = *g
		return at
	}
	return next
}

// resumeGet goes on with the get line whose remaining keys start in.
func (s *Session) resumeGet(in []byte, p *Pipeline) int {
	used := s.rest.addKeys(in[:s.rest.length], 0, p)
	s.rest.length -= used
	if s.rest.length == 0 {
		used += s.rest.ending
	}
	return used
}

// addKeys adds an operation for each key from in[at] on, until the line ends, p is full or
// a key is bad. It returns where it stopped.
func (g *getLine) addKeys(in []byte, at int, p *Pipeline) int {
	for {
		key, next := wordAt(in, at)
		if badKey(key) {
			return at
		}
		op, f := p.add(store.Get, key, styleGet, g.options)
		op.Mode, op.TTL = g.mode, g.ttl
		at = next
		if endsWord(in, at) {
			f.options |= lastKey
			return at
		}
		if !p.makeRoom() {
			return at
		}
	}
}

func hasLongKey(keys []byte) bool {
	for at := 0; at < len(keys); {
		var key []byte
		key, at = wordAt(keys, at)
		if badKey(key) {
			return true
		}
	}
	return false
}
