package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

func TestCommandSignalFinishesRepliesInFlight(t *testing.T) {
	value := strings.Repeat("x", 1<<20)
	const copies = 32 // more than the kernel buffers
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1} {
		t.Run(sig.String(), func(t *testing.T) {
			s := commandStart(t)
			reader, waiter, idle := testbed.Dial(t, s.Addr), testbed.Dial(t, s.Addr), testbed.Dial(t, s.Addr)
			waiter.Send("mg absent C0 W600000\r\n")
			testbed.Eventually(t, "a waiter", func() bool { return idle.Stat("curr_waiters") == 1 })
			commandSays(t, reader, "set k 0 0 1048576\r\n"+value, "STORED")
			commandSays(t, reader, "get"+strings.Repeat(" k", copies), "VALUE k 0 1048576")

			s.Signal(sig)
			s.WaitLog("stopping")
			want := value + "\r\n" + strings.Repeat("VALUE k 0 1048576\r\n"+value+"\r\n", copies-1) + "END\r\n"
			if got := reader.Rest(); got != want {
				t.Errorf("got %d bytes of the reply, want %d", len(got), len(want))
			}
			waiter.Expect("EN\r\n")
			idle.ExpectClosed()
			if code := s.Wait(); code != 0 {
				t.Errorf("exit code %d", code)
			}
		})
	}
}

func TestCommandShutdownCommand(t *testing.T) {
	s := commandStart(t, "-A")
	testbed.Dial(t, s.Addr).Send("shutdown\r\n")
	if code := s.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestCommandKeepsDescriptorsForPeers(t *testing.T) {
	peer := testbed.FreeAddr(t)
	cmd := commandCmd(t, "-t", "1", "--data-dir", t.TempDir(), "--peer-addr", peer, "--peers", peer)
	commandReady(t, withDescriptors(cmd, 512)).WaitLog(fmt.Sprintf("asked=1024 now=%d", 512-64-8-256))
}

// withDescriptors returns cmd under a limit on open files.
func withDescriptors(cmd *exec.Cmd, n int) *exec.Cmd {
	limited := exec.Command("sh", append([]string{"-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, n), "sh"}, cmd.Args...)...)
	limited.Env = cmd.Env
	return limited
}

func TestCommandLowersTheConnectionLimit(t *testing.T) {
	for descriptors, want := range map[int]int{128: 128 - 64 - 2*8, 64: 32} {
		s := commandReady(t, withDescriptors(commandCmd(t, "-t", "2", "-c", "5000"), descriptors))
		s.WaitLog(fmt.Sprintf("asked=5000 now=%d", want))

		first := testbed.Dial(t, s.Addr)
		commandSays(t, first, "set k 0 0 1\r\nv", "STORED")
		var flood []*testbed.Conn
		for range 2 * descriptors {
			flood = append(flood, testbed.Dial(t, s.Addr))
		}
		testbed.Eventually(t, "the excess to be turned away", func() bool {
			return first.Stat("rejected_connections") == int64(len(flood)+1-want)
		})
		for _, c := range flood {
			c.Close()
		}
		testbed.Eventually(t, "the flood to ebb", func() bool { return first.Stat("curr_connections") == 1 })
		commandSays(t, testbed.Dial(t, s.Addr), "mg k s", "HD s1")
	}
}

// The line is Debian's, with a user that every system has.
func TestCommandDaemon(t *testing.T) {
	port, pidFile := testbed.FreePort(t), filepath.Join(commandShortDir(t), "memcached.pid")
	testbed.Run(t, commandCmd(t, "-d", "-m", "64", "-p", port, "-u", "nobody", "-l", "127.0.0.1", "-P", pidFile))

	c := testbed.Dial(t, "127.0.0.1:"+port) // at once, since -d returns only when the server is up
	pid := int(c.Stat("pid"))
	daemon, err := os.FindProcess(pid)
	commandMust(t, err)
	t.Cleanup(func() { _ = daemon.Kill() })
	if got := commandRead(t, pidFile); got != fmt.Sprintln(pid) {
		t.Errorf("the pid file holds %q, want %d", got, pid)
	}
	if group, err := syscall.Getpgid(pid); group != pid {
		t.Errorf("the daemon is in process group %d (%v), want its own", group, err)
	}
	commandMust(t, daemon.Signal(syscall.SIGTERM))
	testbed.Eventually(t, "the pid file to go", func() bool {
		_, err := os.Stat(pidFile)
		return err != nil
	})
}

func TestCommandKeepsASuccessorsPIDFile(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pid")
	old := commandStart(t, "-P", pidFile)
	next := commandStart(t, "-P", pidFile)
	old.Stop(syscall.SIGTERM)
	if got := commandRead(t, pidFile); got != fmt.Sprintln(next.Pid()) {
		t.Errorf("the pid file holds %q, want %d", got, next.Pid())
	}
}

func TestCommandUser(t *testing.T) {
	unknown := []string{"-p", "0", "-u 11211"} // as Grafana's charts pass it
	if os.Geteuid() != 0 {
		commandSays(t, testbed.Dial(t, commandStart(t, unknown...).Addr), "mn", "MN")
		return
	}
	commandRefuses(t, "-u: user: unknown user 11211", unknown...)

	nobody, err := user.Lookup("nobody")
	commandMust(t, err)
	s := commandStart(t, "-u", "nobody")
	ids := testbed.Run(t, exec.Command(testbed.Need(t, "ps"), "-o", "ruid=,uid=,rgid=,gid=", "-p", strconv.Itoa(s.Pid())))
	if got, want := strings.Join(strings.Fields(ids), " "), fmt.Sprintf("%[1]s %[1]s %[2]s %[2]s", nobody.Uid, nobody.Gid); got != want {
		t.Errorf("the server's ids are %s, want %s", got, want)
	}

	// Another user cannot reach the folder that the command was built in.
	cmd := testbed.MemcasCmd(t, unknown...)
	program := commandFile(t, filepath.Join(commandShortDir(t), "memcas"), commandRead(t, cmd.Path))
	commandMust(t, os.Chmod(program, 0o755))
	cmd.Path, cmd.Dir = program, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 11211, Gid: 11211}}
	commandSays(t, testbed.Dial(t, commandReady(t, cmd).Addr), "mn", "MN")
}

func TestCommandTellsSystemdWhenReady(t *testing.T) {
	path := filepath.Join(commandShortDir(t), "notify")
	systemd, err := net.ListenPacket("unixgram", path)
	commandMust(t, err)
	defer systemd.Close()
	addr := testbed.FreeAddr(t)
	cmd := testbed.MemcasCmd(t, "-l", addr)
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+path)
	testbed.Start(t, cmd)

	commandMust(t, systemd.SetDeadline(time.Now().Add(testbed.Patience)))
	message := make([]byte, 64)
	n, _, err := systemd.ReadFrom(message)
	if string(message[:n]) != "READY=1" {
		t.Fatalf("got %q, %v", message[:n], err)
	}
	commandSays(t, testbed.Dial(t, addr), "mn", "MN")
}
