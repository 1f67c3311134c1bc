package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/memcas/memcas/store"
)

// A Syntax is one of the three ways in which a client can word a request.
type Syntax uint8

// The syntaxes. Only MetaSyntax can express every [store.Op].
const (
	TextSyntax Syntax = iota
	MetaSyntax
	BinarySyntax
)

// String returns "text", "meta" or "binary".
func (s Syntax) String() string {
	return [...]string{TextSyntax: "text", MetaSyntax: "meta", BinarySyntax: "binary"}[s]
}

var (
	// ErrBadKey means that a key is empty or too long, or holds a byte that
	// would end it early in the chosen syntax.
	ErrBadKey = errors.New("key cannot be sent")

	// ErrInexpressible means that the chosen syntax has no words for a request.
	ErrInexpressible = errors.New("request cannot be expressed")

	// ErrBadReply means that the bytes do not answer the request. The
	// connection is out of step and must be closed.
	ErrBadReply = errors.New("malformed reply")
)

// A ReplyError is a server's refusal that no [store.Status] stands for, such as
// an unknown command or a failed login. It holds the server's own words.
type ReplyError string

// Error quotes the words, which come from the network.
func (e ReplyError) Error() string { return fmt.Sprintf("server replied %q", string(e)) }

// ErrTooManyWaiters is the refusal of a request made by [AppendWait].
const ErrTooManyWaiters = ReplyError(lineTooManyWaiters)

// A Codec writes a client's requests and reads the replies. It has no state,
// does no I/O, and allocates only to grow a buffer or to report an error. The
// zero Codec speaks text.
//
// Each Append function returns dst unchanged with an error. Each Parse function
// reads one reply from the start of buf and returns its length. A length of
// zero without an error means that the reply is not yet whole: call again with
// more bytes. A [ReplyError] comes with its length too. Returned slices,
// [store.Result.Value] among them, point into buf.
type Codec struct {
	Syntax Syntax

	// NoTokens does not ask for tokens: get in place of gets, and no c flag.
	NoTokens bool
}

// AppendRequest appends op. TTLs are rounded up to whole seconds.
func (c Codec) AppendRequest(dst []byte, op *store.Op) ([]byte, error) {
	if err := c.checkKey(op.Key); err != nil {
		return dst, err
	}
	var out []byte
	switch c.Syntax {
	case TextSyntax:
		out = c.appendTextRequest(dst, op)
	case MetaSyntax:
		out = c.appendMetaRequest(dst, op, noWaitFlag)
	case BinarySyntax:
		out = appendBinaryRequest(dst, op)
	}
	if out == nil {
		return dst, fmt.Errorf("%w in %v: kind %d with mode %#x on key %q", ErrInexpressible, c.Syntax, op.Kind, op.Mode, op.Key)
	}
	return out, nil
}

// AppendWait appends op as a meta command that waits for at most the given
// time, which only memcas understands. A Get under IfToken waits while the
// key's token is op.Token, or for token zero, while the key is absent. An Add
// waits its turn for the key to be free. Read the reply with MetaSyntax.
func AppendWait(dst []byte, op *store.Op, wait time.Duration) ([]byte, error) {
	c := Codec{Syntax: MetaSyntax}
	if err := c.checkKey(op.Key); err != nil {
		return dst, err
	}
	if op.Kind != store.Add && (op.Kind != store.Get || op.Mode&store.IfToken == 0) {
		return dst, fmt.Errorf("%w: only an add or a get by token can wait for key %q", ErrInexpressible, op.Key)
	}
	if wait < 0 || wait > MaxWait {
		return dst, fmt.Errorf("%w: a wait of %v for key %q is outside 0 to %v", ErrInexpressible, wait, op.Key, MaxWait)
	}
	return c.appendMetaRequest(dst, op, wait), nil
}

// ParseReply reads the reply to op into r, which gets what the syntax tells.
// Text gives no token for a write, and [store.NotFound] for [store.OutOfRange].
// Under [store.Details], meta adds Size, TTL, Idle and State. A Value that was
// left out is nil, and an empty one is not.
func (c Codec) ParseReply(buf []byte, op *store.Op, r *store.Result) (int, error) {
	*r = store.Result{}
	switch c.Syntax {
	case TextSyntax:
		return parseTextReply(buf, op, r)
	case MetaSyntax:
		return parseMetaReply(buf, op, r)
	default:
		return parseBinaryReply(buf, op, r)
	}
}

