package tests

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/internal/testbed"
)

// Other people's client libraries, driven by the scripts in testdata/clients.
// Each "pinned" scenario checks that the library reports a decr below zero as
// a failure, and keeps its connection.

// Where Debian installs these.
const (
	scriptPython = "/usr/bin/python3"
	scriptSpyJar = "/usr/share/java/spymemcached.jar"
)

// scriptNeeds runs a command that fails if a library is not installed.
func scriptNeeds(t *testing.T, program string, args ...string) string {
	path := testbed.Need(t, program)
	if out, err := exec.Command(path, args...).CombinedOutput(); err != nil {
		testbed.Missing(t, string(out))
	}
	return path
}

func TestPymemcache(t *testing.T) {
	t.Parallel()
	python := scriptNeeds(t, scriptPython, "-c", "import pymemcache")
	for _, scenario := range []string{"classic", "pinned"} {
		t.Run(scenario, func(t *testing.T) {
			testbed.Run(t, exec.Command(python, "testdata/clients/python.py", testbed.Memcas(t).Addr, scenario))
		})
	}
}

func TestPHPMemcached(t *testing.T) {
	t.Parallel()
	php := scriptNeeds(t, "php", "--ri", "memcached")
	run := func(scenario, dialect string, flags ...string) {
		name, args := scenario+" "+dialect, []string{scenario, dialect}
		if len(flags) > 0 {
			name, args = name+" with login", append(args, wireUser, wirePassword)
		}
		t.Run(name, func(t *testing.T) {
			addr := testbed.Memcas(t, withUsersFile(t, flags)...).Addr
			testbed.Run(t, exec.Command(php, append([]string{"testdata/clients/php.php", addr}, args...)...))
		})
	}
	for _, scenario := range []string{"classic", "pinned", "sessions"} {
		run(scenario, "text")
		run(scenario, "binary")
	}
	run("sessions", "binary", "-Y")
	run("keys", "text")
}

func TestSpymemcached(t *testing.T) {
	t.Parallel()
	java := testbed.Need(t, "java")
	testbed.Need(t, "javac") // java runs a source file only if it has the compiler
	if _, err := os.Stat(scriptSpyJar); err != nil {
		testbed.Missing(t, err.Error())
	}
	rules := commandFile(t, filepath.Join(t.TempDir(), "acl"), wireUser+" write counter pin:")
	open, login := testbed.Memcas(t), testbed.Memcas(t, withUsersFile(t, []string{"--acl", rules, "-S", "-Y"})...)
	testbed.Run(t, exec.Command(java, "-XX:TieredStopAtLevel=1", "-cp", scriptSpyJar,
		"testdata/clients/Spy.java", open.Addr, login.Addr, wireUser, wirePassword))
}

func TestGomemcacheSeesSoldOut(t *testing.T) {
	t.Parallel()
	addr := testbed.Memcas(t).Addr
	stats := testbed.Dial(t, addr)
	mc := memcache.New(addr)
	mc.Timeout = testbed.Patience
	defer func() { _ = mc.Close() }()
	check(t, mc.Set(&memcache.Item{Key: "pin:stock", Value: []byte("1")}))
	connections := stats.Stat("total_connections")
	if n, err := mc.Decrement("pin:stock", 1); n != 0 || err != nil {
		t.Errorf("the last one: %d, %v", n, err)
	}
	if _, err := mc.Decrement("pin:stock", 1); !errors.Is(err, memcache.ErrCacheMiss) {
		t.Errorf("sold out: %v, want ErrCacheMiss", err)
	}
	if n, err := mc.Increment("pin:stock", 2); n != 2 || err != nil {
		t.Errorf("restock: %d, %v", n, err)
	}
	if more := stats.Stat("total_connections") - connections; more != 0 {
		t.Errorf("the client connected %d more times", more)
	}
}
