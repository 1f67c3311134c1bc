package raftnode

import "go.etcd.io/raft/v3"

// A commitQuery is a follower's question for the leader's commit index, and also the answer.
//
// For Raft's ReadIndex, the leader first asks a majority whether it still leads. With
// three voters or fewer it need not, because the leader and the follower are a majority
// already. A later leader would have needed the vote of one of them. So if both are
// still in the same term after the reads have arrived, there was no later leader when
// they arrived. This halves the time of a follower's read.
//
// Only the leader's list of members decides whether the two are a majority, because the
// follower's may be old. If no answer comes, the follower asks again by ReadIndex.
type commitQuery struct {
	Nonce, Round uint64 // of the follower
	Term         uint64 // the follower's, when it asked
	Commit       uint64 // zero in the question
}

// isMajorityWith reports whether this node and another are a majority of the voters.
func (n *Node) isMajorityWith(other uint64) bool {
	return n.members.hasQuorum(func(id uint64) bool { return id == n.cfg.ID || id == other })
}

// sendQuery asks for the commit index of a round of reads, if that can be done by a commitQuery.
func (n *Node) sendQuery(round uint64) (sent bool) {
	if n.leader == raft.None || n.isLeader() || !n.isMajorityWith(n.leader) {
		return false
	}
	m := n.messageTo(n.leader)
	m.query = &commitQuery{Nonce: n.cfg.Nonce, Round: round, Term: n.term}
	n.out.Messages = append(n.out.Messages, m)
	return true
}

// receiveQuery answers a question, or takes an answer.
func (n *Node) receiveQuery(from uint64, q commitQuery) {
	n.advance()
	round := n.reads.unanswered()
	switch {
	case q.Commit == 0 && n.isLeader() && q.Term == n.term && n.isMajorityWith(from):
		q.Commit = n.commit
		m := n.messageTo(from)
		m.query = &q
		n.out.Messages = append(n.out.Messages, m)
	case q.Commit > 0 && q.Nonce == n.cfg.Nonce && round != nil && round.number == q.Round:
		round.index, round.term = q.Commit, q.Term
	}
}
