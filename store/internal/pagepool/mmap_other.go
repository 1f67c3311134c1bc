//go:build !linux && !darwin

package pagepool

// On other systems, regions come from the Go heap.

const canPrefault = false

func mapMemory(size, _ int) ([]byte, error) { return make([]byte, size), nil }
func unmapMemory([]byte)                    {}
func discard([]byte)                        {}
func adviseHuge([]byte, bool)               {}
func prefault([]byte)                       {}
