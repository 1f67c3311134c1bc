package raftnode

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/memcas/memcas/internal/machine"
)

const (
	// An entry takes commands up to this size from its own node, and as much from the others.
	maxEntryBytes = 256 << 10

	// maxUncommitted is how many entries a leader has under way. More would make
	// each smaller, and an entry costs the same syncs and messages whatever its size.
	maxUncommitted = 2

	// maxAcceptedBytes bounds the proposals that a leader holds for other nodes.
	maxAcceptedBytes = 64 << 20

	firstResendPause = 500 * time.Millisecond
)

// A proposalQueue holds this node's writes until they are applied, and on a leader
// those of other nodes until they are in an entry.
//
// A run is the time from one start of a node to its stop, and has a number.
// Each write is named by this node's run and a sequence number. So it can be sent
// any number of times, to any leader, and the machine applies it once.
type proposalQueue struct {
	run uint64

	// pending[i] has the number confirmed+1+i, or is nil if it has been answered.
	// Those before next have gone to the present leader.
	pending   []*Request
	confirmed uint64
	next      int

	resendAt, resendPause time.Duration
	movedAt               time.Duration // when the oldest pending write became the oldest
	timedOutAt            time.Duration // when a write last timed out; zero once another has succeeded

	accepted      []machine.Proposal
	acceptedBytes int

	gather    gather // of the next entry, or on a follower of the next forward
	joiners   joiners
	entrySize int // the proposals in the last entry that this node made

	scratch []machine.Proposal
	encoded []byte // memory for the next entry
}

// waiting counts the proposals for the next entry or forward.
func (q *proposalQueue) waiting() int { return len(q.pending) - q.next + len(q.accepted) }

// find returns the index in pending of a proposal that this node waits for, or -1.
func (q *proposalQueue) find(run, seq uint64) int {
	i := seq - q.confirmed - 1
	if run != q.run || seq <= q.confirmed || i >= uint64(len(q.pending)) || q.pending[i] == nil {
		return -1
	}
	return int(i)
}

// dropAnswered confirms the oldest writes, as far as they have been answered.
func (q *proposalQueue) dropAnswered(now time.Duration) {
	count := 0
	for count < len(q.pending) && q.pending[count] == nil {
		count++
	}
	if count == 0 {
		return
	}
	q.pending = slices.Delete(q.pending, 0, count)
	q.confirmed += uint64(count)
	q.next = max(q.next-count, 0)
	q.moved(now)
}

func (q *proposalQueue) moved(now time.Duration) {
	q.movedAt = now
	q.resendPause = firstResendPause
	q.resendAt = now + q.resendPause
}

// restart prepares for a new leader. Other nodes send their proposals to it themselves.
func (q *proposalQueue) restart(now time.Duration) {
	q.next = 0
	q.resendPause = firstResendPause
	q.resendAt = now + q.resendPause
	q.accepted, q.acceptedBytes = nil, 0
}

func (q *proposalQueue) accept(p machine.Proposal) {
	q.accepted = append(q.accepted, p)
	q.acceptedBytes += len(p.Command)
}

// stuck reports whether writes are not getting through.
func (q *proposalQueue) stuck(now time.Duration) bool {
	waiting := len(q.pending) > 0 && now-q.movedAt > unhealthyAfter
	return waiting || q.timedOutAt > 0 && now-q.timedOutAt < unhealthyAfter
}

// beginRun picks a number for this run that is above those of earlier runs. The
// wall clock usually gives one. If it does not, followRun notices, and calls this again.
func (n *Node) beginRun() {
	byClock := uint64(max(n.cfg.WallClock().UnixMicro(), 0))
	n.proposals.run = max(byClock, n.machine.Run(n.cfg.ID)+1) + n.cfg.Nonce%(1<<20)
}

// followRun handles a proposal of an earlier run, with a higher number, that has
// been applied. The machine now drops all of this run, so the pending writes will
// never apply as they are, and are sent again under a new number.
func (n *Node) followRun() {
	if n.proposals.run != 0 && n.machine.Run(n.cfg.ID) > n.proposals.run {
		n.beginRun()
		n.proposals.next = 0
	}
}

// propose queues a request's command, or the next operations of its batch.
func (n *Node) propose(r *Request) {
	r.command, r.sent = r.Command, false
	b := r.Batch
	if b != nil {
		var count int
		r.buffer, count = machine.AppendOps(r.buffer[:0], b, n.machine.Replica().MaxValue())
		r.command, r.end = r.buffer, len(b.Results)+count
	}
	q := &n.proposals
	if len(q.pending) == 0 {
		q.moved(n.now)
	}
	n.noteJoiner(r)
	q.pending = append(q.pending, r)
}

