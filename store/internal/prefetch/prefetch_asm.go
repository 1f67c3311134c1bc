//go:build amd64 || arm64

package prefetch

// Lines starts to load two cache lines, and does not wait for them.
//
//go:noescape
func Lines(a, b *byte)

// Span starts to load every cache line of mem.
//
//go:noescape
func Span(mem []byte)
