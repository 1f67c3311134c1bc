package protocol

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/memcas/memcas/store"
)

var clientOpcodes = [...]opcode{
	store.Get: opGet, store.Set: opSet, store.Add: opAdd, store.Replace: opReplace, store.Append: opAppend,
	store.Prepend: opPrepend, store.Delete: opDelete, store.Incr: opIncrement, store.Decr: opDecrement,
}

func clientOpcode(op *store.Op) opcode {
	switch {
	case op.Kind != store.Get || op.Mode&store.SetTTL == 0:
		return clientOpcodes[op.Kind]
	case op.Mode&store.NoValue != 0:
		return opTouch
	}
	return opGAT
}

// appendBinaryRequest returns nil if no binary command says op.
func appendBinaryRequest(dst []byte, op *store.Op) []byte {
	var (
		space  [counterExtrasLen]byte
		extras = space[:0]
		value  []byte
		expiry int64
		token  uint64
		mode   = op.Mode &^ localModes // what is still to be said
		code   = clientOpcode(op)
	)
	// A token of zero would make the write unconditional.
	if op.Kind != store.Get && op.Kind != store.Add && mode&store.IfToken != 0 && op.Token != 0 {
		token, mode = op.Token, mode&^store.IfToken
	}
	switch code {
	case opTouch, opGAT:
		expiry, mode = Expiry(op.TTL, time.Now), mode&^(store.SetTTL|store.NoValue)
		extras = binary.BigEndian.AppendUint32(extras, uint32(expiry))
	case opSet, opAdd, opReplace:
		expiry, value = Expiry(op.TTL, time.Now), op.Value
		extras = binary.BigEndian.AppendUint32(extras, op.Flags)
		extras = binary.BigEndian.AppendUint32(extras, uint32(expiry))
	case opAppend, opPrepend:
		value = op.Value
	case opIncrement, opDecrement:
		expiry = noCreateExpiry
		if mode&store.Create != 0 {
			expiry, mode = Expiry(op.CreateTTL, time.Now), mode&^store.Create
		}
		extras = binary.BigEndian.AppendUint64(extras, op.Delta)
		extras = binary.BigEndian.AppendUint64(extras, op.Initial)
		extras = binary.BigEndian.AppendUint32(extras, uint32(expiry))
	}
	if mode != 0 || expiry > math.MaxUint32 || len(value) > math.MaxInt32 {
		return nil
	}
	return appendClientPacket(dst, code, token, extras, op.Key, value)
}

func appendBinaryMultiGet(dst []byte, keys [][]byte) []byte {
	for _, key := range keys {
		dst = appendClientPacket(dst, opGetKQ, 0, nil, key, nil)
	}
	return appendClientPacket(dst, opNoop, 0, nil, nil, nil)
}

func appendClientPacket(dst []byte, code opcode, token uint64, extras, key, value []byte) []byte {
	dst = append(dst, make([]byte, headerLen)...)
	h := dst[len(dst)-headerLen:]
	h[offMagic], h[offOpcode], h[offExtrasLen] = magicRequest, byte(code), byte(len(extras))
	binary.BigEndian.PutUint16(h[offKeyLen:], uint16(len(key)))
	binary.BigEndian.PutUint32(h[offBodyLen:], uint32(len(extras)+len(key)+len(value)))
	binary.BigEndian.PutUint64(h[offToken:], token)
	return append(append(append(dst, extras...), key...), value...)
}

// A clientPacket is a binary response, as a client sees it.
type clientPacket struct {
	code               opcode
	status             binaryStatus
	token              uint64
	extras, key, value []byte
}

func cutClientPacket(buf []byte) (p clientPacket, n int, err error) {
	if len(buf) > 0 && buf[offMagic] != magicResponse {
		return p, 0, badReply(buf)
	}
	if len(buf) < headerLen {
		return p, 0, nil
	}
	keyAt := headerLen + int(buf[offExtrasLen])
	valueAt := keyAt + int(binary.BigEndian.Uint16(buf[offKeyLen:]))
	n = headerLen + int(binary.BigEndian.Uint32(buf[offBodyLen:]))
	if n < valueAt {
		return p, 0, badReply(buf)
	}
	if len(buf) < n {
		return p, 0, nil
	}
	p.code = opcode(buf[offOpcode])
	p.status = binaryStatus(binary.BigEndian.Uint16(buf[offStatus:]))
	p.token = binary.BigEndian.Uint64(buf[offToken:])
	p.extras, p.key, p.value = buf[headerLen:keyAt], buf[keyAt:valueAt], buf[valueAt:n:n]
	return p, n, nil
}

func (p *clientPacket) refusal() error {
	return ReplyError(fmt.Sprintf("status %#02x: %s", uint16(p.status), p.value))
}

func parseBinaryReply(buf []byte, op *store.Op, r *store.Result) (int, error) {
	p, n, err := cutClientPacket(buf)
	if n == 0 {
		return 0, err
	}
	switch {
	case p.code != clientOpcode(op):
		return 0, badReply(buf)
	case p.status != statusOK:
		return n, p.failure(op, r)
	case p.code == opGet || p.code == opGAT:
		if !p.item(r) {
			return 0, badReply(buf)
		}
	case p.code == opIncrement || p.code == opDecrement:
		if len(p.value) != counterLen {
			return 0, badReply(buf)
		}
		r.Number = binary.BigEndian.Uint64(p.value)
	}
	r.Token = p.token
	return n, nil
}

func parseBinaryHit(buf []byte, r *store.Result) (key []byte, n int, err error) {
	p, n, err := cutClientPacket(buf)
	switch {
	case n == 0:
		return nil, 0, err
	case p.status != statusOK:
		return nil, n, p.failure(&store.Op{Kind: store.Get}, r)
	case p.code == opNoop:
		return nil, n, nil
	case p.code != opGetKQ || len(p.key) == 0 || !p.item(r):
		return nil, 0, badReply(buf)
	}
	return p.key, n, nil
}

// item fills r from the response to a get, and reports whether p is one.
func (p *clientPacket) item(r *store.Result) bool {
	if len(p.extras) != flagsExtrasLen {
		return false
	}
	r.Flags, r.Token = binary.BigEndian.Uint32(p.extras), p.token
	r.Value, r.Size = p.value, len(p.value)
	return true
}

// failure turns p's status into r's if there is one for it, and otherwise into an error.
func (p *clientPacket) failure(op *store.Op, r *store.Result) error {
	switch p.status {
	case statusNotFound:
		r.Status = store.NotFound
		if op.Kind == store.Replace && op.Mode&store.IfToken == 0 {
			r.Status = store.NotStored
		}
	case statusExists:
		r.Status = store.Conflict
		if op.Kind == store.Add {
			r.Status = store.NotStored
		}
	case statusNotStored:
		r.Status = store.NotStored
		if op.Kind == store.Incr || op.Kind == store.Decr {
			r.Status = store.OutOfRange
		}
	case statusTooLarge:
		r.Status = store.TooLarge
	case statusNotNumber:
		r.Status = store.NotNumber
	case statusNoMemory:
		r.Status = store.NoMemory
	case statusNotApplied:
		r.Status, r.Value = store.Unavailable, p.value
	case statusOutcomeUnknown:
		r.Status, r.Value = store.Unknown, p.value
	default:
		return p.refusal()
	}
	return nil
}
