package protocol

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"time"

	"github.com/memcas/memcas/internal/decimal"
	"github.com/memcas/memcas/store"
)

// meta appends the reply to mg, ms, md or ma.
func (o *Output) meta(f *replyFormat, op *store.Op, r *store.Result) {
	get, isQuiet := f.style == styleMetaGet, f.options&quiet != 0
	if get && r.Status == store.OK {
		o.metaHit(f, op, r)
		return
	}
	var code string
	switch r.Status {
	case store.OK:
		code = metaDone
	case store.NotFound:
		code = metaNotFound
		if get {
			code = metaMiss
		}
	case store.NotStored, store.OutOfRange:
		code = metaNotStored
	case store.Conflict:
		code = metaExists
	default:
		o.line(failureLine(op, r))
		return
	}
	switch {
	case r.Status == store.OK && len(r.Value) > 0: // the receipt of a transaction with the Y flag
		o.metaValue(f, op, r, r.Value)
	case isQuiet && (get || r.Status == store.OK):
	case r.Status == store.OK && f.options&withValue != 0:
		var digits [24]byte
		o.metaValue(f, op, r, decimal.Append(digits[:0], r.Number))
	default:
		o.buf = append(appendReturns(append(o.buf, code[0], code[1]), f, op, r), crlf...)
	}
}

// metaValue appends the reply to a write that returns a value.
func (o *Output) metaValue(f *replyFormat, op *store.Op, r *store.Result, value []byte) {
	b := decimal.Append(append(o.buf, metaValue+" "...), uint64(len(value)))
	b = append(appendReturns(b, f, op, r), crlf...)
	o.buf = append(append(b, value...), crlf...)
}

func (o *Output) metaHit(f *replyFormat, op *store.Op, r *store.Result) {
	withoutValue := op.Mode&store.NoValue != 0 || op.Mode&store.IfToken != 0 && op.Token == r.Token
	b := o.buf
	if withoutValue {
		b = append(b, metaDone...)
	} else {
		b = decimal.Append(append(b, metaValue+" "...), uint64(o.valueLen(r)))
	}
	if f.returns != 0 {
		b = appendReturns(b, f, op, r)
	}
	if r.State&store.Taken != 0 {
		b = append(b, " Z"...)
	}
	if r.State&store.Stale != 0 {
		b = append(b, " X"...)
	}
	if r.State&store.Won != 0 {
		b = append(b, " W"...)
	}
	b = append(b, crlf...)
	if !withoutValue {
		b = append(o.withValue(b, r), crlf...)
	}
	o.buf = b
}

// returned reports whether the reply to op carries a flag, other than O and k,
// that was asked for.
func returned(flag byte, op *store.Op, r *store.Result) bool {
	switch op.Kind {
	case store.Get:
		return r.Status == store.OK
	case store.Incr, store.Decr:
		return r.Status == store.OK && (flag == 'c' || flag == 't' || flag == returnPriorTTL)
	case store.Delete:
		return false
	}
	return flag == 'c' || flag == 's'
}

// appendReturns appends the flags that the request asked for, in its order.
func appendReturns(b []byte, f *replyFormat, op *store.Op, r *store.Result) []byte {
	for flags := f.returns; flags != 0; flags >>= 8 {
		switch flag := byte(flags); {
		case flag == 'O':
			b = append(append(b, ' '), f.tag...)
		case flag == 'k':
			b = appendEchoedKey(append(b, " k"...), f, op.Key)
			if f.options&base64Key != 0 {
				b = append(b, " b"...)
			}
		case !returned(flag, op, r):
		case flag == 't':
			b = appendSecondsLeft(append(b, " t"...), r.TTL)
		case flag == returnPriorTTL:
			b = appendSecondsLeft(append(b, " t"...), r.PriorTTL)
		default:
			b = decimal.Append(append(b, ' ', flag), returnedNumber(flag, op, r))
		}
	}
	return b
}

func returnedNumber(flag byte, op *store.Op, r *store.Result) uint64 {
	switch {
	case flag == 's' && r.Status != store.OK: // a refused ms reports the size it was given; see [store.Store.Commit]
		return uint64(max(len(op.Value), r.Size))
	case r.Status != store.OK:
		return 0
	case flag == 'c':
		return r.Token
	case flag == 'f':
		return uint64(r.Flags)
	case flag == 's':
		return uint64(r.Size)
	case flag == 'l':
		return uint64(r.Idle / time.Second)
	case flag == 'h' && r.State&store.Fetched != 0:
		return 1
	}
	return 0
}

func appendEchoedKey(b []byte, f *replyFormat, key []byte) []byte {
	if f.options&base64Key != 0 {
		return base64.StdEncoding.AppendEncode(b, key)
	}
	return append(b, key...)
}

// appendSecondsLeft appends a TTL to the nearest second: -1 for none, and at
// least 1 for an item that is still alive.
func appendSecondsLeft(b []byte, left time.Duration) []byte {
	switch {
	case left == 0:
		return append(b, "-1"...)
	case left < 0:
		return append(b, '0')
	}
	return strconv.AppendInt(b, max(int64(left.Round(time.Second)/time.Second), 1), 10)
}

// metaDebug appends the reply to me.
func (o *Output) metaDebug(f *replyFormat, op *store.Op, r *store.Result) {
	switch r.Status {
	case store.OK:
		b := appendEchoedKey(append(o.buf, "ME "...), f, op.Key)
		b = appendSecondsLeft(append(b, " exp="...), r.TTL)
		o.buf = fmt.Appendf(b, " la=%d cas=%d fetch=%s cls=%d size=%d\r\n",
			r.Idle/time.Second, r.Token, fetched(r.State), onlyClass, len(op.Key)+r.Size)
	case store.NotFound:
		o.line(metaMiss)
	default:
		o.line(failureLine(op, r))
	}
}

func fetched(s store.State) string {
	if s&store.Fetched != 0 {
		return "yes"
	}
	return "no"
}
