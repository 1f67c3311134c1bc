package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

// injectDiskFault makes strace delay or fail the calls by which a process writes
// its log and syncs its files. The fault lasts until the returned process ends.
func injectDiskFault(t *testing.T, p *testbed.Process, fault string) *testbed.Process {
	t.Helper()
	const calls = "pwrite64,fsync,fdatasync"
	tracer := testbed.Start(t, exec.Command(testbed.Need(t, "strace"), "-f", "-o", os.DevNull,
		"-e", "trace="+calls, "-e", "inject="+calls+":"+fault, "-p", strconv.Itoa(p.Pid())))
	testbed.Eventually(t, "strace to attach", func() bool { return tracer.Exited() || strings.Contains(tracer.Log(), "attached") })
	if tracer.Exited() {
		testbed.Missing(t, "the right to trace a process: "+tracer.Log())
	}
	return tracer
}

func TestClusterLeaderWithAHungDisk(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	leader, followers := r.roles()
	tracer := injectDiskFault(t, leader.Process, "delay_enter=120s")
	began := time.Now()
	r.timeFailover(followers[0])
	testbed.Eventually(t, "the leader to give way", func() bool { return leader.stat(t, "cluster_role") != "leader" })
	t.Logf("it gave way after %v", time.Since(began))
	leader.waitUnhealthy(t, "cannot write to disk")
	t.Logf("it said why after %v", time.Since(began))
	clusterSays(t, clusterCtl(t, 1, "cluster", "status", "--peer", followers[0].peer), "cannot write to disk")
	clusterSays(t, leader.ask(t, "ms cached 0\r\n"), "HD")
	clusterSays(t, leader.ask(t, "ms pin:a 0\r\n"), "SERVER_ERROR not applied", "cannot write to disk")

	leader.Signal(syscall.SIGTERM)
	leader.WaitLog("stopped without closing the data folder")
	tracer.Kill() // It holds back the end of the thread that it delays.
	if code := leader.Wait(); code != 1 {
		t.Errorf("exit code %d", code)
	}
}

func TestClusterLeaderWithAFailingDiskResumes(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	leader, followers := r.roles()
	tracer := injectDiskFault(t, leader.Process, "error=EIO")
	r.timeFailover(followers[0])
	leader.waitUnhealthy(t, "input/output error")
	if strings.Contains(leader.Log(), "damaged") {
		t.Error("a failing disk is called damage")
	}
	tracer.Stop(syscall.SIGTERM)
	r.waitServing(leader)
	r.waitAllVote()
	leader.WaitLog("without a problem again")
}

func TestClusterElectsOnSlowDisks(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	leader, followers := r.roles()
	for _, n := range followers {
		injectDiskFault(t, n.Process, "delay_exit=250ms")
	}
	leader.Kill()
	r.timeFailover(followers[0])
}

func TestClusterFailoverIsOnlyAPause(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	leader, followers := r.roles()
	clusterSays(t, leader.ask(t, "ms pin:count 1\r\n0"), "HD")
	const clients, each = 4, 300
	var wg sync.WaitGroup
	for i := range clients {
		c := testbed.Dial(t, followers[i%2].addr)
		wg.Go(func() {
			for round := range each {
				if i == 0 && round == each/3 {
					go leader.Kill()
				}
				reply := c.Ask("incr pin:count 1")
				if strings.Contains(reply, "ERROR") {
					t.Errorf("a client of a surviving node got %q", reply)
					return
				}
			}
		})
	}
	wg.Wait()
	clusterSays(t, followers[0].ask(t, "incr pin:count 0"), strconv.Itoa(clients*each))
}

func TestClusterWithoutAQuorumSaysWhy(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	leader, followers := r.roles()
	for _, n := range followers {
		n.Kill()
	}
	leader.waitUnhealthy(t, "no quorum")
	leader.waitUnhealthy(t, followers[0].peer)
}

func TestClusterFollowerCatchesUpOverANarrowLink(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	leader, followers := r.roles()
	late := followers[0]
	late.Stop(syscall.SIGTERM)
	r.fill(leader, 16) // This takes four seconds to reach it.
	r.narrow.Store(late)
	r.start(late, 0)
	testbed.Eventually(t, "the follower to catch up", func() bool {
		clusterSays(t, leader.ask(t, "ms pin:steady 10000\r\n"+strings.Repeat("s", 10_000)), "HD")
		return strings.HasPrefix(clusterPage(late.web, "/healthz"), "200")
	})
	if items, _ := strconv.Atoi(late.stat(t, "pinned_items")); items < 17 {
		t.Errorf("it is healthy with only %d items", items)
	}
	clusterSays(t, late.Log(), "catching up")
}

func TestLoneNodeNoticesARemovedLog(t *testing.T) {
	t.Parallel()
	n := &clusterNode{web: testbed.FreeAddr(t), dir: t.TempDir()}
	n.Server = testbed.Memcas(t, "--data-dir", n.dir, "--metrics-addr", n.web)
	n.addr = n.Addr
	clusterSays(t, n.ask(t, "ms pin:a 0\r\n"), "HD")
	commandMust(t, os.RemoveAll(filepath.Join(n.dir, "log")))
	n.waitUnhealthy(t, "removed")
	clusterSays(t, n.ask(t, "ms pin:b 0\r\n"), "SERVER_ERROR")
}

