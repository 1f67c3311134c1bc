package txn

import (
	"encoding/base64"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// AppendJSON appends the transaction as JSON. It checks nothing: the server does.
func (t *Txn) AppendJSON(dst []byte) []byte {
	dst = append(dst, `{"steps":[`...)
	for i := range t.Steps {
		dst = t.Steps[i].appendJSON(appendComma(dst))
	}
	dst = append(dst, ']')
	if t.Wait != 0 {
		dst = appendSeconds(dst, "wait", t.Wait)
	}
	if t.Cluster != "" {
		dst = appendString(dst, "cluster", t.Cluster)
	}
	return append(dst, '}')
}

func (s *Step) appendJSON(dst []byte) []byte {
	dst = appendString(append(dst, '{'), "op", s.Op.String())
	for rest := s.given(); rest != 0; rest &= rest - 1 {
		switch f := rest.first(); {
		case f.bytes != nil:
			b := *f.bytes(s)
			dst = appendBytes(dst, f.name, b, max(len(b)/3, 1<<10)) // base64 adds a third
		case f.integer != nil:
			dst = appendInteger(dst, f.name, *f.integer(s))
		case f.duration != nil:
			dst = appendSeconds(dst, f.name, *f.duration(s))
		case f.float != nil:
			dst = jsontext.AppendFloat(appendName(dst, f.name), *f.float(s), 64)
		default:
			dst = appendBool(dst, f.name, *f.boolean(s))
		}
	}
	return append(dst, '}')
}

// appendComma appends a comma, unless an object or a list has just begun.
func appendComma(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}

func appendName(dst []byte, name string) []byte {
	dst = append(appendComma(dst), '"')
	return append(append(dst, name...), '"', ':')
}

func appendBool(dst []byte, name string, b bool) []byte {
	return strconv.AppendBool(appendName(dst, name), b)
}

func appendInteger(dst []byte, name string, n uint64) []byte {
	return strconv.AppendUint(appendName(dst, name), n, 10)
}

func appendSeconds(dst []byte, name string, d time.Duration) []byte {
	return jsontext.AppendFloat(appendName(dst, name), float64(d)/1e9, 64)
}

func appendString[Text string | []byte](dst []byte, name string, text Text) []byte {
	dst, _ = jsontext.AppendQuote(appendName(dst, name), text) // it replaces bytes that are not UTF-8
	return dst
}

// appendBytes writes b as a string if it is UTF-8, and if JSON's escapes add at most
// escapeRoom bytes to it. Otherwise it uses base64.
func appendBytes(dst []byte, name string, b []byte, escapeRoom int) []byte {
	escapes := escapeBytes(b)
	if escapes <= escapeRoom && utf8.Valid(b) {
		return appendString(slices.Grow(dst, len(b)+escapes), name, b)
	}
	dst = append(appendName(dst, name+base64Suffix), '"')
	return append(base64.StdEncoding.AppendEncode(dst, b), '"')
}

// escapeBytes returns how many bytes JSON's escapes add to a text.
func escapeBytes(text []byte) (n int) {
	for _, c := range text {
		n += int(escapeSizes[c])
	}
	return n
}

var escapeSizes = func() (sizes [256]uint8) {
	for c := range utf8.RuneSelf {
		quoted, _ := jsontext.AppendQuote(nil, []byte{byte(c)})
		sizes[c] = uint8(len(quoted) - len(`"c"`))
	}
	return sizes
}()
