package protocol

import (
	"bytes"
	"net/url"
	"strings"
)

const (
	// memcached has 64 slab classes. Here every item is in class 1.
	slabClasses = 64
	onlyClass   = 1

	minMemLimitMiB = 8
	maxMemLimitMiB = 1_000_000_000
)

// decodeCommand decodes a text request that is not an operation on a key.
func decodeCommand(verb, args []byte, p *Pipeline) {
	r := &p.Then
	*r = Request{format: replyFormat{options: noreply(args)}}
	words := bytes.FieldsFunc(args, func(r rune) bool { return r == ' ' })
	if r.format.options == quiet {
		words = words[:len(words)-1]
	}
	switch string(verb) {
	case "mn":
		r.format.options = 0
		r.setReply(metaNoop)
	case "version":
		r.format.options = 0
		r.setReply(wordVersion + " " + Version)
	case "quit":
		r.Command = Quit
	case "flush_all":
		r.decodeFlush(words)
	case "stats":
		r.format.options = 0
		r.decodeStats(bytes.Fields(args))
	case "verbosity":
		r.decodeNumber(Verbosity, words, lineBadFormat)
	case "cache_memlimit":
		r.decodeMemLimit(MemLimit, words)
	case "pin_memlimit":
		r.decodeMemLimit(PinMemLimit, words)
	case "refresh_certs":
		r.Command = RefreshCerts
	case "shutdown":
		r.Command = Shutdown
		if len(words) > 1 || len(words) == 1 && string(words[0]) != "graceful" {
			r.setReply(wordClientError + " invalid shutdown mode")
		}
	case "lru_crawler", "lru", "slabs":
		r.decodeTuning(string(verb), words)
	case "config":
		r.Command = ListNodes
		if len(words) != 2 || string(words[0]) != "get" || string(words[1]) != "cluster" {
			r.setReply(wordError)
		}
	case "watch":
		r.setReply(wordClientError + " watch commands not allowed")
	case "":
		r.setReply(lineBadFormat)
	default:
		r.setReply(wordError)
		// A web page can make a browser send a request, body and all, to a local port.
		if bytes.HasPrefix(lastWord(args), []byte("HTTP/")) {
			*r = Request{Command: Quit}
		}
	}
}

func (r *Request) decodeFlush(words [][]byte) {
	r.Command = Flush
	if len(words) == 0 {
		return
	}
	delay, ok := signed(words[0])
	r.Duration = max(ttl(delay), 0)
	if !ok {
		r.setReply(lineBadExpiry)
	}
}

// decodeNumber decodes a command that takes one number, and reports whether it had it.
func (r *Request) decodeNumber(command Command, words [][]byte, errorLine string) bool {
	if len(words) > 0 {
		if n, ok := unsigned32(words[0]); ok {
			r.Command, r.Number = command, uint64(n)
			return true
		}
	}
	r.setReply(errorLine)
	return false
}

func (r *Request) decodeMemLimit(command Command, words [][]byte) {
	switch {
	case !r.decodeNumber(command, words, wordError):
	case command == MemLimit && r.Number < minMemLimitMiB:
		r.setReply("MEMLIMIT_TOO_SMALL cannot set maxbytes to less than 8m")
	case r.Number > maxMemLimitMiB:
		r.setReply(prefixMemLimitFailed + "input value is megabytes not bytes")
	default:
		r.Number <<= 20
	}
}

func (r *Request) decodeStats(words [][]byte) {
	r.Command = Stats
	if len(words) > 0 {
		r.Group = string(words[0])
	}
	switch r.Group {
	case "reset":
		r.Command = ResetStats
	case "detail":
		if !r.decodeDetail(words[1:]) {
			r.setReply(wordClientError + " usage: stats detail on|off|dump")
		}
	case "cachedump":
		r.decodeCachedump(words[1:])
	}
}

func (r *Request) decodeCachedump(words [][]byte) {
	if len(words) < 2 {
		r.setReply(wordClientError + " bad command line")
		return
	}
	class, ok := unsigned32(words[0])
	switch {
	case !r.decodeNumber(ListKeys, words[1:], lineBadFormat):
	case !ok:
		r.setReply(lineBadFormat)
	case class >= slabClasses:
		r.setReply(wordClientError + " Illegal slab id")
	case class != onlyClass:
		r.setReply(wordEnd)
	}
}

