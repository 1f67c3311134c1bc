package raftnode

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// Stored is what a node finds on its disk at the start. It is zero for a node that
// waits to hear from a leader. A new cluster begins with a snapshot of an empty
// machine, with index 1, term 1 and the members, on at least one of them.
type Stored struct {
	Snapshot  SnapshotMeta
	HardState *raftpb.HardState // may be nil
	Entries   []*raftpb.Entry   // all that follow the snapshot

	Promises map[uint64]Promise // as [Node.Promises] gave them at any earlier time; may be nil
}

// LastMembers returns the last list of members, which may not be committed.
func (s Stored) LastMembers() (Members, error) {
	for _, e := range slices.Backward(s.Entries) {
		if e.GetType() == raftpb.EntryConfChange {
			return EntryMembers(e)
		}
	}
	return s.Snapshot.Members, nil
}

// New starts a node, and applies the stored entries that are known to be committed.
func New(cfg Config, stored Stored, now time.Duration) (*Node, error) {
	cfg.RetainBytes = cmp.Or(cfg.RetainBytes, defaultRetainBytes)
	n := &Node{cfg: cfg, machine: cfg.Machine, now: now, startedAt: now, lastTick: now}
	n.loneClock.Store(int64(never))
	n.reads.waitingSince = never
	err := n.restore(stored)
	if err != nil {
		return nil, err
	}
	n.cfg.StartJob = nil // nobody waits for the node yet
	n.startRaft()
	n.advance()
	n.cfg.StartJob = cfg.StartJob
	if n.halted != nil {
		return nil, n.halted
	}
	n.beginRun()
	n.peers.atStart = Promise{Term: n.term, Index: n.lastIndex}
	for id, promised := range stored.Promises {
		n.peer(id).promised = promised
	}
	n.campaignIfAlone()
	return n, nil
}

// restore sets up the log and the hard state from what was on disk.
func (n *Node) restore(stored Stored) error {
	meta := stored.Snapshot
	if meta.Index == 0 && len(stored.Entries) > 0 {
		return errors.New("the log has entries, but no snapshot comes before them")
	}
	if meta.Index > 0 {
		err := meta.Members.check()
		if err != nil {
			return fmt.Errorf("list of members: %w", err)
		}
	}
	n.adoptSnapshot(meta)
	n.term, n.vote = stored.HardState.GetTerm(), stored.HardState.GetVote()
	n.commit = max(stored.HardState.GetCommit(), meta.Index)
	lastTerm := meta.Term
	for i, e := range stored.Entries {
		if e.GetIndex() != meta.Index+uint64(i)+1 || e.GetTerm() < lastTerm {
			return fmt.Errorf("entry %d of term %d is out of order in the log", e.GetIndex(), e.GetTerm())
		}
		lastTerm = e.GetTerm()
		// The commit index on disk may be old, and a node must never be two changes of
		// members behind. A leader proposes a change only when the last one is committed.
		if e.GetType() == raftpb.EntryConfChange {
			n.commit = max(n.commit, n.changes.lastIndex)
			n.changes.lastIndex = e.GetIndex()
		}
	}
	n.log.append(stored.Entries)
	n.lastIndex = n.log.lastIndex()
	if n.commit > n.lastIndex {
		return fmt.Errorf("the log ends at entry %d, but entry %d was committed", n.lastIndex, n.commit)
	}
	// A crash can come between the entries of a write and its hard state.
	if lastTerm > n.term {
		n.term, n.vote = lastTerm, raft.None
	}
	members, _ := stored.LastMembers() // an error is reported when the entry is applied
	if members.HasOnly(n.cfg.ID) && n.changes.lastIndex <= n.commit {
		n.commit = n.lastIndex // all that a lone node has saved is committed
	}
	n.log.hardState = &raftpb.HardState{Term: new(n.term), Vote: new(n.vote), Commit: new(n.commit)}
	n.log.confState = n.members.confState()
	n.log.snapshot = n.openTransfer
	n.disk.endedAt, n.disk.savedCommit = n.now, n.commit
	return nil
}

func (n *Node) startRaft() {
	defer n.haltOnLibraryError()
	var err error
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID:                        n.cfg.ID,
		ElectionTick:              electionTicks,
		HeartbeatTick:             heartbeatTicks,
		Storage:                   &n.log,
		Applied:                   n.applied,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             maxMessageBytes,
		MaxCommittedSizePerReady:  maxInflightBytes,
		MaxInflightMsgs:           maxInflightMessages,
		MaxInflightBytes:          maxInflightBytes,
		CheckQuorum:               true,
		PreVote:                   true,
		DisableProposalForwarding: true,
		StepDownOnRemoval:         true,
		Logger:                    quietLogger{},
	})
	if err != nil {
		n.halt(err)
	}
	n.stepped = true
}
