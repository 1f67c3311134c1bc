package tests

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

// The proxies, dashboards and tools that surround a memcached.

func toolExpect(t *testing.T, output string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			t.Errorf("no %q in:\n%.3000s", want, output)
		}
	}
}

// toolFill stores n items, each holding its own key, and returns the keys.
func toolFill(c *testbed.Conn, prefix string, n int) []string {
	var keys []string
	var sets strings.Builder
	for i := range n {
		key := fmt.Sprint(prefix, i)
		keys = append(keys, key)
		fmt.Fprintf(&sets, "set %s 0 0 %d\r\n%s\r\n", key, len(key), key)
	}
	c.Send(sets.String())
	c.Expect(strings.Repeat("STORED\r\n", n))
	return keys
}

func TestMemccapable(t *testing.T) {
	t.Parallel()
	program := testbed.Need(t, "memccapable")
	for name, flag := range map[string]string{"text": "-a", "binary": "-b"} {
		t.Run(name, func(t *testing.T) {
			host, port, err := net.SplitHostPort(testbed.Memcas(t).Addr)
			check(t, err)
			toolExpect(t, testbed.Run(t, exec.Command(program, "-h", host, "-p", port, "-t", "20", flag)), "All tests passed")
		})
	}
}

// toolTwemproxy starts a proxy in front of two servers, and returns its address.
func toolTwemproxy(t *testing.T, a, b *testbed.Server) string {
	program, addr := testbed.Need(t, "nutcracker"), testbed.FreeAddr(t)
	config := filepath.Join(t.TempDir(), "nutcracker.yml")
	check(t, os.WriteFile(config, fmt.Appendf(nil,
		"pool:\n  listen: %s\n  hash: murmur\n  distribution: ketama\n  servers:\n    - %s:1 a\n    - %s:1 b\n",
		addr, a.Addr, b.Addr), 0o600))
	testbed.Serve(t, exec.Command(program, "-c", config, "-a", "127.0.0.1", "-s", testbed.FreePort(t)), addr)
	return addr
}

func TestTwemproxy(t *testing.T) {
	t.Parallel()
	a, b := testbed.Memcas(t), testbed.Memcas(t)
	addr := toolTwemproxy(t, a, b)

	c := testbed.Dial(t, addr)
	keys := toolFill(c, "key", 300)
	// The proxy joins the two servers' replies by position.
	c.Send("get " + strings.Join(keys, " ") + " absent\r\n")
	for _, key := range keys {
		c.Expect(fmt.Sprintf("VALUE %s 0 %d\r\n%s\r\n", key, len(key), key))
	}
	c.Expect("END\r\n")
	onA, onB := testbed.Dial(t, a.Addr).Stat("curr_items"), testbed.Dial(t, b.Addr).Stat("curr_items")
	if onA == 0 || onB == 0 || onA+onB != 300 {
		t.Errorf("the servers hold %d and %d items, want a share each of 300", onA, onB)
	}

	c.Send("add pin:n 0 0 1\r\n1\r\ndecr pin:n 1\r\ndecr pin:n 1\r\ntouch pin:n 100\r\n")
	c.Expect("STORED\r\n0\r\nNOT_FOUND\r\nTOUCHED\r\n")
	token := strings.TrimPrefix(c.Ask("gets pin:n"), "VALUE pin:n 0 1 ")
	c.Send(strings.Repeat("cas pin:n 0 0 1 "+token+"\r\n5\r\n", 2) + "delete pin:n\r\n")
	c.Expect("0\r\nEND\r\nSTORED\r\nEXISTS\r\nDELETED\r\n")
}

func TestPrometheusExporter(t *testing.T) {
	t.Parallel()
	program := testbed.Need(t, "memcached_exporter")
	s, addr := testbed.Memcas(t), testbed.FreeAddr(t)
	c := testbed.Dial(t, s.Addr)
	toolFill(c, "key", 7)
	c.Ask("get absent")
	exporter := testbed.Serve(t, exec.Command(program,
		"--memcached.address", s.Addr, "--memcached.timeout", "20s", "--web.listen-address", addr), addr)

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testbed.Patience}
	response, err := client.Get("http://" + addr + "/metrics")
	check(t, err)
	metrics, err := io.ReadAll(response.Body)
	check(t, err)
	check(t, response.Body.Close())
	toolExpect(t, string(metrics), "\nmemcached_up 1\n", "\nmemcached_current_items 7\n", "\nmemcached_max_connections 1024\n",
		`memcached_commands_total{command="set",status="hit"} 7`, `memcached_commands_total{command="get",status="miss"} 1`,
		`memcached_slab_current_items{slab="1"} 7`)
	if strings.Contains(exporter.Log(), "level=ERROR") {
		t.Error("the exporter logged an error")
	}
}

func TestMemcachedTool(t *testing.T) {
	t.Parallel()
	program := testbed.Need(t, "/usr/share/memcached/scripts/memcached-tool")
	addr := testbed.Memcas(t).Addr
	c := testbed.Dial(t, addr)
	toolFill(c, "a/b%é", 3000)
	toolFill(c, "pin:", 2)
	tool := func(args ...string) string {
		return testbed.Run(t, exec.Command(program, append([]string{addr}, args...)...))
	}
	toolExpect(t, strings.Join(strings.Fields(tool("display")), " "), " 3002 ")
	toolExpect(t, strings.Join(strings.Fields(tool("stats")), " "), "curr_items 3000 ")
	toolExpect(t, strings.Join(strings.Fields(tool("settings")), " "), "maxconns 1024 ")
	toolExpect(t, tool("sizes"), "Size")
	toolExpect(t, tool("keys"), "key=a%2Fb%25%C3%A92999 exp=-1 ", "key=pin%3A1 ")
	toolExpect(t, tool("dump", "5"), "\nadd ") // hangs up half way
	if dump := tool("dump"); strings.Count(dump, "\nadd ") != 3002 {
		t.Errorf("dump has %d items, want 3002", strings.Count(dump, "\nadd "))
	}
}

func TestMemcdumpListsEveryKey(t *testing.T) {
	t.Parallel()
	program := testbed.Need(t, "memcdump")
	addr := testbed.Memcas(t).Addr
	c := testbed.Dial(t, addr)
	want := append(toolFill(c, "key", 3000), toolFill(c, "pin:", 2)...)
	got := strings.Fields(testbed.Run(t, exec.Command(program, "--servers", addr)))
	slices.Sort(want)
	slices.Sort(got)
	if !slices.Equal(got, want) {
		t.Errorf("listed %d keys, want these %d", len(got), len(want))
	}
}
