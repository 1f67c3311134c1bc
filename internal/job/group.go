package job

import (
	"errors"
	"io"
	"os/exec"
	"syscall"
)

// watchdogScript prints a line once it ignores the signals of its group, and then waits for a
// line. The end of its input without one means that this process has died.
const watchdogScript = `trap '' HUP INT QUIT TERM USR1 USR2 TTIN TTOU; echo; read -r line || kill -s KILL 0`

// A group is a process group that the watchdog leads. The watchdog is not reaped until
// stopWatchdog, so no other group can get the id.
type group struct {
	id       int
	watchdog *exec.Cmd
	stdin    io.Writer
}

func newGroup() (*group, error) {
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, inErr := watchdog.StdinPipe()
	stdout, outErr := watchdog.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, err
	}
	g := &group{watchdog.Process.Pid, watchdog, stdin}
	if _, err := stdout.Read(make([]byte, 1)); err != nil {
		g.stopWatchdog()
		return nil, err
	}
	return g, nil
}

// signal also wakes the group, since a stopped process would not act on sig.
func (g *group) signal(sig syscall.Signal) {
	_ = syscall.Kill(-g.id, sig)
	if sig != syscall.SIGCONT {
		_ = syscall.Kill(-g.id, syscall.SIGCONT)
	}
}

func (g *group) stopWatchdog() {
	_, _ = io.WriteString(g.stdin, "\n") // both fail if it was killed with its group
	_ = g.watchdog.Wait()
}
