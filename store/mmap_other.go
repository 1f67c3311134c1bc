//go:build !linux && !darwin

package store

// On other systems, regions come from the Go heap.

func mapRegion(size int) ([]byte, error) { return make([]byte, size), nil }
func unmapRegion([]byte)                 {}
func discard([]byte)                     {}
func adviseHuge([]byte, bool)            {}
