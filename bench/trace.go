package bench

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/memcas/memcas/bench/internal/keys"
)

// A Trace is a list of requests for keys. It keeps eight bytes for each, and
// not the keys' names: a replay uses names under its own prefix.
type Trace struct {
	requests []request
	keys     int
}

// A request is one read of a look-aside cache.
type request struct {
	id   keys.ID
	size int32 // of the value to store after a miss, or noSize
}

const noSize = -1

// ReadTrace reads one request a line: a key and, if known, the size of its value
// in bytes. Spaces, tabs, commas or semicolons separate them. Blank lines are skipped.
func ReadTrace(r io.Reader) (*Trace, error) {
	t := new(Trace)
	ids := make(map[string]keys.ID)
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder())))
	number := 1
	for ; lines.Scan(); number++ {
		key, size, err := parseTraceLine(lines.Text())
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		if key == "" {
			continue
		}
		i, known := ids[key]
		if !known {
			i = keys.ID(len(ids))
			ids[key] = i
		}
		t.requests = append(t.requests, request{i, size})
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w", number, err)
	}
	t.keys = len(ids)
	if t.keys == 0 {
		return nil, errors.New("the trace has no requests")
	}
	return t, nil
}

func parseTraceLine(line string) (key string, size int32, err error) {
	if strings.ContainsRune(line, 0) {
		return "", 0, fmt.Errorf("%.40q is not text; unpack or convert the trace first", line)
	}
	if strings.ContainsRune(strings.TrimSpace(line), '\r') {
		return "", 0, errors.New("the lines end in a lone CR; want LF or CRLF")
	}
	fields := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r,;\u00a0", r) })
	for i, field := range fields { // A spreadsheet may put them in quotes.
		if len(field) > 2 && field[0] == '"' && field[len(field)-1] == '"' {
			fields[i] = field[1 : len(field)-1]
		}
	}
	if len(fields) > 0 && strings.IndexAny(strings.TrimSpace(line), ",;") == 0 {
		return "", 0, fmt.Errorf("%.40q has no key", line)
	}
	switch len(fields) {
	case 0:
		return "", 0, nil
	case 1:
		return fields[0], noSize, nil
	case 2:
		n, err := strconv.ParseInt(fields[1], 10, 32)
		if err != nil || n < 0 || n > maxValue {
			return "", 0, fmt.Errorf("the size %.40q is not a number of bytes from 0 to %d", fields[1], maxValue)
		}
		return fields[0], int32(n), nil
	}
	return "", 0, fmt.Errorf("%.60q has %d fields; want a key and at most a size", line, len(fields))
}

// sized returns the nth request, with a size from sizes if the trace gave none.
func (t *Trace) sized(n int, sizes Range[int]) request {
	q := t.requests[n]
	if q.size == noSize {
		q.size = int32(sizes.at(keys.Hash(uint64(q.id))))
	}
	return q
}

// measure returns the range of the values' sizes, and the bytes of all keys' first values.
func (t *Trace) measure(sizes Range[int]) (span Range[int], footprint int64) {
	span = Range[int]{Min: maxValue}
	unseen := keys.ID(0) // ids are given out in order
	for n := range t.requests {
		q := t.sized(n, sizes)
		span = Range[int]{min(span.Min, int(q.size)), max(span.Max, int(q.size))}
		if q.id == unseen {
			unseen++
			footprint += int64(q.size)
		}
	}
	return span, footprint
}
