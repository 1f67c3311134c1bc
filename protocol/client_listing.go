package protocol

import (
	"bytes"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// AppendStats appends a text request for statistics: the general ones if group
// is empty, or a group such as "settings". Read the reply with [ParseStat].
func AppendStats(dst []byte, group string) []byte {
	dst = append(dst, "stats"...)
	if group != "" {
		dst = append(append(dst, ' '), group...)
	}
	return append(dst, crlf...)
}

// ParseStat reads one line of statistics, in the manner of [Codec]. The name is
// nil at the end of the list, and for the replies to "stats reset" and "stats detail on".
// A line of "stats detail dump" has a name such as "PREFIX user", and its counts as the value.
func ParseStat(buf []byte) (name, value []byte, n int, err error) {
	line, n, err := cutReplyLine(buf)
	if n == 0 || string(line) == wordEnd || string(line) == wordOK || string(line) == wordReset {
		return nil, nil, n, err
	}
	word, rest := cutReplyField(line)
	counts := bytes.LastIndex(line, []byte(" get "))
	if string(word) == "PREFIX" && counts >= 0 {
		return line[:counts], line[counts+1:], n, nil
	}
	name, value = cutReplyField(rest)
	if string(word) != wordStat || len(name) == 0 {
		return nil, nil, n, unexpectedLine(line)
	}
	return name, value, n, nil
}

// A DumpEntry describes one item in a listing of keys.
type DumpEntry struct {
	Key      string
	Expires  time.Time // zero if the item does not expire
	LastUsed time.Time
	Token    uint64
	Size     int // of the whole item, not only of its value
	Flags    uint32
	Fetched  bool

	// Only memcas gives these.
	Type    string        // "hold", "semaphore", "queue" or "limit"; empty for an ordinary key
	Number  uint64        // the value of a key that has a Type
	Holder  string        // of a hold, if its step has named one
	Oldest  time.Duration // the age of a queue's oldest message
	Waiters int           // how many wait for the key
}

// AppendDump appends a text request to list all keys. Read the reply with [ParseDump].
func AppendDump(dst []byte) []byte {
	return append(dst, "lru_crawler metadump all"+crlf...)
}

// AppendDumpPrefix is like [AppendDump], for the keys that start with prefix. Only
// memcas understands it.
func AppendDumpPrefix(dst []byte, prefix string) []byte {
	return append(dst, "lru_crawler metadump prefix "+url.PathEscape(prefix)+crlf...)
}

// ParseDump reads one line of a key listing, in the manner of [Codec] except
// that it allocates. The key is empty at the end of the list.
func ParseDump(buf []byte) (e DumpEntry, n int, err error) {
	// Newer servers say OK before the listing, and memcas also during a long search.
	// That is read with the line after it.
	rest := buf
	for found := true; found; {
		rest, found = bytes.CutPrefix(rest, []byte(wordOK+crlf))
	}
	line, n, err := cutReplyLine(rest)
	if n > 0 {
		n += len(buf) - len(rest)
	}
	switch {
	case n == 0 || string(line) == wordEnd:
		return e, n, err
	case !hasReplyPrefix(line, "key="):
		return e, n, ReplyError(line) // memcached also says BUSY and the like here
	}
	for field := range strings.SplitSeq(string(line), " ") {
		name, value, _ := strings.Cut(field, "=")
		if e.set(name, value) != nil || e.Key == "" {
			return DumpEntry{}, 0, badReply(line)
		}
	}
	return e, n, nil
}

func (e *DumpEntry) set(name, value string) (err error) {
	switch name {
	case "key":
		e.Key, err = url.PathUnescape(value)
	case "exp":
		e.Expires, err = parseDumpTime(value)
	case "la":
		e.LastUsed, err = parseDumpTime(value)
	case "cas":
		e.Token, err = strconv.ParseUint(value, 10, 64)
	case "size":
		e.Size, err = strconv.Atoi(value)
	case "flags":
		var flags uint64
		flags, err = strconv.ParseUint(value, 10, 32)
		e.Flags = uint32(flags)
	case "type":
		e.Type = value
	case "number":
		e.Number, err = strconv.ParseUint(value, 10, 64)
	case "holder":
		e.Holder, err = url.PathUnescape(value)
	case "oldest":
		e.Oldest, err = time.ParseDuration(value + "s")
	case "waiters":
		e.Waiters, err = strconv.Atoi(value)
	case "fetch":
		e.Fetched = value == "yes"
	}
	return err
}

func parseDumpTime(value string) (time.Time, error) {
	seconds, err := strconv.ParseInt(value, 10, 64)
	if err != nil || seconds < 0 {
		return time.Time{}, err
	}
	return time.Unix(seconds, 0), nil
}
