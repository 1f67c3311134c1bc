//go:build !linux

package testbed

import (
	"os/exec"
	"testing"
)

func dieWithParent(*exec.Cmd) {}

func memory(t testing.TB, _ int, _ string) int64 {
	t.Skip("a process's memory is read from Linux's /proc")
	return 0
}
