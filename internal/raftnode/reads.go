package raftnode

import (
	"encoding/binary"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/memcas/memcas/store"
)

const (
	// An idle node starts a round without reads this often, as a check of its health.
	readProbeInterval = 500 * time.Millisecond
	readResendPause   = 200 * time.Millisecond
)

// A readRound is a group of reads that share one question to the leader. All of them
// arrived before the question was first asked. So any answer to it covers every
// write that was acknowledged before they arrived.
type readRound struct {
	number    uint64
	startedAt time.Duration
	requests  []*Request

	// The answer: the leader's commit index, and the term in which it came. Zero until then.
	index, term uint64
}

type readQueue struct {
	waiting []*Request  // for the next round
	rounds  []readRound // oldest first; only the last may lack its answer
	spare   []*Request  // memory for waiting

	gather     gather
	lastNumber uint64
	askedAt    time.Duration
	askAgain   bool
	probe      bool // start a round even if no read waits

	completed    bool          // some round has completed since the start
	waitingSince time.Duration // since when a round has been under way and none has completed; or never
}

// unanswered returns the round that waits for the leader, or nil.
func (q *readQueue) unanswered() *readRound {
	if len(q.rounds) == 0 || q.rounds[len(q.rounds)-1].term != 0 {
		return nil
	}
	return &q.rounds[len(q.rounds)-1]
}

func (q *readQueue) hasRequests() bool {
	return len(q.waiting) > 0 || slices.ContainsFunc(q.rounds, func(r readRound) bool { return len(r.requests) > 0 })
}

// ReadAlone answers the leading operations of b that change nothing, if this node
// has the only vote and no peer can have applied more of the log. It may be called
// at any time. Submit the operations that are left without a result.
func (n *Node) ReadAlone(b *store.Batch, now time.Duration) {
	offset := time.Duration(n.loneClock.Load())
	if offset != never {
		n.machine.Read(b, now+offset)
	}
}

// startReadRound asks the leader for its commit index, unless a question is open already.
func (n *Node) startReadRound() {
	q := &n.reads
	if q.unanswered() == nil {
		if len(q.waiting) == 0 && !q.probe || q.gather.holds(len(q.waiting), n.now) {
			return
		}
		q.gather.end(len(q.waiting), n.now)
		q.lastNumber++
		q.rounds = append(q.rounds, readRound{number: q.lastNumber, startedAt: n.now, requests: q.waiting})
		q.waiting, q.spare = q.spare, nil
		q.waitingSince = min(q.waitingSince, n.now)
		q.probe, q.askedAt = false, n.now
		q.askAgain = !n.sendQuery(q.lastNumber)
	}
	if q.askAgain && n.leader != raft.None {
		q.askAgain, q.askedAt = false, n.now
		n.raft.ReadIndex(n.roundID(q.lastNumber))
		n.stepped = true
	}
}

// roundID includes the nonce, so that an answer to an earlier run of this node matches nothing.
func (n *Node) roundID(number uint64) []byte {
	id := binary.LittleEndian.AppendUint64(make([]byte, 0, 16), n.cfg.Nonce)
	return binary.LittleEndian.AppendUint64(id, number)
}

func (n *Node) confirmReadRound(answer raft.ReadState) {
	round := n.reads.unanswered()
	if round != nil && slices.Equal(answer.RequestCtx, n.roundID(round.number)) {
		round.index, round.term = answer.Index, n.term
	}
}

// answerReads completes the rounds whose index has been applied.
//
// It also waits for an entry of the leader's term, because a new leader's commit index
// may be too low until it has committed one. Such a leader still answers a commitQuery,
// and also a ReadIndex if it has the only vote.
func (n *Node) answerReads() {
	q := &n.reads
	for len(q.rounds) > 0 && !n.machineBusy() {
		round := q.rounds[0]
		if round.term == 0 || n.applied < round.index || n.appliedTerm < round.term {
			return
		}
		q.rounds = slices.Delete(q.rounds, 0, 1)
		q.waitingSince = never
		if len(q.rounds) > 0 {
			q.waitingSince = q.rounds[0].startedAt
		}
		if !q.completed {
			q.completed = true
			n.disconnectEarlierRun()
		}
		n.startGather(&q.gather, len(round.requests)+len(q.waiting))
		now := n.clock.at(n.now)
		for _, r := range round.requests {
			n.answerRead(r, now)
		}
		q.spare = slices.Delete(round.requests, 0, len(round.requests))
	}
}

func (n *Node) answerRead(r *Request, now time.Duration) {
	if r.Batch != nil {
		before := len(r.Batch.Results)
		n.machine.Read(r.Batch, now)
		if len(r.Batch.Results) == before {
			// The read would change the state, so it goes through the log. Either a deadline
			// is due, or the read wins the right to refresh a stale item.
			n.propose(r)
			return
		}
	}
	n.finish(r, nil)
}

func (n *Node) tickReads() {
	q := &n.reads
	if q.unanswered() != nil {
		q.askAgain = q.askAgain || n.now-q.askedAt >= readResendPause
	} else if n.now-q.askedAt >= readProbeInterval || q.lastNumber == 0 {
		q.probe = true
	}
	// A node that stays behind must not gather rounds without end.
	q.rounds = slices.DeleteFunc(q.rounds, func(r readRound) bool {
		return r.term != 0 && len(r.requests) == 0 && n.now-r.startedAt > requestTimeout
	})
}
