package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

// These tests give today's commands what release 0.1.0 wrote. The samples' README says how it was made.
const upgradeSamples = "../internal/format1/testdata"

// upgradeCopy returns the path of a copy of a sample.
func upgradeCopy(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(upgradeSamples)); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, name)
}

// upgradeItems is what 0.1.0 answered just before it was killed.
var upgradeItems = []struct {
	key, value string
	flags      uint32
	token      uint64
}{
	{"pin:restored", "old", 7, 127490890644081},
	{"lock:a", "\x00owner\r\n", 1 << 31, 127490890644083},
	{"pin:n", "40", 0, 127490890644086},
	{"pin:s", "abc", 3, 127490890644089},
	{"pin:empty", "", 0, 127490890644091},
	{"pin:auto", "5", 0, 127490890644092},
	{"pin:cas", "2", 0, 127490890644094},
}

// upgradeDial connects once the server answers for pinned keys.
func upgradeDial(t *testing.T, s *testbed.Server) *testbed.Conn {
	t.Helper()
	c := testbed.Dial(t, s.Addr)
	testbed.Eventually(t, s.Addr+" to serve pinned keys", func() bool { return c.Ask("mg pin:absent") == "EN" })
	return c
}

// upgradeNumber asks for one number of a key, such as its token.
func upgradeNumber(t *testing.T, c *testbed.Conn, key, flag string) uint64 {
	t.Helper()
	reply := c.Ask("mg " + key + " " + flag)
	n, err := strconv.ParseUint(strings.TrimPrefix(reply, "HD "+flag), 10, 64)
	if err != nil {
		t.Fatalf("%s: %q", key, reply)
	}
	return n
}

func upgradeWantItems(t *testing.T, s *testbed.Server, sameTokens bool) {
	t.Helper()
	c := upgradeDial(t, s)
	for _, item := range upgradeItems {
		c.Send("mg " + item.key + " v f\r\n")
		c.Expect(fmt.Sprintf("VA %d f%d\r\n%s\r\n", len(item.value), item.flags, item.value))
		token := upgradeNumber(t, c, item.key, "c")
		if token < item.token || (token == item.token) != sameTokens {
			t.Errorf("%s had the token %d, and has %d", item.key, item.token, token)
		}
	}
	c.Send("get pin:dropped pin:gone pin:short\r\n")
	c.Expect("END\r\n")
	if ttl := upgradeNumber(t, c, "lock:a", "t"); ttl < 1_999_900 || ttl > 2_000_000 {
		t.Errorf("lock:a had 1999998 s left, and has %d", ttl)
	}
}

func TestUpgradeLoneNode(t *testing.T) {
	t.Parallel()
	s := testbed.Memcas(t, "--data-dir", upgradeCopy(t, "lone"), "--pin-prefix", "lock:")
	upgradeWantItems(t, s, true)
	if got := upgradeDial(t, s).Ask("add pin:new 0 0 1\r\nx"); got != "STORED" {
		t.Fatal(got)
	}
	s = s.Restart()
	upgradeWantItems(t, s, true)
	if token := upgradeNumber(t, upgradeDial(t, s), "pin:new", "c"); token <= upgradeItems[len(upgradeItems)-1].token {
		t.Errorf("a new token is %d", token)
	}
}

func TestUpgradeWithoutAPrefixLeavesTheFolder(t *testing.T) {
	t.Parallel()
	dir := upgradeCopy(t, "lone")
	p := testbed.Start(t, testbed.MemcasCmd(t, "-p", testbed.FreePort(t), "--data-dir", dir))
	if code := p.Wait(); code == 0 || !strings.Contains(p.Log(), "lock:") {
		t.Errorf("exit code %d:\n%s", code, p.Log())
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) != 1 {
		t.Errorf("the folder now has %v, %v", files, err)
	}
}

func TestUpgradeBackup(t *testing.T) {
	t.Parallel()
	ctl := func(args ...string) { testbed.Run(t, exec.Command(testbed.Command(t, "memcasctl"), args...)) }
	// One backup is from 0.1.0. The other is taken now, of a folder that no new server has run on.
	fresh := filepath.Join(t.TempDir(), "backup")
	ctl("backup", fresh, "--data-dir", upgradeCopy(t, "lone"))
	for _, backup := range []string{upgradeCopy(t, "backup"), fresh} {
		dir := t.TempDir()
		ctl("restore", backup, "--data-dir", dir)
		upgradeWantItems(t, testbed.Memcas(t, "--data-dir", dir, "--pin-prefix", "lock:"), false)
	}
}

func TestUpgradeCacheFile(t *testing.T) {
	t.Parallel()
	c := testbed.Dial(t, testbed.Memcas(t, "-e", upgradeCopy(t, "cache")).Addr)
	c.Send("gets greeting\r\nincr count 1\r\n")
	c.Expect("VALUE greeting 5 5 127422180105355\r\nhello\r\nEND\r\n42\r\n")
}

func TestUpgradeRecoverFromOneMember(t *testing.T) {
	t.Parallel()
	dir := upgradeCopy(t, "cluster/b")
	testbed.Run(t, exec.Command(testbed.Command(t, "memcasctl"), "cluster", "recover", "--data-dir", dir))
	if got := upgradeDial(t, testbed.Memcas(t, "--data-dir", dir)).Ask("incr pin:n 1"); got != "11" {
		t.Errorf("pin:n was 10, and incr gives %q", got)
	}
}

// Node c lacks the last nine writes, and does not know that it has a vote.
// Node a has a write that was never committed.
func TestUpgradeCluster(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"cba", "cab"} {
		t.Run(order, func(t *testing.T) {
			root := upgradeCopy(t, "cluster")
			// The folders name these addresses. The test holds each until its node starts.
			peers := []string{"127.0.0.1:17891", "127.0.0.1:17892", "127.0.0.1:17893"}
			var held []net.Listener
			for _, addr := range peers {
				testbed.Eventually(t, addr+" to be free", func() bool {
					l, err := net.Listen("tcp", addr)
					if err == nil {
						held = append(held, l)
						t.Cleanup(func() { l.Close() })
					}
					return err == nil
				})
			}
			start := func(name byte) *testbed.Server {
				held[name-'a'].Close()
				return testbed.Memcas(t, "--data-dir", filepath.Join(root, string(name)),
					"--peer-addr", peers[name-'a'], "--peers", strings.Join(peers, ","))
			}

			first := start(order[0])
			start(order[1])
			c := upgradeDial(t, first)
			if token := upgradeNumber(t, c, "pin:n", "c"); token != 127423166726085 {
				t.Errorf("pin:n has the token %d", token)
			}
			if got := c.Ask("incr pin:n 1"); got != "11" {
				t.Errorf("pin:n was 10, and incr gives %q", got)
			}
			// The write commits only if its node is in the first majority.
			want := map[byte]string{'a': "HD", 'b': "EN"}[order[1]]
			last := upgradeDial(t, start(order[2]))
			if got := last.Ask("incr pin:n 1") + last.Ask("mg pin:unknown"); got != "12"+want {
				t.Errorf("the last node gives %q, want 12%s", got, want)
			}
		})
	}
}
