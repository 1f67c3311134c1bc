package raftnode

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/store"
)

// What a node does in a cluster is tested in internal/sim.

func voters(ids ...uint64) Members {
	var ms Members
	for _, id := range ids {
		ms = append(ms, Member{ID: id, Addr: fmt.Sprint("node", id), Voter: true})
	}
	return ms
}

func founded(ms Members, entries ...*raftpb.Entry) Stored {
	return Stored{Snapshot: SnapshotMeta{Index: 1, Term: 1, Members: ms}, Entries: entries}
}

func emptyEntry(index, term uint64) *raftpb.Entry { return &raftpb.Entry{Index: &index, Term: &term} }

func start(tb testing.TB, id uint64, stored Stored) (*Node, error) {
	m, err := machine.New(machine.Settings{PinBytes: store.DefaultPinBytes, MaxValue: store.DefaultMaxValue, PinPrefixes: []string{store.PinPrefix}})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = m.Close() })
	return New(Config{ID: id, Machine: m, Nonce: id, WallClock: time.Now}, stored, 0)
}

func mustStart(tb testing.TB, id uint64, stored Stored) *Node {
	n, err := start(tb, id, stored)
	if err != nil {
		tb.Fatal(err)
	}
	return n
}

func TestImpossibleLogIsRefused(t *testing.T) {
	lostEnd := founded(voters(1), emptyEntry(2, 1))
	lostEnd.HardState = &raftpb.HardState{Commit: new(uint64(3))}
	badEntry := founded(voters(1), &raftpb.Entry{Index: new(uint64(2)), Term: new(uint64(1)), Data: []byte{99}})
	badEntry.HardState = &raftpb.HardState{Commit: new(uint64(2))}
	for want, stored := range map[string]Stored{
		"no snapshot":           {Entries: []*raftpb.Entry{emptyEntry(1, 1)}},
		"no member has a vote":  founded(Members{{ID: 1}}),
		"listed twice":          founded(voters(1, 1)),
		"cannot be the id":      founded(voters(0)),
		"entry 3 of term 1":     founded(voters(1), emptyEntry(3, 1)),
		"entry 3 of term 2":     founded(voters(1), emptyEntry(2, 3), emptyEntry(3, 2)),
		"entry 3 was committed": lostEnd,
		"cannot apply entry 2":  badEntry,
	} {
		_, err := start(t, 1, stored)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestOnlyTheLastChangeOfMembersIsInDoubt(t *testing.T) {
	n := mustStart(t, 1, founded(voters(1), MembersEntry(2, 2, voters(1, 2)), MembersEntry(3, 2, voters(1, 2, 3))))
	s := n.Status(0)
	if len(s.Members) != 2 || s.Applied != 2 || s.Term != 2 {
		t.Errorf("the status is %+v", s)
	}
}

func TestImpossibleMessageHaltsTheNodeWithoutAPanic(t *testing.T) {
	n := mustStart(t, 1, founded(voters(1, 2)))
	// It would replace an entry that is committed.
	m := &raftpb.Message{
		Type: raftpb.MsgApp.Enum(), From: new(uint64(2)), To: new(uint64(1)), Term: new(uint64(2)),
		Index: new(uint64(1)), LogTerm: new(uint64(1)), Entries: []*raftpb.Entry{emptyEntry(1, 2)},
	}
	n.Receive(0, Message{From: 2, To: 1, raft: m})
	s := n.Status(0)
	if !s.Halted || !strings.Contains(s.Problem.Error(), "inconsistent") {
		t.Errorf("the status is %+v", s)
	}
}

// The simulation rarely delays an answer until the next run has a round with the same number.
func TestAnswerToAnEarlierRunConfirmsNoRead(t *testing.T) {
	earlier, n := mustStart(t, 1, founded(voters(1, 2))), mustStart(t, 1, founded(voters(1, 2)))
	n.cfg.Nonce++
	n.Submit(0, new(Request))
	answersRead := func(to *Node) bool {
		var out Output
		n.Poll(&out)
		n.Receive(0, Message{From: 2, To: 1, raft: &raftpb.Message{
			Type: raftpb.MsgReadIndexResp.Enum(), From: new(uint64(2)), To: new(uint64(1)), Term: new(uint64(1)),
			Index: new(uint64(1)), Entries: []*raftpb.Entry{{Data: to.roundID(1)}},
		}})
		n.Poll(&out)
		return len(out.Done) == 1
	}
	if answersRead(earlier) {
		t.Error("an answer to the earlier run completed the read")
	}
	if !answersRead(n) {
		t.Error("the answer to this run did not complete the read")
	}
}

// FuzzMessage gives a node whatever parses as a message. It may halt, but never panic.
func FuzzMessage(f *testing.F) {
	from := Message{From: 2, To: 1, nonce: 7}
	for kind := range raftpb.MessageType(len(raftpb.MessageType_name)) {
		m := from
		m.raft = &raftpb.Message{
			Type: &kind, From: &m.From, To: &m.To, Term: new(uint64(2)), Index: new(uint64(1)), LogTerm: new(uint64(1)),
			Commit: new(uint64(2)), Entries: []*raftpb.Entry{emptyEntry(2, 2)},
		}
		f.Add(m.Append(nil))
	}
	greeting, forward := from, from
	greeting.hello = &hello{Promised: Promise{Term: 5, Index: 9}}
	forward.forward = appendEntry(nil, &machine.Entry{Proposals: []machine.Proposal{{Node: 2, Run: 1, Seq: 1, Command: machine.Disconnect(2)}}})
	f.Add(greeting.Append(nil))
	f.Add(greeting.Append(nil)[:messageHeaderBytes+1])
	f.Add(forward.Append(nil))
	f.Add([]byte{kindRaft})
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := ParseMessage(data)
		if err != nil {
			return
		}
		n := mustStart(t, 1, founded(voters(1, 2)))
		n.Receive(0, m)
		if n.BeginWrite(0) != nil {
			n.EndWrite(0, nil)
		}
		n.Poll(new(Output))
	})
}

