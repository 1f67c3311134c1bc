package tests

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memcas/memcas/internal/testbed"
)

// withPrivateMounts returns cmd in a mount namespace of its own, after a shell
// script has run there. Nothing that it mounts is seen outside.
func withPrivateMounts(t *testing.T, script string, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	unshare := testbed.Need(t, "unshare")
	if exec.Command(unshare, "--mount", "true").Run() != nil {
		testbed.Missing(t, "root's right to make a mount namespace")
	}
	args := []string{"--mount", "--propagation", "private", "sh", "-ec", script + "\n" + `exec "$@"`, "sh"}
	private := exec.Command(unshare, append(args, cmd.Args...)...)
	private.Env, private.Dir = cmd.Env, "/"
	return private
}

func TestSetupListensOnEveryAddressOfAName(t *testing.T) {
	t.Parallel()
	port := testbed.FreePort(t)
	want := []string{"127.0.0.1:" + port, "127.0.0.2:" + port}
	if l, err := net.Listen("tcp6", "[::1]:0"); err == nil {
		l.Close()
		want = append(want, "[::1]:"+port)
	}
	// The machine does not have the last address, which is reserved for examples.
	hosts := commandFile(t, filepath.Join(t.TempDir(), "hosts"), "127.0.0.1 cache\n127.0.0.2 cache\n::1 cache\n192.0.2.99 cache\n")
	cmd := commandCmd(t, "-p", port, "-l", "cache,127.0.0.1", "--metrics-addr", "cache:0")
	s := commandReady(t, withPrivateMounts(t, "mount --bind "+hosts+" /etc/hosts", cmd))
	if got := commandAddrs(s.Process, "listening"); !slices.Equal(got, want) {
		t.Fatalf("listening on %v, want %v", got, want)
	}
	for _, addr := range want {
		commandSays(t, testbed.Dial(t, addr), "mn", "MN")
	}
	if got := commandAddrs(s.Process, "serving metrics"); len(got) != len(want) {
		t.Errorf("serving metrics on %v", got)
	}
}

func TestSetupListensOnPlainTCP(t *testing.T) {
	t.Parallel()
	flags := append(commandTLSFlags(testbed.NewCerts(t)), "-l", "127.0.0.1,notls:127.0.0.1", "--metrics-addr", "127.0.0.1:0")
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", commandStart(t, flags...).Pid()))
	commandMust(t, err)
	var protocols []string
	for _, path := range descriptors {
		name := make([]byte, 32)
		if n, err := unix.Getxattr(path, "system.sockprotoname", name); err == nil {
			protocols = append(protocols, strings.TrimRight(string(name[:n]), "\x00"))
		}
	}
	if !slices.Contains(protocols, "TCP") || slices.Contains(protocols, "MPTCP") {
		t.Errorf("the server's sockets are %v", protocols)
	}
}

func TestSetupServiceUserWithoutAHome(t *testing.T) {
	t.Parallel()
	varLib, port := commandShortDir(t), testbed.FreePort(t)
	start := func() *testbed.Server {
		cmd := testbed.MemcasCmd(t, "-p", port, "-u", "nobody")
		return commandReady(t, withPrivateMounts(t, "umask 077; mount --bind "+varLib+" /var/lib", cmd))
	}
	s := start()
	t.Cleanup(s.Kill)
	commandSays(t, testbed.Dial(t, s.Addr), "set pin:k 0 0 1\r\nv", "STORED")
	s.Kill()
	commandSays(t, testbed.Dial(t, start().Addr), "mg pin:k s", "HD s1")

	info, err := os.Stat(filepath.Join(varLib, "memcas", "nobody"))
	commandMust(t, err)
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Uid == 0 || info.Mode().Perm() != 0o700 {
		t.Errorf("the user's folder is root's or is not private: %v", info.Mode())
	}
}

