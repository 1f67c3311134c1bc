package raftnode

import (
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

// slowDown makes node 1 leave each entry to a job. The function that it returns runs the last job.
func (g *testGroup) slowDown() (runJob func()) {
	n := g.node(1)
	var job *Job
	n.cfg.StartJob = func(j *Job) { job = j }
	n.cfg.Clock = func() time.Duration { return g.now + 2*applyTimeSlice }
	return func() {
		job.Run()
		n.EndJob(g.now)
		g.settle()
	}
}

// readAlone reads on node 1, which leads.
func (g *testGroup) readAlone() *store.Batch {
	b := &store.Batch{Ops: []store.Op{{Kind: store.Get, Key: []byte("pin:k")}}}
	g.node(1).ReadAlone(b, g.now)
	return b
}

func TestOnlyVoterReadsNothingOlderThanALearnerHasAnswered(t *testing.T) {
	members := voters(1, 2)
	members[1].Voter = false
	g := &testGroup{t: t, passes: among(1, 2), stored: []Stored{founded(members), founded(members)}}
	g.nodes = []*Node{mustStart(t, 1, g.stored[0]), mustStart(t, 2, g.stored[1])}
	g.settle()
	g.write(1, "old")
	g.expect(g.readAlone(), "old")

	runJob := g.slowDown()
	g.write(2, "new")
	g.expect(g.readAlone(), "")
	runJob()
	g.expect(g.readAlone(), "new")
}

func TestLoneNodeReadsDuringAJob(t *testing.T) {
	g := newTestGroup(t, 1)
	runJob := g.slowDown()
	g.submit(1, store.Op{Kind: store.Set, Value: []byte("new")})
	g.expect(g.readAlone(), "old")
	runJob()
	g.expect(g.readAlone(), "new")
}

func TestChangeOfMembersWaitsForAJob(t *testing.T) {
	g := newTestGroup(t, 1, 2, 3)
	runJob := g.slowDown()
	leader := g.node(1)
	leader.Submit(g.now, &Request{Change: &Change{ID: 4, Addr: "node4"}})
	leader.Submit(g.now, &Request{Change: &Change{ID: 5, Addr: "node5"}})
	g.submit(1, store.Op{Kind: store.Set}) // It is committed together with the first change.
	runJob()
	if len(leader.Members()) != 5 {
		t.Errorf("the members are %v", leader.Members())
	}
}
