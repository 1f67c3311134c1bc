// Package process starts servers on chosen processors, and reads the CPU time and
// memory that they use. It needs Linux.
package process

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// A Process is a running server.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start starts cmd on the given processors, with its output in the file logPath.
func Start(cmd *exec.Cmd, cpus []int, logPath string) (*Process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := startOn(cmd, cpus); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome.
		close(p.exited)
	}()
	return p, nil
}

// PID returns the id of the process.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// AwaitListening waits until the server accepts connections at addr.
func (p *Process) AwaitListening(ctx context.Context, addr string, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	for {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			return conn.Close()
		}
		select {
		case <-p.exited:
			return p.Explain(err)
		case <-ctx.Done():
			return ctx.Err()
		case now := <-time.After(5 * time.Millisecond):
			if now.After(deadline) {
				return fmt.Errorf("not listening after %v: %w", timeout, err)
			}
		}
	}
}

// AwaitIdle waits, for at most 5 s, until cpuTime has almost stopped rising. It
// keeps a server's background work out of the measurement that follows.
func AwaitIdle(ctx context.Context, cpuTime func() time.Duration) {
	const step, idle, tries = 50 * time.Millisecond, 2 * time.Millisecond, 100
	for range tries {
		before := cpuTime()
		time.Sleep(step)
		if cpuTime()-before < idle || ctx.Err() != nil {
			return
		}
	}
}

// Explain adds the end of the server's log to err, if the server has exited.
func (p *Process) Explain(err error) error {
	if !p.hasExited() {
		return err
	}
	const tailLen = 400
	log, _ := os.ReadFile(p.logPath) // Without it, the exit status still helps.
	tail := strings.TrimSpace(string(log[max(len(log)-tailLen, 0):]))
	return fmt.Errorf("the server ended (%v) saying %q: %w", p.cmd.ProcessState, tail, err)
}

// Suspend pauses the server until [Process.Resume].
func (p *Process) Suspend() { p.signal(syscall.SIGSTOP) }

// Resume lets a suspended server run again.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

// Kill ends the server, and waits until it has exited.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// signal reaches the server and any children that it has.
func (p *Process) signal(s syscall.Signal) {
	if !p.hasExited() { // After that, its id may belong to another process.
		_ = syscall.Kill(-p.PID(), s)
	}
}

func (p *Process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}
