package protocol

import (
	"slices"
	"time"

	"github.com/memcas/memcas/store"
)

// Version is the release of memcached whose protocols are spoken. Clients
// choose features by it, and libmemcached accepts no other shape.
const Version = "1.6.45"

// Limits on what a client may send. A longer line closes the connection.
const (
	// maxGetLineLen is the length of the longest get, gets, gat or gats line.
	maxGetLineLen = 16 << 20
	// maxLineLen is the length of the longest other line.
	maxLineLen = 8 << 10

	// maxLoginLen bounds both a line and a value before login.
	maxLoginLen = 2 << 10
	// maxRequestsBeforeLogin is how many requests a client may make before it has
	// logged in. It bounds the replies that such a client can pile up.
	maxRequestsBeforeLogin = 32
)

// A Dialect is a choice of protocols. A connection speaks only one dialect.
type Dialect uint8

const (
	// Any lets a connection's first byte decide.
	Any Dialect = iota
	// ASCII is the text and meta protocols.
	ASCII
	// Binary is the binary protocol.
	Binary
)

// A Pipeline is a run of requests from one connection: operations on keys, and
// then at most one other request. Its slices point into the bytes that were
// decoded. The zero value is ready to use, and one that is used again does not
// allocate. The caller must not add to or remove from its batch's Ops.
type Pipeline struct {
	Batch store.Batch
	Then  Request

	formats []replyFormat // formats[i] is how to answer Batch.Ops[i]
	keys    []byte        // those that came in base64
	limit   int           // on the number of operations
	room    int           // how many operations are known to fit both the limit and the slices
	meta    lastMeta
	split   []splitValue // those of the results that Encode has yet to answer
}

// Clear drops the pipeline's requests, so that they get no reply, and lets go of
// the bytes that they were decoded from.
func (p *Pipeline) Clear() {
	p.truncate(0)
	p.keys = p.keys[:0]
	if p.ended() {
		p.Then = Request{}
	}
}

// makeRoom prepares p for one call of add. It returns false if p has reached its limit.
func (p *Pipeline) makeRoom() bool { return len(p.formats) < p.room || p.grow() }

func (p *Pipeline) grow() bool {
	if len(p.formats) >= p.limit {
		return false
	}
	p.Batch.Ops, p.formats = slices.Grow(p.Batch.Ops, 1), slices.Grow(p.formats, 1)
	p.room = min(p.limit, cap(p.Batch.Ops), cap(p.formats))
	return true
}

// add appends an operation, for the caller to fill in further. Decode has made room for a
// request's first one.
func (p *Pipeline) add(kind store.Kind, key []byte, s style, options replyOptions) (*store.Op, *replyFormat) {
	n := len(p.formats)
	p.Batch.Ops, p.formats = p.Batch.Ops[:n+1], p.formats[:n+1]
	op, f := &p.Batch.Ops[n], &p.formats[n]
	op.Kind, op.Key, f.style, f.options = kind, key, s, options
	return op, f
}

// truncate keeps the first n operations. All slots after them are zero, so add
// need not clear one, and none keeps an old input buffer alive.
func (p *Pipeline) truncate(n int) {
	clear(p.Batch.Ops[n:len(p.formats)])
	clear(p.formats[n:])
	p.meta = lastMeta{}
	p.Batch.Ops, p.formats = p.Batch.Ops[:n], p.formats[:n]
}

func (p *Pipeline) ended() bool { return p.Then.Command != None || p.Then.hasReply }

// refuse ends the pipeline with an error line, unless the options make it quiet.
func (p *Pipeline) refuse(line string, options replyOptions) {
	p.Then = Request{format: replyFormat{options: options}}
	p.Then.setReply(line)
}

