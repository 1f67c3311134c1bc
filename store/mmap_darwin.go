package store

import "golang.org/x/sys/unix"

const discardAdvice = unix.MADV_FREE

func adviseHuge([]byte, bool) {}
