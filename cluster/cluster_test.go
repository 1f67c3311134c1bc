package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/store"
)

func TestAnyNodeServes(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	var changes [3]atomic.Int32
	for i, n := range nodes {
		defer n.Observe(func([]byte) { changes[i].Add(1) })()
	}
	for i, n := range nodes {
		want(t, n, set("pin:a", fmt.Sprint(i)), store.OK)
		wantValue(t, nodes[(i+1)%3], "pin:a", fmt.Sprint(i))
		for item, err := range nodes[(i+2)%3].Scan(true) {
			if err != nil || string(item.Value) != fmt.Sprint(i) {
				t.Errorf("scanned %+v, %v", item, err)
			}
		}
	}
	want(t, nodes[0], lease(50*time.Millisecond), store.OK)
	for i, n := range nodes {
		testbed.Eventually(t, "three sets, an add and an expiry", func() bool { return changes[i].Load() >= 5 })
		report, first := maps.Collect(n.Report()), maps.Collect(nodes[0].Report())
		if report["cluster_id"] == "" || report["cluster_id"] != first["cluster_id"] || report["cluster_nodes"] != "3" {
			t.Errorf("node %d reports %v", i, report)
		}
	}
	if sets := nodes[1].Stats().Sets; sets != 1 {
		t.Errorf("a node counts %d sets, and one came in through it", sets)
	}
}

func TestManyLargeReadsThroughAFollower(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	leaderFirst(t, nodes)
	value := strings.Repeat("v", 1<<20)
	want(t, nodes[1], set("pin:a", value), store.OK)
	var wg sync.WaitGroup
	var served atomic.Int32
	for range 12 {
		wg.Go(func() {
			if r := do(nodes[1], get("pin:a")); string(r.Value) == value {
				served.Add(1)
			}
		})
	}
	wg.Wait()
	if served.Load() != 12 {
		t.Errorf("%d of 12 reads were served", served.Load())
	}
}

func TestNoQuorum(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	want(t, nodes[0], set("pin:a", "1"), store.OK)
	leaderFirst(t, nodes)
	must(t, errors.Join(nodes[1].Close(), nodes[2].Close()))

	wantRefusal(t, nodes[0], get("pin:a"), "no quorum") // while it still takes itself for the leader
	wantRefusal(t, nodes[0], set("pin:a", "2"), "no quorum")
	for _, err := range nodes[0].Scan(false) {
		wantError(t, err, "no quorum")
	}
	if s := nodes[0].Status(); s.Quorum || !strings.Contains(s.Problem, "no quorum") {
		t.Errorf("status %+v", s)
	}
	wantValue(t, open(t, nodes[1].cfg), "pin:a", "1")
}

func TestFailoverNeverShortensALease(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t, 3)
	for i := range configs {
		configs[i].Now = func() time.Time { return time.Now().AddDate(10*(i-1), 0, 0) }
	}
	nodes := openAll(t, configs)
	start := time.Now()
	want(t, nodes[0], store.Op{Kind: store.Set, Key: []byte("pin:lock"), TTL: time.Minute}, store.OK)
	var last uint64
	for range 4 {
		leaderFirst(t, nodes)
		nodes[0] = reopen(t, nodes[0])
		token := want(t, nodes[0], set("pin:a", ""), store.OK).Token
		left := want(t, nodes[0], get("pin:lock"), store.OK).TTL
		if token <= last || left < time.Minute-time.Since(start)-time.Millisecond || left > time.Minute+time.Millisecond {
			t.Fatalf("after %v: token %d follows %d, and the lease has %v left", time.Since(start), token, last, left)
		}
		last = token
	}
}

func TestCatchUpBySnapshot(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	must(t, nodes[0].SetLimit(32<<20))
	must(t, nodes[2].Close())
	want(t, nodes[0], set("pin:a", "missed"), store.OK)
	for i, n := range nodes[:2] { // After this, neither has the entry any more.
		wantValue(t, n, "pin:a", "missed")
		compact(t, n)
		nodes[i] = reopen(t, n)
	}
	late := open(t, nodes[2].cfg)
	must(t, nodes[0].Close())
	want(t, late, set("pin:b", ""), store.OK) // the quorum needs it
	late = reopen(t, late)
	must(t, nodes[1].Close())
	must(t, late.Close())
	if items, err := Recover(late.cfg.Dir); items != 2 || err != nil {
		t.Fatalf("recovered %d items: %v", items, err)
	}
	late = open(t, Config{Dir: late.cfg.Dir})
	wantValue(t, late, "pin:a", "missed")
	if late.Stats().Limit != 32<<20 {
		t.Errorf("the budget is %d", late.Stats().Limit)
	}
}

