package raftnode

import "time"

const (
	fewRequests = 8 // This many are never held back.
	maxGather   = 2 * time.Millisecond
	gatherPause = 10 * maxGather
)

// A gather holds back the next entry, forward or round of reads, until most of the
// clients that were just answered have asked again. Without it, many busy clients
// split into small groups that take turns, and each group pays for the syncs and
// messages of a whole round.
//
// If the clients do not come back in time, there is no gathering for a while. So
// other kinds of load lose at most a tenth of their time to it.
type gather struct {
	expected    int
	until       time.Duration
	pausedUntil time.Duration
	held        bool // it has held something back since it started
}

// startGather makes g wait for 7/8 of the given number of requests. A lone node waits for half:
// its rounds are cheap, and it serves one half of its clients while the other waits for the disk.
func (n *Node) startGather(g *gather, requests int) {
	g.until, g.held = n.now+maxGather, false
	switch {
	case requests <= fewRequests || n.now < g.pausedUntil:
		g.expected = 0
	case len(n.members) == 1:
		g.expected = requests / 2
	default:
		g.expected = requests * 7 / 8
	}
}

// holds reports whether the requests that wait should wait for more.
func (g *gather) holds(waiting int, now time.Duration) bool {
	holds := waiting > 0 && waiting < g.expected && now < g.until
	g.held = g.held || holds
	return holds
}

// end is called when the requests are sent. If g held them back and too few more
// came, it pauses the gathering.
func (g *gather) end(waiting int, now time.Duration) {
	if g.held && waiting < g.expected {
		g.pausedUntil = now + gatherPause
	}
	g.expected = 0
}

// maxJoinDelay is how long joiners are held back.
const maxJoinDelay = time.Millisecond

// joiners are the unsent proposals that will only join a line of waiting transactions.
// Their clients must wait anyway, so they are held back until another proposal comes.
// Otherwise the sync for a lock's newest waiter would hold up the lock's holder.
type joiners struct {
	count int
	until time.Duration
}

// noteJoiner counts r if it is a joiner, and so are all unsent proposals before it.
// It is called before r is added to them.
func (n *Node) noteJoiner(r *Request) {
	q := &n.proposals
	if q.waiting() != q.joiners.count || r.Batch == nil || !n.machine.Replica().JoinsLine(&r.Batch.Ops[len(r.Batch.Results)]) {
		return
	}
	if q.joiners.count == 0 {
		q.joiners.until = n.now + maxJoinDelay
	}
	q.joiners.count++
}

// heldUntil returns the time until which the unsent proposals wait for more.
func (q *proposalQueue) heldUntil(now time.Duration) time.Duration {
	switch waiting := q.waiting(); {
	case q.gather.holds(waiting, now):
		return q.gather.until
	case waiting > 0 && waiting == q.joiners.count:
		return q.joiners.until
	}
	return now
}
