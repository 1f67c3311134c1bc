package tests

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

// commandSavedCache returns the path of a saved cache that holds k0 to k<n-1>, 1000 bytes each.
func commandSavedCache(t *testing.T, n int) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "cache")
	s := commandStart(t, "-e", file)
	c := testbed.Dial(t, s.Addr)
	for i := range n {
		c.Send(fmt.Sprintf("ms k%d 1000 q\r\n%01000d\r\n", i, i))
	}
	commandSays(t, c, "mn", "MN")
	if code := s.Stop(syscall.SIGTERM); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	return file
}

func TestCommandWarmRestart(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cache")
	s := commandStart(t, "-e", file)
	c := testbed.Dial(t, s.Addr)
	commandSays(t, c, "set k 4294967295 1000 1\r\nv", "STORED")
	before := c.Ask("mg k c f s")

	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1} {
		if code := s.Stop(sig); code != 0 {
			t.Fatalf("%v: exit code %d", sig, code)
		}
		if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 {
			t.Fatalf("after %v the file is %v, %v; want it private", sig, info, err)
		}
		s = commandStart(t, "-e", file)
		s.WaitLog("items=1")
		c = testbed.Dial(t, s.Addr)
		commandSays(t, c, "mg k c f s", before)
		var ttl int
		if _, err := fmt.Sscanf(c.Ask("mg k t"), "HD t%d", &ttl); err != nil || ttl < 900 || ttl > 1000 {
			t.Errorf("the TTL is %d (%v), want a little under 1000", ttl, err)
		}
	}

	commandRefuses(t, "in use by another server", "-e", file)

	s.Kill()
	commandSays(t, testbed.Dial(t, commandStart(t, "-e", file).Addr), "mg k", "EN")
}

func TestCommandLoadsWhatFits(t *testing.T) {
	const saved = 8000
	c := testbed.Dial(t, commandStart(t, "-m", "4", "-e", commandSavedCache(t, saved)).Addr)
	found := 0
	for i := range saved {
		if c.Ask(fmt.Sprintf("mg k%d v", i)) != "EN" {
			c.Expect(fmt.Sprintf("%01000d\r\n", i))
			found++
		}
	}
	if found < 2000 || found > 4200 {
		t.Errorf("4 MiB holds %d values of 1000 bytes", found)
	}
}

func TestCommandFailedStartKeepsTheSavedCache(t *testing.T) {
	file := commandSavedCache(t, 10)
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	commandMust(t, err)
	defer busy.Close()
	if code := testbed.Start(t, testbed.MemcasCmd(t, "-e", file, "-l", busy.Addr().String())).Wait(); code != 1 {
		t.Fatalf("exit code %d", code)
	}
	if got := testbed.Dial(t, commandStart(t, "-e", file).Addr).Stat("curr_items"); got != 10 {
		t.Errorf("%d items, want 10", got)
	}
}

func TestCommandSetsABadCacheFileAside(t *testing.T) {
	good := commandRead(t, commandSavedCache(t, 3000))
	middle := len(good) / 2
	for name, text := range map[string]string{
		"cut short":   good[:middle],
		"one bad bit": good[:middle] + string([]byte{good[middle] ^ 1}) + good[middle+1:],
		"foreign":     strings.Repeat("\x00", 4096), // as memcached leaves it
		"empty":       "",
	} {
		t.Run(name, func(t *testing.T) {
			file := commandFile(t, filepath.Join(t.TempDir(), "cache"), text)
			s := commandStart(t, "-e", file)
			s.WaitLog("starting with an empty cache")
			if got := testbed.Dial(t, s.Addr).Stat("curr_items"); got != 0 {
				t.Errorf("%d items, want none", got)
			}
			if commandRead(t, file+".unused") != text {
				t.Error("the file was not kept as it was")
			}
		})
	}
	commandRefuses(t, "is not a regular file", "-e", t.TempDir())
}

func TestCommandLeavesANewerCacheFileAlone(t *testing.T) {
	file := commandSavedCache(t, 1)
	newer := []byte(commandRead(t, file))
	newer[len("memcas\x00S")]++ // the version follows the magic
	commandFile(t, file, string(newer))
	p := testbed.Start(t, commandCmd(t, "-e", file))
	if code := p.Wait(); code != 1 || !strings.Contains(p.Log(), "this program reads version") || commandRead(t, file) != string(newer) {
		t.Errorf("exit code %d; want 1, the reason, and the file untouched", code)
	}
}
