package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/internal/version"
)

// commandReady starts cmd and waits until its start is complete. The server's
// address is the first that it logs.
func commandReady(t *testing.T, cmd *exec.Cmd) *testbed.Server {
	t.Helper()
	p := testbed.Start(t, cmd)
	testbed.Eventually(t, "the start", func() bool { return p.Exited() || strings.Contains(p.Log(), "msg=ready") })
	addrs := commandAddrs(p, "listening")
	if len(addrs) == 0 {
		t.Fatal("the server logged no address")
	}
	return &testbed.Server{Process: p, Addr: addrs[0]}
}

// commandCmd is memcas on a port of its own choice, with a new folder for pinned keys.
func commandCmd(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := testbed.MemcasCmd(t, append([]string{"-p", "0"}, args...)...)
	cmd.Env = append(cmd.Env, "STATE_DIRECTORY="+filepath.Join(commandShortDir(t), "state"))
	return cmd
}

func commandStart(t *testing.T, args ...string) *testbed.Server {
	t.Helper()
	return commandReady(t, commandCmd(t, args...))
}

// commandAddrs returns the addresses in the log lines with a message.
func commandAddrs(p *testbed.Process, msg string) (addrs []string) {
	for _, match := range regexp.MustCompile(`msg="?`+msg+`"? addr=(\S+)`).FindAllStringSubmatch(p.Log(), -1) {
		addrs = append(addrs, match[1])
	}
	return addrs
}

// commandRefuses checks that memcas stops with one line that holds want.
func commandRefuses(t *testing.T, want string, args ...string) {
	t.Helper()
	p := testbed.Start(t, commandCmd(t, args...))
	if code := p.Wait(); code < 1 || strings.Count(p.Log(), "\n") != 1 || !strings.Contains(p.Log(), want) {
		t.Errorf("memcas %q: exit code %d and %q, want a failure and one line with %q", args, code, p.Log(), want)
	}
}

