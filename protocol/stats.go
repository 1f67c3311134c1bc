package protocol

import (
	"bytes"
	"fmt"
	"net/url"
	"strings"

	"github.com/memcas/memcas/store"
)

// decodeDetail decodes the words after "stats detail", and reports whether they are valid.
func (r *Request) decodeDetail(words [][]byte) bool {
	r.Command, r.Group = Stats, "detail"
	switch string(bytes.Join(words, []byte(" "))) {
	case "on":
		r.Command, r.Number = SetDetail, 1
	case "off":
		r.Command = SetDetail
	case "dump":
	default:
		return false
	}
	return true
}

// decodeBinaryStats decodes the key of a binary request for statistics.
func (r *Request) decodeBinaryStats(key []byte) {
	r.Command, r.Group = Stats, string(key)
	words := bytes.Fields(key)
	if len(words) > 0 && string(words[0]) == "detail" && !r.decodeDetail(words[1:]) {
		r.setBinaryReply(statusNotFound, statusNotFound.message())
	}
}

// Detail gives the lines of "stats detail dump". In the binary protocol they are
// one statistic, as in memcached.
func (o *Output) Detail(r *Request, lines []string) {
	if r.format.style == styleBinary {
		o.packet(&r.format, statusOK, "detailed", strings.Join(append(lines, wordEnd), crlf)+crlf)
		return
	}
	for _, line := range lines {
		o.line(line)
	}
}

// StatsNotAllowed tells the client that the group of statistics in r is turned off.
func (o *Output) StatsNotAllowed(r *Request) {
	text := "stats " + r.Group + " not allowed"
	if r.format.style != styleBinary {
		text = wordClientError + " " + text
	}
	o.reply(r, statusDenied, text)
}

// EscapeStat makes one word of printable ASCII from a key, by percent-encoding.
// It keeps ":" and "/". [url.PathUnescape] gives the key back.
func EscapeStat(key string) string { return (&url.URL{Path: key}).EscapedPath() }

// appendTxnFields appends what a metadump line tells besides memcached's fields.
// An ordinary key that nobody waits for has none of it.
func appendTxnFields(line []byte, item *store.Item) []byte {
	if item.Type != store.PlainItem {
		line = fmt.Appendf(line, "type=%s number=%d ", item.Type, item.Number)
	}
	if item.Holder != "" {
		line = fmt.Appendf(line, "holder=%s ", EscapeStat(item.Holder))
	}
	if item.Age > 0 {
		line = fmt.Appendf(line, "oldest=%.3f ", item.Age.Seconds())
	}
	if item.Waiters > 0 {
		line = fmt.Appendf(line, "waiters=%d ", item.Waiters)
	}
	return line
}
