package raftnode

import (
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/memcas/memcas/internal/machine"
)

const (
	transferRetryPause = 500 * time.Millisecond

	// catchUpFactor times Config.RetainBytes is the least that a leader keeps for a follower that is catching up.
	catchUpFactor = 16
)

// SnapshotMeta says which point of the log a snapshot stands for.
type SnapshotMeta struct {
	Index, Term uint64
	Members     Members
}

// A Snapshot is the state machine at one point of the log. The host can write
// State out while the node goes on, and must close it.
type Snapshot struct {
	SnapshotMeta
	State *machine.Snapshot
}

// A Transfer is a snapshot that a follower needs. The host sends it Message and
// then State, closes State, and calls [Node.EndTransfer] however that went.
// The follower's host stores the state, and calls [Node.ReceiveSnapshot].
type Transfer struct {
	Message Message
	State   *machine.Snapshot
}

type snapshotState struct {
	opened     []*machine.Snapshot // for the MsgSnap messages that the library has yet to report
	retryAt    time.Duration       // no transfer starts before this time
	offered    *SnapshotMeta       // what the library is deciding on
	installing bool                // the host has the machine, until the write ends
}

// Snapshot returns the applied state, for the host to save in place of the log
// up to its Index. It returns nil if the node has no state, or the machine is busy.
func (n *Node) Snapshot() *Snapshot {
	if n.applied == 0 || n.machineBusy() || n.halted != nil {
		return nil
	}
	return &Snapshot{SnapshotMeta{n.applied, n.appliedTerm, n.members}, n.machine.Snapshot()}
}

// Backup returns the applied keys, or nil if the machine is busy.
func (n *Node) Backup() *machine.Backup {
	if n.machineBusy() || n.halted != nil {
		return nil
	}
	return n.machine.Backup()
}

// openTransfer gives the library a snapshot to send. A new one is taken each time.
// That is cheap. A new snapshot also lists the follower as a member, and needs the
// fewest entries after it.
func (n *Node) openTransfer() (*raftpb.Snapshot, error) {
	if n.now < n.snapshots.retryAt {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	s := n.Snapshot()
	if s == nil {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	n.snapshots.opened = append(n.snapshots.opened, s.State)
	metadata := &raftpb.SnapshotMetadata{Index: &s.Index, Term: &s.Term, ConfState: s.Members.confState()}
	return &raftpb.Snapshot{Metadata: metadata, Data: s.Members.Encode()}, nil
}

func (n *Node) startTransfer(m *raftpb.Message) {
	if len(n.snapshots.opened) == 0 {
		return // the node has halted
	}
	state := n.snapshots.opened[0]
	n.snapshots.opened = n.snapshots.opened[1:]
	n.out.Transfers = append(n.out.Transfers, &Transfer{Message: n.raftMessage(m), State: state})
}

func (n *Node) closeUnsentTransfers() {
	for _, state := range n.snapshots.opened {
		state.Close()
	}
	n.snapshots.opened = nil
}

// EndTransfer reports whether the follower got the whole snapshot.
func (n *Node) EndTransfer(now time.Duration, t *Transfer, err error) {
	n.setTime(now)
	n.advance()
	if n.halted != nil || t.Message.raft.GetTerm() != n.term {
		return
	}
	status := raft.SnapshotFinish
	if err != nil {
		status = raft.SnapshotFailure
		n.snapshots.retryAt = now + transferRetryPause
	}
	n.raft.ReportSnapshot(t.Message.To, status)
	n.stepped = true
}

// SnapshotMeta describes the snapshot that follows the message of a [Transfer].
func (m Message) SnapshotMeta() (SnapshotMeta, error) {
	if m.raft.GetType() != raftpb.MsgSnap {
		return SnapshotMeta{}, errors.New("the message announces no snapshot")
	}
	s := m.raft.GetSnapshot()
	members, err := DecodeMembers(s.GetData())
	if err != nil {
		return SnapshotMeta{}, fmt.Errorf("snapshot: %w", err)
	}
	return SnapshotMeta{s.GetMetadata().GetIndex(), s.GetMetadata().GetTerm(), members}, nil
}

// ReceiveSnapshot takes the message of a [Transfer] whose state has arrived whole.
// If it reports true, the next [Write] installs the snapshot, and no other is
// accepted until that has succeeded. Otherwise the host discards the state.
func (n *Node) ReceiveSnapshot(now time.Duration, m Message) (accepted bool) {
	defer n.haltOnLibraryError()
	n.setTime(now)
	n.advance()
	meta, err := m.SnapshotMeta()
	if err != nil || m.To != n.cfg.ID || n.halted != nil || n.machineBusy() {
		return false
	}
	n.snapshots.offered = &meta
	n.step(m.raft)
	n.advance()
	return n.snapshots.installing
}

func (n *Node) finishInstall(meta SnapshotMeta) {
	n.snapshots.installing = false
	n.adoptSnapshot(meta)
	n.recoverOutcomes()
}

// adoptSnapshot brings the node in line with a machine that has loaded a snapshot.
func (n *Node) adoptSnapshot(meta SnapshotMeta) {
	n.log.reset(meta)
	n.applied, n.appliedTerm = meta.Index, meta.Term
	n.members = meta.Members.sorted()
	n.clock.set(n.machine.Replica().Now(), n.now)
	n.clock.entryDue = never
}

// trimLog frees the applied entries that no follower needs.
//
// While a snapshot travels over a link that can carry the rate of writes, less log
// is written than the snapshot is long. So a leader that keeps twice the size of
// the data has all that the follower needs next, and its memory is still bounded.
func (n *Node) trimLog() {
	upTo, retain := n.toApply.reported, n.cfg.RetainBytes
	if n.log.bytes <= retain {
		return
	}
	if !n.isLeader() {
		n.log.trim(upTo, retain)
		return
	}
	dataBytes := n.machine.SnapshotBytes()
	n.log.trim(upTo, catchUpFactor*retain+2*dataBytes)

	// A follower that is down may never return. So the leader keeps less log for it,
	// and only while that log is smaller than a snapshot.
	keepForSilent := n.log.bytes <= min(catchUpFactor*retain, dataBytes)
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		if id == n.cfg.ID {
			return
		}
		silent := n.now-n.peer(id).heardAt > silenceLimit && pr.State != tracker.StateSnapshot
		switch {
		case silent && !keepForSilent:
		case pr.Match >= n.log.startIndex:
			upTo = min(upTo, pr.Match)
		case pr.Next > n.log.startIndex:
			upTo = min(upTo, pr.Next-1) // the end of its snapshot
		}
	})
	n.log.trim(upTo, retain)
}
