package store

import "golang.org/x/sys/unix"

const discardAdvice = unix.MADV_DONTNEED

func adviseHuge(region []byte, huge bool) {
	advice := unix.MADV_NOHUGEPAGE
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(region, advice) // a kernel may lack huge pages
}
