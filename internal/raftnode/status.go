package raftnode

import (
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"
)

const (
	// A node is unhealthy when its work has waited for unhealthyAfter. After refuseAfter
	// it refuses new requests at once, so that their clients can try another node.
	unhealthyAfter = 2 * time.Second
	refuseAfter    = 3 * time.Second
)

// The causes in [Status] and in the errors of requests, for [errors.Is].
var (
	ErrClosed    = errors.New("the node is shutting down")
	ErrNotLeader = errors.New("this node is not the leader")
	ErrNotMember = errors.New("this node is not a member of a cluster")
	ErrNoQuorum  = errors.New("no quorum")
	ErrBehind    = errors.New("this node is catching up")
	ErrDisk      = errors.New("cannot write to disk")
	ErrOldCopy   = errors.New("the data folder is an old copy")
)

// Status is a node's view of itself and its cluster.
type Status struct {
	Role   raft.StateType
	Leader uint64 // zero if none is known
	Term   uint64

	Applied, Commit uint64
	Members         Members
	LogBytes        int64 // the memory that the log takes

	// Peers describes the other members, in their order.
	Peers []PeerStatus

	// Problem is nil if the node has just shown that it can serve: it has confirmed
	// a read with a quorum, applied all that was committed, and synced its disk.
	Problem error

	// Halted says that Problem is final: the node does nothing more.
	Halted bool
}

// PeerStatus is what a node knows of another.
type PeerStatus struct {
	ID      uint64
	Silence time.Duration // since its last message, or since this node started
	Match   uint64        // how much of the log it has saved; only a leader knows
}

// Status returns the state as of the last Poll.
func (n *Node) Status(now time.Duration) Status {
	n.setTime(now)
	s := Status{
		Role: n.role, Leader: n.leader, Term: n.term, Applied: n.applied, Commit: n.commit,
		Members: n.members, LogBytes: n.log.bytes, Problem: n.problem(), Halted: n.halted != nil,
	}
	match := make(map[uint64]uint64)
	if n.isLeader() {
		n.raft.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) { match[id] = pr.Match })
	}
	for _, m := range n.members {
		if m.ID != n.cfg.ID {
			s.Peers = append(s.Peers, PeerStatus{ID: m.ID, Silence: now - n.peer(m.ID).heardAt, Match: match[m.ID]})
		}
	}
	return s
}

// Members returns the members as of the last entry applied.
func (n *Node) Members() Members { return n.members }

func (n *Node) problem() error {
	err := n.refusal(true)
	switch {
	case err != nil:
		return err
	case n.leader == raft.None, !n.reads.completed, n.now-n.reads.waitingSince > unhealthyAfter:
		return n.whyWaiting()
	case n.proposals.stuck(n.now):
		return n.whyWaiting()
	}
	return nil
}

// refusal says why a new request cannot succeed in time, or returns nil.
func (n *Node) refusal(write bool) error {
	switch {
	case n.halted != nil:
		return n.halted
	case n.leadership.draining:
		return ErrClosed
	case n.now-n.reads.waitingSince > refuseAfter:
		return n.whyWaiting()
	case write:
		return n.diskProblem()
	}
	return nil
}

// diskProblem says why this node, or a majority, cannot write.
func (n *Node) diskProblem() error {
	err := n.disk.problem(n.now)
	if err != nil || len(n.members) <= 1 {
		return err
	}
	canWrite := func(id uint64) bool {
		p := n.peers.byID[id]
		return p == nil || p.condition != stalled || n.now-p.heardAt > silenceLimit
	}
	if !n.members.hasQuorum(canWrite) {
		return fmt.Errorf("%w: too many of the other nodes cannot write to their disks", ErrNoQuorum)
	}
	return nil
}

// whyWaiting names the most likely reason why requests are not being answered.
func (n *Node) whyWaiting() error {
	err := n.diskProblem()
	_, isMember := n.members.Find(n.cfg.ID)
	switch {
	case err != nil:
		return err
	case n.snapshots.installing:
		return fmt.Errorf("%w: it is loading the leader's snapshot", ErrBehind)
	case n.toApply.job != nil && n.leader != raft.None:
		return fmt.Errorf("%w: it is applying a long entry of the log, such as a restore", ErrBehind)
	case n.leader == raft.None && !isMember:
		return ErrNotMember
	case n.leader == raft.None:
		return ErrNoQuorum
	case len(n.reads.rounds) > 0 && n.reads.rounds[0].index > n.applied && !n.isLeader():
		return fmt.Errorf("%w: it is behind the leader's log", ErrBehind)
	}
	return fmt.Errorf("%w: the leader has had no answer from a majority in time", ErrNoQuorum)
}

// Applied returns the index of the last entry applied.
func (n *Node) Applied() uint64 { return n.applied }
