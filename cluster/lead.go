package cluster

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"
)

// A reign is one term as leader. Its clock goes on from the last applied entry,
// at the pace of this machine's monotonic clock. Time without a leader is not
// counted, so a failover may lengthen a lease and never shortens one, whatever
// the wall clocks say.
type reign struct {
	term    uint64
	began   time.Time
	base    time.Duration // the replicated time when it began
	date    time.Time     // and the wall clock's
	logged  time.Duration // the time in the last entry
	yielded time.Time     // when a full disk last made this node hand over

	crowd       int // the requests in the last entry, and those queued at its commit
	gatherUntil time.Time
}

func (r *reign) now() time.Duration { return r.base + time.Since(r.began) }

func (g *group) takeOver(term uint64) error {
	if err := g.raft.Barrier(0).Error(); err != nil {
		return err
	}
	base := g.machine.replica.Now()
	g.reign = reign{term: term, began: time.Now(), base: base, logged: base, date: g.cfg.Now(), yielded: g.reign.yielded}
	own, agreed := g.cfg.settings(), g.machine.settings()
	if g.cfg.offline || own.equal(agreed) || agreed.PinBytes != 0 && !g.alone() {
		return nil // with other members, survey waits until they all agree
	}
	r := newRequest(own.command())
	r.abandoned = true // so that it is not put back
	if !g.commit([]*request{r}) || !own.equal(g.machine.settings()) {
		g.reign.term = 0
		return errors.New("the settings are not in the log")
	}
	return nil
}

// lead commits what is queued, and returns how long it can wait for more.
func (g *group) lead() time.Duration {
	if term := g.raft.CurrentTerm(); term != g.reign.term {
		if err := g.takeOver(term); err != nil {
			if g.folder.logs.fault.Load() != nil {
				g.queue.refuse(g.whyNoLeader())
			}
			return 10 * retryPause
		}
	}
	if wait := g.gather(); wait > 0 {
		return wait
	}
	requests, hold := g.holdBack(g.queue.take())
	if len(requests) == 0 {
		if wait := min(hold, g.untilTick()); wait > 0 {
			return wait
		}
	} else if requests = g.admit(requests); len(requests) == 0 {
		return 0
	}
	if !g.commit(requests) {
		return 10 * retryPause
	}
	return 0
}

const (
	few       = 16 // requests, which are not worth gathering
	maxGather = 4 * time.Millisecond
)

// gather returns how long to wait for the clients that were just answered. Many
// busy clients otherwise split into two halves that take turns, and each sync
// serves only one. A few clients never wait, and many at most twice as long
// as a commit took.
func (g *group) gather() time.Duration {
	if g.reign.crowd <= few || g.queue.len() >= g.reign.crowd*7/8 {
		return 0
	}
	return time.Until(g.reign.gatherUntil)
}

// holdTime is about as long as a release takes to arrive from a holder that is done at once.
const holdTime = 2 * time.Millisecond

// holdBack keeps waiters' tries at a lock that is still taken from costing an
// entry of their own, for which the release would have to wait. They go at the end
// of the next entry: if that has the release, the lock changes hands in one commit.
// With no such entry yet, it puts them back and says for how long.
func (g *group) holdBack(requests []*request) ([]*request, time.Duration) {
	futile, others := partition(requests, func(r *request) bool { return g.machine.futile(r.command) })
	if len(futile) > 0 && len(others) == 0 {
		if futile[0].heldUntil.IsZero() {
			futile[0].heldUntil = time.Now().Add(holdTime)
		}
		if hold := time.Until(futile[0].heldUntil); hold > 0 {
			g.queue.putBack(futile)
			return nil, hold
		}
	}
	return append(others, futile...), forever
}

// untilTick returns the time until an entry is needed just to move the clock:
// at the next deadline, and now and then before it, because what has not been
// logged is added to every lease by a crash.
func (g *group) untilTick() time.Duration {
	deadline, ok := g.machine.replica.NextDeadline()
	if !ok {
		return forever
	}
	left := deadline - g.reign.logged
	step := min(max(left/10, time.Second), time.Minute)
	return g.reign.logged + max(min(left, step), retryPause) - g.reign.now()
}

