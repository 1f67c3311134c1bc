package store

import "unsafe"

// keyBytes views a key as bytes without copying it. The store never writes to
// an operation's key.
func keyBytes(key string) []byte {
	return unsafe.Slice(unsafe.StringData(key), len(key))
}

// bytes gives the place of a pageInfo, to be prefetched.
func (p *pageInfo) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p)) }
