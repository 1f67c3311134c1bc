package pagepool

import "golang.org/x/sys/unix"

const (
	discardAdvice = unix.MADV_DONTNEED
	canPrefault   = true
)

func adviseHuge(region []byte, huge bool) {
	advice := unix.MADV_NOHUGEPAGE
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(region, advice) // a kernel may lack huge pages
}

// prefault makes mem resident, and leaves its content as it is.
func prefault(mem []byte) {
	_ = unix.Madvise(mem, unix.MADV_POPULATE_WRITE) // before Linux 5.14, the writers take the faults
}