func TestWipedNodeRejoinsByItself(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	want(t, nodes[0], set("pin:a", "1"), store.OK)
	for i, n := range nodes[:2] { // the founder too
		old := n.Status().ID
		must(t, errors.Join(n.Close(), os.RemoveAll(n.cfg.Dir)))
		if i == 0 {
			must(t, nodes[2].Close())
		}
		nodes[i] = open(t, n.cfg)
		other := nodes[(i+1)%3]
		if i == 0 {
			// It does not count as its old self.
			wantRefusal(t, other, get("pin:a"), "no quorum")
			wantRefusal(t, nodes[i], get("pin:a"), "not a member")
			nodes[2] = open(t, nodes[2].cfg)
		}
		wantValue(t, nodes[i], "pin:a", "1")
		testbed.Eventually(t, "three voters, without the old ID", func() bool {
			members, err := adminOf(other).Members(patient(t))
			must(t, err)
			return len(members) == 3 && !slices.ContainsFunc(members, func(m Member) bool { return !m.Voter || m.ID == old })
		})
	}
}

func TestGrowFromOneNodeAndShrinkAgain(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t, 3)
	lone := open(t, Config{Dir: configs[0].Dir})
	want(t, lone, set("pin:a", "1"), store.OK)
	wantError(t, adminOf(lone).Add(patient(t), configs[1].Addr), "no peer address")
	must(t, lone.Close())

	nodes := []*Node{open(t, configs[0]), open(t, configs[1]), open(t, configs[2])}
	wantValue(t, nodes[0], "pin:a", "1") // It serves once both peers have answered it.
	admin := adminOf(nodes[0])
	for _, n := range nodes[1:] {
		must(t, admin.Add(patient(t), n.cfg.Addr))
		wantValue(t, n, "pin:a", "1")
	}
	must(t, nodes[0].Close())
	want(t, nodes[1], set("pin:a", "2"), store.OK)
	wantError(t, openError(Config{Dir: configs[0].Dir}), "belongs to a node of a cluster")

	admin = adminOf(nodes[1])
	wantError(t, admin.Remove(patient(t), configs[2].Addr), "no quorum")
	wantError(t, admin.Remove(patient(t), "nobody"), "no member")
	wantError(t, admin.Add(patient(t), configs[0].Addr), "refused")
	must(t, admin.Remove(patient(t), configs[0].Addr))
	must(t, admin.Remove(patient(t), nodes[2].Status().ID))
	wantValue(t, nodes[1], "pin:a", "2")
	must(t, nodes[1].Close())
	wantValue(t, open(t, Config{Dir: configs[1].Dir}), "pin:a", "2")
}

func TestRecoverFromOneSurvivor(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t, 3)
	nodes := openAll(t, configs)
	want(t, nodes[0], set("pin:a", "kept"), store.OK)
	must(t, nodes[0].group.Load().catchUp())
	if _, err := Recover(configs[0].Dir); !errors.Is(err, ErrInUse) {
		t.Fatalf("recovering a running node: %v", err)
	}
	must(t, nodes[0].Close())
	lost := want(t, nodes[1], set("pin:a", "lost"), store.OK).Token
	must(t, errors.Join(nodes[1].Close(), nodes[2].Close()))

	_, err := Recover(configs[0].Dir)
	must(t, err)
	configs[0].Now = func() time.Time { return time.Now().Add(-time.Hour) }
	survivor := open(t, configs[0])
	wantValue(t, survivor, "pin:a", "kept")
	if token := want(t, survivor, set("pin:b", ""), store.OK).Token; token <= lost {
		t.Errorf("token %d follows the lost %d", token, lost)
	}

	old := open(t, configs[1])
	wantError(t, adminOf(survivor).Add(patient(t), configs[1].Addr), "another cluster")
	wantRefusal(t, old, get("pin:a"), "another cluster")
	must(t, errors.Join(old.Close(), os.RemoveAll(configs[1].Dir)))
	fresh := open(t, configs[1])
	must(t, adminOf(survivor).Add(patient(t), configs[1].Addr))
	wantValue(t, fresh, "pin:a", "kept")
}

// The first attempt gives the folder a new cluster ID, but the log still has transactions that name the old one.
func TestRecoveryThatIsRunAgainLosesNothing(t *testing.T) {
	volume := smallVolume(t, 40)
	n := open(t, Config{Dir: filepath.Join(volume, "data")})
	want(t, n, set("pin:a", "old"), store.OK)
	body := fmt.Sprintf(`{"cluster": %q, "steps": [{"op": "set", "key": "pin:a", "value": "new"}]}`, n.Status().Cluster)
	want(t, n, transaction(1, body), store.OK)
	wantValue(t, n, "pin:a", "new")
	must(t, errors.Join(n.Close(), os.RemoveAll(filepath.Join(n.cfg.Dir, "reserve"))))

	release := testbed.FillVolume(t, volume, 0)
	for range 2 {
		_, err := Recover(n.cfg.Dir)
		wantError(t, err, "run the recovery again")
	}
	release()
	_, err := Recover(n.cfg.Dir)
	must(t, err)
	wantValue(t, open(t, n.cfg), "pin:a", "new")
}

