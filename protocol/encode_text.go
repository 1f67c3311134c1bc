package protocol

import (
	"strings"
	"unicode"

	"github.com/memcas/memcas/internal/decimal"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/store"
)

const reasonClosed = "the store is closed"

// encodeGet appends the part of a get line's reply that answers one key.
func (s *Session) encodeGet(o *Output, f *replyFormat, op *store.Op, r *store.Result) {
	last := f.options&lastKey != 0
	switch {
	case s.getFailed:
		s.getFailed = !last
		return
	case r.Status == store.OK:
		b := o.buf
		b = append(b, wordValue+" "...)
		b = append(append(b, op.Key...), ' ')
		b = append(decimal.Append(b, uint64(r.Flags)), ' ')
		b = decimal.Append(b, uint64(o.valueLen(r)))
		if f.options&withToken != 0 {
			b = decimal.Append(append(b, ' '), r.Token)
		}
		b = o.withValue(append(b, crlf...), r)
		b = append(b, crlf...)
		o.buf = b
	case r.Status != store.NotFound:
		o.line(failureLine(op, r))
		s.getFailed = !last
		return
	}
	if last {
		o.buf = append(o.buf, wordEnd+crlf...)
	}
}

// textWrite appends the reply to a classic command other than a get.
func (o *Output) textWrite(f *replyFormat, op *store.Op, r *store.Result) {
	if f.options&quiet != 0 {
		return
	}
	switch r.Status {
	case store.OK:
		switch f.style {
		case styleStore:
			o.buf = append(o.buf, wordStored+crlf...)
		case styleCount:
			o.buf = append(decimal.Append(o.buf, r.Number), crlf...)
		case styleDelete:
			o.line(wordDeleted)
		default:
			o.line(wordTouched)
		}
	case store.NotFound, store.OutOfRange:
		// NOT_FOUND is the only refusal of incr and decr that clients report
		// without throwing the connection away.
		o.line(wordNotFound)
	case store.NotStored:
		o.line(wordNotStored)
	case store.Conflict:
		o.line(wordExists)
	default:
		o.line(failureLine(op, r))
	}
}

// failureLine returns the error line for a result that no reply word expresses.
func failureLine(op *store.Op, r *store.Result) string {
	switch r.Status {
	case store.NotNumber:
		return lineNotNumber
	case store.TooLarge:
		return lineTooLarge
	case store.NoMemory:
		if op.Kind == store.Incr || op.Kind == store.Decr {
			return prefixNoMemory
		}
		return lineNoMemory
	case store.Forbidden:
		if prefix.Has(op.Key, store.TxnPrefix) {
			return wordClientError + " the key of a transaction takes only set, get and delete"
		}
		return wordClientError + " cannot set the token of a pinned key"
	case store.WrongType:
		return lineWrongType
	case store.Reused:
		return lineReused
	case store.Denied:
		return lineDenied
	case store.Superseded:
		return lineSuperseded
	case store.Closed:
		return prefixNotApplied + reasonClosed
	case store.Unavailable:
		return prefixNotApplied + oneLine(string(r.Value))
	case store.Unknown:
		return prefixOutcomeUnknown + oneLine(string(r.Value))
	}
	return lineBadFormat
}

// oneLine keeps text that came from elsewhere from ending its line.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