// decodeTuning decodes the commands that reach into memcached's LRU and slabs.
// Two of them list keys. Those that only tune are accepted, so that start-up
// scripts go on working, although there is nothing here for them to adjust.
func (r *Request) decodeTuning(verb string, words [][]byte) {
	if len(words) == 0 {
		r.setReply(wordError)
		return
	}
	switch verb + " " + string(words[0]) {
	case "lru_crawler metadump":
		r.decodeDump(listMetadump, words[1:])
	case "lru_crawler mgdump":
		r.decodeDump(listMgdump, words[1:])
	case "lru_crawler enable", "lru_crawler disable", "lru_crawler crawl", "lru_crawler sleep", "lru_crawler tocrawl",
		"lru tune", "lru mode", "lru temp_ttl", "slabs automove":
		r.setReply(wordOK)
	case "slabs reassign":
		r.setReply(wordClientError + " slab reassignment disabled")
	default:
		r.setReply(wordError)
	}
}

// decodeDump decodes which keys to list: "all", "hash", class numbers between
// commas, or "prefix" and a percent-encoded prefix.
func (r *Request) decodeDump(l listing, words [][]byte) {
	r.Command, r.listing, r.format.options = ListKeys, l, 0
	if len(words) == 2 && string(words[0]) == "prefix" {
		r.decodePrefix(words[1])
		return
	}
	if len(words) != 1 {
		r.setReply(wordError)
		return
	}
	classes := string(words[0])
	if classes == "all" || classes == "hash" {
		return
	}
	wanted := false
	for word := range strings.SplitSeq(classes, ",") {
		class, ok := unsigned32([]byte(word))
		if !ok || class == 0 || class >= slabClasses {
			r.setReply("BADCLASS invalid class id")
			return
		}
		wanted = wanted || class == onlyClass
	}
	if !wanted {
		r.setReply(wordOK + crlf + l.end())
	}
}

// decodePrefix reads the encoding in which a metadump gives keys, so "+" is not a space.
func (r *Request) decodePrefix(encoded []byte) {
	prefix, err := url.PathUnescape(string(encoded))
	if err != nil {
		r.setReply(wordClientError + " bad percent-encoding in prefix")
		return
	}
	r.Prefix = prefix
}

// decodeBeforeLogin decodes a text request from a client that has not logged in.
// The login is a set of any key whose value is "user password".
func (s *Session) decodeBeforeLogin(verb, args, in []byte, next int, p *Pipeline) int {
	const lineUnauthenticated = wordClientError + " unauthenticated"
	words, lengthWord := bytes.Fields(args), -1
	switch string(verb) {
	case "set", "add", "replace", "append", "prepend", "cas":
		lengthWord = 3
	case "ms":
		lengthWord = 1
	}
	length, hasValue := 0, false
	if lengthWord >= 0 && lengthWord < len(words) {
		length, _, hasValue = lengthAt(words[lengthWord], 0)
	}
	switch {
	case !hasValue:
		p.refuse(lineUnauthenticated, 0)
		return next
	case string(verb) != "set":
		p.refuse(lineUnauthenticated, 0)
	case length > maxLoginLen:
		p.refuse(wordClientError+" auth token too long", 0)
	default:
		return s.decodeLogin(length, in, next, p)
	}
	s.skip = length + len(crlf)
	return next
}

func (s *Session) decodeLogin(length int, in []byte, start int, p *Pipeline) int {
	end := start + length + len(crlf)
	if len(in) < end {
		s.need = end
		return 0
	}
	user, password, ok := bytes.Cut(in[start:start+length], []byte(" "))
	switch {
	case string(in[start+length:end]) != crlf:
		p.refuse(wordClientError+" bad command line termination", 0)
	case !ok:
		p.refuse(wordClientError+" bad authentication token format", 0)
	default:
		p.Then = Request{Command: Login, User: user, Password: password}
	}
	return end
}
