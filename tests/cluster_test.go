package tests

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/internal/testbed"
)

func clusterSays(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Fatalf("got %q, want it to say %q", got, want)
		}
	}
}

// clusterRefusal runs a memcas that must not start, and returns what it says.
func clusterRefusal(t *testing.T, args ...string) string {
	t.Helper()
	p := testbed.Start(t, testbed.MemcasCmd(t, append([]string{"-p", testbed.FreePort(t)}, args...)...))
	if p.Wait() == 0 {
		t.Fatalf("memcas %q ended well", args)
	}
	return p.Log()
}

func TestLoneNodeDefaultFolder(t *testing.T) {
	t.Parallel()
	state, port := t.TempDir(), testbed.FreePort(t)
	cmd := testbed.MemcasCmd(t, "-p", port)
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+state)
	s, dir := testbed.Serve(t, cmd, "127.0.0.1:"+port), filepath.Join(state, "memcas", port)
	s.WaitLog(dir)
	c := testbed.Dial(t, s.Addr)
	c.Send("set cached 0 0 1\r\nx\r\nget pin:a\r\n")
	c.Expect("STORED\r\nEND\r\n")
	if names, err := os.ReadDir(state); len(names) > 0 || err != nil {
		t.Fatalf("before a pinned write the state folder holds %v: %v", names, err)
	}
	clusterSays(t, c.Ask("set pin:a 0 0 1\r\nx"), "STORED")
	clusterSays(t, clusterRefusal(t, "--data-dir", dir), "another server is using", dir)
	clusterSays(t, testbed.Dial(t, s.Restart().Addr).Ask("get pin:a"), "VALUE pin:a")
}

func TestLoneNodeOnPortZeroHasNoDefaultFolder(t *testing.T) {
	t.Parallel()
	p := testbed.Start(t, testbed.MemcasCmd(t, "-p", "0"))
	p.WaitLog("ready")
	clusterSays(t, p.Log(), "pinned writes will be refused; give --data-dir or --in-memory")
}

func TestLoneNodeRefusesToStart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := testbed.Memcas(t, "--data-dir", dir, "--pin-prefix", "lock:")
	for _, key := range []string{"lock:a", "lock:b"} {
		clusterSays(t, testbed.Dial(t, s.Addr).Ask("set "+key+" 0 0 600000\r\n"+strings.Repeat("v", 600_000)), "STORED")
	}
	s.Stop(syscall.SIGTERM)
	clusterSays(t, clusterRefusal(t, "--data-dir", dir), "--pin-prefix", "would hide keys")
	clusterSays(t, clusterRefusal(t, "--data-dir", dir, "--pin-prefix", "lock:", "--pin-memory", "1"), "--pin-memory", "it takes 12")
	clusterSays(t, clusterRefusal(t, "--data-dir", dir, "--in-memory"), "--in-memory cannot")
	clusterSays(t, clusterRefusal(t, "--peers", testbed.FreeAddr(t)), "--peer-addr")
	segments, _ := filepath.Glob(filepath.Join(dir, "log", "*"))
	if err := os.Truncate(segments[0], 10_000); err != nil {
		t.Fatal(err)
	}
	clusterSays(t, clusterRefusal(t, "--data-dir", dir), "damaged", filepath.Base(segments[0]), dir)
}

func TestLoneNodeKeepsAcknowledgedWritesThroughKills(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	s := testbed.Memcas(t)
	var acknowledged [8]atomic.Int64
	padding := strings.Repeat("p", 20_000) // so that kills also meet compactions
	for began, round := time.Now(), 0; round < 12 || time.Since(began) < testbed.Long(); round++ {
		var wg sync.WaitGroup
		c := memcache.New(s.Addr)
		c.Timeout, c.MaxIdleConns = testbed.Patience, len(acknowledged)
		for i := range acknowledged {
			key, stored := fmt.Sprint("pin:", i), int64(0)
			testbed.Eventually(t, "the folder to be loaded", func() bool {
				item, err := c.Get(key)
				if err == nil {
					stored = int64(item.Flags)
				}
				return err == nil || errors.Is(err, memcache.ErrCacheMiss)
			})
			if want := acknowledged[i].Load(); stored != want && stored != want+1 {
				t.Fatalf("round %d: %s is at write %d, and %d was acknowledged", round, key, stored, want)
			}
			acknowledged[i].Store(stored)
			wg.Go(func() {
				for c.Set(&memcache.Item{Key: key, Value: []byte(padding), Flags: uint32(acknowledged[i].Load() + 1)}) == nil {
					acknowledged[i].Add(1)
				}
			})
		}
		if round == 6 {
			testbed.Eventually(t, "an acknowledged write", func() bool { return acknowledged[0].Load() > 0 })
		}
		time.Sleep(time.Duration(random.IntN(1+20*min(round, 12))) * time.Millisecond) // at first, while the folder is made
		s.Kill()
		wg.Wait()
		s = s.Restart()
	}
}

