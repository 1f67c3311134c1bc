package pagepool

import "golang.org/x/sys/unix"

const (
	discardAdvice = unix.MADV_FREE
	canPrefault   = false
)

func adviseHuge([]byte, bool) {}
func prefault([]byte)         {}