// admit answers the requests that need no entry or must not have one, and returns the others.
func (g *group) admit(requests []*request) []*request {
	reads, writes := partition(requests, func(r *request) bool { return r.command.readOnly() })
	// Nobody can have deposed a group's only member, so its state is current.
	if len(reads) > 0 && g.alone() {
		if replies := g.machine.read(g.entry(reads)); replies != nil {
			g.queue.settle(reads, func(i int) reply { return replies[i] })
			reads, requests = nil, writes
		}
	}
	if len(writes) == 0 {
		return reads
	}
	err := g.roomToWrite(size(writes))
	if err == nil {
		return requests
	}
	if time.Since(g.reign.yielded) > 10*time.Second {
		g.reign.yielded = time.Now()
		g.log.Error("refusing pinned writes", "dir", g.cfg.Dir, "error", err)
		if g.handOver() {
			g.queue.settleAll(requests, reply{outcome: again})
			return nil
		}
	}
	g.queue.settleAll(writes, failure(refused, err))
	return reads
}

// roomToWrite leaves room for the snapshot that would free the log, and its spool.
func (g *group) roomToWrite(bytes int64) error {
	return g.folder.needRoom(bytes + 2*g.machine.replica.Stats().Bytes + writeReserve)
}

func size(requests []*request) (bytes int64) {
	for _, r := range requests {
		bytes += int64(len(r.command))
	}
	return bytes
}

func (g *group) entry(requests []*request) *entry {
	en := &entry{proposer: g.machine.run, term: g.reign.term, now: g.reign.now(), commands: make([][]byte, len(requests))}
	for i, r := range requests {
		en.commands[i] = r.command
	}
	return en
}

// commit logs the requests as one entry, answers them, and reports whether that worked.
func (g *group) commit(requests []*request) bool {
	en := g.entry(requests)
	en.floor = tokenFloor(g.reign.date.Add(en.now - g.reign.base))
	data := en.encode()
	// A leader that fails to store an entry steps down, so find out first.
	if err := g.folder.needRoom(int64(len(data)) + raftReserve); err != nil {
		g.queue.settleAll(requests, failure(refused, g.folder.logs.note(err)))
		return false
	}
	future := g.raft.Apply(data, 0)
	err := future.Error()
	replies, _ := future.Response().([]reply)
	switch {
	case err == nil && replies != nil:
		g.reign.logged = en.now
		queued := g.queue.len()
		g.reign.crowd, g.reign.gatherUntil = len(requests)+queued, time.Now().Add(min(2*(g.reign.now()-en.now), maxGather))
		g.queue.settle(requests, func(i int) reply { return replies[i] })
		if queued == 0 && len(requests) <= few { // else the next entry says so soon enough
			g.transport.announce(en.term, future.Index())
		}
		return true
	case err == nil, errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		g.queue.settleAll(requests, reply{outcome: again}) // the entry is void, or in no log
	default:
		g.queue.settleAll(requests, failure(unknown, err))
	}
	return false
}

// handOver makes the best placed follower the leader, and reports whether it did.
func (g *group) handOver() bool {
	var heir raft.Server
	var best uint64
	for _, s := range g.members() {
		if matched, alive := g.transport.progress(s.ID); alive && s.Suffrage == raft.Voter && matched > best {
			heir, best = s, matched
		}
	}
	return best > 0 && g.raft.LeadershipTransferToServer(heir.ID, heir.Address).Error() == nil
}

// resign ends the node's part as gently as it can.
func (g *group) resign() {
	g.dropLink()
	if !g.transport.leads(g.reign.term) {
		return
	}
	if _, ok := g.machine.replica.NextDeadline(); ok {
		g.commit(nil)
	}
	if g.handOver() {
		time.Sleep(forwardGrace) // for commands on their way here to be sent back
	}
}

var errNoQuorum = errors.New("no quorum")

func (g *group) whyNoLeader() error {
	if fault := g.folder.logs.fault.Load(); fault != nil {
		return fmt.Errorf("cannot write to disk: %w", *fault)
	}
	if obstacle := g.obstacle.Load(); obstacle != nil {
		return *obstacle
	}
	if _, ok := g.member(g.self().ID); !ok {
		return errNotMember
	}
	return errNoQuorum
}
