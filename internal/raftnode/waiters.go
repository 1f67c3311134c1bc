package raftnode

import (
	"slices"

	"github.com/memcas/memcas/internal/machine"
)

// A waiting transaction is attached to the node that its client is connected to.
// When that node is gone, so is the client, and the transaction must be passed over.
// A wrong guess does no harm: a node that is still there attaches its waiters again.

// disconnectSilentPeers runs on a leader. It detaches the waiters of nodes that have
// stopped or been cut off.
func (n *Node) disconnectSilentPeers() {
	if n.now < n.leadership.disconnectAt {
		return
	}
	n.leadership.disconnectAt = n.now + helloInterval
	for _, origin := range n.machine.Replica().Origins() {
		if origin != 0 && origin != n.cfg.ID && n.now-n.peer(origin).heardAt > silenceLimit {
			n.proposals.accept(machine.Proposal{Command: machine.Disconnect(origin)})
		}
	}
}

// disconnectLoneNode runs on a new leader. It detaches the waiters that a node
// without peers has left, which have the origin 0.
func (n *Node) disconnectLoneNode() {
	if slices.Contains(n.machine.Replica().Origins(), 0) {
		n.proposals.accept(machine.Proposal{Command: machine.Disconnect(0)})
	}
}

// disconnectEarlierRun detaches the waiters that this node had before its restart.
// The restart may have been too quick for the leader to notice. It runs once the
// node has caught up.
func (n *Node) disconnectEarlierRun() {
	// The machine does the same at the first proposal of a new run.
	if n.machine.Run(n.cfg.ID) != n.proposals.run && slices.Contains(n.machine.Replica().Origins(), n.cfg.ID) {
		n.propose(&Request{Command: machine.Disconnect(n.cfg.ID), deadline: n.now + requestTimeout, internal: true})
	}
}