// commandFile writes a file and returns its path.
func commandFile(t *testing.T, path, text string) string {
	t.Helper()
	commandMust(t, os.MkdirAll(filepath.Dir(path), 0o755))
	commandMust(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func commandRead(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	commandMust(t, err)
	return string(data)
}

func commandMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// commandSays checks the first line of the reply to a request.
func commandSays(t *testing.T, c *testbed.Conn, request, want string) {
	t.Helper()
	if got := c.Ask(request); got != want {
		t.Fatalf("%.80q: got %.80q, want %q", request, got, want)
	}
}

// commandShortDir returns a folder that any user can write to, and whose path is
// short enough for a unix socket.
func commandShortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "memcas") //nolint:usetesting // t.TempDir is private, and long on macOS
	commandMust(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	commandMust(t, os.Chmod(dir, 0o777))
	return dir
}

func TestCommandDefaults(t *testing.T) {
	s := commandStart(t)
	if addrs := commandAddrs(s.Process, "listening"); len(addrs) != 1 || !strings.HasPrefix(s.Addr, "127.0.0.1:") {
		t.Errorf("listening on %v, want loopback alone", addrs)
	}
	c := testbed.Dial(t, s.Addr)
	commandSays(t, c, "set k 0 0 1\r\nv", "STORED")
	stats := c.Stats()
	if stats["limit_maxbytes"] != "67108864" || stats["pinned_limit_maxbytes"] != "67108864" || stats["memcas_version"] != version.String() {
		t.Errorf("stats: %v", stats)
	}
	if rss := s.RSS(); rss > 20<<20 {
		t.Errorf("an idle server holds %d KiB, want under 20 MiB", rss>>10)
	}
}

func TestCommandFlagsTakeEffect(t *testing.T) {
	big := func(n int) string { return fmt.Sprintf("set k 0 0 %d\r\n%s", n, strings.Repeat("x", n)) }
	for _, test := range []struct{ flags, request, want string }{
		{"-m 2", big(1 << 20), "STORED"},
		{"-I 2k", big(2049), "SERVER_ERROR object too large for cache"},
		{"--max-item-size=3m", big(3 << 20), "STORED"},
		{"-F", "flush_all", "CLIENT_ERROR flush_all not allowed"},
		{"-X", "lru_crawler metadump all", "ERROR metadump not allowed"},
		{"", "shutdown", "SERVER_ERROR: shutdown not enabled"},
		{"--pin-prefix a: --pin-prefix b,c", "set b,c1 0 0 1 noreply\r\n0\r\ndecr b,c1 1", "NOT_FOUND"},
	} {
		t.Run(test.flags, func(t *testing.T) {
			commandSays(t, testbed.Dial(t, commandStart(t, strings.Fields(test.flags)...).Addr), test.request, test.want)
		})
	}

	t.Run("settings", func(t *testing.T) {
		c := testbed.Dial(t, commandStart(t, strings.Fields("-m 1g -M -c 77 -t 3 -b 55 -B ascii -o idle_timeout=90 --pin-memory 3")...).Addr)
		got := c.Stats("settings")
		for name, want := range map[string]string{
			"maxbytes": "1073741824", "evictions": "off", "maxconns": "77",
			"tcp_backlog": "55", "binding_protocol": "ascii", "idle_timeout": "90",
		} {
			if got[name] != want {
				t.Errorf("%s is %q, want %q", name, got[name], want)
			}
		}
		if got := c.Stat("pinned_limit_maxbytes"); got != 3<<20 {
			t.Errorf("pinned_limit_maxbytes is %d", got)
		}
	})

	t.Run("--max-waiters", func(t *testing.T) {
		s := commandStart(t, "--max-waiters", "1")
		testbed.Dial(t, s.Addr).Send("mg k C0 W60000\r\n")
		c := testbed.Dial(t, s.Addr)
		testbed.Eventually(t, "a waiter", func() bool { return c.Stat("curr_waiters") == 1 })
		commandSays(t, c, "mg k C0 W60000", "SERVER_ERROR too many waiters")
	})
}

func TestCommandLinesInUse(t *testing.T) {
	dir := commandShortDir(t)
	for _, test := range []struct {
		name    string
		args    []string
		mib     int64
		ignored string
	}{
		{"Docker", strings.Fields("memcached --memory-limit=32 --conn-limit=1024 --threads=4"), 32, ""},
		{"Grafana", []string{"-m 8192", "--extended=modern,track_sizes", "-I 5m", "-c 16384", "-v"}, 8192, "modern,track_sizes"},
		{"Bitnami", []string{"-m16", "-e" + dir + "/memory_file", "-vv"}, 16, ""},
		{"tuned", strings.Fields("--extended= -U 0 -f 1.1 -n 72 -R 40 -Lk -o hashpower=20,no_lru_crawler -o hash_algorithm=xxh3"), 64,
			"-f,-n,-R,-L,-k,hashpower,no_lru_crawler,hash_algorithm"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := commandStart(t, test.args...)
			if got := testbed.Dial(t, s.Addr).Stat("limit_maxbytes"); got != test.mib<<20 {
				t.Errorf("limit_maxbytes is %d, want %d MiB", got, test.mib)
			}
			lines := regexp.MustCompile(`ignoring.* flags=(.*)`).FindAllStringSubmatch(s.Log(), -1)
			if test.ignored == "" && len(lines) != 0 || test.ignored != "" && (len(lines) != 1 || lines[0][1] != test.ignored) {
				t.Errorf("logged %q, want one line for %q", lines, test.ignored)
			}
		})
	}
}

func TestCommandRefusesBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"--nonsense":                     "--nonsense",
		"-m":                             "-m",
		"-m lots":                        "--memory-limit",
		"-m 0":                           "--memory-limit",
		"-m 64B":                         "--memory-limit",
		"-p 65536":                       "--port",
		"-c 0":                           "--conn-limit",
		"-t -1":                          "--threads",
		"-I 512":                         "-I must be from 1k",
		"-m 4 -I 3m":                     "half of -m",
		"-a 999":                         "--unix-mask",
		"-B morse":                       "--protocol",
		"-U 11211":                       "does not speak UDP",
		"-C":                             "compare-and-swap",
		"-o ext_path=/x:1G":              "no external storage",
		"-o modern,proxy_config=x.lua":   "no proxy mode",
		"-o idle_timeot=5":               "idle_timeot: no such option",
		"-o idle_timeout":                "idle_timeout: want a whole number",
		"-l 127.0.0.1:http":              "port: want a whole number",
		"-l ,":                           "names no address",
		"-l notls:127.0.0.1":             "notls needs -Z",
		"-l proto[binary]:127.0.0.1":     "protocol of -B",
		"-S":                             "MEMCACHED_SASL_PWDB",
		"-Y /no/such/file":               "-Y: open /no/such/file",
		"-Z":                             "ssl_chain_cert",
		"-o ssl_chain_cert=x":            "needs -Z",
		"-Z -o ssl_chain_cert=/no/such":  "/no/such",
		"-e /no/such/file":               "-e: open /no/such/file",
		"--auth-file=":                   "-Y, --auth-file needs a value",
		"--user=":                        "-u, --user needs a value",
		"-m 4000000g":                    "memcas: -m: ",
		"-s " + strings.Repeat("x", 200): "-s: the path has 200 bytes",
		"--pprof":                        "--metrics-addr",
		"--in-memory false":              `unexpected argument "false"`,
		"-Z -o ssl_chain_cert=x,ssl_verify_mode=2": "ssl_ca_cert",
	} {
		commandRefuses(t, want, strings.Fields(flags)...)
	}
}

