//go:build linux || darwin

package pagepool

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapMemory maps size bytes if the system would grant headroom bytes more.
func mapMemory(size, headroom int) ([]byte, error) {
	start, err := unix.MmapPtr(-1, 0, nil, uintptr(size+headroom), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	mem := unsafe.Slice((*byte)(start), size+headroom)
	if headroom > 0 {
		unmapMemory(mem[size:])
	}
	return mem[:size:size], nil
}

func unmapMemory(mem []byte) {
	_ = unix.MunmapPtr(unsafe.Pointer(&mem[0]), uintptr(len(mem))) // fails only for what was never mapped
}

// discard lets the system take mem's content. The addresses stay valid.
func discard(mem []byte) {
	// With larger system pages, the kernel would round up into our neighbours.
	if len(mem) >= os.Getpagesize() {
		_ = unix.Madvise(mem, discardAdvice) // only advice
	}
}
