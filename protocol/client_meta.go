package protocol

import (
	"encoding/base64"
	"math"
	"time"

	"github.com/memcas/memcas/store"
)

const (
	// maxEncodableKey is the longest key whose base64 form is within the key limit.
	maxEncodableKey = store.MaxKeyLen / 4 * 3

	noWaitFlag time.Duration = -1
)

// metaVerbs gives each kind's command, and the flag that picks its mode.
var metaVerbs = [...]struct{ verb, mode string }{
	store.Get: {"mg ", ""}, store.Set: {"ms ", ""}, store.Add: {"ms ", " ME"}, store.Replace: {"ms ", " MR"},
	store.Append: {"ms ", " MA"}, store.Prepend: {"ms ", " MP"},
	store.Delete: {"md ", ""}, store.Incr: {"ma ", " v"}, store.Decr: {"ma ", " v MD"},
}

func (c Codec) appendMetaRequest(dst []byte, op *store.Op, wait time.Duration) []byte {
	has := func(m store.Mode) bool { return op.Mode&m != 0 }
	stores := op.Kind >= store.Set && op.Kind <= store.Prepend

	dst, encoded := appendMetaKey(append(dst, metaVerbs[op.Kind].verb...), op.Key)
	if stores {
		dst = appendArgument(dst, " ", uint64(len(op.Value)))
	}
	dst = append(append(dst, encoded...), metaVerbs[op.Kind].mode...)

	// Flags act in order, so those that change the item go before those that report on it.
	if has(store.IfToken) {
		dst = appendArgument(dst, " C", op.Token)
	}
	if has(store.SetToken) {
		dst = appendArgument(dst, " E", op.NewToken)
	}
	if has(store.Create) {
		dst = appendExpiryArgument(dst, " N", op.CreateTTL)
		if op.Initial != 0 {
			dst = appendArgument(dst, " J", op.Initial)
		}
	}
	if has(store.SetTTL) || op.TTL != 0 && (stores || has(store.Empty)) {
		dst = appendExpiryArgument(dst, " T", op.TTL)
	}
	if op.Flags != 0 && (stores || has(store.Empty)) {
		dst = appendArgument(dst, " F", uint64(op.Flags))
	}
	if has(store.Invalidate) {
		dst = append(dst, " I"...)
	}
	if has(store.Empty) {
		dst = append(dst, " x"...)
	}
	switch op.Kind {
	case store.Get:
		dst = appendMetaReadFlags(dst, op)
	case store.Incr, store.Decr:
		if op.Delta != 1 {
			dst = appendArgument(dst, " D", op.Delta)
		}
		if has(store.Details) {
			dst = append(dst, " t"...)
		}
	}
	if !c.NoTokens && op.Kind != store.Delete {
		dst = append(dst, " c"...)
	}
	if op.Request != (store.RequestID{}) {
		dst = appendArgument(appendArgument(dst, " Y", op.Request.Session), ".", op.Request.Seq)
		if op.Request.Until != 0 {
			dst = appendArgument(dst, ".", op.Request.Until)
		}
	}
	if wait != noWaitFlag {
		dst = appendArgument(dst, " W", uint64((wait+time.Millisecond-1)/time.Millisecond))
	}
	if stores {
		dst = append(append(dst, crlf...), op.Value...)
	}
	return append(dst, crlf...)
}

func appendMetaReadFlags(dst []byte, op *store.Op) []byte {
	if op.Mode&store.Revalidate != 0 && op.Recache > 0 {
		dst = appendArgument(dst, " R", uint64(wholeSeconds(op.Recache)))
	}
	if op.Mode&store.Peek != 0 {
		dst = append(dst, " u"...)
	}
	if op.Mode&store.Details != 0 {
		dst = append(dst, " s t l h"...)
	}
	if op.Mode&store.NoValue == 0 {
		dst = append(dst, " v"...)
	}
	return append(dst, " f"...)
}

// appendMetaKey appends key, in base64 if need be, and returns the flag that says so.
func appendMetaKey(dst, key []byte) (out []byte, flag string) {
	if isPlainKey(key) {
		return append(dst, key...), ""
	}
	return base64.StdEncoding.AppendEncode(dst, key), " b"
}

