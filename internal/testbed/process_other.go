//go:build !linux

package testbed

import "os/exec"

func dieWithParent(*exec.Cmd) {}

func (p *Process) memory(string) int64 {
	p.t.Skip("a process's memory is read from Linux's /proc")
	return 0
}
