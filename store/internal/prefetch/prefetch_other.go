//go:build !amd64 && !arm64

package prefetch

// Lines does nothing on this processor.
func Lines(_, _ *byte) {}

// Span does nothing on this processor.
func Span([]byte) {}
