package protocol

import (
	"bytes"
	"math"
	"time"

	"github.com/memcas/memcas/internal/decimal"
	"github.com/memcas/memcas/store"
)

// maxReplyLine is far above any real reply line. It ends the wait for a line
// from something that does not speak the protocol.
const maxReplyLine = 64 << 10

var textVerbs = [...]string{
	store.Set: "set ", store.Add: "add ", store.Replace: "replace ", store.Append: "append ", store.Prepend: "prepend ",
	store.Delete: "delete ", store.Incr: "incr ", store.Decr: "decr ",
}

// appendTextRequest returns nil if no classic command says op.
func (c Codec) appendTextRequest(dst []byte, op *store.Op) []byte {
	mode := op.Mode &^ localModes
	switch {
	case op.Kind == store.Get:
		return c.appendTextRead(dst, op, mode)
	case mode == store.IfToken && (op.Kind == store.Set || op.Kind == store.Replace):
		dst = append(dst, "cas "...)
	case mode == 0:
		dst = append(dst, textVerbs[op.Kind]...)
	default:
		return nil
	}
	dst = append(dst, op.Key...)
	switch op.Kind {
	case store.Delete:
	case store.Incr, store.Decr:
		dst = appendArgument(dst, " ", op.Delta)
	default:
		dst = appendArgument(dst, " ", uint64(op.Flags))
		dst = appendExpiryArgument(dst, " ", op.TTL)
		dst = appendArgument(dst, " ", uint64(len(op.Value)))
		if mode == store.IfToken {
			dst = appendArgument(dst, " ", op.Token)
		}
		dst = append(append(dst, crlf...), op.Value...)
	}
	return append(dst, crlf...)
}

func (c Codec) appendTextRead(dst []byte, op *store.Op, mode store.Mode) []byte {
	switch mode {
	case 0:
		dst = append(c.appendReadVerb(dst, "get"), ' ')
		dst = append(dst, op.Key...)
	case store.SetTTL:
		dst = appendExpiryArgument(c.appendReadVerb(dst, "gat"), " ", op.TTL)
		dst = append(append(dst, ' '), op.Key...)
	case store.SetTTL | store.NoValue:
		dst = append(append(dst, "touch "...), op.Key...)
		dst = appendExpiryArgument(dst, " ", op.TTL)
	default:
		return nil
	}
	return append(dst, crlf...)
}

func (c Codec) appendTextMultiGet(dst []byte, keys [][]byte) []byte {
	dst = c.appendReadVerb(dst, "get")
	for _, key := range keys {
		dst = append(append(dst, ' '), key...)
	}
	return append(dst, crlf...)
}

func (c Codec) appendReadVerb(dst []byte, verb string) []byte {
	dst = append(dst, verb...)
	if c.NoTokens {
		return dst
	}
	return append(dst, 's')
}

func appendArgument(dst []byte, lead string, n uint64) []byte {
	return decimal.Append(append(dst, lead...), n)
}

func appendExpiryArgument(dst []byte, lead string, ttl time.Duration) []byte {
	return appendArgument(dst, lead, uint64(Expiry(ttl, time.Now)))
}

func parseTextReply(buf []byte, op *store.Op, r *store.Result) (int, error) {
	if op.Kind == store.Get && op.Mode&store.NoValue == 0 {
		return parseTextRead(buf, op.Key, r)
	}
	line, n, err := cutReplyLine(buf)
	if n == 0 {
		return 0, err
	}
	success := wordStored
	switch op.Kind {
	case store.Get:
		success = wordTouched
	case store.Delete:
		success = wordDeleted
	case store.Incr, store.Decr:
		if number, ok := replyNumber(line); ok {
			r.Number = number
			return n, nil
		}
		success = crlf // which no line equals
	}
	if string(line) == success {
		return n, nil
	}
	switch string(line) {
	case wordNotFound:
		r.Status = store.NotFound
	case wordNotStored:
		r.Status = store.NotStored
	case wordExists:
		r.Status = store.Conflict
	default:
		err = parseFailureLine(line, r)
	}
	return n, err
}

