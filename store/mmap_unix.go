//go:build linux || darwin

package store

import (
	"os"

	"golang.org/x/sys/unix"
)

func mapRegion(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
}

func unmapRegion(region []byte) {
	_ = unix.Munmap(region) // fails only for what was never mapped
}

// discard lets the system take mem's content. The addresses stay valid.
func discard(mem []byte) {
	// With larger system pages, the kernel would round up into our neighbours.
	if len(mem) >= os.Getpagesize() {
		_ = unix.Madvise(mem, discardAdvice) // only advice
	}
}
