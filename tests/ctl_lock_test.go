package tests

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

// hold runs a shell script under the lock "job", and waits until it prints "held".
// Wait returns once memcasctl and all that the script started have ended.
func (c ctl) hold(script string, flags ...string) (p *testbed.Process, wait func() int) {
	c.t.Helper()
	alive, inherited, err := os.Pipe()
	commandMust(c.t, err)
	c.t.Cleanup(func() { alive.Close() })
	cmd := c.cmd(slices.Concat([]string{"lock", "job"}, flags, []string{"--", "sh", "-c", script})...)
	cmd.Stdout = inherited
	p = testbed.Start(c.t, cmd)
	inherited.Close()
	commandMust(c.t, alive.SetReadDeadline(time.Now().Add(testbed.Patience)))
	_, err = io.ReadFull(alive, make([]byte, len("held\n")))
	commandMust(c.t, err)
	return p, func() int {
		c.t.Helper()
		commandMust(c.t, alive.SetReadDeadline(time.Now().Add(testbed.Patience)))
		if _, err := io.ReadAll(alive); err != nil {
			c.t.Fatalf("a process of the command lives on: %v", err)
		}
		return p.Wait()
	}
}

// ctlStubborn ignores SIGTERM, and so does the child that it starts.
const ctlStubborn = `trap '' TERM; sleep 60 & echo held; wait`

func TestCtlLockExcludesAndFences(t *testing.T) {
	t.Parallel()
	c, dir := newCtl(t, commandStart(t).Addr), t.TempDir()
	const contenders = 6
	var all []*testbed.Process
	for range contenders {
		cmd := c.cmd("lock", "job", "--", "sh", "-ec", `mkdir inside; echo $MEMCAS_FENCE >>fences; sleep 0.05; rmdir inside`)
		cmd.Dir = dir
		all = append(all, testbed.Start(t, cmd))
	}
	for _, p := range all {
		if code := p.Wait(); code != 0 {
			t.Fatalf("exit code %d", code)
		}
	}
	fences, last := strings.Fields(commandRead(t, filepath.Join(dir, "fences"))), 0
	for _, text := range fences {
		fence, _ := strconv.Atoi(text)
		if fence <= last || len(fences) != contenders {
			t.Fatalf("fences %v, want %d that rise", fences, contenders)
		}
		last = fence
	}
}

func TestCtlLockPassesOnExitCodes(t *testing.T) {
	c := newCtl(t, commandStart(t).Addr)
	c.prints("pin:job -n\n", "lock", "job", "--", "sh", "-c", `echo $MEMCAS_LOCK $0`, "-n")
	if said := c.run(42, "lock", "-n", "job", "--", "sh", "-c", "exit 42"); said != "" {
		t.Errorf("memcasctl said %q", said)
	}
	c.run(128+9, "lock", "-n", "job", "--", "sh", "-c", "kill -9 $$")
	c.fails(127, "no-such-program", "lock", "-n", "job", "--", "no-such-program")
	garbage := commandFile(t, filepath.Join(t.TempDir(), "garbage"), "\x00")
	commandMust(t, os.Chmod(garbage, 0o700))
	c.fails(126, "garbage", "lock", "-n", "job", "--", garbage)
	c.fails(1, "pin:job", "get", "pin:job")
}

func TestCtlLockWhileHeld(t *testing.T) {
	s := commandStart(t)
	c := newCtl(t, s.Addr)
	holder, _ := c.hold(`echo held; echo $MEMCAS_FENCE >&2; exec sleep 60`)
	holder.WaitLog("\n")
	got := c.json("inspect", "pin:job")["holder"].(map[string]any)
	if !strings.HasSuffix(got["name"].(string), fmt.Sprint(":", holder.Pid())) || got["fence"] != json.Number(strings.TrimSpace(holder.Log())) {
		t.Errorf("the holder is %v, want process %d with fence %s", got, holder.Pid(), holder.Log())
	}

	ran := filepath.Join(t.TempDir(), "ran")
	c.fails(1, "held by someone else", "lock", "--nonblock", "job", "--", "touch", ran)
	c.fails(9, "held by someone else", "lock", "--wait", "100ms", "-E", "9", "job", "--", "touch", ran)
	if said := testbed.Start(t, c.cmd("lock", "-n", "-E", "0", "job", "--", "touch", ran)); said.Wait() != 0 || said.Log() != "" {
		t.Errorf("a skipped command said %q", said.Log())
	}
	conn := testbed.Dial(t, s.Addr)
	testbed.Eventually(t, "an empty line", func() bool { return conn.Stat("curr_waiters") == 0 })
	waiter := c.start("lock", "job", "--", "touch", ran)
	testbed.Eventually(t, "a waiter", func() bool { return conn.Stat("curr_waiters") == 1 })
	if code := waiter.Stop(syscall.SIGINT); code == 0 {
		t.Error("an interrupted wait exits 0")
	}
	if _, err := os.Stat(ran); err == nil {
		t.Error("a command ran without the lock")
	}
}