// parseTextRead reads the reply to a get of one key, up to its END.
func parseTextRead(buf, want []byte, r *store.Result) (int, error) {
	key, n, err := parseTextHit(buf, r)
	if key == nil {
		if n > 0 && err == nil && r.Status == store.OK {
			r.Status = store.NotFound
		}
		return n, err
	}
	const end = wordEnd + crlf
	if len(buf) < n+len(end) {
		return 0, nil
	}
	if !bytes.Equal(key, want) || string(buf[n:n+len(end)]) != end {
		return 0, badReply(buf)
	}
	return n + len(end), nil
}

func parseTextHit(buf []byte, r *store.Result) (key []byte, n int, err error) {
	line, n, err := cutReplyLine(buf)
	if n == 0 || string(line) == wordEnd {
		return nil, n, err
	}
	const lead = wordValue + " "
	if !hasReplyPrefix(line, lead) {
		return nil, n, parseFailureLine(line, r)
	}
	key, rest := cutReplyField(line[len(lead):])
	flags, rest, flagsOK := cutReplyNumber(rest)
	size, rest, sizeOK := cutReplyNumber(rest)
	tokenOK := true
	if len(rest) > 0 {
		r.Token, tokenOK = replyNumber(rest)
	}
	if len(key) == 0 || !flagsOK || !sizeOK || !tokenOK || flags > math.MaxUint32 {
		return nil, 0, badReply(line)
	}
	r.Flags = uint32(flags)
	n, err = cutReplyValue(buf, n, size, r)
	if n == 0 {
		return nil, 0, err
	}
	return key, n, nil
}

// parseFailureLine turns an error line into r's status if there is one for it,
// and any other line into an error.
func parseFailureLine(line []byte, r *store.Result) error {
	switch {
	case string(line) == lineTooLarge:
		r.Status = store.TooLarge
	case string(line) == lineNotNumber:
		r.Status = store.NotNumber
	case string(line) == lineDenied:
		r.Status = store.Denied
	case string(line) == lineWrongType:
		r.Status = store.WrongType
	case hasReplyPrefix(line, prefixNoMemory):
		r.Status = store.NoMemory
	case hasReplyPrefix(line, prefixNotApplied):
		r.Status, r.Value = store.Unavailable, line[len(prefixNotApplied):]
	case hasReplyPrefix(line, prefixOutcomeUnknown):
		r.Status, r.Value = store.Unknown, line[len(prefixOutcomeUnknown):]
	default:
		return unexpectedLine(line)
	}
	return nil
}

// unexpectedLine tells a refusal from a line that makes no sense.
func unexpectedLine(line []byte) error {
	switch word, _ := cutReplyField(line); string(word) {
	case wordError, wordClientError, wordServerError:
		return ReplyError(line)
	}
	return badReply(line)
}

// cutReplyLine returns the first line without its ending, and its length with it.
func cutReplyLine(buf []byte) (line []byte, n int, err error) {
	i := bytes.IndexByte(buf, '\n')
	switch {
	case i > 0 && buf[i-1] == '\r':
		return buf[:i-1], i + 1, nil
	case i >= 0:
		return buf[:i], i + 1, nil
	case len(buf) > maxReplyLine:
		return nil, 0, badReply(buf)
	}
	return nil, 0, nil
}

// cutReplyValue reads a value at buf[start:] into r, and returns where its CRLF ends.
func cutReplyValue(buf []byte, start int, size uint64, r *store.Result) (int, error) {
	if size > math.MaxInt32 {
		return 0, badReply(buf)
	}
	end := start + int(size)
	if len(buf) < end+len(crlf) {
		return 0, nil
	}
	if string(buf[end:end+len(crlf)]) != crlf {
		return 0, badReply(buf)
	}
	r.Value, r.Size = buf[start:end:end], int(size)
	return end + len(crlf), nil
}

func cutReplyField(b []byte) (field, rest []byte) {
	field, next := wordAt(b, skipSpaces(b, 0))
	return field, b[next:]
}

// cutReplyNumber reads a decimal uint64 and the spaces after it.
func cutReplyNumber(b []byte) (n uint64, rest []byte, ok bool) {
	n, next, ok := numberAt(b, skipSpaces(b, 0), math.MaxUint64)
	return n, b[next:], ok
}

func replyNumber(b []byte) (uint64, bool) {
	n, rest, ok := cutReplyNumber(b)
	return n, ok && len(rest) == 0
}

func hasReplyPrefix(line []byte, prefix string) bool {
	return len(line) >= len(prefix) && string(line[:len(prefix)]) == prefix
}
