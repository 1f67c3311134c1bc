package job

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A terminal is this process's controlling terminal, which only the process
// group in its foreground may read.
type terminal struct {
	fd   int // -1 if there is none, so that every call on it fails
	lent bool
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		fd = -1
	}
	return &terminal{fd: fd}
}

func inForeground(fd int) bool {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}

// isForTheCommand reports whether the terminal is the standard input, and no
// later part of a pipeline, such as a pager, may need it. If not, the command
// gets it only by trying to use it.
func (t *terminal) isForTheCommand() bool {
	out, err := os.Stdout.Stat()
	return t.fd >= 0 && inForeground(unix.Stdin) && err == nil && out.Mode().Type() != os.ModeNamedPipe
}

// lend reports whether the terminal was this process's to give to group.
func (t *terminal) lend(group int) bool {
	given := inForeground(t.fd) && unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) == nil
	t.lent = t.lent || given
	return given
}

func (t *terminal) takeBack() {
	if t.lent {
		t.lent = false
		_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, syscall.Getpgrp()) // fails if it has hung up
	}
}

func (t *terminal) close() {
	t.takeBack()
	_ = unix.Close(t.fd)
}
