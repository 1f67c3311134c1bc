package raftnode

import (
	"fmt"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// removalWait is how long a learner's vote waits for the removal of a member that has its address.
const removalWait = 10 * time.Second

// A Change adds, moves or removes one member. Only the leader takes it: any other
// node refuses with [ErrNotLeader]. So does a leader that is asked to remove
// itself, after it has begun to hand over.
//
// A new member is a learner, and the request is done when that is in the log. The
// leader gives it a vote once it has caught up. For a known ID only the address changes.
type Change struct {
	ID     uint64
	Addr   string
	Remove bool
}

// applyTo returns the members after the change.
func (c *Change) applyTo(ms Members) Members {
	if c.Remove {
		return ms.without(c.ID)
	}
	old, _ := ms.Find(c.ID)
	return ms.with(Member{ID: c.ID, Addr: c.Addr, Voter: old.Voter})
}

// A changeQueue lets changes of members through one at a time, as Raft requires.
type changeQueue struct {
	requests      []*Request
	proposedIndex uint64 // of the last change that this node proposed in its term
	proposedTerm  uint64
	lastIndex     uint64 // its log has no change after this
	appliedIndex  uint64 // of the last change that it applied
}

// noteEntries is called for all entries that go into the log.
func (q *changeQueue) noteEntries(entries []*raftpb.Entry) {
	if len(entries) > 0 {
		q.lastIndex = min(q.lastIndex, entries[0].GetIndex()-1) // they replace what follows
	}
	for _, e := range entries {
		if e.GetType() == raftpb.EntryConfChange {
			q.lastIndex = e.GetIndex()
		}
	}
}

// changePending reports whether this leader has proposed a change that it has not applied yet.
func (n *Node) changePending() bool {
	return n.changes.proposedTerm == n.term && n.changes.proposedIndex > n.applied
}

// canProposeChange is false during a job, because the library may not know yet that the last
// change has been applied. It would then drop the next one without an error.
func (n *Node) canProposeChange() bool {
	return n.leading && !n.leadership.handingOver && !n.changePending() && n.toApply.job == nil
}

func (n *Node) proposeMembers(ms Members) bool {
	n.stepped = true
	if n.raft.ProposeConfChange(ms.confChange()) != nil {
		return false
	}
	n.changes.proposedIndex, n.changes.proposedTerm = n.lastIndex+1, n.term
	return true
}

// advanceChanges proposes or answers the requests for changes, in order.
func (n *Node) advanceChanges() {
	q := &n.changes
	for len(q.requests) > 0 {
		r := q.requests[0]
		done, err := n.advanceChange(r)
		if !done {
			return
		}
		q.requests = slices.Delete(q.requests, 0, 1)
		if err != nil {
			n.fail(r, err)
		} else {
			n.finish(r, nil)
		}
	}
}

func (n *Node) advanceChange(r *Request) (done bool, err error) {
	if !r.sent && !n.isLeader() {
		return true, ErrNotLeader
	}
	if !r.sent && !n.canProposeChange() {
		return false, nil
	}
	next := r.Change.applyTo(n.members)
	if slices.Equal(next, n.members) {
		return n.disk.savedCommit >= n.changes.appliedIndex, nil
	}
	if r.sent {
		return false, nil
	}
	err = n.checkMembers(next)
	if err != nil {
		return true, err
	}
	r.sent = n.proposeMembers(next)
	return false, nil
}

// checkMembers refuses a list under which the cluster would stop.
func (n *Node) checkMembers(next Members) error {
	err := next.check()
	if err != nil {
		return err
	}
	isUp := func(id uint64) bool { return id == n.cfg.ID || n.now-n.peer(id).heardAt < silenceLimit }
	if !next.hasQuorum(isUp) {
		return fmt.Errorf("too few of the %d voters that would remain are up to make a quorum", next.Voters())
	}
	_, stays := next.Find(n.cfg.ID)
	if !stays {
		n.handOver(0)
		return ErrNotLeader
	}
	return nil
}

// promoteLearners gives a vote to a learner that has caught up: one that has saved
// all that was committed less than an election timeout ago, or two syncs on slow disks.
func (n *Node) promoteLearners() {
	if n.members.Voters() == len(n.members) || !n.canProposeChange() {
		return
	}
	var ready uint64
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		if !pr.IsLearner {
			return
		}
		p := n.peer(id)
		if p.catchUpIndex == 0 {
			p.learnerSince = n.now
		}
		if pr.Match < p.catchUpIndex {
			return
		}
		inTime := n.now-p.catchUpAt <= max(electionTimeout, 2*n.disk.lastTook)
		if p.catchUpIndex > 0 && inTime && p.condition != stalled && n.now-p.heardAt < electionTimeout {
			ready = id
		}
		p.catchUpIndex, p.catchUpAt = n.commit, n.now
	})
	learner, ok := n.members.Find(ready)
	if ok && !n.waitsForRemoval(learner) {
		learner.Voter = true
		n.proposeMembers(n.members.with(learner))
	}
}

// waitsForRemoval reports whether a learner has the address of another member, which the
// host is about to remove. If both had a vote, the loss of that one machine would cost two votes.
func (n *Node) waitsForRemoval(learner Member) bool {
	return n.members.SharesAddr(learner) && n.now-n.peer(learner.ID).learnerSince < removalWait
}

// mustSaveBeforeSending reports whether a leader must have its entries on disk before it
// sends them. It must if there are at most two voters, and its disk does not yet say that the
// last change of members is committed.
//
// Suppose that the leader removes the other voter, sends it more entries, and crashes before it
// has saved them. The other node knows that it was removed, so it stands for no election. The
// old leader still needs its vote, but does not get it, because the other's log is longer.
func (n *Node) mustSaveBeforeSending() bool {
	return n.changes.lastIndex > n.disk.savedCommit && n.members.Voters() <= 2
}

// applyMembers applies an entry that holds a new list of members.
func (n *Node) applyMembers(e *raftpb.Entry) error {
	next, err := EntryMembers(e)
	if err != nil {
		return err
	}
	previous := n.members
	n.members = next.sorted()
	n.changes.appliedIndex = e.GetIndex()
	n.publishClock()

	// The library takes one change at a time, and must never be left without a voter.
	for _, m := range n.members {
		if m.Voter {
			n.applyConfChange(raftpb.ConfChangeAddNode, m.ID)
		}
	}
	for _, m := range n.members {
		if !m.Voter {
			n.applyConfChange(raftpb.ConfChangeAddLearnerNode, m.ID)
		}
	}
	for _, m := range previous {
		_, stays := n.members.Find(m.ID)
		if !stays {
			n.applyConfChange(raftpb.ConfChangeRemoveNode, m.ID)
		}
	}
	// Save the commit index. If it were lost, this node could wait for the vote of a member that is gone.
	n.disk.queued.needed = true
	return nil
}

func (n *Node) applyConfChange(kind raftpb.ConfChangeType, id uint64) {
	n.raft.ApplyConfChange(&raftpb.ConfChange{Type: &kind, NodeId: &id})
}
