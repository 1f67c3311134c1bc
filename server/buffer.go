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