// takeOwn appends this node's unsent proposals to list, and returns the index in
// pending at which it stopped.
func (n *Node) takeOwn(list []machine.Proposal) ([]machine.Proposal, int) {
	q := &n.proposals
	// A lone node never sends a proposal twice. It uses node 0, for which the machine keeps no outcomes.
	node := n.cfg.ID
	if len(n.members) == 1 && n.leading && !n.changePending() {
		node = 0
	}
	end := q.next
	for bytes := 0; end < len(q.pending) && bytes < maxEntryBytes; end++ {
		r := q.pending[end]
		if r == nil {
			continue
		}
		p := machine.Proposal{Node: node, Run: q.run, Seq: q.confirmed + uint64(end) + 1, Confirmed: q.confirmed, Command: r.command}
		if r.sent {
			p.Node = n.cfg.ID // a copy may be in the log, from before the others were removed
		}
		list = append(list, p)
		bytes += len(r.command)
	}
	return list, end
}

func (q *proposalQueue) markSent(end int) {
	for _, r := range q.pending[q.next:end] {
		if r != nil {
			r.sent = true
		}
	}
	q.next = end
	q.joiners.count = 0
}

// forwardProposals sends a follower's new writes to the leader.
func (n *Node) forwardProposals() {
	q := &n.proposals
	if q.next == len(q.pending) || n.leader == raft.None || n.isLeader() || q.heldUntil(n.now) > n.now {
		return
	}
	q.gather.end(q.waiting(), n.now)
	for q.next < len(q.pending) {
		list, end := n.takeOwn(q.scratch)
		q.markSent(end)
		if len(list) > 0 {
			m := n.messageTo(n.leader)
			m.forward = appendEntry(nil, &machine.Entry{Proposals: list})
			n.out.Messages = append(n.out.Messages, m)
		}
		q.scratch = slices.Delete(list, 0, len(list))
	}
}

// resendProposals forwards all pending writes again if the oldest has waited too long.
func (n *Node) resendProposals() {
	q := &n.proposals
	if len(q.pending) > 0 && !n.isLeader() && n.now >= q.resendAt {
		q.next = 0
		q.resendPause *= 2
		q.resendAt = n.now + q.resendPause
	}
}

// receiveProposals takes what a follower has forwarded. What is dropped here, the follower sends again.
func (n *Node) receiveProposals(data []byte) {
	n.advance()
	q := &n.proposals
	if !n.isLeader() || q.acceptedBytes > maxAcceptedBytes {
		return
	}
	entry := machine.Entry{Proposals: q.scratch}
	if entry.Decode(data) == nil {
		for _, p := range entry.Proposals {
			q.accept(p)
		}
	}
	q.scratch = slices.Delete(entry.Proposals, 0, len(entry.Proposals))
}

func (n *Node) hasEntryToCut() bool {
	q := &n.proposals
	clockDue := n.now >= n.clock.entryDue && n.applied == n.lastIndex
	return n.leading && (q.next < len(q.pending) || len(q.accepted) > 0 || clockDue)
}

func (n *Node) canCutEntry() bool {
	mayPropose := !n.leadership.handingOver && n.disk.err == nil && !n.machineBusy() && n.lastIndex-n.commit < maxUncommitted
	return mayPropose && n.hasEntryToCut() && n.proposals.heldUntil(n.now) <= n.now
}

// cutEntry proposes what is waiting as one entry, stamped with the replicated time.
func (n *Node) cutEntry() {
	defer n.haltOnLibraryError()
	q := &n.proposals
	taken, bytes := 0, 0
	for ; taken < len(q.accepted) && bytes < maxEntryBytes; taken++ {
		bytes += len(q.accepted[taken].Command)
	}
	list, end := n.takeOwn(append(q.scratch, q.accepted[:taken]...))
	entry := machine.Entry{Term: n.term, Now: n.clock.at(n.now), Floor: machine.TokenFloor(n.cfg.WallClock()), Proposals: list}
	q.encoded = appendEntry(q.encoded[:0], &entry)
	err := n.raft.Propose(q.encoded) // The library copies it.
	if cap(q.encoded) > maxEntryBytes {
		q.encoded = nil
	}
	q.scratch = slices.Delete(list, 0, len(list))
	n.stepped = true
	if err != nil {
		n.leadership.handingOver = true // the only reason for which a leader drops a proposal
		return
	}
	// While an earlier entry is under way, its clients have no answer yet, so they are not late.
	if n.lastIndex == n.commit {
		q.gather.end(len(list), n.now)
	}
	q.entrySize = len(list)
	n.startGather(&q.gather, q.entrySize)
	q.markSent(end)
	q.accepted = slices.Delete(q.accepted, 0, taken)
	q.acceptedBytes -= bytes
}

// appendEntry allocates at most once.
func appendEntry(dst []byte, e *machine.Entry) []byte {
	const headerBytes = 40 // of the entry, and of each proposal
	size := headerBytes
	for i := range e.Proposals {
		size += headerBytes + len(e.Proposals[i].Command)
	}
	return e.Append(slices.Grow(dst, size))
}
