package server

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
