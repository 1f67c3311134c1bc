package raftnode

import (
	"slices"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/store"
)

// A wrong answer to a commitQuery needs an order of events that the simulation almost
// never finds. So these tests choose each election, and each message that is lost.

// A testGroup is a cluster whose time stands still, unless a test calls tick.
type testGroup struct {
	t      *testing.T
	now    time.Duration
	nodes  []*Node // nodes[i] has the ID i+1
	stored []Stored
	passes func(Message) bool // all other messages are lost
	sent   []Message
}

// newTestGroup returns a group that node 1 leads, and whose key has the value "old".
func newTestGroup(t *testing.T, ids ...uint64) *testGroup {
	g := &testGroup{t: t, passes: among(ids...)}
	for _, id := range ids {
		g.stored = append(g.stored, founded(voters(ids...)))
		g.nodes = append(g.nodes, mustStart(t, id, g.stored[id-1]))
	}
	g.elect(1)
	g.write(1, "old")
	return g
}

func among(ids ...uint64) func(Message) bool {
	return func(m Message) bool { return slices.Contains(ids, m.From) && slices.Contains(ids, m.To) }
}

func (g *testGroup) node(id uint64) *Node { return g.nodes[id-1] }

// settle runs the nodes until none has anything to do. No test here replaces an entry of a log.
func (g *testGroup) settle() {
	for busy := true; busy; {
		busy = false
		for i, n := range g.nodes {
			write := n.BeginWrite(g.now)
			if write != nil {
				g.stored[i].HardState = write.HardState
				g.stored[i].Entries = append(g.stored[i].Entries, write.Entries...)
				n.EndWrite(g.now, nil)
			}
			var out Output
			n.Poll(&out)
			g.sent = append(g.sent, out.Messages...)
			for _, m := range out.Messages {
				if g.passes(m) {
					g.node(m.To).Receive(g.now, m)
				}
			}
			busy = busy || write != nil || out.WantWrite || len(out.Messages) > 0
		}
	}
}

// tick lets a leader send heartbeats.
func (g *testGroup) tick(leader uint64) {
	for range heartbeatTicks {
		g.now += tickInterval
		g.node(leader).Tick(g.now)
		g.settle()
	}
}

func (g *testGroup) elect(id uint64) {
	g.t.Helper()
	n := g.node(id)
	n.step(&raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: new(n.leader), To: &id, Term: new(n.term)})
	g.settle()
	if !n.isLeader() {
		g.t.Fatalf("node %d has not been elected", id)
	}
}

func (g *testGroup) restart(id uint64) {
	nonce := g.node(id).cfg.Nonce
	g.nodes[id-1] = mustStart(g.t, id, g.stored[id-1])
	g.node(id).cfg.Nonce = nonce + 100
}

func (g *testGroup) submit(id uint64, op store.Op) *store.Batch {
	op.Key = []byte("pin:k")
	b := &store.Batch{Ops: []store.Op{op}}
	g.node(id).Submit(g.now, &Request{Batch: b})
	g.settle()
	return b
}

func (g *testGroup) write(id uint64, value string) {
	g.t.Helper()
	b := g.submit(id, store.Op{Kind: store.Set, Value: []byte(value)})
	if len(b.Results) == 0 || b.Results[0].Status != store.OK {
		g.t.Fatalf("the write of %q gave %v", value, b.Results)
	}
}

// writeInSecret writes so that one follower saves the entry, but does not learn that it is committed.
func (g *testGroup) writeInSecret(leader, follower uint64, value string) {
	g.t.Helper()
	known := g.node(leader).commit
	g.passes = func(m Message) bool { return among(leader, follower)(m) && m.raft.GetCommit() <= known }
	g.write(leader, value)
}

// read starts a read on node 2, which is a follower in every test.
func (g *testGroup) read() *store.Batch { return g.submit(2, store.Op{Kind: store.Get}) }

// expect checks the value of a read. The empty string stands for no answer yet.
func (g *testGroup) expect(read *store.Batch, want string) {
	g.t.Helper()
	got := ""
	if len(read.Results) > 0 {
		got = string(read.Results[0].Value)
	}
	if got != want {
		g.t.Fatalf("the read gave %q, want %q", got, want)
	}
}

func TestFollowerOfThreeReadsWithTwoMessages(t *testing.T) {
	g := newTestGroup(t, 1, 2, 3)
	g.sent = nil
	g.expect(g.read(), "old")
	if len(g.sent) != 2 {
		t.Errorf("the read took %d messages", len(g.sent))
	}
}

func TestFollowerOfFiveReadsWithoutDelay(t *testing.T) {
	g := newTestGroup(t, 1, 2, 3, 4, 5)
	g.expect(g.read(), "old")
}

func TestOldLeaderAnswersNoQueryWithoutAMajority(t *testing.T) {
	g := newTestGroup(t, 1, 2, 3, 4, 5)
	g.passes = among(3, 4, 5)
	g.elect(3)
	g.write(3, "new")

	g.passes = among(1, 2)
	g.node(2).members = voters(1, 2, 3) // as if it had not applied the last changes of members yet
	g.expect(g.read(), "")
}

func TestLeaderAnswersNoQueryOfItsEarlierTerm(t *testing.T) {
	g := newTestGroup(t, 1, 2, 3)
	g.passes = among(1, 3)
	g.elect(3)
	g.writeInSecret(3, 1, "new")
	g.passes = func(m Message) bool { return among(1, 3)(m) && !m.Bulk() }
	g.elect(1) // Node 2 has missed both elections.

	g.passes = among(1, 2)
	read := g.read()
	g.tick(1)
	g.expect(read, "new")
}

func TestQueryToANewLeaderWaitsForItsFirstCommit(t *testing.T) {
	g := newTestGroup(t, 1, 2, 3)
	g.writeInSecret(1, 3, "new")
	g.passes = func(m Message) bool { return among(2, 3)(m) && m.raft.GetType() != raftpb.MsgAppResp }
	g.elect(3)

	read := g.read()
	g.expect(read, "")
	g.passes = among(2, 3)
	g.tick(3)
	g.expect(read, "new")
}

// After a restart it is still in the same term, but its commit index is the one on its disk.
func TestRestartedLeaderAnswersNoQuery(t *testing.T) {
	g := newTestGroup(t, 1, 2, 3)
	g.passes = among(1, 3)
	g.write(1, "new")
	g.restart(1)

	g.passes = among(1, 2)
	g.expect(g.read(), "")
}

func TestAnswerToAnEarlierQueryConfirmsNoRead(t *testing.T) {
	for name, restarts := range map[string]bool{"of an earlier round": false, "of an earlier run": true} {
		t.Run(name, func(t *testing.T) {
			g := newTestGroup(t, 1, 2, 3)
			g.expect(g.read(), "old")
			answer := g.sent[len(g.sent)-1]
			g.write(1, "newer") // With this entry, node 2 saves that the first one is committed.
			g.passes = among(1, 3)
			g.write(1, "newest")
			if restarts {
				g.restart(2)
			}

			read := g.read()
			g.node(2).Receive(g.now, answer)
			g.settle()
			g.expect(read, "")
		})
	}
}