func TestCtlLockPassesOnSignals(t *testing.T) {
	c := newCtl(t, commandStart(t).Addr)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1} {
		holder, wait := c.hold(fmt.Sprintf(`trap 'exit 7' %d; echo held; while :; do sleep 0.02; done`, sig), "-n")
		holder.Signal(sig)
		if code := wait(); code != 7 {
			t.Errorf("after %v: exit code %d, want the command's 7", sig, code)
		}
	}
	c.fails(1, "pin:job", "get", "pin:job")
}

func TestCtlLockStopsTheCommand(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(ctl, *testbed.Server){
		"key deleted":   func(c ctl, _ *testbed.Server) { c.run(0, "delete", "pin:job") },
		"server killed": func(_ ctl, s *testbed.Server) { s.Kill() },
		"server paused": func(_ ctl, s *testbed.Server) { s.Signal(syscall.SIGSTOP) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := commandStart(t)
			c := newCtl(t, s.Addr)
			holder, wait := c.hold(ctlStubborn, "--lease", "3s")
			lose(c, s)
			if code := wait(); code != 75 || !strings.Contains(holder.Log(), "lease lost") {
				t.Errorf("exit code %d, want 75", code)
			}
		})
	}
	t.Run("memcasctl killed", func(t *testing.T) {
		t.Parallel()
		c := newCtl(t, commandStart(t).Addr)
		holder, wait := c.hold(ctlStubborn, "--lease", "3s")
		holder.Signal(syscall.SIGKILL)
		wait()
		c.prints("next\n", "lock", "job", "--", "echo", "next")
	})
}

func TestCtlLockLendsTheTerminal(t *testing.T) {
	lock := newCtl(t, commandStart(t).Addr).cmd("lock", "job", "--", "sh", "-c", `read -r x; echo "command read $x"`)
	keyboard, screen := ctlOnTerminal(t, exec.Command("sh", append([]string{"-c", `"$@"; read -r x; echo "shell read $x"`, "sh"}, lock.Args...)...))
	fmt.Fprint(keyboard, "one\ntwo\n")
	if got := screen(); !strings.Contains(got, "command read one\nshell read two\n") {
		t.Errorf("the terminal shows %q", got)
	}
}

func TestCtlLockCoversWhatTheCommandStarted(t *testing.T) {
	t.Parallel()
	c := newCtl(t, commandStart(t).Addr)
	// The shell dies of the signal, and its child works on.
	holder, wait := c.hold(`(trap '' TERM; echo held; exec sleep 60) & wait`)
	holder.Signal(syscall.SIGTERM)
	holder.WaitLog("keeping the lock")
	c.fails(1, "held by someone else", "lock", "-n", "job", "--", "true")
	holder.Signal(syscall.SIGTERM)
	if code := wait(); code != 128+int(syscall.SIGTERM) {
		t.Errorf("exit code %d", code)
	}

	dir := t.TempDir()
	c.run(0, "lock", "-n", "job", "--", "sh", "-c", `(sleep 0.2; echo late >"$0/file") >/dev/null 2>&1 &`, dir)
	if got := commandRead(t, filepath.Join(dir, "file")); got != "late\n" {
		t.Errorf("the child wrote %q", got)
	}
	// This child lasts until the test's folder is removed.
	c.run(0, "lock", "-n", "--close", "job", "--", "sh", "-c", `while [ -d "$0" ]; do sleep 0.1; done >/dev/null 2>&1 &`, dir)
	c.fails(1, "pin:job", "get", "pin:job")
}

func TestCtlLockLendsTheTerminalOnDemand(t *testing.T) {
	lock := newCtl(t, commandStart(t).Addr).cmd("lock", "job", "--", "sh", "-c", `read -r x </dev/tty; echo "command read $x"`)
	for _, script := range []string{`"$@" | cat`, `"$@" </dev/null`} {
		keyboard, screen := ctlOnTerminal(t, exec.Command("sh", append([]string{"-c", script, "sh"}, lock.Args...)...))
		fmt.Fprint(keyboard, "one\n")
		if got := screen(); !strings.Contains(got, "command read one\n") {
			t.Errorf("under %s the terminal shows %q", script, got)
		}
	}
}

func TestCtlLockLetsCtrlCStopTheScript(t *testing.T) {
	c := newCtl(t, commandStart(t).Addr)
	for _, script := range []string{`"$@"; echo went on`, `"$@" </dev/null; echo went on`} {
		started := filepath.Join(t.TempDir(), "started")
		lock := c.cmd("lock", "-n", "job", "--", "sh", "-c", `: >"$0"; while :; do sleep 0.05; done`, started)
		keyboard, screen := ctlOnTerminal(t, exec.Command(testbed.Need(t, "bash"), append([]string{"-c", script, "bash"}, lock.Args...)...))
		testbed.Eventually(t, "the command", func() bool {
			_, err := os.Stat(started)
			return err == nil
		})
		fmt.Fprint(keyboard, "\x03")
		if got := screen(); strings.Contains(got, "went on") {
			t.Errorf("under %s the terminal shows %q", script, got)
		}
		c.fails(1, "pin:job", "get", "pin:job")
	}
}
