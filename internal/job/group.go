package job

import (
	"errors"
	"io"
	"os/exec"
	"syscall"
)

// watchdog says when it is deaf to the group's signals, and then waits for a
// line. The end of its input without one means that this process has died.
const watchdog = `trap '' HUP INT QUIT TERM USR1 USR2 TTIN TTOU; echo; read -r line || kill -s KILL 0`

// A group is a process group that the watchdog leads. That is not reaped until
// dismissed, so the id stays ours.
type group struct {
	id    int
	dog   *exec.Cmd
	leash io.Writer
}

func newGroup() (*group, error) {
	dog := exec.Command("/bin/sh", "-c", watchdog)
	dog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	leash, inErr := dog.StdinPipe()
	bark, outErr := dog.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := dog.Start(); err != nil {
		return nil, err
	}
	g := &group{dog.Process.Pid, dog, leash}
	if _, err := bark.Read(make([]byte, 1)); err != nil {
		g.dismiss()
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

func (g *group) dismiss() {
	_, _ = io.WriteString(g.leash, "\n") // both fail if it was killed with its group
	_ = g.dog.Wait()
}
