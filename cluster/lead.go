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
	r.forwarded = true // so that it is not queued again
	g.commit([]*request{r})
	if err := (<-r.done).err(); err != nil {
		g.reign.term = 0
		return err
	}
	return nil
}

// lead commits what is queued, and returns how long it can wait for more.
func (g *group) lead() time.Duration {
	g.closeLink()
	if term := g.raft.CurrentTerm(); term != g.reign.term {
		if err := g.takeOver(term); err != nil {
			if g.folder.logs.fault.Load() != nil || errors.Is(err, errDiskFull) {
				g.queue.refuse(g.whyNoLeader())
			}
			return 10 * retryPause
		}
	}
	requests := g.queue.take()
	if len(requests) == 0 {
		if wait := g.untilTick(); wait > 0 {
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
		g.queue.settle(requests, func(i int) reply { return replies[i] })
		if g.queue.empty() {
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
	g.closeLink()
	if g.raft.State() != raft.Leader || g.raft.CurrentTerm() != g.reign.term {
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