func (c Codec) appendMetaMultiGet(dst []byte, keys [][]byte) []byte {
	flags := " v f k q c" + crlf
	if c.NoTokens {
		flags = " v f k q" + crlf
	}
	for _, key := range keys {
		var encoded string
		dst, encoded = appendMetaKey(append(dst, metaVerbs[store.Get].verb...), key)
		dst = append(append(dst, encoded...), flags...)
	}
	return append(dst, "mn"+crlf...)
}

// MetaReplySize returns the whole length of the meta reply at the start of buf, if
// that reply has a value and its first line has arrived. Otherwise it returns 0.
func MetaReplySize(buf []byte) int {
	line, n, _ := cutReplyLine(buf)
	code, flags := cutReplyField(line)
	size, _, ok := cutReplyNumber(flags)
	if string(code) != metaValue || !ok || size > math.MaxInt32 {
		return 0
	}
	return n + int(size) + len(crlf)
}

func parseMetaReply(buf []byte, op *store.Op, r *store.Result) (int, error) {
	_, n, err := parseMetaItem(buf, r)
	if n == 0 || err != nil || op.Kind != store.Incr && op.Kind != store.Decr {
		return n, err
	}
	switch r.Status {
	case store.NotStored:
		r.Status = store.OutOfRange
	case store.OK:
		var ok bool
		r.Number, ok = replyNumber(r.Value)
		if !ok {
			return 0, badReply(buf)
		}
		r.Value = nil
	}
	return n, nil
}

func parseMetaHit(buf []byte, r *store.Result) (key []byte, n int, err error) {
	if hasReplyPrefix(buf, metaNoop+crlf) {
		return nil, len(metaNoop + crlf), nil
	}
	key, n, err = parseMetaItem(buf, r)
	if n > 0 && err == nil && r.Status == store.OK && key == nil {
		return nil, 0, badReply(buf)
	}
	return key, n, err
}

// parseMetaItem reads any meta reply, and returns its k flag.
func parseMetaItem(buf []byte, r *store.Result) (key []byte, n int, err error) {
	line, n, err := cutReplyLine(buf)
	if n == 0 {
		return nil, 0, err
	}
	code, flags := cutReplyField(line)
	switch string(code) {
	case metaValue:
		size, rest, ok := cutReplyNumber(flags)
		if !ok {
			return nil, 0, badReply(line)
		}
		n, err = cutReplyValue(buf, n, size, r)
		if n == 0 {
			return nil, 0, err
		}
		flags = rest
	case metaDone:
	case metaMiss, metaNotFound:
		r.Status = store.NotFound
	case metaNotStored:
		r.Status = store.NotStored
	case metaExists:
		r.Status = store.Conflict
	default:
		return nil, n, parseFailureLine(line, r)
	}
	key, ok := parseReturnedFlags(flags, r)
	if !ok {
		return nil, 0, badReply(line)
	}
	return key, n, nil
}

func parseReturnedFlags(flags []byte, r *store.Result) (key []byte, ok bool) {
	encoded := false
	for len(flags) > 0 {
		var flag []byte
		flag, flags = cutReplyField(flags)
		if len(flag) == 0 {
			continue
		}
		switch flag[0] {
		case 'k':
			key = flag[1:]
		case 'b':
			encoded = true
		case 'W':
			r.State |= store.Won
		case 'X':
			r.State |= store.Stale
		case 'Z':
			r.State |= store.Taken
		case 'c', 'f', 's', 't', 'l', 'h':
			if !parseNumberFlag(flag, r) {
				return nil, false
			}
		}
	}
	if encoded && key != nil {
		decoded, err := base64.StdEncoding.AppendDecode(nil, key)
		return decoded, err == nil
	}
	return key, true
}

func parseNumberFlag(flag []byte, r *store.Result) bool {
	// memcached echoes a bare flag when it has no item to report on.
	if len(flag) == 1 || string(flag) == "t-1" {
		return true
	}
	n, ok := replyNumber(flag[1:])
	seconds := time.Duration(min(n, uint64(maxTTL/time.Second))) * time.Second
	switch flag[0] {
	case 'c':
		r.Token = n
	case 'f':
		r.Flags, ok = uint32(n), ok && n <= math.MaxUint32
	case 's':
		r.Size, ok = int(n), ok && n <= math.MaxInt32
	case 't':
		r.TTL = max(seconds, time.Nanosecond) // zero would mean no deadline
	case 'l':
		r.Idle = seconds
	case 'h':
		if n != 0 {
			r.State |= store.Fetched
		}
	}
	return ok
}
