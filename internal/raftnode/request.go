package raftnode

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/store"
)

// requestTimeout bounds the wait for one entry or one round of reads.
const requestTimeout = 4 * time.Second

// maxKeptCommand is the largest buffer that a Request keeps for its next use.
const maxKeptCommand = 64 << 10

// A Request is work for [Node.Submit]. Set one of Batch, Command and Change. With
// none it is a barrier: it is done when this node has applied all that was committed
// before the call. A Request that is done can be used again, which saves allocations.
type Request struct {
	// Batch has operations on pinned keys. Of those without a result, at least the
	// first gets one: as many as fit one entry or one round of reads. If the request
	// fails, all get the status Unavailable or Unknown, with the cause.
	Batch *store.Batch

	Command machine.Command
	Change  *Change

	// Timeout bounds the wait. Zero means 4 s.
	Timeout time.Duration

	// Done is for the host, which finds the request in [Output].Done. The node never calls it.
	Done func()

	// Err is the outcome. It wraps store.ErrUnavailable if the request never takes
	// effect, and store.ErrUnknown if it may. Or it is the machine's refusal of a Command.
	Err error

	deadline time.Duration
	command  machine.Command // what is being proposed
	buffer   []byte          // memory for a batch's command
	end      int             // the batch's operations before this one are in the command
	sent     bool            // it may be in a log, so its outcome is unknown until it is applied
	internal bool            // the node made it, so the host does not hear of it
}

// Submit starts a request. It appears in [Output].Done exactly once, and until then
// the host must not touch it.
func (n *Node) Submit(now time.Duration, r *Request) {
	n.setTime(now)
	r.Err, r.sent = nil, false
	r.deadline = now + cmp.Or(r.Timeout, requestTimeout)
	isRead := r.Command == nil && r.Change == nil && (r.Batch == nil || onlyReads(r.Batch))
	err := n.refusal(!isRead)
	switch {
	case err != nil:
		n.fail(r, err)
	case isRead:
		n.reads.waiting = append(n.reads.waiting, r)
	case r.Change != nil:
		n.changes.requests = append(n.changes.requests, r)
	default:
		n.propose(r)
	}
}

func onlyReads(b *store.Batch) bool {
	for i := len(b.Results); i < len(b.Ops); i++ {
		if !b.Ops[i].IsRead() {
			return false
		}
	}
	return true
}

// mayChange reports whether applying op can leave a trace. Even a read can: it may
// win a stale item, or end the earlier request of its session.
func mayChange(op *store.Op) bool {
	return !op.IsRead() || op.Mode&store.Revalidate != 0 || op.Request.Session != 0
}

func (n *Node) finish(r *Request, err error) {
	r.Err, r.command = err, nil
	if cap(r.buffer) > maxKeptCommand {
		r.buffer = nil
	}
	if !r.internal {
		n.out.Done = append(n.out.Done, r)
	}
}

// fail answers a request that has no outcome. Only one that has never left this
// node is called "not applied".
func (n *Node) fail(r *Request, cause error) {
	outcome := store.ErrUnavailable
	if r.sent {
		outcome = store.ErrUnknown
	}
	b := r.Batch
	if b != nil {
		reason := []byte(cause.Error())
		for i := len(b.Results); i < len(b.Ops); i++ {
			status := store.Unavailable
			if r.sent && i < r.end && mayChange(&b.Ops[i]) {
				status = store.Unknown
			}
			b.Results = append(b.Results, store.Result{Status: status, Value: reason})
		}
	}
	n.finish(r, fmt.Errorf("%w: %w", outcome, cause))
}

func (n *Node) expireRequests() { n.failRequests(n.now, nil) }

// failRequests fails the requests whose deadlines are not after a time. With no
// cause given, it names the most likely one.
func (n *Node) failRequests(upTo time.Duration, cause error) {
	expire := func(r *Request) bool {
		if r == nil || r.deadline > upTo {
			return false
		}
		if cause == nil {
			cause = n.whyWaiting()
		}
		n.fail(r, cause)
		return true
	}
	for i, r := range n.proposals.pending {
		if expire(r) {
			n.proposals.pending[i] = nil
			n.proposals.timedOutAt = n.now
		}
	}
	n.proposals.dropAnswered(n.now)
	n.changes.requests = slices.DeleteFunc(n.changes.requests, expire)
	n.reads.waiting = slices.DeleteFunc(n.reads.waiting, expire)
	for i := range n.reads.rounds {
		round := &n.reads.rounds[i]
		round.requests = slices.DeleteFunc(round.requests, expire)
	}
}