// BenchmarkWrites measures the work of all nodes for one write, without disks and sockets.
func BenchmarkWrites(b *testing.B) {
	for _, size := range []int{1, 3} {
		for _, clients := range []int{1, 64} {
			b.Run(fmt.Sprintf("nodes=%d/clients=%d", size, clients), func(b *testing.B) { benchmarkWrites(b, size, clients) })
		}
	}
}

func benchmarkWrites(b *testing.B, size, clients int) {
	members := voters(1, 2, 3)[:size]
	var nodes []*Node
	for _, m := range members {
		nodes = append(nodes, mustStart(b, m.ID, founded(members)))
	}
	var now time.Duration
	var out Output
	var wire []byte
	runUntilIdle := func() {
		for busy := true; busy; {
			busy = false
			for _, n := range nodes {
				if n.BeginWrite(now) != nil {
					n.EndWrite(now, nil)
					busy = true
				}
				n.Poll(&out)
				for _, m := range out.Messages {
					wire = m.Append(wire[:0])
					m, _ = ParseMessage(wire)
					nodes[m.To-1].Receive(now, m)
					busy = true
				}
			}
		}
	}
	for !nodes[0].leading {
		now += tickInterval
		nodes[0].Tick(now)
		runUntilIdle()
	}
	requests := make([]Request, clients)
	for i := range requests {
		requests[i].Batch = &store.Batch{Ops: []store.Op{{Kind: store.Set, Key: fmt.Append(nil, "pin:", i), Value: []byte("value")}}}
	}
	b.ReportAllocs()
	b.ResetTimer()
	for done := 0; done < b.N; done += clients {
		for i := range requests {
			requests[i].Batch.Results = requests[i].Batch.Results[:0]
			nodes[i%size].Submit(now, &requests[i])
		}
		runUntilIdle()
		results := requests[clients-1].Batch.Results
		if len(results) != 1 || results[0].Status != store.OK {
			b.Fatalf("the results are %v", results)
		}
		for _, n := range nodes {
			n.trimLog()
		}
	}
}