// AppendMultiGet appends a read of several keys: one text get, or quiet meta or
// binary gets and a no-op. Read the reply with [Codec.ParseHit].
func (c Codec) AppendMultiGet(dst []byte, keys [][]byte) ([]byte, error) {
	if len(keys) == 0 {
		return dst, fmt.Errorf("%w: a get needs a key", ErrInexpressible)
	}
	for _, key := range keys {
		if err := c.checkKey(key); err != nil {
			return dst, err
		}
	}
	switch c.Syntax {
	case TextSyntax:
		return c.appendTextMultiGet(dst, keys), nil
	case MetaSyntax:
		return c.appendMetaMultiGet(dst, keys), nil
	default:
		return appendBinaryMultiGet(dst, keys), nil
	}
}

// ParseHit reads the next part of the reply to a multiget: a key and its item,
// or a nil key at the end. There r.Status is OK, unless the server gave up. In
// meta and binary the end still follows a failure, so a caller that wants to go
// on reads up to a nil key with OK.
func (c Codec) ParseHit(buf []byte, r *store.Result) (key []byte, n int, err error) {
	*r = store.Result{}
	switch c.Syntax {
	case TextSyntax:
		return parseTextHit(buf, r)
	case MetaSyntax:
		return parseMetaHit(buf, r)
	default:
		return parseBinaryHit(buf, r)
	}
}

// AppendLogin appends a login: SASL PLAIN in binary, and otherwise memcached's
// set of "user password".
func (c Codec) AppendLogin(dst []byte, user, password string) []byte {
	if c.Syntax == BinarySyntax {
		return appendClientPacket(dst, opSASLAuth, 0, nil, []byte(saslPlain), []byte("\x00"+user+"\x00"+password))
	}
	// A server that wants no login takes this for a set, so the item has expired already.
	return c.appendTextRequest(dst, &store.Op{Kind: store.Set, Key: []byte("memcas-login"), TTL: expiredTTL, Value: []byte(user + " " + password)})
}

// ParseLogin reads the reply to a login. A refusal is a [ReplyError].
func (c Codec) ParseLogin(buf []byte) (int, error) {
	if c.Syntax == BinarySyntax {
		p, n, err := cutClientPacket(buf)
		if n > 0 && p.status != statusOK {
			err = p.refusal()
		}
		return n, err
	}
	line, n, err := cutReplyLine(buf)
	if n > 0 && string(line) != wordStored {
		err = ReplyError(line)
	}
	return n, err
}

// checkKey keeps a key from being read as more than a key.
func (c Codec) checkKey(key []byte) error {
	switch {
	case len(key) == 0 || len(key) > store.MaxKeyLen:
		return fmt.Errorf("%w: %q is not 1 to %d bytes long", ErrBadKey, key, store.MaxKeyLen)
	case c.Syntax == TextSyntax && !isPlainKey(key):
		return fmt.Errorf("%w: %q holds a space or a control character", ErrBadKey, key)
	case c.Syntax == MetaSyntax && len(key) > maxEncodableKey && !isPlainKey(key):
		return fmt.Errorf("%w: %q needs base64, and so may have at most %d bytes", ErrBadKey, key, maxEncodableKey)
	}
	return nil
}

// isPlainKey reports whether key can stand in a text line as it is.
func isPlainKey(key []byte) bool {
	// Eight bytes at a time: a subtraction borrows from the top bit of a byte that is too low.
	const ones = 0x0101010101010101
	for ; len(key) >= 8; key = key[8:] {
		if word := binary.LittleEndian.Uint64(key); (word-ones*(' '+1))&^word&(ones<<7) != 0 {
			return false
		}
	}
	for _, b := range key {
		if b <= ' ' {
			return false
		}
	}
	return true
}

// localModes mean nothing on the wire, or ask only for what a syntax can tell.
const localModes = store.Details | store.Uncounted

func badReply(reply []byte) error {
	return fmt.Errorf("%w: %.80q", ErrBadReply, reply)
}