func TestSetupSaysThatTheDataFolderCannotBeWritten(t *testing.T) {
	t.Parallel()
	for name, mount := range map[string]string{"read-only": "-o ro", "root's": "-o mode=755"} {
		t.Run(name, func(t *testing.T) {
			disk := commandShortDir(t)
			dir := filepath.Join(disk, "not", "made")
			cmd := commandCmd(t, "-u", "nobody", "--data-dir", dir, "--metrics-addr", "127.0.0.1:0")
			s := commandReady(t, withPrivateMounts(t, "mount -t tmpfs "+mount+" none "+disk, cmd))
			if !regexp.MustCompile(`level=WARN.*` + disk).MatchString(s.Log()) {
				t.Errorf("the log is %q", s.Log())
			}
			if status, text := commandHealth(t, s); status != http.StatusServiceUnavailable || !strings.Contains(text, disk) {
				t.Errorf("/healthz gives %d %q", status, text)
			}
			commandSays(t, testbed.Dial(t, s.Addr), "set k 0 0 1\r\nv", "STORED")
		})
	}
}

// fakeSystemd stands in for systemd, which a test cannot start. It gives the
// script folders of its own, and runs the server with the unit's user and folder.
const fakeSystemd = `
mount -t tmpfs none $SCRATCH
mkdir $SCRATCH/etc $SCRATCH/work
mount -t overlay -o lowerdir=/etc,upperdir=$SCRATCH/etc,workdir=$SCRATCH/work none /etc
mount -t tmpfs -o mode=755 none /var
mount -t tmpfs -o mode=755 none /usr/local/bin
mkdir -p /var/lib /etc/systemd/system /etc/default
if id memcas; then userdel memcas; fi
cd $ARCHIVE

unit() { sed -n "s/^$1=//p" /etc/systemd/system/memcas.service; }
systemctl() {
	if [ $1 = stop ]; then kill $server; wait $server; return; fi
	test -z "$(unit DynamicUser)"
	user=$(unit User) state=/var/lib/$(unit StateDirectory)
	install -d -o $user -m $(unit StateDirectoryMode) $state
	STATE_DIRECTORY=$state setpriv --reuid $user --regid $user --clear-groups --pdeathsig KILL /usr/local/bin/memcas -p $PORT &
	server=$!
	until ctl stats >/dev/null 2>&1; do kill -0 $server; sleep 0.05; done
}
ctl() { /usr/local/bin/memcasctl --server 127.0.0.1:$PORT "$@"; }
`

func TestSetupSystemdStepsWorkAsWritten(t *testing.T) {
	t.Parallel()
	root, archive := testbed.Root(t), commandShortDir(t)
	for _, file := range []string{testbed.Command(t, "memcas"), testbed.Command(t, "memcasctl"), root + "/packaging/memcas.service"} {
		commandMust(t, os.Symlink(file, filepath.Join(archive, filepath.Base(file))))
	}
	_, section, _ := strings.Cut(commandRead(t, root+"/docs/operations.md"), "\n### systemd\n")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, 4)
	if len(blocks) != 4 {
		t.Fatal("want the steps to install, back up, restore and recover")
	}
	install, backup, restore, recovery := blocks[0][1], blocks[1][1], blocks[2][1], blocks[3][1]
	script := strings.Join([]string{
		fakeSystemd, install, "ctl set pin:stock 100",
		backup, "systemctl stop", backup, "systemctl start", "ctl decr pin:stock 50",
		restore, recovery, `echo "left: $(ctl decr pin:stock)"`, "systemctl stop",
	}, "\n")

	cmd := exec.Command("true")
	cmd.Env = append(os.Environ(), "SCRATCH="+commandShortDir(t), "ARCHIVE="+archive, "PORT="+testbed.FreePort(t))
	if out := testbed.Run(t, withPrivateMounts(t, script, cmd)); !strings.Contains(out, "left: 99\n") {
		t.Errorf("the steps printed:\n%s", out)
	}
}
