package cluster

import (
	"errors"
	"os"
	"slices"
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
			if voters(members) > 3 {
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
