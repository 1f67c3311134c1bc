package cluster

import (
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/store"
)

// steady starts the nodes, and returns them and their groups, the leader's first.
func steady(t *testing.T, configs []Config) ([]*Node, []*group) {
	t.Helper()
	nodes := openAll(t, configs)
	leaderFirst(t, nodes)
	var groups []*group
	for _, n := range nodes {
		groups = append(groups, n.group.Load())
	}
	return nodes, groups
}

// installOn sends g a snapshot, as from's transport would.
func installOn(g, from *group, index, term uint64, state io.Reader, size int64) (resp raft.InstallSnapshotResponse, err error) {
	self := from.self()
	req := raft.InstallSnapshotRequest{
		RPCHeader:       raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(self.ID), Addr: []byte(self.Address)},
		SnapshotVersion: raft.SnapshotVersionMax, Term: g.raft.CurrentTerm(), LastLogIndex: index, LastLogTerm: term, Size: size,
		Configuration: raft.EncodeConfiguration(raft.Configuration{Servers: from.members()}), ConfigurationIndex: 1,
	}
	err = from.transport.InstallSnapshot(g.self().ID, g.self().Address, &req, &resp, state)
	return resp, err
}

func TestLateSnapshotDropsNoAcknowledgedEntry(t *testing.T) {
	t.Parallel()
	nodes, groups := steady(t, clusterConfigs(t, 3))
	leader, follower := groups[0], groups[1]
	want(t, nodes[0], set("pin:a", "old"), store.OK)
	snapshot := leader.raft.Snapshot()
	must(t, snapshot.Error())
	want(t, nodes[0], set("pin:a", "new"), store.OK)
	must(t, follower.catchUp())
	acknowledged := follower.machine.index.Load()

	meta, state, err := snapshot.Open()
	must(t, err)
	defer state.Close()
	resp, err := installOn(follower, leader, meta.Index, meta.Term, state, meta.Size)
	must(t, err)
	if err := follower.folder.logs.GetLog(acknowledged, new(raft.Log)); err != nil || !resp.Success {
		t.Errorf("entry %d after a snapshot up to %d: %v; the answer was %+v", acknowledged, meta.Index, err, resp)
	}
}

func TestHungSenderOfASnapshotDoesNotBlockAnElection(t *testing.T) {
	t.Parallel()
	nodes, groups := steady(t, clusterConfigs(t, 3))
	state, sender := io.Pipe()
	done := make(chan error)
	go func() {
		_, err := installOn(groups[1], groups[2], 1<<30, 1, state, 1<<30)
		done <- err
	}()
	_, err := sender.Write(make([]byte, 1<<20)) // past the buffers, and then no more
	must(t, err)
	defer func() { _, _ = sender.Close(), <-done }()
	must(t, nodes[0].Close())
	want(t, nodes[2], set("pin:a", ""), store.OK)
}

func TestCommitIndexStaysWithinWhatIsSent(t *testing.T) {
	req := raft.AppendEntriesRequest{PrevLogEntry: 7, Entries: make([]*raft.Log, 2), LeaderCommitIndex: 12}
	if capCommit(&req); req.LeaderCommitIndex != 9 {
		t.Errorf("entries up to 9 come with the commit index %d", req.LeaderCommitIndex)
	}
}

func TestHalfStoredVoteIsForNobody(t *testing.T) {
	n := open(t, Config{Dir: t.TempDir()})
	want(t, n, set("pin:a", ""), store.OK)
	g := n.group.Load()
	votedForSelf := func() bool {
		candidate, err := g.folder.logs.Get(candidateKey)
		must(t, err)
		return string(candidate) == string(g.self().Address)
	}
	term, err := g.folder.logs.GetUint64(voteTermKey)
	if must(t, err); !votedForSelf() {
		t.Fatal("Raft keeps its vote under other keys")
	}
	if must(t, g.folder.logs.SetUint64(voteTermKey, term+1)); votedForSelf() {
		t.Error("the last term's candidate has the next term's vote")
	}
}

// The leader sends an entry early, and then fails to store it.
func TestEntrySentButNotStored(t *testing.T) {
	t.Parallel()
	configs, free := clusterConfigs(t, 3), map[string]*atomic.Int64{}
	for i := range configs {
		free[configs[i].Addr] = fillable(&configs[i])
	}
	nodes, groups := steady(t, configs)
	leader := groups[0]
	term, index := leader.raft.CurrentTerm(), leader.raft.LastIndex()+1
	for _, g := range groups[1:] {
		testbed.Eventually(t, "a follower to catch up", func() bool {
			matched, _ := leader.transport.progress(g.self().ID)
			return matched >= index-1
		})
	}
	c, _ := opsCommand(0, []store.Op{set("pin:a", "early")}, 1, 100)
	logs := []*raft.Log{{Index: index, Term: term, Data: (&entry{term: term, commands: [][]byte{c}}).encode()}}
	leader.transport.sendEarly(logs)
	for _, g := range groups[1:] {
		testbed.Eventually(t, "the early entry", func() bool { return g.raft.LastIndex() >= index })
	}
	time.Sleep(electionTimeout) // for Raft's timer to spread a commit
	if !leader.transport.leads(term) {
		t.Skip("a loaded machine has brought about an election")
	}
	for i, g := range groups {
		if g.raft.CommitIndex() >= index || nodes[i].Stats().Items != 0 {
			t.Fatalf("node %d takes an entry for committed that its leader has not stored", i)
		}
	}

	free[leader.cfg.Addr].Store(0)
	wantError(t, leader.raft.Apply(logs[0].Data, 0).Error(), errDiskFull.Error())
	if _ = leader.raft.Barrier(0).Error(); leader.transport.leads(term) {
		t.Fatal("a leader kept its term after a failed write, and could use the index again")
	}
	leader.transport.mu.Lock()
	for _, f := range leader.transport.followers {
		f.early = nil
	}
	leader.transport.mu.Unlock()
	free[leader.cfg.Addr].Store(1 << 40)
	for _, n := range nodes {
		testbed.Eventually(t, "the next leader to commit the entry", func() bool { return n.Stats().Items == 1 })
	}
	leader.transport.mu.Lock()
	defer leader.transport.mu.Unlock()
	for id, f := range leader.transport.followers {
		if f.early != nil && f.early.req.Term == term {
			t.Errorf("the former leader sent %s entries in its old term", id)
		}
	}
}

func TestLeaderThatRemovesItselfIsNotAlone(t *testing.T) {
	if rest := []raft.Server{{ID: "other"}}; onlyMember(rest, "self") || !onlyMember(rest, "other") {
		t.Error("it would answer reads from its own state, while the other takes writes")
	}
}

func TestPeerPortBoundsItsConnections(t *testing.T) {
	t.Parallel()
	n := openAll(t, clusterConfigs(t, 1))[0]
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", n.cfg.Addr)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	began, oldest := time.Now(), dial()
	for range maxStrangers {
		dial()
	}
	must(t, oldest.SetReadDeadline(began.Add(helloTimeout)))
	if _, err := oldest.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the oldest stranger was not turned out")
	}

	id := n.Status().ID
	var last net.Conn
	for i := range maxCallers {
		last = dial()
		if _, err := greet(patient(t), last, hello{Purpose: forRaft, Cluster: id, Node: id}); err != nil {
			t.Fatalf("caller %d: %v", i, err)
		}
	}
	_, err := adminOf(n).Members(patient(t))
	wantError(t, err, errTooManyCallers.Error())
	must(t, last.Close())
	testbed.Eventually(t, "room for a caller", func() bool {
		_, err := adminOf(n).Members(patient(t))
		return err == nil
	})
}