func TestSignalEndsAStartThatHangs(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	commandMust(t, syscall.Mkfifo(filepath.Join(dir, "identity"), 0o600)) // To open it waits for ever.
	p := testbed.Start(t, testbed.MemcasCmd(t, "-p", testbed.FreePort(t), "--data-dir", dir))
	p.WaitLog("waiting for the data folder")
	code := p.Stop(syscall.SIGTERM)
	if code != 1 {
		t.Errorf("exit code %d, want 1:\n%s", code, p.Log())
	}
}

func TestLoneNodeServesCacheKeysWhileItLoads(t *testing.T) {
	t.Parallel()
	n := &clusterNode{addr: testbed.FreeAddr(t), web: testbed.FreeAddr(t), dir: t.TempDir()}
	args := []string{"--listen", n.addr, "--data-dir", n.dir, "--metrics-addr", n.web}
	n.Server = testbed.Serve(t, testbed.MemcasCmd(t, append(args, "--pin-prefix", "lock:")...), n.addr)
	clusterSays(t, n.ask(t, "ms lock:a 0\r\n"), "HD")
	n.Stop(syscall.SIGTERM)

	// A named pipe in place of the snapshot holds the load up until it is written.
	snapshots, _ := filepath.Glob(filepath.Join(n.dir, "snapshots", "*"))
	content, err := os.ReadFile(snapshots[0])
	commandMust(t, err)
	commandMust(t, os.Remove(snapshots[0]))
	commandMust(t, syscall.Mkfifo(snapshots[0], 0o600))
	n.Server = testbed.Serve(t, testbed.MemcasCmd(t, args...), n.addr)
	clusterSays(t, n.ask(t, "ms cached 0 ME\r\n"), "HD")
	clusterSays(t, clusterPage(n.web, "/healthz"), "503", "being loaded")
	clusterSays(t, n.ask(t, "ms lock:a 0 ME\r\n"), "SERVER_ERROR not applied", "being loaded")

	// The load now finds that the flags would hide a key, and that ends the server.
	_ = os.WriteFile(snapshots[0], content, 0o600) // The server does not read the room after the state.
	if n.Wait() == 0 {
		t.Error("the server ended well")
	}
	clusterSays(t, n.Log(), "--pin-prefix", "would hide keys")
}

func TestClusterReloadsPeerCertificates(t *testing.T) {
	t.Parallel()
	old, renewed := testbed.NewCerts(t), testbed.NewCerts(t)
	peers := []string{testbed.FreeAddr(t), testbed.FreeAddr(t)}
	var nodes []*clusterNode
	for _, peer := range peers {
		n := &clusterNode{web: testbed.FreeAddr(t)}
		n.Server = testbed.Memcas(t, "--peer-addr", peer, "--peers", strings.Join(peers, ","), "--metrics-addr", n.web,
			"--peer-cert", old.ServerCert, "--peer-key", old.ServerKey, "--peer-ca", old.CA)
		n.addr = n.Addr
		nodes = append(nodes, n)
	}
	r := &clusterRig{t: t, nodes: nodes}
	r.waitHealthy()
	clusterSays(t, clusterPage(nodes[0].web, "/metrics"), "memcas_cluster_cert_expiry_timestamp_seconds 1.")

	// One node restarts with certificates of another authority, which the other lacks until SIGHUP.
	for from, to := range map[string]string{renewed.CA: old.CA, renewed.ServerCert: old.ServerCert, renewed.ServerKey: old.ServerKey} {
		commandMust(t, os.Rename(from, to))
	}
	nodes[1].Server = nodes[1].Restart()
	nodes[0].waitUnhealthy(t, "certificate")
	nodes[0].Signal(syscall.SIGHUP)
	r.waitHealthy()
}

// A node that lists only itself must wait too. It may have lost its folder, and its
// cluster cannot tell it so until its name works.
func TestClusterWaitsForNames(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{1, 2} {
		t.Run(fmt.Sprint(nodes), func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			hosts := commandFile(t, filepath.Join(dir, "hosts"), "")
			onlyFiles := commandFile(t, filepath.Join(dir, "nsswitch.conf"), "hosts: files\n")
			mounts := fmt.Sprintf("mount --bind %s /etc/hosts; mount --bind %s /etc/nsswitch.conf", hosts, onlyFiles)
			var peers []string
			for range nodes {
				peers = append(peers, "localhost:"+testbed.FreePort(t))
			}
			r := &clusterRig{t: t}
			for _, peer := range peers {
				n := &clusterNode{addr: testbed.FreeAddr(t), web: testbed.FreeAddr(t)}
				cmd := testbed.MemcasCmd(t, "--listen", n.addr, "--metrics-addr", n.web, "--peer-addr", peer, "--peers", strings.Join(peers, ","))
				n.Server = testbed.Serve(t, withPrivateMounts(t, mounts, cmd), n.addr)
				r.nodes = append(r.nodes, n)
			}
			r.nodes[0].waitUnhealthy(t, "no such host")
			reply := r.nodes[0].ask(t, "set pin:a 0 0 1\r\n1")
			if !strings.HasPrefix(reply, "SERVER_ERROR") {
				t.Errorf("a write before the name worked gave %q", reply)
			}
			commandFile(t, hosts, "127.0.0.1 localhost\n")
			r.waitHealthy()
		})
	}
}