// A limit on the size of files makes writes fail as on a disk that fills without warning.
func TestLoneNodeWhenWritesFail(t *testing.T) {
	t.Parallel()
	dir, port := t.TempDir(), testbed.FreePort(t)
	cmd := exec.Command(testbed.Need(t, "sh"), "-c", `ulimit -f 1024 && exec "$@"`, "sh", testbed.Command(t, "memcas"), "-p", port, "--data-dir", dir)
	s := testbed.Serve(t, cmd, "127.0.0.1:"+port)
	c, stored := testbed.Dial(t, s.Addr), 0
	for ; ; stored++ {
		value := strings.Repeat("v", 50_000*(stored+1))
		got := c.Ask(fmt.Sprintf("set pin:%d 0 0 %d\r\n%s", stored, len(value), value))
		if got != "STORED" {
			clusterSays(t, got, "SERVER_ERROR", "file too large")
			break
		}
	}
	clusterSays(t, c.Ask("set cached 0 0 1\r\nx"), "STORED")
	s.Stop(syscall.SIGTERM)
	if items := testbed.Dial(t, testbed.Memcas(t, "--data-dir", dir).Addr).Stat("pinned_items"); stored == 0 || items != int64(stored) {
		t.Errorf("%d writes were acknowledged, and %d are there", stored, items)
	}
}

func TestLoneNodeBackupAndRestore(t *testing.T) {
	t.Parallel()
	from, to, file := t.TempDir(), filepath.Join(t.TempDir(), "new"), filepath.Join(t.TempDir(), "backup")
	source, target := testbed.Memcas(t, "--data-dir", from), testbed.Memcas(t, "--data-dir", to)
	clusterCtl(t, 0, "-s", source.Addr, "set", "pin:stock", "17")
	clusterSays(t, clusterCtl(t, 0, "backup", file, "--data-dir", from), "saved 1")
	clusterSays(t, clusterCtl(t, 3, "backup", file, "--peer", source.Addr), "is it a peer address") // and the file stays
	clusterSays(t, clusterCtl(t, 0, "restore", file, "--data-dir", to), "restored 1")
	clusterSays(t, clusterCtl(t, 0, "-s", target.Addr, "get", "pin:stock"), "17")
	clusterSays(t, clusterCtl(t, 3, "restore", file, "--data-dir", to), "pinned keys already")
	clusterSays(t, clusterCtl(t, 0, "cluster", "status", "--data-dir", to), "leader")
}

func TestClusterWaitersWakeOnEveryNode(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	for i, n := range r.nodes {
		key, other := fmt.Sprint("pin:lock", i), r.nodes[(i+1)%3]
		clusterSays(t, other.ask(t, "ms "+key+" 0 ME\r\n"), "HD")
		waiter, stats := testbed.Dial(t, n.addr), testbed.Dial(t, n.addr)
		waiter.Send("ms " + key + " 0 ME W3600000\r\n\r\n")
		testbed.Eventually(t, "the waiter", func() bool { return stats.Stat("curr_waiters") == 1 })
		clusterSays(t, other.ask(t, "md "+key), "HD")
		waiter.Expect("HD\r\n")
	}
}

func TestClusterClientKeepsItsLeaseThroughFailovers(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c := r.client()
	lease, err := c.Mutex("lock", 9*time.Second).Lock(ctx)
	if err != nil {
		t.Fatal(err)
	}
	for i, n := range r.nodes { // one is the leader, and one the key's own
		n.Kill()
		least := math.MaxInt
		testbed.Eventually(t, "a renewal without "+n.addr, func() bool {
			var left int
			if _, err := fmt.Sscanf(r.nodes[(i+1)%3].ask(t, "mg pin:lock t"), "HD t%d", &left); err != nil {
				return false
			}
			least = min(least, left)
			return left > least
		})
		r.start(n, 0)
		r.waitServing(n)
	}
	if holder, err := r.client().Mutex("lock", time.Second).Holder(ctx); err != nil || holder.Fence != lease.Fence() {
		t.Errorf("the holder is %+v, %v; want fence %d", holder, err, lease.Fence())
	}
	if err := lease.Unlock(ctx); err != nil {
		t.Error(err)
	}
}

func TestClusterWithTLSAndMetrics(t *testing.T) {
	t.Parallel()
	certs, peers, web := testbed.NewCerts(t), []string{testbed.FreeAddr(t), testbed.FreeAddr(t)}, testbed.FreeAddr(t)
	secure := []string{"--peer-cert", certs.ServerCert, "--peer-key", certs.ServerKey, "--peer-ca", certs.CA}
	start := func(peer string, more ...string) *testbed.Server {
		return testbed.Memcas(t, append(append(more, "--peer-addr", peer, "--peers", strings.Join(peers, ",")), secure...)...)
	}
	page := func(path string) string { return clusterPage(web, path) }
	start(peers[0], "--metrics-addr", web)
	testbed.Eventually(t, "a failing health check", func() bool { return strings.Contains(page("/healthz"), "waits for all of its peers") })
	second := start(peers[1])
	testbed.Eventually(t, "a passing one", func() bool { return strings.HasPrefix(page("/healthz"), "200") })
	clusterSays(t, page("/metrics"), "memcas_cluster_quorum 1", "memcas_cluster_nodes 2", "memcas_cluster_leader ",
		"memcas_cluster_lag_entries ", "memcas_cluster_sync_seconds_count ")

	status := []string{"cluster", "status", "--peer", peers[0]}
	clusterSays(t, clusterCtl(t, 3, status...), "TLS")
	clusterSays(t, clusterCtl(t, 0, append(status, secure...)...), "leader", "follower")
	second.Kill()
	clusterSays(t, clusterCtl(t, 1, append(status, secure...)...), "down")
}
