package tests

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/memcas/memcas/internal/testbed"
)

// A ctl runs memcasctl with some flags in front.
type ctl struct {
	t     *testing.T
	flags []string
}

func newCtl(t *testing.T, addr string, flags ...string) ctl {
	return ctl{t, append([]string{"--server", addr}, flags...)}
}

func (c ctl) cmd(args ...string) *exec.Cmd {
	return exec.Command(testbed.Command(c.t, "memcasctl"), slices.Concat(c.flags, args)...)
}

func (c ctl) start(args ...string) *testbed.Process { return testbed.Start(c.t, c.cmd(args...)) }

// run checks the exit code and returns the standard output, or for a failure, the standard error.
func (c ctl) run(code int, args ...string) string {
	c.t.Helper()
	var stdout strings.Builder
	cmd := c.cmd(args...)
	cmd.Stdout = &stdout
	p := testbed.Start(c.t, cmd)
	if got := p.Wait(); got != code {
		c.t.Fatalf("memcasctl %q: exit code %d, want %d; output %q", args, got, code, stdout.String())
	}
	if code != 0 {
		return p.Log()
	}
	return stdout.String()
}

func (c ctl) prints(want string, args ...string) {
	c.t.Helper()
	if got := c.run(0, args...); got != want {
		c.t.Errorf("memcasctl %q printed %q, want %q", args, got, want)
	}
}

func (c ctl) fails(code int, want string, args ...string) {
	c.t.Helper()
	if got := c.run(code, args...); !strings.Contains(got, want) || strings.Count(got, "\n") != 1 {
		c.t.Errorf("memcasctl %q said %q, want one line with %q", args, got, want)
	}
}

// json returns the one object that a command prints, with its numbers as written.
func (c ctl) json(args ...string) (object map[string]any) {
	c.t.Helper()
	decoder := json.NewDecoder(strings.NewReader(c.run(0, append([]string{"--json"}, args...)...)))
	decoder.UseNumber()
	commandMust(c.t, decoder.Decode(&object))
	return object
}

// ctlOnTerminal starts cmd with a terminal, which it returns with a function that waits for all its output.
func ctlOnTerminal(t *testing.T, cmd *exec.Cmd) (keyboard *os.File, screen func() string) {
	t.Helper()
	master, terminal, err := pty.Open()
	commandMust(t, err)
	t.Cleanup(func() { master.Close() })
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p := testbed.Start(t, cmd)
	terminal.Close()
	output := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(master) // which ends in an error once the terminal is closed
		output <- strings.ReplaceAll(string(text), "\r\n", "\n")
	}()
	return master, func() string {
		p.Wait()
		return <-output
	}
}

func TestCtlReadsAndWrites(t *testing.T) {
	for name, start := range map[string]func(testing.TB, ...string) *testbed.Server{"memcas": testbed.Memcas, "memcached": testbed.Memcached} {
		t.Run(name, func(t *testing.T) {
			c := newCtl(t, start(t).Addr)
			c.fails(1, `"k"`, "get", "k")
			c.prints("", "add", "k", "one", "--ttl", "1h", "--flags", "7")
			c.fails(1, `"k"`, "add", "k", "two")
			c.prints("one", "get", "k")

			token := fmt.Sprint(c.json("get", "k")["token"])
			c.prints("", "cas", "k", token, "10")
			c.fails(1, "conflict", "cas", "k", token, "stale")
			item := c.json("inspect", "k")
			if ttl, _ := item["ttl"].(json.Number).Int64(); ttl < 3500 || ttl > 3600 || item["flags"] != json.Number("7") {
				t.Errorf("after a cas: %v; want the TTL and flags kept", item)
			}
			c.prints("", "cas", "k", fmt.Sprint(item["token"]), "10", "--ttl", "0")
			if item := c.json("inspect", "k"); item["ttl"] != nil {
				t.Errorf("after --ttl 0: %v", item)
			}

			c.prints("11\n", "incr", "k")
			c.prints(`{"key":"k","value":6}`+"\n", "decr", "k", "5", "--json")
			c.prints("0\n", "decr", "k", "100")
			c.prints("", "set", "--", "k", "-5")
			c.fails(3, "not a number", "incr", "k")
			c.fails(1, `"absent"`, "delete", "absent", "k")
			c.fails(1, `"k"`, "get", "k")
		})
	}
}

func TestCtlTakesAnyKey(t *testing.T) {
	c := newCtl(t, commandStart(t).Addr)
	for _, key := range []string{"odd two words", "odd\x1b[2J", `"odd\x00\r\n"`, "odd\x7f", "pin:odd one"} {
		c.prints("", "add", key, "1")
		c.prints("", "cas", key, fmt.Sprint(c.json("inspect", key)["token"]), "2")
		c.prints("3\n", "incr", key)
		c.prints("3", "get", key)
	}
	c.prints(`"odd\x00\r\n"`+"\n", "list", `"odd\x00"`)
	c.prints("3", "get", `"odd\x1b[2J"`)
	c.fails(1, "odd two", "get", `"odd two words"`) // list would not quote it, so the quotes are the key's
	c.fails(2, "186", "get", strings.Repeat("a ", 100))
	c.prints("", "delete", "pin:odd one")
	c.prints("4\n", "delete", "--prefix", "odd")
	c.prints("", "list")
}

