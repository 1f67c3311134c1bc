package tests

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

// A clusterRig is three server processes. They reach each other only through
// proxies, so that a test can cut one off.
type clusterRig struct {
	t        *testing.T
	nodes    []*clusterNode
	peers    []string
	isolated atomic.Pointer[clusterNode]
	narrow   atomic.Pointer[clusterNode] // It receives narrowRate bytes a second on each connection.
}

type clusterNode struct {
	*testbed.Server
	addr, web, peer, listen, dir string
	flags                        []string
}

const narrowRate = 2_000_000

// newNode returns a node with new addresses and an empty folder. It is not started.
func (r *clusterRig) newNode() *clusterNode {
	t := r.t
	n := &clusterNode{
		addr: testbed.FreeAddr(t), web: testbed.FreeAddr(t), peer: testbed.FreeAddr(t), listen: testbed.FreeAddr(t),
		dir: t.TempDir(),
	}
	r.proxy(n)
	return n
}

func clusterStart(t *testing.T) *clusterRig {
	r := &clusterRig{t: t}
	for range 3 {
		n := r.newNode()
		r.nodes, r.peers = append(r.nodes, n), append(r.peers, n.peer)
	}
	for _, n := range r.nodes {
		r.start(n, 0)
	}
	r.waitHealthy()
	return r
}

// start runs memcas, or with a skew, a program that embeds it under a wrong clock.
func (r *clusterRig) start(n *clusterNode, skew time.Duration) {
	args := []string{"--listen", n.addr, "--data-dir", n.dir, "--peer-addr", n.peer, "--peer-listen", n.listen, "--peers", strings.Join(r.peers, ",")}
	cmd := testbed.MemcasCmd(r.t, slices.Concat(args, n.flags, []string{"--metrics-addr", n.web})...)
	if skew != 0 {
		cmd = exec.Command(testbed.Build(r.t, "./tests/testdata/skewednode"), append(args, "--skew="+skew.String())...)
	}
	n.Server = testbed.Serve(r.t, cmd, n.addr)
}

func (r *clusterRig) client() *client.Client {
	var addrs []string
	for _, n := range r.nodes {
		addrs = append(addrs, n.addr)
	}
	c, err := client.New(client.Options{Servers: addrs})
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { c.Close() })
	return c
}

func (n *clusterNode) ask(t *testing.T, request string) string {
	t.Helper()
	c := testbed.Dial(t, n.addr)
	defer c.Close()
	return c.Ask(request)
}

func (n *clusterNode) stat(t *testing.T, name string) string {
	t.Helper()
	c := testbed.Dial(t, n.addr)
	defer c.Close()
	return c.Stats()[name]
}

// clusterPage returns the status line and the body of a page of --metrics-addr.
func clusterPage(web, path string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + web + path)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return resp.Status + "\n" + string(body)
}

// waitUnhealthy waits until /healthz, stats and the log all give the cause.
func (n *clusterNode) waitUnhealthy(t *testing.T, cause string) {
	t.Helper()
	testbed.Eventually(t, "/healthz and stats to say "+cause, func() bool {
		page := clusterPage(n.web, "/healthz")
		return strings.HasPrefix(page, "503") && strings.Contains(page, cause) && n.stat(t, "cluster_quorum") == "0" &&
			strings.Contains(n.stat(t, "cluster_problem"), strings.ReplaceAll(cause, " ", "_"))
	})
	n.WaitLog(cause)
}

// waitServing waits until a write through n succeeds.
func (r *clusterRig) waitServing(n *clusterNode) {
	r.t.Helper()
	testbed.Eventually(r.t, n.addr+" to serve", func() bool { return n.ask(r.t, "ms pin:probe 0\r\n") == "HD" })
}

func (r *clusterRig) waitHealthy() {
	r.t.Helper()
	for _, n := range r.nodes {
		r.waitServing(n)
	}
}

// waitAllVote waits until memcasctl cluster status exits with 0.
func (r *clusterRig) waitAllVote() {
	r.t.Helper()
	memcasctl := testbed.Command(r.t, "memcasctl") // The build must not count as waiting.
	testbed.Eventually(r.t, "a cluster without problems", func() bool {
		return exec.Command(memcasctl, "cluster", "status", "--peer", r.peers[0]).Run() == nil
	})
}

// fill writes half a megabyte to each of some keys.
func (r *clusterRig) fill(through *clusterNode, keys int) {
	r.t.Helper()
	for i := range keys {
		request := fmt.Sprintf("ms pin:ballast%d 500000\r\n%s", i, strings.Repeat("b", 500_000))
		testbed.Eventually(r.t, "a large write", func() bool { return through.ask(r.t, request) == "HD" })
	}
}

// roles returns the leader and the followers. All nodes must be running.
func (r *clusterRig) roles() (leader *clusterNode, followers []*clusterNode) {
	r.t.Helper()
	testbed.Eventually(r.t, "one leader", func() bool {
		leader, followers = nil, nil
		for _, n := range r.nodes {
			c := testbed.Dial(r.t, n.addr)
			if c.Stats()["cluster_role"] == "leader" {
				leader = n
			} else {
				followers = append(followers, n)
			}
			c.Close()
		}
		return len(followers) == len(r.nodes)-1
	})
	return leader, followers
}

// proxy serves n's peer address. It holds back what goes to or from the isolated
// node, and delivers it late once the partition has healed.
func (r *clusterRig) proxy(n *clusterNode) {
	l, err := net.Listen("tcp", n.peer)
	if err != nil {
		r.t.Fatal(err)
	}
	var wg sync.WaitGroup
	r.t.Cleanup(func() { // after the processes have ended, and with them the connections
		l.Close()
		r.isolated.Store(nil)
		wg.Wait()
	})
	wg.Go(func() {
		for {
			in, err := l.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { r.relay(in, n) })
		}
	})
}

func (r *clusterRig) relay(in net.Conn, to *clusterNode) {
	defer in.Close()
	// A connection opens with a version byte, a length, and JSON that names the caller.
	var seen bytes.Buffer
	var head struct {
		Version byte
		Size    uint32
	}
	var hello struct{ From string }
	opening := io.TeeReader(in, &seen)
	if binary.Read(opening, binary.BigEndian, &head) != nil || json.NewDecoder(opening).Decode(&hello) != nil {
		return
	}
	out, err := net.Dial("tcp", to.listen)
	if err != nil {
		return
	}
	pipe := func(w net.Conn, from io.Reader) {
		defer w.Close()
		for buf := make([]byte, 64<<10); ; {
			size, err := from.Read(buf)
			for cut := r.isolated.Load(); cut != nil && (cut == to || cut.peer == hello.From); cut = r.isolated.Load() {
				time.Sleep(10 * time.Millisecond)
			}
			if w == out && r.narrow.Load() == to {
				time.Sleep(time.Duration(size) * time.Second / narrowRate)
			}
			if _, writeErr := w.Write(buf[:size]); err != nil || writeErr != nil {
				return
			}
		}
	}
	var wg sync.WaitGroup
	wg.Go(func() { pipe(out, io.MultiReader(&seen, in)) })
	pipe(in, out)
	wg.Wait()
}

// clusterCtl runs memcasctl, checks its exit code, and returns what it printed.
func clusterCtl(t *testing.T, code int, args ...string) string {
	t.Helper()
	p := testbed.Start(t, exec.Command(testbed.Command(t, "memcasctl"), args...))
	if got := p.Wait(); got != code {
		t.Fatalf("memcasctl %q: exit code %d, want %d:\n%s", args, got, code, p.Log())
	}
	return p.Log()
}
