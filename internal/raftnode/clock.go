package raftnode

import "time"

const (
	minClockStep   = 2 * time.Millisecond
	firstClockStep = 50 * time.Millisecond
)

// A clock is a node's reading of the replicated time, on which TTLs run.
//
// Between any two entries of the log, the replicated time moves no more than real
// time did. That is why no lease is cut short, whatever the wall clocks say. It holds
// for three reasons:
//
//   - When a node applies another leader's entry, it sets its clock to the time in that entry.
//     This happens after the entry was stamped, so the clock can only be behind.
//   - From there, the node adds only the time that passes on its own monotonic clock.
//   - A leader stamps nothing before it has applied all earlier entries.
//
// The clock stands still while there is no leader, since nobody can renew a lease
// then. It runs on followers too, so a new leader does not lose the time since the last entry.
type clock struct {
	reading time.Duration // the replicated time at readAt
	readAt  time.Duration // by the host's clock
	running bool

	// These are used while leading.
	termStart time.Duration // the replicated time at which this node began to lead
	entryDue  time.Duration // when, by the host's clock, an entry must log the time; or never
}

func (c *clock) at(now time.Duration) time.Duration {
	if !c.running {
		return c.reading
	}
	return c.reading + max(now-c.readAt, 0)
}

func (c *clock) set(reading, now time.Duration) { c.reading, c.readAt = reading, now }

// pause stops the clock as of a time, which may be in the past.
func (c *clock) pause(since time.Duration) {
	c.reading = c.at(since)
	c.running = false
}

func (c *clock) resume(now time.Duration) {
	c.set(c.at(now), now)
	c.running = true
}

// scheduleClockEntry works out when an entry is needed just to log the time. One
// is needed at the next deadline. Some are needed before it, because time that was
// not logged is added to every lease if all nodes stop. The steps start small in
// each term, so that a TTL runs down even if no leader lives long.
func (n *Node) scheduleClockEntry() {
	c := &n.clock
	replica := n.machine.Replica()
	deadline, ok := replica.NextDeadline()
	if !ok || !n.leading || n.leadership.draining {
		c.entryDue = never
		return
	}
	logged := replica.Now()
	left := deadline - logged
	step := min(max(left/10, time.Second), time.Minute, max(logged-c.termStart, firstClockStep))
	due := logged + max(min(left, step), minClockStep)
	c.entryDue = n.now + due - c.at(n.now)
}

// publishClock tells [Node.ReadAlone] whether it may answer, and the time.
func (n *Node) publishClock() {
	// While a job holds up a committed entry here, a peer may apply it and answer its client.
	// That can be a learner, or a member that has just been removed.
	mayHavePeers := len(n.members) > 1 || n.changes.appliedIndex > 0
	peerMayBeAhead := mayHavePeers && n.applied < n.commit
	offset := never
	if n.leading && n.hasOnlyVote() && !peerMayBeAhead {
		offset = n.clock.at(n.now) - n.now
	}
	n.loneClock.Store(int64(offset))
}
