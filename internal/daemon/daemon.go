// Package daemon does what a Unix service does to its own process: it goes into
// the background, gives up root, writes a pid file and says when it is ready.
package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Go program cannot fork, so Detach starts the program again. The child knows
// itself by this variable, and reports that it is ready on this descriptor.
const (
	childVariable = "MEMCAS_DETACHED"
	readyFD       = 3
)

// Detached reports whether [Detach] started this process.
func Detached() bool { return os.Getenv(childVariable) != "" }

// Detach runs this program again in a session of its own, and waits until that
// process calls [Ready]. If it ends first, the error is an [*exec.ExitError], and
// it has had this process's standard error on which to say why.
func Detach() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ready, childEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()
	child := &exec.Cmd{
		Path:        self,
		Args:        os.Args,
		Env:         append(os.Environ(), childVariable+"=1"),
		Stderr:      os.Stderr,
		ExtraFiles:  []*os.File{childEnd},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = child.Start()
	childEnd.Close()
	if err != nil {
		return err
	}
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		return child.Wait()
	}
	return nil
}

// Ready tells whoever waits for this process, [Detach] or systemd, that it is
// serving. A detached process lets go of its standard error, unless keepStderr.
func Ready(keepStderr bool) error {
	err := notifySystemd()
	if !Detached() {
		return err
	}
	if !keepStderr {
		// Detach left standard output on the null device.
		err = errors.Join(err, unix.Dup2(unix.Stdout, unix.Stderr))
	}
	parent := os.NewFile(readyFD, "parent")
	_, writeErr := parent.Write([]byte{1})
	return errors.Join(err, writeErr, parent.Close())
}

func notifySystemd() error {
	path := os.Getenv("NOTIFY_SOCKET")
	if path == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", path)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Write([]byte("READY=1"))
	return err
}

// WritePID writes this process's id to the file at path. It does not follow a
// link, with which another user could have root overwrite any file.
func WritePID(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, os.Getpid())
	return errors.Join(err, f.Close())
}

// RemovePID removes the file at path, unless a successor has written its own id there.
func RemovePID(path string) {
	if text, err := os.ReadFile(path); err == nil && string(text) == fmt.Sprintln(os.Getpid()) {
		os.Remove(path)
	}
}
