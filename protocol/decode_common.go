package protocol

import (
	"math"

	"github.com/memcas/memcas/internal/decimal"
	"github.com/memcas/memcas/store"
)

// This file is a fast path for the text commands that fill most pipelines: get and gets
// of one key, set, cas, incr and decr. It reads each in one pass, and only in the form
// in which client libraries write it: whole, with single spaces and CRLF. It reports
// no errors. It leaves all else to decodeText, and must agree with it on what it accepts.

const (
	// maxSafeDigits is how many digits always fit an int64.
	maxSafeDigits = 18
	// maxCommonLine is the length of the longest line that the fast path reads.
	maxCommonLine = len("cas ") + store.MaxKeyLen + 4*(1+maxSafeDigits) + len(noreplyEnding)

	noreplyEnding = " noreply" + crlf
)

// decodeCommon adds the requests at the start of in to p, for as long as they have the
// common form and p has memory for them. It returns the bytes that it took.
func (s *Session) decodeCommon(in []byte, p *Pipeline) (used int) {
	room := min(p.limit, cap(p.Batch.Ops), cap(p.formats))
	ops, formats := p.Batch.Ops[:room], p.formats[:room]
	n := len(p.formats)
	for ; n < room; n++ {
		length := s.decodeCommonRequest(in[used:], &ops[n], &formats[n])
		if length == 0 {
			break
		}
		used += length
	}
	p.Batch.Ops, p.formats = ops[:n], formats[:n]
	return used
}

// decodeCommonRequest fills in op and f, and returns the request's length. If the request
// does not have the common form, it returns zero and changes nothing.
func (s *Session) decodeCommonRequest(in []byte, op *store.Op, f *replyFormat) int {
	line := in[:min(len(in), maxCommonLine)]
	if len(line) < len("get k"+crlf) {
		return 0
	}
	start := len("get ")
	if line[3] != ' ' {
		start = len("gets ")
	}
	end := indexControlOrSpace(line, start)
	if line[start-1] != ' ' || end <= start || end-start > store.MaxKeyLen || end+len(crlf) > len(line) {
		return 0
	}
	key := line[start:end]

	switch string(line[:4]) {
	case "get ", "gets":
		if string(line[end:end+len(crlf)]) != crlf {
			return 0
		}
		op.Kind, op.Key, f.style, f.options = store.Get, key, styleGet, lastKey
		if line[3] == 's' {
			f.options = lastKey | withToken
		}
		return end + len(crlf)

	case "incr", "decr":
		delta, end := numberAt(line, end)
		end, options := lineEndAt(line, end)
		if end == 0 {
			return 0
		}
		op.Kind, op.Key, op.Delta, f.style, f.options = store.Incr, key, delta, styleCount, options
		if line[0] == 'd' {
			op.Kind = store.Decr
		}
		return end

	case "set ", "cas ":
		flags, end := numberAt(line, end)
		expiry, end := numberAt(line, end)
		length, end := numberAt(line, end)
		var mode store.Mode
		var token uint64
		if line[0] == 'c' {
			mode = store.IfToken
			token, end = tokenAt(line, end)
		}
		end, options := lineEndAt(line, end)
		if end == 0 || flags > math.MaxUint32 || length > uint64(min(s.MaxValue, maxValueLength)) {
			return 0
		}
		valueEnd := end + int(length)
		if valueEnd+len(crlf) > len(in) || string(in[valueEnd:valueEnd+len(crlf)]) != crlf {
			return 0
		}
		op.Kind, op.Mode, op.Key, op.Value = store.Set, mode, key, in[end:valueEnd]
		op.Flags, op.Token, f.style, f.options = uint32(flags), token, styleStore, options
		op.TTL = ttl(int64(expiry))
		return valueEnd + len(crlf)
	}
	return 0
}

// numberAt reads a space and a number at line[at], and returns where they end. On failure
// that is len(line), where every later read fails too, so only the last needs a check.
func numberAt(line []byte, at int) (n uint64, end int) {
	for end = at + 1; uint(end) < uint(len(line)); end++ {
		digit := line[end] - '0'
		if digit > 9 {
			if line[at] != ' ' || uint(end-at-2) >= maxSafeDigits {
				break
			}
			return n, end
		}
		n = n*10 + uint64(digit)
	}
	return 0, len(line)
}

// tokenAt is like numberAt, and faster for long numbers.
func tokenAt(line []byte, at int) (token uint64, end int) {
	if at >= len(line) || line[at] != ' ' {
		return 0, len(line)
	}
	end = indexControlOrSpace(line, at+1)
	token, ok := decimal.ParseLong(line[at+1 : end])
	if !ok {
		return 0, len(line)
	}
	return token, end
}

// lineEndAt reads CRLF at line[at], with or without noreply before it. It returns where
// the next line starts, or zero on failure.
func lineEndAt(line []byte, at int) (next int, options replyOptions) {
	switch rest := line[at:]; {
	case len(rest) >= len(crlf) && string(rest[:len(crlf)]) == crlf:
		return at + len(crlf), 0
	case len(rest) >= len(noreplyEnding) && string(rest[:len(noreplyEnding)]) == noreplyEnding:
		return at + len(noreplyEnding), quiet
	}
	return 0, 0
}
