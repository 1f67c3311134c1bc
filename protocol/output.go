package protocol

import "github.com/memcas/memcas/store"

// minBorrowed is the length from which a value is worth a slice of its own in
// a vectored write, rather than a copy.
const minBorrowed = 4 << 10

// An Output collects replies. It copies small values, and borrows large ones,
// which must stay as they are until it is reset. The zero value is ready to use.
type Output struct {
	buf      []byte
	borrowed []borrowed
	extra    int // the length of all borrowed values

	split splitValue // the value of the result that is being encoded, if it is in parts
}

// borrowed is a value that belongs before buf[at].
type borrowed struct {
	at    int
	value []byte
}

// Len returns the number of bytes to send.
func (o *Output) Len() int { return len(o.buf) + o.extra }

// Cap returns the number of bytes that the output itself keeps.
func (o *Output) Cap() int { return cap(o.buf) }

// Slices appends the bytes to send, in order, to dst.
func (o *Output) Slices(dst [][]byte) [][]byte {
	from := 0
	for _, b := range o.borrowed {
		if from < b.at {
			dst = append(dst, o.buf[from:b.at])
		}
		dst, from = append(dst, b.value), b.at
	}
	if from < len(o.buf) {
		dst = append(dst, o.buf[from:])
	}
	return dst
}

// Reset empties the output and keeps its memory.
func (o *Output) Reset() {
	clear(o.borrowed)
	o.buf, o.borrowed, o.extra = o.buf[:0], o.borrowed[:0], 0
}

// withValue returns b, which is the output so far, followed by the value of r.
func (o *Output) withValue(b []byte, r *store.Result) []byte {
	if len(r.Value) < minBorrowed && o.split.length == 0 {
		return append(b, r.Value...)
	}
	o.borrow(len(b), r)
	return b
}

func (o *Output) borrow(at int, r *store.Result) {
	if len(r.Value) > 0 {
		o.borrowed = append(o.borrowed, borrowed{at, r.Value})
	}
	for _, part := range o.split.parts {
		o.borrowed = append(o.borrowed, borrowed{at, part})
	}
	o.extra += o.valueLen(r)
}

func (o *Output) line(text string) { o.buf = append(append(o.buf, text...), crlf...) }
