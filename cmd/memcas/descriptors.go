package main

import (
	"fmt"
	"math"
	"syscall"
)

// Descriptors that are kept for all else than clients: listeners, files,
// metrics, and the connections that each loop accepts only to turn them away.
const (
	spareDescriptors        = 64
	spareDescriptorsPerLoop = 8
	sparePeerDescriptors    = 256 // a full peer port, and the calls that go out
)

// fitDescriptors lowers -c so that the event loops never run out of
// descriptors, and returns the limit on those. Go has already raised the soft
// limit to the hard one.
func (s *service) fitDescriptors() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, fmt.Errorf("read the limit on open files: %w", err)
	}
	descriptors := int(min(limit.Cur, math.MaxInt32))
	room := descriptors - spareDescriptors - spareDescriptorsPerLoop*s.server.Loops
	if s.pinned.node.Addr != "" {
		room -= sparePeerDescriptors
	}
	if room < 1 {
		// Without loops, running out only makes a new client wait.
		s.server.Loops, room = 0, descriptors/2
	}
	s.server.MaxConns = min(s.server.MaxConns, room)
	return descriptors, nil
}
