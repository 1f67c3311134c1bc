package tests

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

// clusterCopy puts a copy of a stopped node's folder in place of another folder.
func clusterCopy(t *testing.T, to, from string) {
	t.Helper()
	commandMust(t, os.RemoveAll(to))
	commandMust(t, os.CopyFS(to, os.DirFS(from)))
}

func (r *clusterRig) waitRefusal(n *clusterNode, reason string) {
	r.t.Helper()
	testbed.Eventually(r.t, "a refusal that says "+reason, func() bool {
		reply := n.ask(r.t, clusterTakeLock)
		clusterSays(r.t, reply, "SERVER_ERROR")
		return strings.Contains(reply, reason)
	})
}

const clusterTakeLock = "ms pin:lock 0 ME\r\n"

func TestClusterOfClonedFolders(t *testing.T) {
	t.Parallel()
	image := t.TempDir()
	s := testbed.Memcas(t, "--data-dir", image)
	clusterSays(t, testbed.Dial(t, s.Addr).Ask("ms pin:kept 0\r\n"), "HD")
	s.Stop(syscall.SIGTERM)
	r := &clusterRig{t: t}
	for range 3 {
		n := r.newNode()
		clusterCopy(t, n.dir, image)
		r.nodes, r.peers = append(r.nodes, n), append(r.peers, n.peer)
	}

	// One copy does not serve even while the others are down.
	r.start(r.nodes[0], 0)
	r.waitRefusal(r.nodes[0], "no copy")
	r.start(r.nodes[1], 0)
	r.start(r.nodes[2], 0)
	for _, n := range r.nodes {
		r.waitRefusal(n, "empty folder")
	}

	// The remedy works.
	for _, n := range r.nodes[1:] {
		n.Kill()
	}
	for _, n := range r.nodes[1:] {
		commandMust(t, os.RemoveAll(n.dir))
		r.start(n, 0)
	}
	r.waitServing(r.nodes[0])
	for _, n := range r.nodes[1:] {
		clusterCtl(t, 0, "cluster", "add", n.peer, "--peer", r.peers[0])
		clusterSays(t, n.ask(t, "mg pin:kept"), "HD")
	}
	r.waitAllVote()
}

func TestClusterRefusesASecondProcessWithOneID(t *testing.T) {
	t.Parallel()
	for name, sameAddress := range map[string]bool{"at a new address": false, "at the same address": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := clusterStart(t)
			_, followers := r.roles()
			original, twin := followers[0], r.newNode()
			original.Stop(syscall.SIGTERM)
			clusterCopy(t, twin.dir, original.dir)
			r.start(original, 0)
			r.waitServing(original)

			other := &clusterRig{t: t, peers: slices.Clone(r.peers)}
			if sameAddress {
				twin.peer = original.peer
			}
			other.peers[slices.Index(r.peers, original.peer)] = twin.peer
			other.start(twin, 0)
			r.waitRefusal(twin, "start this node with an empty folder")
			twin.waitUnhealthy(t, "is a copy")
			r.waitHealthy()
			r.waitAllVote()

			// The copy does not take over when the original is down for a moment.
			original.Kill()
			twin.Kill()
			other.start(twin, 0)
			r.waitRefusal(twin, "is a copy")
			r.start(original, 0)
			r.waitServing(original)
		})
	}
}

func TestClusterRefusesAnOldCopyOfAFolder(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	_, followers := r.roles()
	n, saved := followers[0], t.TempDir()
	n.Stop(syscall.SIGTERM)
	clusterCopy(t, saved, n.dir)
	r.start(n, 0)
	r.waitServing(n)
	clusterSays(t, n.ask(t, clusterTakeLock), "HD")
	r.waitServing(n)
	n.Stop(syscall.SIGTERM)

	clusterCopy(t, n.dir, saved)
	r.start(n, 0)
	r.waitRefusal(n, "old copy")
	n.waitUnhealthy(t, "empty folder")
	r.waitServing(followers[1])

	n.Kill()
	commandMust(t, os.RemoveAll(n.dir))
	r.start(n, 0)
	r.waitAllVote()
	clusterSays(t, n.ask(t, clusterTakeLock), "NS")
}

func TestClusterFindsItselfAtNewAddresses(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	clusterSays(t, r.nodes[0].ask(t, clusterTakeLock), "HD")
	restartAll := func(move func()) {
		for _, n := range r.nodes {
			n.Kill()
		}
		move()
		for _, n := range r.nodes {
			r.start(n, 0)
		}
		r.waitAllVote()
		for _, n := range r.nodes {
			clusterSays(t, n.ask(t, clusterTakeLock), "NS")
			clusterSays(t, n.stat(t, "cluster_nodes"), "3")
		}
	}
	restartAll(func() {
		for i, old := range r.nodes {
			r.nodes[i] = r.newNode()
			r.nodes[i].dir, r.peers[i] = old.dir, r.nodes[i].peer
		}
	})
	restartAll(func() { // Each takes the address of another.
		a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
		a.dir, b.dir, c.dir = b.dir, c.dir, a.dir
	})
}

func TestClusterNoMixOfPrefixesGivesALockTwice(t *testing.T) {
	t.Parallel()
	const take = "ms lock:job 0 ME\r\n"
	r := clusterStart(t)
	restart := func(n *clusterNode, flags ...string) {
		n.Stop(syscall.SIGTERM)
		n.flags = flags
		r.start(n, 0)
	}
	waitFor := func(n *clusterNode, request, reply string) {
		t.Helper()
		testbed.Eventually(t, n.addr+" to answer "+reply, func() bool { return strings.Contains(n.ask(t, request), reply) })
	}

	// While a prefix is being added, no node serves it.
	for _, n := range r.nodes[:2] {
		restart(n, "--pin-prefix", "lock:")
		r.waitServing(n)
		for _, other := range r.nodes {
			clusterSays(t, other.ask(t, take), "SERVER_ERROR not applied")
		}
	}
	restart(r.nodes[2], "--pin-prefix", "lock:")
	waitFor(r.nodes[0], take, "HD")

	// A node that lacks the flag knows the prefix, also when it reaches no peer.
	n := r.nodes[2]
	r.isolated.Store(n)
	restart(n)
	clusterSays(t, n.ask(t, take), "SERVER_ERROR")
	n.Kill()
	commandMust(t, os.RemoveAll(n.dir))
	r.start(n, 0)
	clusterSays(t, n.ask(t, take), "SERVER_ERROR")
	clusterSays(t, n.ask(t, "ms cached 0\r\n"), "HD")
	r.isolated.Store(nil)
	r.waitServing(n)
	clusterSays(t, n.ask(t, take), "NS")

	// The prefix stays while it has keys, although no node has the flag.
	for _, n := range r.nodes[:2] {
		restart(n)
		r.waitServing(n)
		clusterSays(t, n.ask(t, take), "NS")
	}
	waitFor(n, "md lock:job", "HD")
	r.waitAllVote()
	for _, n := range r.nodes {
		waitFor(n, take, "HD") // It is a cache key again, of which each node has its own.
	}
}
