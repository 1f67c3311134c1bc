// Package job runs a command that must not outlive its right to run, as under a lock.
//
// The command gets a process group of its own, so that stopping it stops what it
// has started too. The group's leader is a small watchdog, which kills the group
// if this process dies without warning.
package job

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var passedOn = []os.Signal{
	syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGCONT,
}

// Options says when a job is over.
type Options struct {
	Grace time.Duration // from SIGTERM to SIGKILL

	// CommandOnly ends the job with the command. Otherwise it lasts, as flock's lock
	// does, while any process has a descriptor that the command inherits.
	CommandOnly bool

	// OnLinger is called if the job goes on for a second after the command.
	OnLinger func()
}

// An Outcome is how a command ended.
type Outcome struct {
	status      syscall.WaitStatus
	hadTerminal bool
	interrupted bool // this process got a SIGINT
}

// Code returns the exit code that a shell would give.
func (o Outcome) Code() int {
	const signalBase = 128
	if o.status.Signaled() {
		return signalBase + int(o.status.Signal())
	}
	return o.status.ExitStatus()
}

// RelayInterrupt ends this process by SIGINT if that ended the command. A script
// stops at Ctrl-C only if it gets the signal and its child dies of it, so one
// that went only to the command's group is sent to this process's group too.
func (o Outcome) RelayInterrupt() {
	if !o.status.Signaled() || o.status.Signal() != syscall.SIGINT {
		return
	}
	target := os.Getpid()
	if o.hadTerminal && !o.interrupted {
		target = -syscall.Getpgrp()
	}
	signal.Reset(syscall.SIGINT)
	if !signal.Ignored(syscall.SIGINT) && syscall.Kill(target, syscall.SIGINT) == nil {
		time.Sleep(time.Second) // another thread may be the one to take it
	}
}

// A job is a command that has been started.
type job struct {
	Options
	Outcome
	group    *group
	terminal *terminal
	signals  chan os.Signal
	changes  chan syscall.WaitStatus // the command's stops, then its end; nil after that
	gone     <-chan struct{}         // closed when nobody has the inherited descriptor
}

// Run runs cmd on this process's standard files and passes signals on to it. If
// ctx ends first, the command's group gets SIGTERM, and SIGKILL once the job has
// ended or the grace has passed; then the error is the context's cause.
//
// From then on this process ignores SIGTSTP, as does the command: suspending
// only one of them would leave the command unwatched, or the terminal stuck.
func Run(ctx context.Context, cmd *exec.Cmd, options Options) (_ Outcome, err error) {
	j := &job{Options: options, signals: make(chan os.Signal, len(passedOn))}
	signal.Ignore(syscall.SIGTSTP)
	for _, sig := range passedOn {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(j.signals, sig)
		}
	}
	defer signal.Stop(j.signals)

	j.group, err = newGroup()
	if err != nil {
		return Outcome{}, fmt.Errorf("start the watchdog: %w", err)
	}
	defer j.group.stopWatchdog()
	j.terminal = openTerminal()
	defer j.terminal.close()

	if ctx.Err() != nil {
		return Outcome{}, context.Cause(ctx)
	}
	if err := j.start(cmd); err != nil {
		return Outcome{}, err
	}
	if !j.follow(ctx) || !j.CommandOnly && !j.linger(ctx) {
		j.stop()
		return j.Outcome, context.Cause(ctx)
	}
	return j.Outcome, nil
}

func (j *job) start(cmd *exec.Cmd) error {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	gone := make(chan struct{})
	j.gone = gone
	go func() {
		_, _ = io.Copy(io.Discard, ours)
		ours.Close()
		close(gone)
	}()
	defer theirs.Close()
	if !j.CommandOnly {
		// ExtraFiles would take the place of a descriptor 3 that the caller passes on.
		const aboveScripts = 32
		inherited, err := unix.FcntlInt(theirs.Fd(), unix.F_DUPFD, aboveScripts)
		if err != nil {
			return os.NewSyscallError("dup", err)
		}
		defer unix.Close(inherited)
	}

	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	j.terminal.lent = j.terminal.isForTheCommand()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: j.group.id, Foreground: j.terminal.lent, Ctty: j.terminal.fd}
	err = cmd.Start()
	// These would stop this process, and its renewals, once it is in the background.
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU)
	if err != nil {
		return err
	}
	j.changes = make(chan syscall.WaitStatus)
	go reportChanges(cmd.Process.Pid, j.changes)
	return nil
}

// reportChanges stands in for Cmd.Wait, which tells of no stops.
func reportChanges(pid int, changes chan<- syscall.WaitStatus) {
	for {
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil); err == syscall.EINTR {
			continue
		}
		changes <- status
		if status.Exited() || status.Signaled() {
			return
		}
	}
}

// follow reports whether the command ended before ctx did.
func (j *job) follow(ctx context.Context) bool {
	for j.changes != nil {
		select {
		case sig := <-j.signals:
			j.interrupted = j.interrupted || sig == syscall.SIGINT
			j.group.signal(sig.(syscall.Signal))
		case status := <-j.changes:
			j.note(status)
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (j *job) note(status syscall.WaitStatus) {
	switch stop := status.StopSignal(); {
	case status.Exited() || status.Signaled():
		j.status, j.hadTerminal, j.changes = status, j.terminal.lent, nil
		j.terminal.takeBack()
	case stop == syscall.SIGTTIN || stop == syscall.SIGTTOU:
		if j.terminal.lend(j.group.id) {
			j.group.signal(syscall.SIGCONT)
		}
	}
}

// linger reports whether what the command left running ended before ctx did, and
// before SIGINT or SIGTERM.
func (j *job) linger(ctx context.Context) bool {
	for long := time.After(time.Second); ; {
		select {
		case <-j.gone:
			return true
		case <-long:
			j.OnLinger()
		case sig := <-j.signals:
			if sig == syscall.SIGINT || sig == syscall.SIGTERM {
				return false
			}
			j.group.signal(sig.(syscall.Signal))
		case <-ctx.Done():
			return false
		}
	}
}

// stop ends the whole group.
func (j *job) stop() {
	j.group.signal(syscall.SIGTERM)
	grace, cancel := context.WithTimeout(context.Background(), j.Grace)
	defer cancel()
	if j.follow(grace) {
		select {
		case <-j.gone:
		case <-grace.Done():
		}
	}
	j.group.signal(syscall.SIGKILL)
	j.follow(context.Background())
}
