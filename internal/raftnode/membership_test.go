package raftnode

import (
	"testing"
	"time"
)

// withSuccessor returns a group in which node 3 is lost, and node 4 has caught up at its address.
func withSuccessor(t *testing.T) *testGroup {
	g := newTestGroup(t, 1, 2, 3)
	members := voters(1, 2, 3)
	successor := Member{ID: 4, Addr: members[2].Addr}
	g.stored = append(g.stored, founded(members))
	g.nodes = append(g.nodes, mustStart(t, 4, g.stored[3]))
	g.passes = among(1, 2, 4)
	g.node(1).Submit(g.now, &Request{Change: &Change{ID: successor.ID, Addr: successor.Addr}})
	g.expectVotesAfter(time.Second, 3, 4)
	return g
}

func (g *testGroup) expectVotesAfter(wait time.Duration, votes, members int) {
	g.t.Helper()
	for until := g.now + wait; g.now < until; {
		g.tick(1)
	}
	got := g.node(1).Members()
	if got.Voters() != votes || len(got) != members {
		g.t.Fatalf("want %d members with %d votes, got %v", members, votes, got)
	}
}

func TestSuccessorVotesOnceTheLostMemberIsRemoved(t *testing.T) {
	g := withSuccessor(t)
	g.node(1).Submit(g.now, &Request{Change: &Change{ID: 3, Remove: true}})
	g.expectVotesAfter(time.Second, 3, 3)
}

func TestSuccessorDoesNotWaitForEver(t *testing.T) {
	withSuccessor(t).expectVotesAfter(removalWait, 4, 4)
}
