package cluster

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one that says %q", err, text)
	}
}

func open(t testing.TB, cfg Config) *Node {
	t.Helper()
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), nil)).With("at", cfg.Addr)
	n, err := Open(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, n.Close()) })
	return n
}

func reopen(t testing.TB, n *Node) *Node {
	t.Helper()
	must(t, n.Close())
	return open(t, n.cfg)
}

// openError opens a node that should be refused.
func openError(cfg Config) error {
	cfg.Logger = slog.New(slog.DiscardHandler)
	n, err := Open(cfg)
	if err == nil {
		return n.Close()
	}
	return err
}

func set(key, value string) store.Op {
	return store.Op{Kind: store.Set, Key: []byte(key), Value: []byte(value)}
}

func transaction(id int, body string) store.Op {
	form, _ := txn.Compile(nil, []byte(body), 0)
	return store.Op{Kind: store.Txn, Key: fmt.Append(nil, store.TxnPrefix, id), Value: form}
}

func lease(ttl time.Duration) store.Op {
	return store.Op{Kind: store.Add, Key: []byte("pin:lock"), TTL: ttl}
}

func get(key string) store.Op {
	return store.Op{Key: []byte(key), Mode: store.Details | store.Revalidate}
}
func del(key string) store.Op { return store.Op{Kind: store.Delete, Key: []byte(key)} }

func do(n *Node, op store.Op) store.Result {
	b := store.Batch{Ops: []store.Op{op}}
	n.Do(&b)
	return b.Results[0]
}

// want runs op and checks its status. It tries again through an election, which
// a loaded machine may bring about at any time, so op must bear repeating.
func want(t testing.TB, n *Node, op store.Op, status store.Status) (r store.Result) {
	t.Helper()
	for deadline := time.Now().Add(testbed.Patience); ; time.Sleep(pollInterval) {
		r = do(n, op)
		if r.Status == status {
			return r
		}
		if r.Status != store.Unavailable && r.Status != store.Unknown || time.Now().After(deadline) {
			t.Fatalf("kind %d of %q gave %v (%.200s), want %v", op.Kind, op.Key, r.Status, r.Value, status)
		}
	}
}

func wantValue(t testing.TB, n *Node, key, value string) store.Result {
	t.Helper()
	r := want(t, n, get(key), store.OK)
	if string(r.Value) != value {
		t.Fatalf("%s holds %.100q, want %.100q", key, r.Value, value)
	}
	return r
}

func wantRefusal(t testing.TB, n *Node, op store.Op, reason string) {
	t.Helper()
	var r store.Result
	testbed.Eventually(t, "a refusal that says "+reason, func() bool {
		r = do(n, op)
		if r.Status != store.Unavailable && r.Status != store.Unknown {
			t.Fatalf("kind %d of %q gave %v, want a refusal", op.Kind, op.Key, r.Status)
		}
		return r.Status == store.Unavailable && strings.Contains(string(r.Value), reason)
	})
}

func clusterConfigs(t testing.TB, size int) []Config {
	configs, peers := make([]Config, size), make([]string, size)
	for i := range configs {
		peers[i] = testbed.FreeAddr(t)
		configs[i] = Config{Dir: t.TempDir(), Addr: peers[i], Peers: peers}
	}
	return configs
}

// smallVolume is not for parallel tests. It starts a process, which for a moment has a copy of
// every socket. A node of another test could then not restart on its port.
func smallVolume(t testing.TB, mib int) string {
	t.Helper()
	return testbed.SmallVolume(t, mib)
}

// openAll starts the nodes and waits until they serve.
func openAll(t testing.TB, configs []Config) []*Node {
	t.Helper()
	var nodes []*Node
	for _, cfg := range configs {
		nodes = append(nodes, open(t, cfg))
	}
	for _, n := range nodes {
		want(t, n, get("pin:nothing"), store.NotFound)
	}
	return nodes
}

// leaderFirst moves the leader to the front.
func leaderFirst(t testing.TB, nodes []*Node) {
	t.Helper()
	testbed.Eventually(t, "a leader", func() bool {
		for i, n := range nodes {
			if n.Status().Role == "leader" {
				nodes[0], nodes[i] = n, nodes[0]
				return true
			}
		}
		return false
	})
}

func compact(t testing.TB, n *Node) {
	t.Helper()
	must(t, n.group.Load().driver.Load().compact(t.Context()))
}

func adminOf(n *Node) Admin {
	if n.cfg.Addr == "" {
		return Admin{Dir: n.cfg.Dir}
	}
	return Admin{Addr: n.cfg.Addr, TLS: n.cfg.TLS}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	t.Cleanup(cancel)
	return ctx
}

// files returns the contents of the regular files under dir, by relative path.
func files(t testing.TB, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		all[path] = string(data)
		return err
	}))
	return all
}