func TestCtlPinnedKeys(t *testing.T) {
	c := newCtl(t, commandStart(t).Addr)
	c.prints("", "set", "pin:stock", "1")
	c.prints("0\n", "decr", "pin:stock")
	c.fails(1, "out of range", "decr", "pin:stock")
	token := c.json("get", "pin:stock")["token"]
	c.prints(fmt.Sprintf("key     pin:stock\npinned  true\ntoken   %s\nttl     none\nflags   0\nsize    1\nvalue   0\n", token), "inspect", "pin:stock")
}

func TestCtlRefusesBadUse(t *testing.T) {
	s := commandStart(t)
	c := newCtl(t, s.Addr)
	for args, want := range map[string]string{
		"":                            "no command",
		"fetch k":                     `unknown command "fetch"`,
		"get":                         "usage: memcasctl get",
		"get k --ttl 1s":              "--ttl",
		"set k":                       "usage: memcasctl set",
		"set k v --ttl -1s":           "--ttl cannot be negative",
		"-json get k":                 "two dashes",
		"restore --data-dir . absent": "open absent",
		"set k v --ttl soon":          "--ttl",
		"cas k new v":                 "TOKEN",
		"incr k 1.5":                  "DELTA",
		"delete":                      "either keys or",
		"delete --prefix=":            "not empty",
		"delete k --prefix k":         "either keys or",
		"--tls-ca= get k":             "--tls-ca needs a value",
		"top --interval 0":            "--interval",
		"lock name true":              "NAME -- COMMAND",
		"lock --lease 0 n -- ls":      "lease",
		"--user ann get k":            "--password-file",
		"--\x1b[2J":                   `--\x1b[2J`,
	} {
		c.fails(2, want, strings.Fields(args)...)
	}
	if stats := testbed.Dial(t, s.Addr).Stats(); stats["cmd_set"] != "0" {
		t.Errorf("a refused command wrote something: %v", stats)
	}

	down := testbed.FreeAddr(t)
	for _, args := range []string{"get k", "set k v", "list", "stats", "top", "watch k", "lock -w 1s n -- true"} {
		newCtl(t, down).fails(3, down, strings.Fields(args)...)
	}
}

func TestCtlReportsAnUnknownOutcome(t *testing.T) {
	s := commandStart(t)
	c := newCtl(t, s.Addr)
	c.prints("", "set", "n", "0")

	// This relay hangs up in place of passing on the reply "1".
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	commandMust(t, err)
	defer relay.Close()
	incr := newCtl(t, relay.Addr().String()).start("incr", "n")
	front, err := relay.Accept()
	commandMust(t, err)
	back := testbed.Dial(t, s.Addr)
	go func() { _, _ = io.Copy(back.Conn, front) }()
	for line := back.Line(); line != "1"; line = back.Line() {
		fmt.Fprint(front, line, "\r\n")
	}
	front.Close()

	if code := incr.Wait(); code != 4 || !strings.Contains(incr.Log(), "outcome unknown") {
		t.Errorf("exit code %d", code)
	}
	c.prints("1", "get", "n")
}

func TestCtlHelpHasExamples(t *testing.T) {
	c := ctl{t: t}
	_, rest, _ := strings.Cut(c.run(0, "--help"), "Commands:\n")
	list, _, _ := strings.Cut(rest, "\n\n")
	if !strings.Contains(list, "  lock ") {
		t.Fatalf("the commands: %q", list)
	}
	for line := range strings.Lines(list) {
		name := strings.Fields(line)[0]
		help := c.run(0, name, "--help")
		if _, examples, _ := strings.Cut(help, "Examples:\n"); !strings.Contains(examples, " "+name) {
			t.Errorf("%s has no examples:\n%s", name, help)
		}
		c.prints(help, "help", name)
	}
}

func TestCtlKeepsBinaryFromTheTerminal(t *testing.T) {
	s := commandStart(t)
	c := newCtl(t, s.Addr)
	const binary, control = "\x1b[2J\x00\xff\r\n", "\u009b2J\u202e\x7f"
	set := c.cmd("set", "binary", "-")
	set.Stdin = strings.NewReader(binary)
	testbed.Run(t, set)
	c.prints("", "set", "control", control)
	c.prints("", "set", "text", "héllo\nworld")
	commandSays(t, testbed.Dial(t, s.Addr), "set odd\x1b[2J 0 0 0\r\n", "STORED")

	c.prints(binary, "get", "binary")
	if got := c.json("get", "binary")["value_base64"]; got != "G1sySgD/DQo=" {
		t.Errorf("value_base64 is %v", got)
	}
	if got := c.json("get", "control")["value"]; got != control {
		t.Errorf("value is %q", got)
	}
	for args, want := range map[string]string{
		"get text":           "héllo\nworld\n",
		"get binary":         `"\x1b[2J\x00\xff\r\n"` + "\n",
		"get control":        `"\u009b2J\u202e\x7f"` + "\n",
		"get control --json": `"\u009b2J\u202e\u007f"`,
		"inspect binary":     `value   "\x1b[2J`,
		"watch binary -c 1":  ` "\x1b[2J`,
		"list odd":           `"odd\x1b[2J"` + "\n",
		"list odd --json":    `"odd\u001b[2J"`,
	} {
		_, screen := ctlOnTerminal(t, c.cmd(strings.Fields(args)...))
		if got := screen(); !strings.Contains(got, want) || strings.ContainsAny(got, "\x1b\x00\x7f\u009b\u202e\ufffd") {
			t.Errorf("%s showed %q, want %q", args, got, want)
		}
	}
}