// The systemd unit does not start the server again after this exit code.
func TestCommandExitsWith64ForAWrongFlag(t *testing.T) {
	notAPeer := fmt.Sprintf("--data-dir %s --peer-addr %s --peers %s", t.TempDir(), testbed.FreeAddr(t), testbed.FreeAddr(t))
	for flags, want := range map[string]string{
		"-in-memory":          "two dashes: --in-memory",
		"-slow-time=5ms":      "two dashes: --slow-time",
		"--metrics-addr 9150": "is not HOST:PORT",
		"-m 4000000g":         "-m: ",
		notAPeer:              "--peers",
	} {
		p := testbed.Start(t, commandCmd(t, strings.Fields(flags)...))
		if code := p.Wait(); code != 64 || !strings.Contains(p.Log(), want) {
			t.Errorf("%s: exit code %d and %q, want 64 and %q", flags, code, p.Log(), want)
		}
	}
}

func TestCommandRefusesABusyPort(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	commandMust(t, err)
	defer l.Close()
	busy := l.Addr().String()
	commandRefuses(t, busy+": bind: address already in use", "-f", "2", "-l", "127.0.0.1,"+busy)
	commandRefuses(t, busy+": bind: address already in use", "-d", "-l", busy)
	commandRefuses(t, "--metrics-addr", "--metrics-addr", busy)
}

func TestCommandListensOnSeveralAddresses(t *testing.T) {
	port, other := testbed.FreePort(t), testbed.FreeAddr(t)
	list, want := "127.0.0.1", []string{"127.0.0.1:" + port, other}
	if l, err := net.Listen("tcp6", "[::1]:0"); err == nil {
		l.Close()
		list, want = list+",::1", append(want, "[::1]:"+port)
	}
	s := commandStart(t, "-p", port, "-l", list, "-l", "tag[tools]:"+other, "-l", "127.0.0.1")
	if got := commandAddrs(s.Process, "listening"); len(got) != len(want) {
		t.Errorf("listening on %v, want %v", got, want)
	}
	commandSays(t, testbed.Dial(t, s.Addr), "set n 0 0 1\r\n0", "STORED")
	for i, addr := range want {
		commandSays(t, testbed.Dial(t, addr), "incr n 1", strconv.Itoa(i+1))
	}
}

func TestCommandUnixSocket(t *testing.T) {
	dir := commandShortDir(t)
	path := filepath.Join(dir, "socket")
	hasMode := func(want os.FileMode) {
		t.Helper()
		if info, err := os.Stat(path); err != nil || info.Mode() != os.ModeSocket|want {
			t.Fatalf("the socket: %v, %v; want mode %v", info, err, want)
		}
	}

	s := commandStart(t, "-s", path, "-l", "127.0.0.1")
	hasMode(0o700)
	if addrs := commandAddrs(s.Process, "listening"); len(addrs) != 1 || addrs[0] != path {
		t.Errorf("listening on %v, want the socket alone", addrs)
	}
	commandRefuses(t, "another server is listening", "-s", path)
	commandSays(t, testbed.Dial(t, path), "mn", "MN")

	s.Kill() // leaves the socket behind
	s = commandStart(t, "-s", path, "-a", "0766")
	hasMode(0o766)
	commandSays(t, testbed.Dial(t, path), "mn", "MN")
	if code := s.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("exit code %d", code)
	}
	if _, err := os.Lstat(path); err == nil {
		t.Error("the socket outlived a clean stop")
	}

	kept := commandFile(t, filepath.Join(dir, "folder", "file"), "precious")
	commandRefuses(t, "is not a socket", "-s", kept)
	commandRefuses(t, "is not a socket", "-s", filepath.Dir(kept))
	if got := commandRead(t, kept); got != "precious" {
		t.Errorf("the file now holds %q", got)
	}
}
