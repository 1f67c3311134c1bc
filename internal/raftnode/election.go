package raftnode

import (
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

const (
	// maxBackoff is how often the election timeout doubles while elections fail.
	maxBackoff = 3

	// silenceLimit is how long a peer may be silent before it counts as gone.
	silenceLimit = 2 * time.Second
)

// leaderState is what a node needs to win, keep and give up the leadership.
type leaderState struct {
	electionTickAt time.Duration // when the library's election timer last moved
	preVoteAt      time.Duration // when this node last asked for pre-votes
	disconnectAt   time.Duration // when to look for silent peers again
	handingOver    bool          // the library refuses proposals, since it is making another node the leader
	draining       bool          // the node is about to stop
	hasSuccessor   bool          // and it has asked another node to take over
}

func (n *Node) isLeader() bool { return n.role == raft.StateLeader }

// hasOnlyVote reports whether nobody else can become the leader.
func (n *Node) hasOnlyVote() bool {
	self, _ := n.members.Find(n.cfg.ID)
	return self.Voter && n.members.Voters() == 1
}

// campaignIfAlone starts an election at once if this node has the only vote,
// because no other leader can exist.
func (n *Node) campaignIfAlone() {
	if n.hasOnlyVote() {
		_ = n.raft.Campaign() // it returns no error for this message
		n.stepped = true
	}
}

func (n *Node) leaderChanged(previous uint64) {
	switch previous {
	case raft.None:
	case n.cfg.ID:
		n.clock.pause(n.now)
	default:
		n.clock.pause(n.peer(previous).heardAt)
	}
	if n.leader != raft.None {
		n.clock.resume(n.now)
		n.failedRounds = 0
	} else if n.role == raft.StateCandidate {
		n.failedRounds++
	}
	n.leading = false
	n.leadership.handingOver = false
	n.clock.entryDue = never
	n.publishClock()
	n.proposals.restart(n.now)
	n.reads.askAgain = true
	n.peers.forgetProgress()
}

// beginLeading is called when the leader has applied the first entry of its term.
func (n *Node) beginLeading() {
	n.leading = true
	n.clock.termStart = n.clock.at(n.now)
	n.publishClock()
	n.disconnectLoneNode()
}

// tickRaft moves the library's timers. Those of a node that is not the leader are
// held back, so that an election has time for its syncs however slow they are.
func (n *Node) tickRaft() {
	if !n.isLeader() {
		if n.leader != raft.None && n.now-n.peer(n.leader).heardAt > 2*electionTimeout && n.disk.busy() {
			// The election timer stands still while the disk is busy. So the library would go on
			// trusting the silent leader, and refuse its vote to other candidates.
			_ = n.raft.ForgetLeader() // it returns no error for this message
			n.stepped = true
		}
		if n.disk.busy() || n.leadership.draining || n.now-n.leadership.electionTickAt < n.electionTickInterval() {
			return
		}
		n.leadership.electionTickAt = n.now
	}
	n.raft.Tick()
	n.stepped = true
}

// electionTickInterval makes an election last at least as long as four of this
// node's syncs, and longer after each failure, since the others may be slower still.
func (n *Node) electionTickInterval() time.Duration {
	if n.leader != raft.None {
		return tickInterval
	}
	backoff := min(max(n.failedRounds-1, 0), maxBackoff)
	return max(tickInterval<<backoff, min(4*n.disk.lastTook/electionTicks, tickInterval<<maxBackoff))
}

// winsTie reports whether to ignore a rival that has asked for pre-votes at the same
// moment as this node, with a log of the same length. If each granted the other's,
// they would split the real vote, which on slow disks costs seconds. Nodes that were
// started together tick together, so that is common. The higher ID goes first.
func (n *Node) winsTie(preVote *raftpb.Message) bool {
	sameMoment := n.role == raft.StatePreCandidate && n.now-n.leadership.preVoteAt < 2*tickInterval
	return sameMoment && preVote.GetIndex() == n.lastIndex && preVote.GetFrom() < n.cfg.ID
}

// tickLeader does a leader's housekeeping.
func (n *Node) tickLeader() {
	if !n.isLeader() {
		return
	}
	n.leadership.handingOver = n.raft.BasicStatus().LeadTransferee != raft.None
	switch {
	case n.leadership.draining:
		n.handOverToStop()
	case n.disk.err != nil || n.disk.waited(n.now) > slowDisk:
		// The successor must have saved the whole log. That shows that its disk is better.
		n.handOver(n.lastIndex)
	}
	if n.leading {
		n.promoteLearners()
		n.disconnectSilentPeers()
	}
}

// HandOver asks the follower that is best placed to become the leader. It reports
// whether this node is the leader and has such a follower. The attempt may still fail.
func (n *Node) HandOver(now time.Duration) bool {
	n.setTime(now)
	n.advance()
	return n.handOver(0)
}

// handOver considers only followers that have saved the log up to minIndex.
func (n *Node) handOver(minIndex uint64) bool {
	if n.halted != nil || !n.isLeader() {
		return false
	}
	if n.leadership.handingOver {
		return true
	}
	var successor, best uint64
	n.raft.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		if id == n.cfg.ID || pr.IsLearner || pr.State != tracker.StateReplicate || pr.Match < minIndex {
			return
		}
		p := n.peer(id)
		if p.condition == fit && n.now-p.heardAt < electionTimeout && pr.Match > best {
			successor, best = id, pr.Match
		}
	})
	if successor == raft.None {
		return false
	}
	n.raft.TransferLeader(successor)
	n.stepped = true
	n.leadership.handingOver = true
	return true
}

// Drain prepares the node to stop. It refuses new requests and finishes the others.
// A leader logs the time, so that a restart adds nothing to leases, and hands over.
// Go on driving the node until [Node.Drained], or for a second or two, and then Close it.
func (n *Node) Drain(now time.Duration) {
	n.setTime(now)
	n.advance()
	n.leadership.draining = true
	n.peers.greetAt = now
	if n.leading && n.clock.entryDue != never {
		n.clock.entryDue = now
	}
	n.handOverToStop()
}

func (n *Node) handOverToStop() {
	if !n.hasEntryToCut() {
		n.leadership.hasSuccessor = n.handOver(0)
	}
}

// Drained reports whether a node that drains has nothing left to do. Poll after it.
func (n *Node) Drained() bool {
	if n.halted != nil {
		return true
	}
	if n.disk.busy() || n.hasEntryToCut() || len(n.proposals.pending) > 0 || n.reads.hasRequests() {
		return false
	}
	if n.isLeader() {
		n.leadership.hasSuccessor = n.handOver(0)
		return !n.leadership.hasSuccessor
	}
	// The successor may need this node's vote.
	return !n.leadership.hasSuccessor || n.leader != raft.None
}