// A Session is the server's side of one connection. It holds no buffer, so a copy
// is a bookmark: put the copy back, and the same bytes decode in the same way.
type Session struct {
	// Dialect is the protocols allowed, and once a byte has come, the one spoken.
	Dialect Dialect
	// MaxValue is the length of the longest value that is read. A longer one is
	// skipped, and its operation is marked [store.Oversize].
	MaxValue int
	// NeedLogin says that the server has users. Until [Session.LoggedIn] is set,
	// nothing then decodes but requests to log in.
	NeedLogin bool
	// LoggedIn is for the server to set once it has accepted a [Login].
	LoggedIn bool

	need                int // input shorter than this holds no whole request
	scanned             int // input up to here holds no newline
	skip                int // bytes of a refused value that are still to come
	requestsBeforeLogin int // requests made before login
	rest                getLine

	valueOmitted bool // see OmitValue

	// getFailed means that an error has taken the place of the rest of a get line's reply.
	getFailed bool
}

// Locked reports whether the client has yet to log in.
func (s *Session) Locked() bool { return s.NeedLogin && !s.LoggedIn }

// Need returns the length of the request that the last Decode found cut short,
// or zero if that is not known.
func (s *Session) Need() int { return s.need }

// Decode fills p with the requests at the start of in, and returns how many
// bytes they took. It stops after limit operations, after a request that is not
// an operation, or where the input is cut short; it returns zero only if it needs
// more input. The next call's input must start with the bytes that were left.
//
// Decode keeps the batch's results and values, so a caller that could run only
// the first n operations can decode again from a bookmark with a limit of n.
func (s *Session) Decode(in []byte, p *Pipeline, limit int) (used int) {
	p.Clear()
	p.limit, p.room = limit, 0
	if len(in) < max(s.need, 1) {
		return 0
	}
	s.need = 0
	if s.skip > 0 {
		used = min(s.skip, len(in))
		s.skip -= used
	}
	if s.Dialect == Any {
		s.Dialect = ASCII
		if in[0] == magicRequest {
			s.Dialect = Binary
		}
	}
	for used < len(in) && !p.ended() && s.skip == 0 && p.makeRoom() {
		var n int
		if s.Dialect == Binary {
			n = s.decodeBinary(in[used:], p)
		} else {
			n = s.decodeText(in[used:], p)
		}
		if n == 0 {
			break
		}
		used += n
	}
	if s.Locked() && p.ended() {
		s.requestsBeforeLogin++
		if s.requestsBeforeLogin > maxRequestsBeforeLogin {
			p.Then = Request{Command: Quit}
		}
	}
	return used
}

// Encode appends the replies to p's operations, each of which must have its
// result, and to p.Then if the decoder knew its reply. The replies may point
// into the batch's Values. It returns how many of the operations were meta commands.
func (s *Session) Encode(out *Output, p *Pipeline) (metaCommands int) {
	ops, results := p.Batch.Ops[:len(p.formats)], p.Batch.Results[:len(p.formats)]
	split := p.split
	for i := range p.formats {
		f, op, r := &p.formats[i], &ops[i], &results[i]
		if len(p.split) > 0 {
			out.split = splitValue{}
			if len(split) > 0 && split[0].result == i {
				out.split, split = split[0], split[1:]
			}
		}
		if r.Status == store.TooLarge && op.Mode&store.Oversize == 0 && (op.Kind == store.Append || op.Kind == store.Prepend) {
			r.Status = store.NotStored // memcached's word when only the sum is too large
		}
		switch f.style {
		case styleGet:
			s.encodeGet(out, f, op, r)
		case styleMetaGet, styleMetaWrite:
			out.meta(f, op, r)
			metaCommands++
		case styleMetaDebug:
			out.metaDebug(f, op, r)
			metaCommands++
		case styleBinary:
			out.binaryResult(f, op, r)
		default:
			out.textWrite(f, op, r)
		}
	}
	out.split, p.split = splitValue{}, p.split[:0]
	if p.Then.hasReply {
		out.reply(&p.Then, p.Then.status, p.Then.text)
	}
	return metaCommands
}

// ttl converts an expiry that has just come off the wire.
func ttl(expiry int64) time.Duration {
	if expiry == 0 {
		return 0
	}
	return TTL(expiry, time.Now)
}
