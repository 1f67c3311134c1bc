package testbed

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

// A Process is a running program. It is killed when its test ends, and its log
// is printed if the test failed.
type Process struct {
	t    testing.TB
	cmd  *exec.Cmd
	log  lockedBuffer
	done chan struct{} // closed once cmd.Wait has returned
}

// Start starts cmd. Its standard output and error go to the log, unless they are set.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.log
	}
	cmd.WaitDelay = time.Second // a child of the process may keep its output open
	dieWithParent(cmd)
	must(t, cmd.Start())
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("log of %s (pid %d):\n%s", cmd, p.Pid(), p.Log())
		}
	})
	return p
}

// Run runs cmd to its end, fails the test unless it exits 0, and returns its log.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	p := Start(t, cmd)
	if code := p.WaitWithin(6 * Patience); code != 0 {
		t.Fatalf("%s: exit code %d", cmd, code)
	}
	return p.Log()
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Log returns what the process has printed so far.
func (p *Process) Log() string { return p.log.String() }

// WaitLog waits until the log contains text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, "the log to say "+text, func() bool { return strings.Contains(p.Log(), text) })
}

// Signal sends the process a signal.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(sig))
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end, and returns its exit code: -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.WaitWithin(Patience)
}

// WaitWithin is [Process.Wait] for a process that may take longer than [Patience].
func (p *Process) WaitWithin(limit time.Duration) int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(limit):
		p.t.Fatalf("%s still runs after %v", p.cmd, limit)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop is [Process.Signal] and then [Process.Wait].
func (p *Process) Stop(sig os.Signal) int {
	p.t.Helper()
	p.Signal(sig)
	return p.Wait()
}

// Kill ends the process as kill -9 does, unless it has ended, and waits for that.
// Any goroutine may call it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

// RSS returns the bytes of memory that the process holds. It skips the test except on Linux.
func (p *Process) RSS() int64 { return memory(p.t, p.Pid(), "VmRSS") }

// PeakRSS returns the most that [Process.RSS] has ever been.
func (p *Process) PeakRSS() int64 { return memory(p.t, p.Pid(), "VmHWM") }

// OwnRSS is [Process.RSS] for the test's own process.
func OwnRSS(t testing.TB) int64 { return memory(t, os.Getpid(), "VmRSS") }

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
