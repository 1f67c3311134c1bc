package server

import (
	"math/bits"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// minBuffer is the smallest buffer, and all that a client gets before it logs in.
	minBuffer = 4 << 10
	// allowance is the size of a busy connection's input buffer, and what it may
	// hold of replies without telling the budget.
	allowance = 16 << 10
	// largeTransfer is the size above which a request or a value must be admitted
	// by the budget, and so may have to queue.
	largeTransfer = 64 << 10
	// freeInput is the input that the budget does not count: what one read of an
	// event loop can bring, on top of the allowance.
	freeInput = largeTransfer + allowance
	// longLine is the size that is counted for a line that has outgrown the allowance
	// and has not ended yet.
	longLine = 1 << 20
	// maxPooled is the largest buffer that is kept for reuse.
	maxPooled = 2 << 20
)

// A buffer is a slice in a box, which a sync.Pool takes without allocating.
type buffer struct{ bytes []byte }

// A bufferPool lends buffers in four sizes to each doubling, so that one is at
// most a quarter larger than asked for.
type bufferPool [4 * (maxPooledBits - minBufferBits + 1)]sync.Pool

const minBufferBits, maxPooledBits = 12, 21

// sizeClass returns the pool that serves n bytes, and the size of its buffers.
func sizeClass(n int) (class, size int) {
	n = max(n, minBuffer) - 1
	shift := bits.Len(uint(n)) - 3
	quarters := n>>shift + 1 // 5 to 8
	return 4*(shift+3-minBufferBits) + quarters - 5, quarters << shift
}

// get returns an empty buffer with room for at least n bytes.
func (p *bufferPool) get(n int) *buffer {
	if n > maxPooled {
		return &buffer{make([]byte, 0, n)}
	}
	class, size := sizeClass(n)
	if b, ok := p[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{make([]byte, 0, size)}
}

func (p *bufferPool) put(b *buffer) {
	if size := cap(b.bytes); size <= maxPooled {
		class, _ := sizeClass(size)
		b.bytes = b.bytes[:0]
		p[class].Put(b)
	} else {
		// Many connections can drop such buffers faster than the collector frees them,
		// so their pages go back to the system now. If that fails, they go back later.
		_ = unix.Madvise(b.bytes[:size&^(os.Getpagesize()-1)], unix.MADV_DONTNEED)
	}
}

// gather returns a buffer that holds the slices one after another.
func (p *bufferPool) gather(slices [][]byte) *buffer {
	b := p.get(totalLen(slices))
	for _, s := range slices {
		b.bytes = append(b.bytes, s...)
	}
	return b
}

func totalLen(slices [][]byte) (n int) {
	for _, s := range slices {
		n += len(s)
	}
	return n
}

// An input holds the bytes that have been read and not yet used.
type input struct {
	buf   *buffer // nil if there is none
	start int     // of the unused bytes
	inUse bool    // a pending batch points into buf, so it must be neither overwritten nor reused
}

func (in *input) bytes() []byte {
	if in.buf == nil {
		return nil
	}
	return in.buf.bytes[in.start:]
}

func (in *input) size() int {
	if in.buf == nil {
		return 0
	}
	return cap(in.buf.bytes)
}

func (in *input) use(n int) {
	in.start += n
	if in.buf != nil && in.start == len(in.buf.bytes) {
		in.buf.bytes, in.start = in.buf.bytes[:0], 0
	}
}

// room returns space for at least n more bytes; call grew after filling some.
// The whole request is need bytes long, if that is known. A client can name any
// length, so the buffer grows toward it only in proportion to what has come.
func (in *input) room(pool *bufferPool, n, need int) []byte {
	have := len(in.bytes())
	switch size := in.size(); {
	case size-in.start-have >= n:
	case size-have >= n && in.start >= have && !in.inUse: // so that moving costs no more than using did
		in.buf.bytes, in.start = append(in.buf.bytes[:0], in.bytes()...), 0
	case need > have:
		in.resize(pool, max(have+n, min(need, 16*have)))
	default:
		in.resize(pool, max(have+n, 2*have))
	}
	return in.buf.bytes[len(in.buf.bytes):cap(in.buf.bytes)]
}

func (in *input) grew(n int) { in.buf.bytes = in.buf.bytes[:len(in.buf.bytes)+n] }

// truncate keeps the first n unused bytes.
func (in *input) truncate(n int) {
	if in.buf != nil {
		in.buf.bytes = in.buf.bytes[:in.start+n]
	}
}

// add copies data to the end.
func (in *input) add(pool *bufferPool, data []byte, need int) {
	in.grew(copy(in.room(pool, len(data), need), data))
}

// resize moves the bytes to a buffer with room for size in all.
func (in *input) resize(pool *bufferPool, size int) {
	buf := pool.get(size)
	buf.bytes = append(buf.bytes, in.bytes()...)
	in.free(pool)
	in.buf = buf // a pending batch does not point into this one
}

// trim gives up a large buffer once the request that needed it has been used.
func (in *input) trim(pool *bufferPool, need int) {
	if in.size() > allowance && max(len(in.bytes()), need) < allowance {
		in.resize(pool, allowance)
	}
}

func (in *input) free(pool *bufferPool) {
	if in.buf != nil && !in.inUse {
		pool.put(in.buf)
	}
	*in = input{}
}
