package tests

import (
	"io"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/internal/testbed"
)

// clusterCutOff returns an address that leads to a peer port for one connection.
// It passes on the node's first answers, and hangs up in place of the next.
func clusterCutOff(t *testing.T, peer string, answers int) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	commandMust(t, err)
	out, err := net.Dial("tcp", peer)
	commandMust(t, err)
	var wg sync.WaitGroup
	t.Cleanup(func() {
		l.Close()
		out.Close()
		wg.Wait()
	})
	wg.Go(func() {
		in, err := l.Accept()
		if err != nil {
			return
		}
		defer in.Close()
		defer out.Close()
		wg.Go(func() { _, _ = io.Copy(out, in) })
		for range answers {
			_, _, _ = codec.ReadFrame(io.TeeReader(out, in))
		}
		_, _, _ = codec.ReadFrame(out)
	})
	return l.Addr().String()
}

func TestClusterAdminCallsThatAreCutOff(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	_, followers := r.roles()
	n, file := followers[0], filepath.Join(t.TempDir(), "backup")
	clusterSays(t, n.ask(t, "ms pin:saved 0\r\n"), "HD")
	clusterCtl(t, 0, "backup", file, "--peer", n.peer)
	clusterSays(t, n.ask(t, "md pin:saved"), "HD")

	clusterCtl(t, 3, "restore", file, "--replace", "--peer", clusterCutOff(t, n.listen, 0))
	clusterSays(t, n.ask(t, "mg pin:saved"), "EN")
	clusterSays(t, clusterCtl(t, 4, "restore", file, "--replace", "--peer", clusterCutOff(t, n.listen, 2)), "outcome unknown")
	clusterSays(t, n.ask(t, "mg pin:saved"), "HD")

	clusterCtl(t, 3, "cluster", "remove", followers[1].peer, "--peer", clusterCutOff(t, n.listen, 0))
	clusterSays(t, n.stat(t, "cluster_nodes"), "3")
	clusterCtl(t, 4, "cluster", "remove", followers[1].peer, "--peer", clusterCutOff(t, n.listen, 1))
	testbed.Eventually(t, "the removal", func() bool { return n.stat(t, "cluster_nodes") == "2" })
}

func TestClusterRemovesItsLeaderAndAddsItAgain(t *testing.T) {
	t.Parallel()
	r := clusterStart(t)
	leader, followers := r.roles()
	clusterCtl(t, 0, "cluster", "remove", leader.peer, "--peer", leader.peer)
	r.waitServing(followers[0])
	leader.waitUnhealthy(t, "not a member")
	clusterCtl(t, 0, "cluster", "add", leader.peer, "--peer", followers[0].peer)
	r.waitAllVote()
}
