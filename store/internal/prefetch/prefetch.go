// Package prefetch asks the processor to load memory into its cache before the
// program needs it. Go has no way to say that, so Lines and Span are in assembly.
package prefetch

// Read is like Span, but waits for the memory. The result means nothing. It only
// keeps the compiler from leaving the loads out.
//
//go:noinline
func Read(mem []byte) (sum byte) {
	const cacheLine = 64
	for i := 0; i < len(mem); i += cacheLine {
		sum += mem[i]
	}
	return sum
}
