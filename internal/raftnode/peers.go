package raftnode

import (
	"time"

	"go.etcd.io/raft/v3/raftpb"
)

const helloInterval = 500 * time.Millisecond

// A condition says whether a node could take over as the leader.
type condition uint8

const (
	fit     condition = iota
	unfit             // its disk is slow, or it is about to stop
	stalled           // it cannot write
)

// A hello is a member's report to another member. It is sent twice a second, and
// when the sender notices that the receiver has started.
type hello struct {
	Condition condition
	Applied   uint64  // the sender's folder holds the log at least up to here
	Promised  Promise // by an earlier run of the receiver
}

type peer struct {
	heardAt   time.Duration
	condition condition

	promised, earlierPromised Promise // by its present run, and by an earlier one

	// unanswered is the index of the first entry in the last append that was sent to
	// this peer. It is zero again when the peer answers any append.
	unanswered uint64

	// A learner that reaches catchUpIndex soon after catchUpAt has caught up.
	catchUpIndex uint64
	catchUpAt    time.Duration
	learnerSince time.Duration // when this node, as the leader, first saw it as a learner
}

type peerTable struct {
	byID    map[uint64]*peer
	greetAt time.Duration // when the next hellos are due
	atStart Promise       // what this node's folder held when it started
}

func (n *Node) peer(id uint64) *peer {
	p := n.peers.byID[id]
	if p == nil {
		if n.peers.byID == nil {
			n.peers.byID = make(map[uint64]*peer)
		}
		p = &peer{heardAt: n.startedAt}
		n.peers.byID[id] = p
	}
	return p
}

// forgetProgress drops what holds only under one leader.
func (t *peerTable) forgetProgress() {
	for _, p := range t.byID {
		p.unanswered, p.catchUpIndex = 0, 0
	}
}

// Receive takes a message from a peer. One for another node is ignored.
func (n *Node) Receive(now time.Duration, m Message) {
	defer n.haltOnLibraryError()
	n.setTime(now)
	if n.halted != nil || m.To != n.cfg.ID || m.From == n.cfg.ID {
		return
	}
	p := n.peer(m.From)
	p.heardAt = now
	if m.nonce != p.promised.Nonce {
		p.earlierPromised = p.highestPromise()
		p.promised = Promise{Nonce: m.nonce}
		n.greet(m.From)
	}
	switch {
	case m.raft != nil:
		n.receiveRaft(p, m.raft)
	case m.forward != nil:
		n.receiveProposals(m.forward)
	case m.query != nil:
		n.receiveQuery(m.From, *m.query)
	case m.hello != nil:
		n.receiveHello(p, m.From, m.hello)
	}
}

func (n *Node) receiveRaft(p *peer, m *raftpb.Message) {
	switch m.GetType() {
	case raftpb.MsgSnap:
		return // it comes with its state, through ReceiveSnapshot
	case raftpb.MsgPreVote:
		if n.winsTie(m) {
			return
		}
	case raftpb.MsgTimeoutNow:
		if n.condition() != fit {
			return
		}
	case raftpb.MsgHeartbeat:
		// A leader sends no commit index above what this node has acknowledged.
		if m.GetCommit() > n.log.lastIndex() {
			n.haltAsOldCopy(m.GetFrom(), Promise{Index: m.GetCommit()})
			return
		}
		p.promised.Term = max(p.promised.Term, m.GetTerm())
	case raftpb.MsgVote, raftpb.MsgVoteResp:
		p.promised.Term = max(p.promised.Term, m.GetTerm())
	case raftpb.MsgAppResp:
		p.unanswered = 0
		p.promised.Term = max(p.promised.Term, m.GetTerm())
		if !m.GetReject() && n.isLeader() && m.GetTerm() == n.term {
			p.promised.Index = max(p.promised.Index, min(m.GetIndex(), n.commit))
		}
	}
	if len(n.disk.active.held)+len(n.disk.queued.held) < maxHeldMessages || m.GetType() == raftpb.MsgHeartbeat {
		n.step(m)
	}
}

func (n *Node) receiveHello(p *peer, from uint64, h *hello) {
	p.condition = h.Condition
	p.promised.Index = max(p.promised.Index, h.Applied)
	if h.Promised.Nonce != n.cfg.Nonce && h.Promised.exceeds(n.peers.atStart) {
		n.haltAsOldCopy(from, h.Promised)
	}
}

func (n *Node) condition() condition {
	switch {
	case n.disk.err != nil || n.disk.waited(n.now) > stalledDisk:
		return stalled
	case n.leadership.draining || max(n.disk.waited(n.now), n.disk.lastTook) > slowDisk:
		return unfit
	}
	return fit
}

func (n *Node) greetPeers() {
	if n.now < n.peers.greetAt {
		return
	}
	n.peers.greetAt = n.now + helloInterval
	for _, m := range n.members {
		if m.ID != n.cfg.ID {
			n.greet(m.ID)
		}
	}
}

func (n *Node) greet(id uint64) {
	p := n.peer(id)
	m := n.messageTo(id)
	m.hello = &hello{Condition: n.condition(), Applied: n.applied, Promised: p.earlierPromised}
	n.out.Messages = append(n.out.Messages, m)
}

// deliver passes on a message of the library, to a peer or back to the library.
func (n *Node) deliver(m *raftpb.Message) {
	if m.GetTo() == n.cfg.ID {
		n.step(m)
		return
	}
	if m.GetType() == raftpb.MsgApp && len(m.GetEntries()) > 0 {
		n.shortenRepeatedAppend(m)
	}
	n.out.Messages = append(n.out.Messages, n.raftMessage(m))
}

// shortenRepeatedAppend leaves out entries that may still be on their way. While the
// library looks for the end of a follower's log, it repeats its append at every answer
// to a heartbeat. On a narrow link the copies would queue up faster than they leave.
// An append without entries gets an answer just as well, if the first one was lost.
func (n *Node) shortenRepeatedAppend(m *raftpb.Message) {
	p, first := n.peer(m.GetTo()), m.GetEntries()[0].GetIndex()
	if p.unanswered == first {
		m.Entries = nil
	}
	p.unanswered = first
}

// Unreachable reports that messages to a peer may have been lost.
func (n *Node) Unreachable(now time.Duration, id uint64) {
	n.setTime(now)
	if n.halted != nil {
		return
	}
	n.raft.ReportUnreachable(id)
	n.stepped = true
}
