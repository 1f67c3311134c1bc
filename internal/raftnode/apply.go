package raftnode

import (
	"errors"
	"fmt"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/store"
)

var errOutcomeLost = errors.New("a snapshot from the leader hides what became of it")

// applyEntries takes the library's MsgStorageApply.
func (n *Node) applyEntries(m *raftpb.Message) {
	answeredBefore := len(n.out.Done)
	for _, e := range m.GetEntries() {
		err := n.applyEntry(e)
		if err != nil {
			n.halt(fmt.Errorf("cannot apply entry %d of the log: %w", e.GetIndex(), err))
			return
		}
		n.applied, n.appliedTerm = e.GetIndex(), e.GetTerm()
	}
	for _, response := range m.GetResponses() {
		n.step(response)
	}
	if !n.leading && n.isLeader() && n.appliedTerm == n.term {
		n.beginLeading()
	}
	if n.leading {
		n.scheduleClockEntry()
	}
	if len(n.members) == 1 {
		n.log.trim(n.applied, 0)
	}
	n.proposals.dropAnswered(n.now)
	n.gatherAgain(len(n.out.Done) - answeredBefore)
	n.followRun()
}

// gatherAgain starts a gather that waits for the next writes of the clients that
// have just been answered. On a leader, those are the clients of all nodes.
func (n *Node) gatherAgain(answeredHere int) {
	q := &n.proposals
	if n.leading {
		n.startGather(&q.gather, q.entrySize+q.waiting())
	} else if answeredHere > 0 {
		n.startGather(&q.gather, answeredHere+q.waiting())
	}
}

func (n *Node) applyEntry(e *raftpb.Entry) error {
	switch {
	case e.GetType() == raftpb.EntryConfChange:
		return n.applyMembers(e)
	case e.GetType() != raftpb.EntryNormal:
		return fmt.Errorf("it has the unknown type %d", e.GetType())
	case len(e.GetData()) == 0:
		return nil // a leader begins its term with such an entry
	}
	err := n.machine.Apply(e.GetTerm(), e.GetData(), (*localRequests)(n))
	if !n.leading {
		n.clock.set(n.machine.Replica().Now(), n.now)
	}
	return err
}

// localRequests is the [machine.Local] through which this node's writes get their outcomes.
type localRequests Node

func (l *localRequests) find(p *machine.Proposal) int {
	if p.Node != l.cfg.ID && p.Node != 0 {
		return -1
	}
	return l.proposals.find(p.Run, p.Seq)
}

func (l *localRequests) Waiting(p *machine.Proposal) (*store.Batch, bool) {
	i := l.find(p)
	if i < 0 {
		return nil, false
	}
	return l.proposals.pending[i].Batch, true
}

func (l *localRequests) Done(p *machine.Proposal, err error) {
	q, i := &l.proposals, l.find(p)
	(*Node)(l).finish(q.pending[i], err)
	q.pending[i], q.timedOutAt = nil, 0
}

// recoverOutcomes answers the pending writes that a snapshot has applied.
func (n *Node) recoverOutcomes() {
	q := &n.proposals
	n.machine.Redeliver(n.cfg.ID, (*localRequests)(n))
	if n.machine.Run(n.cfg.ID) > q.run {
		// The machine now follows an earlier run that has a higher number, and has dropped this run's outcomes.
		for i, r := range q.pending {
			if r != nil && r.sent {
				n.fail(r, errOutcomeLost)
				q.pending[i] = nil
			}
		}
	}
	q.dropAnswered(n.now)
	n.followRun()
}
