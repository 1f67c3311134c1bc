package raftnode

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/store"
)

var errOutcomeLost = errors.New("a snapshot from the leader hides what became of it")

// applyTimeSlice is how long the node applies entries before it leaves the rest of one to a [Job].
const applyTimeSlice = 20 * time.Millisecond

// A Job is the part of an entry that takes too long to apply within a call of the node,
// such as a restore. The host calls Run while the node goes on, and then [Node.EndJob].
// So heartbeats and votes never wait long for the state machine.
type Job struct{ rest *machine.Rest }

// Run does the work.
func (j *Job) Run() { j.rest.Apply() }

// An applyQueue holds the entries that are committed and not yet applied.
type applyQueue struct {
	entries   []*raftpb.Entry
	responses []*raftpb.Message // for the library, once the entries are applied
	reported  uint64            // the library knows that the log is applied up to here
	job       *Job              // it has the rest of the first entry; or nil
}

// machineBusy reports whether the host has the machine. The node then uses only
// those methods of it that are safe at any time.
func (n *Node) machineBusy() bool { return n.toApply.job != nil || n.snapshots.installing }

// queueApply takes the library's MsgStorageApply.
func (n *Node) queueApply(m *raftpb.Message) {
	q := &n.toApply
	q.entries = append(q.entries, m.GetEntries()...)
	q.responses = append(q.responses, m.GetResponses()...)
	if q.job == nil {
		n.applyEntries()
	}
}

// EndJob reports that the job has run.
func (n *Node) EndJob(now time.Duration) {
	defer n.haltOnLibraryError()
	n.setTime(now)
	if n.halted == nil {
		n.applyEntries()
	}
}

// applyEntries works through the queue, until it is empty or a job has started.
func (n *Node) applyEntries() {
	q := &n.toApply
	answeredBefore := len(n.out.Done)
	for i, e := range q.entries {
		err := n.applyEntry(e)
		if err != nil {
			n.halt(fmt.Errorf("cannot apply entry %d of the log: %w", e.GetIndex(), err))
			return
		}
		if q.job != nil {
			q.entries = slices.Delete(q.entries, 0, i)
			n.proposals.dropAnswered(n.now)
			n.publishClock()
			n.cfg.StartJob(q.job)
			return
		}
		n.applied, n.appliedTerm = e.GetIndex(), e.GetTerm()
	}
	for _, response := range q.responses {
		n.step(response)
	}
	q.reported = n.applied
	q.entries = slices.Delete(q.entries, 0, len(q.entries))
	q.responses = slices.Delete(q.responses, 0, len(q.responses))
	if !n.leading && n.isLeader() && n.appliedTerm == n.term {
		n.beginLeading()
	}
	if n.leading {
		n.scheduleClockEntry()
		n.publishClock()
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
	err := n.applyData(e)
	if !n.leading {
		n.clock.set(n.machine.Replica().Now(), n.now)
	}
	return err
}

// applyData applies an entry of the machine. If that takes long, it makes a job of the rest.
// It is then called again for the same entry when the job has run, and delivers the outcomes.
func (n *Node) applyData(e *raftpb.Entry) error {
	q, local := &n.toApply, (*localRequests)(n)
	if q.job != nil {
		rest := q.job.rest
		q.job = nil
		return rest.Deliver(local)
	}
	if n.cfg.StartJob == nil {
		return n.machine.Apply(e.GetTerm(), e.GetData(), local)
	}
	timeIsUp := func() bool { return n.cfg.Clock()-n.now > applyTimeSlice }
	rest, err := n.machine.ApplyQuickly(e.GetTerm(), e.GetData(), local, timeIsUp)
	if rest != nil && err == nil {
		q.job = &Job{rest}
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