func TestCtlListsAndDeletesByPrefix(t *testing.T) {
	a, b := commandStart(t), commandStart(t)
	var want []string
	for i, s := range []*testbed.Server{a, b} { // spread as another client's hash might
		conn := testbed.Dial(t, s.Addr)
		for j := range 100 {
			want = append(want, fmt.Sprintf("user:%d:%02d", i, j))
			commandSays(t, conn, "ms "+want[len(want)-1]+" 0\r\n", "HD")
		}
	}
	c := newCtl(t, a.Addr+","+b.Addr)
	c.prints("", "set", "pin:user:1", "v")
	if got := slices.Sorted(strings.FieldsSeq(c.run(0, "list", "user:"))); !slices.Equal(got, want) {
		t.Errorf("listed %q, want %q", got, want)
	}
	c.prints("200\n", "delete", "--prefix", "user:")
	c.prints("pin:user:1\n", "list")
	if got := c.json("list"); got["pinned"] != true || got["expires"] != nil {
		t.Errorf("listed %v", got)
	}
	c.prints(`{"deleted":1}`+"\n", "delete", "--prefix", "pin:", "--json")
}

func TestCtlWatch(t *testing.T) {
	s := testbed.Memcas(t)
	c := newCtl(t, s.Addr)
	watch := c.start("watch", "k")
	watch.WaitLog("absent\n")
	c.prints("", "set", "k", "first")
	watch.WaitLog(fmt.Sprintf("absent\n%s first\n", c.json("get", "k")["token"]))
	c.prints("", "delete", "k")
	watch.WaitLog("first\nabsent\n")

	s.Kill()
	watch.WaitLog("trying again")
	s.Restart()
	c.prints("", "set", "k", "second")
	watch.WaitLog(" second\n")
	if code := watch.Stop(syscall.SIGINT); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestCtlStatsAndTop(t *testing.T) {
	s, down := commandStart(t, "-m", "32"), testbed.FreeAddr(t)
	c := newCtl(t, s.Addr)
	if text := strings.Join(strings.Fields(c.run(0, "stats", "settings")), " "); !strings.Contains(text, " maxbytes 33554432 ") {
		t.Errorf("stats settings: %s", text)
	}
	if got := c.json("stats")["stats"].(map[string]any)["pid"]; got != fmt.Sprint(s.Pid()) {
		t.Errorf("pid is %v, want %d", got, s.Pid())
	}

	conn := testbed.Dial(t, s.Addr)
	commandSays(t, conn, "ms k 0\r\n", "HD")
	var got struct{ Servers [2]map[string]any }
	testbed.Eventually(t, "top to count a get", func() bool {
		top := newCtl(t, s.Addr+","+down).start("top", "--json", "--interval", "100ms", "--count", "1")
		for !top.Exited() {
			commandSays(t, conn, "mg k", "HD")
		}
		commandMust(t, json.Unmarshal([]byte(top.Log()), &got))
		return got.Servers[0]["gets_per_second"] != 0.0
	})
	up := got.Servers[0]
	if up["hit_percent"] != 100.0 || up["sets_per_second"] != 0.0 || got.Servers[1]["error"] == nil {
		t.Errorf("top: %v", got)
	}
	table := strings.Split(c.run(0, "top", "-i", "10ms", "-c", "1"), "\n")
	if header, row := strings.Fields(table[0]), strings.Fields(table[1]); len(header) != len(row) || row[slices.Index(header, "ITEMS")] != "1" {
		t.Errorf("top: %q", table)
	}
}

func TestCtlLoginTLSAndUnixSocket(t *testing.T) {
	certs, dir := testbed.NewCerts(t), commandShortDir(t)
	users, password := commandFile(t, filepath.Join(dir, "users"), "ann:secret\n"), filepath.Join(dir, "password")
	s := commandStart(t, append(commandTLSFlags(certs), "-o", "ssl_verify_mode=2", "-Y", users)...)
	c := newCtl(t, s.Addr, "--tls-ca", certs.CA, "--tls-cert", certs.ClientCert, "--tls-key", certs.ClientKey)
	c.fails(3, "login", "set", "k", "v")
	c.fails(3, "login", "set", "k", "v", "--user", "ann", "--password-file", commandFile(t, password, "wrong\n"))
	c.prints("", "set", "k", "v", "--user", "ann", "--password-file", commandFile(t, password, "secret\n"))

	newCtl(t, commandStart(t, "-s", filepath.Join(dir, "socket")).Addr).prints("", "set", "k", "v")
}
