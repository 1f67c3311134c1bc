package raftnode

import "fmt"

// A Promise is what a node has told others that it has saved. A folder of that node
// that holds less is an old copy. Raft is not safe with such a copy, because
// the node could vote twice in a term, or vote for a leader that lacks committed entries.
type Promise struct {
	Nonce uint64 `json:"nonce"` // of the run that made the promise
	Term  uint64 `json:"term"`  // that it has voted, led or followed in
	Index uint64 `json:"index"` // of a committed entry that it has saved
}

func (p Promise) exceeds(other Promise) bool { return p.Term > other.Term || p.Index > other.Index }

// highestPromise returns the most that any run of the peer has promised. That need not be
// its last run, which may have been an old copy.
func (p *peer) highestPromise() Promise {
	if p.promised.exceeds(p.earlierPromised) {
		return p.promised
	}
	return p.earlierPromised
}

// Promises returns what the other members have promised, by their IDs. The host should
// save that now and then, so that it can still show an old copy after a restart.
func (n *Node) Promises() map[uint64]Promise {
	promises := make(map[uint64]Promise)
	for _, m := range n.members {
		if m.ID != n.cfg.ID {
			promises[m.ID] = n.peer(m.ID).highestPromise()
		}
	}
	return promises
}

func (n *Node) haltAsOldCopy(witness uint64, promised Promise) {
	had := n.peers.atStart
	evidence := fmt.Sprintf("save entry %d, but its log ended at %d", promised.Index, had.Index)
	if promised.Index <= had.Index {
		evidence = fmt.Sprintf("in term %d, but its folder was in term %d", promised.Term, had.Term)
	}
	n.halt(fmt.Errorf("%w: node %016x saw this node %s; start it with an empty folder, and it will join as a new member",
		ErrOldCopy, witness, evidence))
}
