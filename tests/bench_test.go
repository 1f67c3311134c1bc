package tests

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/memcas/memcas/bench"
	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server/servertest"
)

func benchCmd(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(testbed.Command(t, "memcas-bench"), args...)
}

// benchBriefly runs a short load, which must succeed, and returns its report.
func benchBriefly(t *testing.T, args ...string) (report bench.Report) {
	t.Helper()
	cmd := benchCmd(t, append([]string{"--json", "--keys=200", "--conns=4", "--warmup=0", "--duration=50ms"}, args...)...)
	if err := json.Unmarshal([]byte(testbed.Run(t, cmd)), &report); err != nil {
		t.Fatal(err)
	}
	return report
}

// Each example in the manual and in the help runs, with flags added to shorten it.
func TestBenchExamples(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("compare needs Linux")
	}
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(testbed.Root(t), "docs", "bench.md"))
	if err != nil {
		t.Fatal(err)
	}
	text := strings.Join(regexp.MustCompile("(?s)```sh.*?```").FindAllString(string(manual), -1), "\n")
	for _, command := range []string{"run", "sweep", "replay", "compare", "report"} {
		_, examples, _ := strings.Cut(testbed.Run(t, benchCmd(t, command, "--help")), "Examples:")
		text += examples
	}
	lines := regexp.MustCompile(`(?m)^ *memcas-bench .*`).FindAllString(text, -1)
	if len(lines) < 15 {
		t.Fatalf("found only %q", lines)
	}

	dir, addr := t.TempDir(), servertest.Start(t)
	for _, name := range []string{"memcas", "memcas-bench"} {
		if err := os.Symlink(testbed.Command(t, name), filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(filepath.Join(dir, "requests.txt"), []byte("a\nb 10\na\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	memcas := testbed.Command(t, "memcas")
	saved := testbed.Run(t, benchCmd(t, "compare", "--json", "--only=^batch-set$", "--items=100", "--rounds=1", "--duration=100ms", memcas, "peer: "+memcas))
	for _, name := range []string{"cache.json", "pinned.json"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for i, line := range lines {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			path := dir + ":" + os.Getenv("PATH")
			line := strings.ReplaceAll(line, "--server "+client.DefaultServer, "")
			switch strings.Fields(line + " run")[1] {
			case "compare":
				if strings.Contains(line, "memcached") {
					path += ":" + filepath.Dir(testbed.Need(t, "memcached"))
				}
				line += " --only '^batch-set$' --items 100 --rounds 1 --duration 100ms"
			case "report":
			case "replay":
				line += " --server " + addr
			default:
				line += " --server " + addr + " --keys 100 --warmup 0 --duration 20ms"
			}
			cmd := exec.Command("sh", "-c", line)
			cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+path)
			if out := testbed.Run(t, cmd); !regexp.MustCompile(`operations|"ops"|misses`).MatchString(out) {
				t.Errorf("%s printed %s", line, out)
			}
			if m := regexp.MustCompile(`--chart (\S+)`).FindStringSubmatch(line); m != nil {
				if svg, err := os.ReadFile(filepath.Join(dir, m[1])); !strings.Contains(string(svg), "<svg") {
					t.Errorf("%s drew %.40q, %v", line, svg, err)
				}
			}
		})
	}
}

func TestBenchWithLoginTLSAndUnixSockets(t *testing.T) {
	t.Parallel()
	dir, certs := t.TempDir(), testbed.NewCerts(t)
	users, socket := filepath.Join(dir, "users"), filepath.Join(dir, "s")
	if err := os.WriteFile(users, []byte("ann:secret\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	password := "--password-file=" + commandFile(t, filepath.Join(dir, "password"), "secret")
	secure := testbed.Memcas(t, "--in-memory", "-Y", users, "-Z", "-o", "ssl_chain_cert="+certs.ServerCert+",ssl_key="+certs.ServerKey)
	testbed.Serve(t, testbed.MemcasCmd(t, "--in-memory", "-Y", users, "-s", socket), socket)

	for _, reach := range [][]string{{"--server", secure.Addr, "--tls-ca", certs.CA}, {"--server", socket}} {
		for _, load := range [][]string{
			{"--protocol=text", "--value-size=0-100000", "--pipeline=8", "--sets=0.5"}, {"--protocol=meta"}, {"--protocol=binary"},
			{"--workload=connect"}, {"--workload=lock"}, {"--workload=stock-loop"}, {"--workload=gomemcache"}, {"--workload=purchase"},
		} {
			if r := benchBriefly(t, append(append([]string{"--user=ann", password}, reach...), load...)...); r.Misses+r.Refused > 0 {
				t.Errorf("%v %v gave %+v", reach, load, r)
			}
		}
		p := testbed.Start(t, benchCmd(t, append([]string{"--user=bob", password}, reach...)...))
		if code := p.Wait(); code != 2 || !strings.Contains(p.Log(), `logging in as "bob"`) {
			t.Errorf("a wrong user gave %d: %s", code, p.Log())
		}
	}
}

func TestBenchOnMemcached(t *testing.T) {
	t.Parallel()
	s := testbed.Memcached(t)
	for _, w := range bench.Workloads() {
		if w != bench.Purchase && w != bench.Queue {
			benchBriefly(t, "--server", s.Addr, "--workload", string(w))
			continue
		}
		p := testbed.Start(t, benchCmd(t, "--server", s.Addr, "--workload", string(w)))
		if p.Wait() != 2 || !strings.Contains(p.Log(), "needs the transactions of memcas") {
			t.Errorf("%s gave %s", w, p.Log())
		}
	}
	for _, protocol := range []string{"meta", "binary"} {
		benchBriefly(t, "--server", s.Addr, "--protocol", protocol, "--multiget=10", "--deletes=0.2")
		benchBriefly(t, "--server", s.Addr, "--protocol", protocol, "--workload=incr")
		benchBriefly(t, "--server", s.Addr, "--protocol", protocol, "--workload=cas")
	}
	if items := testbed.Dial(t, s.Addr).Stat("curr_items"); items != 0 {
		t.Errorf("%d items are left", items)
	}
}

func TestBenchNamesBadInput(t *testing.T) {
	addr, trace := testbed.FreeAddr(t), filepath.Join(t.TempDir(), "trace")
	if err := os.WriteFile(trace, []byte("a 1\nb big\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"--bogus":          {"run", "--bogus"},
		"--protocol":       {"run", "--protocol", "udp"},
		"--value-size":     {"run", "--value-size", "1-x"},
		"--ttl":            {"run", "--ttl", "5"},
		"--chart":          {"run", "--chart", filepath.Join(trace+"s", "c.svg")},
		"--tls-ca":         {"run", "--tls-ca="},
		"--steps":          {"sweep", "--steps", "0"},
		`"frobnicate"`:     {"frobnicate"},
		addr:               {"run"},
		trace + ": line 2": {"replay", trace},
	} {
		p := testbed.Start(t, benchCmd(t, append(args, "--server", addr)...))
		if code := p.Wait(); code != 2 || !strings.Contains(p.Log(), want) || strings.Count(p.Log(), "\n") != 1 {
			t.Errorf("%v gave %d and %q, want one line with %s", args, code, p.Log(), want)
		}
	}
}

func TestBenchExitsOneOnAWrongReply(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			defer conn.Close()
			fmt.Fprint(conn, "DELETED\r\n")
		}
	}()
	p := testbed.Start(t, benchCmd(t, "--server", listener.Addr().String(), "--keys=1"))
	if code := p.Wait(); code != 1 || !strings.Contains(p.Log(), "wrong result") {
		t.Errorf("got %d: %s", code, p.Log())
	}
}

func TestBenchCleansUpWhenInterrupted(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if sig == syscall.SIGHUP && signal.Ignored(sig) {
			continue // under nohup, the command inherits that
		}
		addr := servertest.Start(t)
		c := testbed.Dial(t, addr)
		p := testbed.Start(t, benchCmd(t, "--server", addr, "--pinned", "--keys=1000", "--conns=2", "--duration=15s"))
		testbed.Eventually(t, "the load", func() bool { return c.Stat("cmd_get") > 100 })
		if code := p.Stop(sig); code != 2 || c.Stat("pinned_items") != 0 {
			t.Errorf("%v gave %d and left %d pinned keys: %s", sig, code, c.Stat("pinned_items"), p.Log())
		}
	}
}
