package cluster

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/store"
)

// A node whose folder does not outlive it may crash again as soon as it has a vote.
func TestClusterSurvivesANodeThatIsWipedTwice(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	want(t, nodes[0], set("pin:a", "1"), store.OK)
	leaderFirst(t, nodes)
	for range 2 {
		must(t, errors.Join(nodes[2].Close(), os.RemoveAll(nodes[2].cfg.Dir)))
		wantValue(t, nodes[0], "pin:a", "1")
		nodes[2] = open(t, nodes[2].cfg)
		testbed.Eventually(t, "a vote for the new node", func() bool {
			members := nodes[0].group.Load().members()
			if members.Voters() > 3 {
				t.Fatalf("the lost node and its successor both vote: %v", members)
			}
			m, _ := members.Find(nodes[2].group.Load().id())
			return m.Voter
		})
	}
	wantValue(t, nodes[2], "pin:a", "1")
}

// All addresses change, and one node gets the old address of another that starts late.
func TestLateNodeKeepsItsPlaceWhenItsAddressIsReused(t *testing.T) {
	t.Parallel()
	old := clusterConfigs(t, 5)
	nodes := openAll(t, old)
	want(t, nodes[0], set("pin:a", "1"), store.OK)
	moved := clusterConfigs(t, 5)
	moved[0].Addr, moved[0].Peers[0] = old[4].Addr, old[4].Addr
	for i, n := range nodes {
		must(t, n.Close())
		moved[i].Dir = old[i].Dir
	}
	nodes = openAll(t, moved[:4])
	time.Sleep(goneAfter + 2*surveyInterval)
	if slices.ContainsFunc(nodes, func(n *Node) bool { return n.Status().Nodes != 5 }) {
		t.Fatalf("the members are %v", nodes[0].group.Load().members())
	}
	wantValue(t, open(t, moved[4]), "pin:a", "1")
}

func TestWipedFounderThatListsOnlyItselfFoundsNothing(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t, 3)
	alone := configs[0]
	alone.Peers = []string{alone.Addr}
	founder := open(t, alone)
	want(t, founder, set("pin:a", "1"), store.OK)
	for _, cfg := range configs[1:] {
		open(t, cfg)
		must(t, adminOf(founder).Add(patient(t), cfg.Addr))
	}
	must(t, errors.Join(founder.Close(), os.RemoveAll(alone.Dir)))
	founder = open(t, alone)
	wantRefusal(t, founder, get("pin:a"), "has a member at its address")
	must(t, founder.Close())
	wantValue(t, open(t, configs[0]), "pin:a", "1")
}

// The survey of a cluster that has just moved still calls its old addresses.
func TestOldFoldersDoNotStopAClusterThatHasMoved(t *testing.T) {
	t.Parallel()
	old, moved := clusterConfigs(t, 3), clusterConfigs(t, 3)
	for i, n := range openAll(t, old) {
		must(t, n.Close())
		must(t, os.CopyFS(moved[i].Dir, os.DirFS(old[i].Dir)))
	}
	nodes := openAll(t, moved)
	want(t, nodes[0], set("pin:a", "1"), store.OK)
	g := nodes[0].group.Load()
	testbed.Eventually(t, "the new addresses", func() bool {
		return !slices.ContainsFunc(nodes, func(n *Node) bool { return len(n.group.Load().otherAddrs()) > 2 })
	})
	openAll(t, old)
	s := g.probe(t.Context(), []string{old[1].Addr}, g.report())
	if s[0].Duplicate == "" {
		t.Fatalf("the old node answered %+v", s[0])
	}
	g.checkStanding(g.driver.Load(), s)
	wantValue(t, nodes[0], "pin:a", "1")
}

// The moved folders could be copies, whose originals are out of reach.
func TestMovedMajorityWaitsForTheOthers(t *testing.T) {
	t.Parallel()
	for _, size := range []int{3, 5} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			old, moved := openAll(t, clusterConfigs(t, size)), clusterConfigs(t, size)
			want(t, old[0], set("pin:a", "1"), store.OK)
			for i, n := range old {
				must(t, n.Close())
				moved[i].Dir = n.cfg.Dir
			}
			majority := size/2 + 1
			var nodes []*Node
			for _, cfg := range moved[:majority] {
				nodes = append(nodes, open(t, cfg))
			}
			testbed.Eventually(t, "the node to say why it waits", func() bool {
				return strings.Contains(nodes[0].Status().Problem, "its data folder is no copy")
			})
			want(t, nodes[0], set("pin:a", "2"), store.Unavailable)
			for _, late := range openAll(t, moved[majority:]) {
				wantValue(t, late, "pin:a", "1")
			}
		})
	}
}

func TestOldCopyIsRefusedAfterAllNodesWereDown(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	must(t, nodes[0].Close())
	old := nodes[0].cfg
	old.Dir = t.TempDir()
	must(t, os.CopyFS(old.Dir, os.DirFS(nodes[0].cfg.Dir)))
	nodes[0] = open(t, nodes[0].cfg)
	want(t, nodes[0], set("pin:a", "1"), store.OK)
	id, applied := nodes[0].group.Load().id(), nodes[0].Status().Applied
	testbed.Eventually(t, "the witness to save what it has seen", func() bool {
		return notesOf(nodes[1].group.Load().folder.Identity()).Promises[id].Index >= applied
	})
	for _, n := range nodes {
		must(t, n.Close())
	}
	open(t, nodes[1].cfg)
	copied := open(t, old)
	testbed.Eventually(t, "a refusal", func() bool { return strings.Contains(copied.Status().Problem, "old copy") })
}
