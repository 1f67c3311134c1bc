// Package job runs a command that must not outlive its right to run, as under a lock.
//
// The command gets a process group of its own, so that stopping it stops what it
// has started too. The group's leader is a small watchdog, which kills the group
// if this process dies without warning.
package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// signalBase plus a signal's number is the exit code, as in a shell, of a command that the signal ended.
const signalBase = 128

// watchdog says when it is deaf to the group's signals, and then waits for a
// line. The end of its input without one means that this process has died.
const watchdog = `trap '' HUP INT QUIT TERM USR1 USR2 TTIN TTOU; echo; read -r line || kill -s KILL 0`

var passedOn = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// Run runs cmd on this process's standard files, passes signals on to it, and
// returns its exit code. If ctx ends first, the command's group gets SIGTERM,
// and SIGKILL once the command has ended or grace has passed; then the error is
// the context's cause.
//
// From then on this process ignores SIGTSTP, as does the command: suspending
// only one of them would leave the command unwatched, or the terminal stuck.
func Run(ctx context.Context, cmd *exec.Cmd, grace time.Duration) (int, error) {
	signal.Ignore(syscall.SIGTSTP)
	signals := make(chan os.Signal, len(passedOn))
	for _, sig := range passedOn {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)

	group, dismiss, err := startWatchdog()
	if err != nil {
		return 0, fmt.Errorf("start the watchdog: %w", err)
	}
	defer dismiss()

	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group, Foreground: canLendTerminal(), Ctty: unix.Stdin}
	if cmd.SysProcAttr.Foreground {
		defer takeTerminalBack()
	}
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = cmd.Wait()
	}()

	// The watchdog is not reaped until dismissed, so the group's id stays ours.
	send := func(sig syscall.Signal) { _ = syscall.Kill(-group, sig) }
	for {
		select {
		case sig := <-signals:
			send(sig.(syscall.Signal))
		case <-ended:
			return exitCode(err)
		case <-ctx.Done():
			send(syscall.SIGTERM)
			timer := time.AfterFunc(grace, func() { send(syscall.SIGKILL) })
			<-ended
			timer.Stop()
			send(syscall.SIGKILL)
			return 0, context.Cause(ctx)
		}
	}
}

func startWatchdog() (group int, dismiss func(), err error) {
	dog := exec.Command("/bin/sh", "-c", watchdog)
	dog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	leash, inErr := dog.StdinPipe()
	bark, outErr := dog.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return 0, nil, err
	}
	if err := dog.Start(); err != nil {
		return 0, nil, err
	}
	dismiss = func() {
		_, _ = io.WriteString(leash, "\n") // both fail if it was killed with its group
		_ = dog.Wait()
	}
	if _, err := bark.Read(make([]byte, 1)); err != nil {
		dismiss()
		return 0, nil, err
	}
	return dog.Process.Pid, dismiss, nil
}

func exitCode(err error) (int, error) {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return 0, err
	}
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		return signalBase + int(status.Signal()), nil
	}
	return exit.ExitCode(), nil
}

// canLendTerminal reports whether this process is in the foreground of a
// terminal that no later part of a pipeline, such as a pager, may need.
func canLendTerminal() bool {
	foreground, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	if err != nil || foreground != syscall.Getpgrp() {
		return false
	}
	out, err := os.Stdout.Stat()
	return err == nil && out.Mode().Type() != os.ModeNamedPipe
}

func takeTerminalBack() {
	signal.Ignore(syscall.SIGTTOU) // which would stop a background process for trying
	_ = unix.IoctlSetPointerInt(unix.Stdin, unix.TIOCSPGRP, syscall.Getpgrp())
}
