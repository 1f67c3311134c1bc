//go:build amd64 || arm64

package store

// prefetch starts to load two cache lines, and does not wait for them.
//
//go:noescape
func prefetch(a, b *byte)

// prefetchSpan does so for every line of mem.
//
//go:noescape
func prefetchSpan(mem []byte)
