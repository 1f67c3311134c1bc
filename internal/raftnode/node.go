package raftnode

import (
	"math"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/machine"
)

const (
	// A follower stands for election after one to two election timeouts without a
	// word from its leader. A leader steps down after as long without a majority.
	tickInterval    = 50 * time.Millisecond
	heartbeatTicks  = 2
	electionTicks   = 8
	electionTimeout = electionTicks * tickInterval

	// loneTickInterval lets an idle node without peers sleep longer.
	loneTickInterval = 250 * time.Millisecond

	// Flow control: what a leader sends to one follower at once, and without an answer.
	maxMessageBytes     = 256 << 10
	maxInflightBytes    = 4 << 20
	maxInflightMessages = 256

	defaultRetainBytes = 4 << 20

	never = time.Duration(math.MaxInt64)
)

// Config describes a [Node].
type Config struct {
	ID uint64

	// Machine holds the state as of Stored.Snapshot. From now on only the node changes it.
	Machine *machine.Machine

	// Nonce is a random number that is new at each start.
	Nonce uint64

	// WallClock gives tokens a floor, and numbers this run of the node. No promise depends on it.
	WallClock func() time.Time

	// StartJob has the host run a job. It must return at once. Clock is the host's
	// monotonic clock, by which the node sees that an entry takes long.
	// If both are nil, the node applies every entry by itself.
	StartJob func(*Job)
	Clock    func() time.Duration

	// RetainBytes is how much applied log a member of a cluster always keeps in
	// memory for others that are behind. Zero means 4 MiB.
	RetainBytes int64
}

// Output is the work that a node has for its host. See [Node.Poll].
type Output struct {
	// Done holds the requests that have their answer. The node no longer uses them.
	Done []*Request

	// Messages are for peers. Any of them may be lost, repeated or overtaken.
	// They are never changed, so they can be encoded while the node goes on.
	Messages []Message

	// Transfers are snapshots for peers.
	Transfers []*Transfer

	// WantWrite says that [Node.BeginWrite] has something to write.
	WantWrite bool

	// NextTick is the time at which to call [Node.Tick]. An early call does no harm.
	NextTick time.Duration
}

// A Node is one member of a Raft group. Only [Node.ReadAlone] may be called
// while another call is running.
type Node struct {
	cfg     Config
	raft    *raft.RawNode
	machine *machine.Machine
	log     memoryLog
	out     Output

	now       time.Duration // the host's monotonic time
	startedAt time.Duration
	lastTick  time.Duration
	stepped   bool  // the library may have something to report
	halted    error // why the node has stopped for good, or nil

	// These follow the library's state, as of its last Ready.
	role         raft.StateType
	leader       uint64
	term, vote   uint64
	lastIndex    uint64 // counts entries that are not on disk yet
	commit       uint64
	failedRounds int // elections that this node has stood in since it last knew a leader

	applied, appliedTerm uint64
	members              Members // as of applied

	// leading is true once this node, as leader, has applied an entry of its own
	// term, and so all entries before it. Only then may it stamp entries with a time.
	leading bool

	// loneClock is the replicated time less the host's time, while
	// [Node.ReadAlone] may answer. Otherwise it is never.
	loneClock atomic.Int64

	clock      clock
	disk       diskState
	toApply    applyQueue
	proposals  proposalQueue
	reads      readQueue
	peers      peerTable
	changes    changeQueue
	snapshots  snapshotState
	leadership leaderState
}

// Poll does the work that the calls before it have made possible, and moves what
// the host must do into out. It takes over the slices that were in out, for reuse.
func (n *Node) Poll(out *Output) {
	n.advance()
	n.out.WantWrite = n.wantsWrite()
	n.out.NextTick = n.nextTick()
	clear(out.Done)
	clear(out.Messages)
	clear(out.Transfers)
	*out, n.out = n.out, Output{Done: out.Done[:0], Messages: out.Messages[:0], Transfers: out.Transfers[:0]}
}

