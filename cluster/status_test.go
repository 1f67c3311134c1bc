package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/store"
)

func TestLostQuorumIsNotBlamedOnAPeerThatHasStopped(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	leaderFirst(t, nodes)
	must(t, nodes[1].Close())
	g := nodes[2].group.Load()
	testbed.Eventually(t, "a survey that finds a quorum", func() bool {
		signal(g.surveyWanted)
		last := g.lastSurvey.Load()
		r := last.reportAt(nodes[0].cfg.Addr)
		return r != nil && r.Quorum && last.unhealthyFor < surveyInterval
	})
	must(t, nodes[0].Close())
	problem := g.explain(raftnode.ErrNoQuorum).Error()
	if strings.Contains(problem, "has a quorum") {
		t.Error(problem)
	}
}

func TestCertificateExpiry(t *testing.T) {
	t.Parallel()
	certs := testbed.NewCerts(t) // They are valid for 30 more days, of 31.
	secure, err := LoadTLS(certs.ServerCert, certs.ServerKey, certs.CA)
	must(t, err)
	cfg := clusterConfigs(t, 1)[0]
	cfg.TLS = secure
	n := open(t, cfg)
	for days, want := range map[int][2]bool{0: {false, false}, 23: {false, false}, 25: {false, true}, 31: {true, false}} {
		_, expired, expiring := n.checkCertificate(time.Now().AddDate(0, 0, days))
		if (expired != nil) != want[0] || (expiring != nil) != want[1] {
			t.Errorf("in %d days: expired is %v, and expiring is %v", days, expired, expiring)
		}
	}
	wantError(t, n.SetTLS(nil), "cannot be turned on or off")
}

func TestClientAddrsAndCommitTimes(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t, 3)
	var addrs []string
	var commits atomic.Int32
	for i := range configs {
		addrs = append(addrs, fmt.Sprintf("127.0.0.%d:11211", i+1))
		configs[i].ClientAddr = addrs[i]
	}
	configs[1].OnCommit = func(took time.Duration) {
		if took > 0 {
			commits.Add(1)
		}
	}
	nodes := openAll(t, configs)
	for _, n := range nodes {
		testbed.Eventually(t, "all client addresses", func() bool { return slices.Equal(n.ClientAddrs(), addrs) })
		do(n, set("pin:a", ""))
		do(n, get("pin:a"))
	}
	if commits.Load() != 1 {
		t.Errorf("a node timed %d commits, and one write came in through it", commits.Load())
	}
}

func TestTTLRunsDownWhileLeadersChange(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	// On a loaded machine, a lease may end before the leader has changed twice.
	testbed.Eventually(t, "a lease that spans two changes of leader", func() bool {
		want(t, nodes[0], store.Op{Kind: store.Set, Key: []byte("pin:lock"), TTL: time.Second}, store.OK)
		firstTerm := nodes[0].Status().Term
		testbed.Eventually(t, "the lease to end", func() bool {
			for _, n := range nodes {
				d := n.group.Load().driver.Load()
				d.update(func(now time.Duration) { d.raft.HandOver(now) })
				time.Sleep(30 * time.Millisecond)
			}
			return nodes[0].Stats().Items == 0
		})
		return nodes[0].Status().Term >= firstTerm+2
	})
}

func TestLostQuorumNamesTheNodesThatAreEmpty(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	must(t, errors.Join(nodes[1].Close(), nodes[2].Close()))
	wiped := nodes[1].cfg
	wiped.Dir = t.TempDir()
	open(t, wiped)
	testbed.Eventually(t, "the cause", func() bool {
		return strings.Contains(nodes[0].Status().Problem, wiped.Addr+" has an empty data folder")
	})
}

func TestDamageComesWithItsRemedy(t *testing.T) {
	t.Parallel()
	for remedy, cfg := range map[string]Config{"memcasctl restore": {}, "empty folder": clusterConfigs(t, 3)[0]} {
		cfg.Dir = t.TempDir()
		must(t, os.WriteFile(filepath.Join(cfg.Dir, "identity"), []byte("garbage"), 0o600))
		wantError(t, openError(cfg), remedy)
	}
}

func TestRenewalThatPeersRefuseIsWarnedOf(t *testing.T) {
	t.Parallel()
	good, bad := testbed.NewCerts(t), testbed.NewCerts(t)
	secure, err := LoadTLS(good.ServerCert, good.ServerKey, good.CA)
	must(t, err)
	renewed, err := LoadTLS(bad.ServerCert, bad.ServerKey, good.CA)
	must(t, err)
	configs := clusterConfigs(t, 2)
	configs[0].TLS, configs[1].TLS = secure, secure
	nodes := openAll(t, configs)
	must(t, nodes[0].SetTLS(renewed))
	for _, n := range nodes {
		testbed.Eventually(t, "a warning", func() bool { return strings.Contains(n.Status().Warning, "new connections to") })
	}
}
