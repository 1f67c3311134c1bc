package server_test

import (
	"os"
	"os/exec"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
)

func TestServesWhenTheKernelRefusesTCPOptions(t *testing.T) {
	// The refusal cannot be undone, so the test runs in a process of its own.
	const inChild = "MEMCAS_TEST_REFUSE_TCP_OPTIONS"
	if os.Getenv(inChild) == "" {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		testbed.Run(t, child)
		return
	}
	refuseTCPOptions(t)
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		if got := f.dial().Ask("mn"); got != "MN" {
			t.Errorf("got %q", got)
		}
	})
}

// refuseTCPOptions makes every setsockopt of this process at the TCP level
// fail, as TCP_NODELAY does for a Multipath TCP socket on Linux 5.15.
func refuseTCPOptions(t *testing.T) {
	t.Helper()
	const (
		load        = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		jumpIfEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		// Offsets in the kernel's struct seccomp_data.
		callNumber, secondArgument = 0, 24
	)
	filter := []unix.SockFilter{
		{Code: load, K: callNumber},
		{Code: jumpIfEqual, K: unix.SYS_SETSOCKOPT, Jf: 3},
		{Code: load, K: secondArgument},
		{Code: jumpIfEqual, K: unix.IPPROTO_TCP, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EOPNOTSUPP)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread() // both calls must come from one thread
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		t.Fatal(err)
	}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		t.Fatal(errno)
	}
}