// advance runs the node until nothing more can happen without news from outside.
func (n *Node) advance() {
	defer n.haltOnLibraryError()
	for n.halted == nil {
		if n.stepped && n.raft.HasReady() {
			n.handleReady(n.raft.Ready())
			continue
		}
		n.stepped = false
		n.answerReads()
		n.startReadRound()
		n.advanceChanges()
		n.forwardProposals()
		if !n.stepped {
			return
		}
	}
}

func (n *Node) handleReady(rd raft.Ready) {
	mustSave := n.followState(rd)
	for _, state := range rd.ReadStates {
		n.confirmReadRound(state)
	}
	for _, m := range rd.Messages {
		switch m.GetType() {
		case raftpb.MsgStorageAppend:
			n.changes.noteEntries(m.GetEntries())
			n.queueWrite(m, mustSave)
		case raftpb.MsgStorageApply:
			n.queueApply(m)
		case raftpb.MsgPreVote:
			n.leadership.preVoteAt = n.now
			n.deliver(m)
		case raftpb.MsgVote:
			// A candidate that won before its term was on disk could crash, and lead that term again.
			n.afterNextWrite(m)
		case raftpb.MsgApp:
			if n.mustSaveBeforeSending() {
				n.afterNextWrite(m)
			} else {
				n.deliver(m)
			}
		case raftpb.MsgSnap:
			n.startTransfer(m)
		default:
			n.deliver(m)
		}
	}
}

// afterNextWrite delivers a message once all of the present Ready is on disk.
func (n *Node) afterNextWrite(m *raftpb.Message) {
	n.disk.queued.needed = true
	n.afterWrite(m)
}

// followState copies the library's state, and reports whether the term or the vote is new.
func (n *Node) followState(rd raft.Ready) (mustSave bool) {
	leader, term, vote := n.leader, n.term, n.vote
	if rd.HardState != nil {
		n.term, n.vote, n.commit = rd.GetTerm(), rd.GetVote(), rd.GetCommit()
	}
	if rd.SoftState != nil {
		n.role, n.leader = rd.RaftState, rd.Lead
	}
	if n.leader != leader || n.term != term {
		n.leaderChanged(leader)
	}
	return n.term != term || n.vote != vote
}

// setTime never moves the node's time back. The host may pass an old time, if it
// read its clock and then had to wait for another call to end.
func (n *Node) setTime(now time.Duration) { n.now = max(n.now, now) }

// step gives the library a message. It refuses only those from nodes that are no longer members.
func (n *Node) step(m *raftpb.Message) {
	_ = n.raft.Step(m)
	n.stepped = true
}

// Tick does what is due at this time: heartbeats, elections, timeouts and checks of health.
func (n *Node) Tick(now time.Duration) {
	defer n.haltOnLibraryError()
	n.setTime(now)
	n.advance()
	if n.halted != nil || n.now-n.lastTick < tickInterval {
		return
	}
	// Ticks that were missed are not made up. After a pause of the whole process,
	// the node must read the waiting messages before it decides that a peer is gone.
	n.lastTick = n.now
	n.tickRaft()
	n.advance()
	if n.halted != nil {
		return
	}
	n.expireRequests()
	n.resendProposals()
	n.tickReads()
	n.probeDisk()
	n.greetPeers()
	n.tickLeader()
	n.trimLog()
}

func (n *Node) nextTick() time.Duration {
	if n.halted != nil {
		return n.now + time.Hour
	}
	next := n.lastTick + tickInterval
	if n.leading && len(n.members) == 1 {
		next = n.lastTick + loneTickInterval
	}
	if n.clock.entryDue > n.now {
		next = min(next, n.clock.entryDue)
	}
	if until := n.proposals.heldUntil(n.now); until > n.now {
		next = min(next, until)
	}
	if n.reads.gather.holds(len(n.reads.waiting), n.now) {
		next = min(next, n.reads.gather.until)
	}
	return next
}

// halt stops the node for good, and fails all requests.
func (n *Node) halt(cause error) {
	if n.halted != nil {
		return
	}
	n.halted = cause
	n.leading = false
	n.publishClock()
	n.failRequests(never, cause)
	n.closeUnsentTransfers()
}

// Close stops the node, and fails the requests that still wait. Call Poll once more to get them.
func (n *Node) Close() { n.halt(ErrClosed) }
