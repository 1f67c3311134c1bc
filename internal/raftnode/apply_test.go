package raftnode

import (
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

// slowDown makes a node leave each entry to a job. The function that it returns runs the last job.
func (g *testGroup) slowDown(id uint64) (runJob func()) {
	n := g.node(id)
	var job *Job
	n.cfg.StartJob = func(j *Job) { job = j }
	n.cfg.Clock = func() time.Duration { return g.now + 2*applyTimeSlice }
	return func() {
		job.Run()
		n.EndJob(g.now)
		g.settle()
	}
}

func (g *testGroup) readAlone(id uint64) *store.Batch {
	b := &store.Batch{Ops: []store.Op{{Kind: store.Get, Key: []byte("pin:k")}}}
	g.node(id).ReadAlone(b, g.now)
	return b
}

func TestOnlyVoterReadsNothingOlderThanALearnerHasAnswered(t *testing.T) {
	members := voters(1, 2)
	members[1].Voter = false
	g := &testGroup{t: t, passes: among(1, 2), stored: []Stored{founded(members), founded(members)}}
	g.nodes = []*Node{mustStart(t, 1, g.stored[0]), mustStart(t, 2, g.stored[1])}
	g.settle()
	g.write(1, "old")
	g.expect(g.readAlone(1), "old")

	runJob := g.slowDown(1)
	g.write(2, "new")
	g.expect(g.readAlone(1), "")
	runJob()
	g.expect(g.readAlone(1), "new")
}

func TestLoneNodeReadsDuringAJob(t *testing.T) {
	g := newTestGroup(t, 1)
	runJob := g.slowDown(1)
	g.submit(1, store.Op{Kind: store.Set, Value: []byte("new")})
	g.expect(g.readAlone(1), "old")
	runJob()
	g.expect(g.readAlone(1), "new")
}
