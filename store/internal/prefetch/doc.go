// Package prefetch asks the processor to load memory into its cache before the
// program needs it. Go has no way to say that, so the functions are in assembly.
package prefetch