func TestTwoLoneNodesAreNotACluster(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t, 2)
	for _, cfg := range configs {
		n := open(t, Config{Dir: cfg.Dir})
		want(t, n, set("pin:lock", cfg.Addr), store.OK)
		must(t, n.Close())
	}
	for _, n := range []*Node{open(t, configs[0]), open(t, configs[1])} {
		testbed.Eventually(t, "the node to notice", func() bool { return strings.Contains(n.Status().Problem, "another cluster") })
		wantRefusal(t, n, get("pin:lock"), "another cluster")
	}
}

func TestFormingNeedsEveryPeerAndEqualSettings(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t, 3)
	first, _ := open(t, configs[0]), open(t, configs[1])
	wantRefusal(t, first, set("pin:a", ""), "waits for all of its peers")
	odd := configs[2]
	odd.PinPrefixes = []string{"odd:"}
	third := open(t, odd)
	wantRefusal(t, first, set("pin:a", ""), "odd:")
	must(t, third.Close())
	want(t, open(t, configs[2]), set("pin:a", ""), store.OK)
}

func TestSettingsChangeOnceAllNodesHaveThem(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	for i, n := range nodes {
		if i > 0 {
			want(t, nodes[0], set("pin:a", ""), store.OK)
			wantRefusal(t, nodes[0], set("new:a", ""), "not pinned on every node")
		}
		must(t, n.Close())
		cfg := n.cfg
		cfg.PinPrefixes, cfg.PinBytes = []string{"new:"}, 5<<20
		nodes[i] = open(t, cfg)
	}
	want(t, nodes[0], set("new:a", ""), store.OK)
	for _, n := range nodes {
		testbed.Eventually(t, "the new budget", func() bool { return n.Stats().Limit == 5<<20 && n.Status().Problem == "" })
	}
}

func TestPeersAuthenticate(t *testing.T) {
	t.Parallel()
	certs, strangers := testbed.NewCerts(t), testbed.NewCerts(t)
	secure, err := LoadTLS(certs.ServerCert, certs.ServerKey, certs.CA)
	must(t, err)
	configs := clusterConfigs(t, 3)
	for i := range configs {
		configs[i].Addr = strings.Replace(configs[i].Addr, "127.0.0.1", "localhost", 1)
		configs[i].Peers[i], configs[i].TLS = configs[i].Addr, secure
	}
	nodes := openAll(t, configs)
	stranger, err := LoadTLS(strangers.ServerCert, strangers.ServerKey, certs.CA)
	must(t, err)
	for name, c := range map[string]*tls.Config{
		"no TLS": nil, "no certificate": {RootCAs: secure.RootCAs},
		"another authority's certificate": stranger, "a cache client's certificate": certs.ClientConfig(),
	} {
		if err := (Admin{Addr: configs[0].Addr, TLS: c}).Remove(patient(t), configs[1].Addr); err == nil {
			t.Errorf("a caller with %s removed a member", name)
		}
	}
	leaderFirst(t, nodes)
	must(t, adminOf(nodes[1]).Remove(patient(t), nodes[2].cfg.Addr))
}

func TestNodeMovesWithItsDisk(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	want(t, nodes[0], set("pin:a", "1"), store.OK)
	must(t, nodes[2].Close())
	wantValue(t, nodes[0], "pin:a", "1")
	addr := testbed.FreeAddr(t)
	moved := open(t, Config{Dir: nodes[2].cfg.Dir, Addr: addr, Peers: []string{nodes[0].cfg.Addr, nodes[1].cfg.Addr, addr}})
	wantValue(t, moved, "pin:a", "1")
	must(t, nodes[1].Close())
	wantValue(t, moved, "pin:a", "1")
	if moved.Status().Nodes != 3 {
		t.Errorf("status %+v", moved.Status())
	}
}

// The original could be running with the node that is down, out of sight of the other two.
func TestMovedNodeMakesNoMajorityWithOnePeer(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	want(t, nodes[0], set("pin:a", "1"), store.OK)
	must(t, errors.Join(nodes[1].Close(), nodes[2].Close()))
	addr := testbed.FreeAddr(t)
	moved := open(t, Config{Dir: nodes[2].cfg.Dir, Addr: addr, Peers: []string{nodes[0].cfg.Addr, nodes[1].cfg.Addr, addr}})
	wantRefusal(t, moved, get("pin:a"), "waits for "+nodes[1].cfg.Addr)
	wantRefusal(t, nodes[0], get("pin:a"), "no quorum")
	open(t, nodes[1].cfg)
	wantValue(t, moved, "pin:a", "1")
}
