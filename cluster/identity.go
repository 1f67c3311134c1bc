package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/memcas/memcas/internal/raftnode"
)

// This file makes sure that one process at a time acts as each node. Raft is safe
// only if that holds, and a copied folder gives two processes the same node ID.

// A standing says whether a process takes part in its cluster.
type standing string

const (
	loading  standing = "loading"
	empty    standing = "empty"    // It is in no cluster yet.
	moved    standing = "moved"    // Its address is new, so its folder may be a copy. See confirm.
	checking standing = "checking" // It has the only vote, so it first asks its peers if its folder is a copy.
	active   standing = "active"
	refused  standing = "refused" // It does nothing more.
)

// A state is a standing, and the reason why requests are not served, or nil.
type state struct {
	standing standing
	problem  error
}

var errCheckingPeers = errors.New("this node is asking its peers whether its data folder is a copy")

func (g *group) standing() standing { return g.state.Load().standing }

// setState changes the state, unless the node has been refused.
func (g *group) setState(s standing, problem error) {
	g.stateMu.Lock()
	defer g.stateMu.Unlock()
	if g.standing() == refused {
		return
	}
	g.state.Store(&state{s, problem})
	if problem == nil {
		g.serving.Store(g.driver.Load())
	} else {
		g.serving.Store(nil)
	}
}

// A copyError says why a folder is known to be a copy.
type copyError string

func (e copyError) Error() string { return string(e) }

func duplicateError(addr string) copyError {
	return copyError(fmt.Sprintf("the node at %s has this node's ID, so one data folder is a copy of the other; "+
		"start this node with an empty folder", addr))
}

// refuseCopy stops the node, and marks its folder. Without the mark, a copy that
// is restarted could take the place of the original while that one restarts too.
func (g *group) refuseCopy(reason copyError) {
	if g.standing() == refused {
		return
	}
	g.setState(refused, reason)
	d := g.driver.Load()
	if d != nil {
		d.halt()
	}
	err := g.updateNotes(func(n *notes) { n.Refused = string(reason) })
	if err != nil {
		g.log.Error("could not mark the data folder as a copy", "err", err)
	}
}

// recognize decides whether a calling node is the one process that owns its ID.
// A new process is recognized only if no other answers with that ID.
func (g *group) recognize(ctx context.Context, caller *report) answer {
	id := parseID(caller.ID)
	cluster := formatID(g.folder.Identity().Cluster)
	switch {
	case g.driver.Load() == nil || g.standing() == refused:
		return answerOf(errors.New("this node takes no part in a cluster now"))
	case caller.Cluster != cluster:
		return answerOf(fmt.Errorf("this node belongs to cluster %s, not %q", cluster, caller.Cluster))
	case id == 0 || id == g.id() || caller.Standing == refused:
		return answerOf(fmt.Errorf("the caller cannot act as node %q", caller.ID))
	}
	known := g.links.contact(id)
	if known.process == caller.Process {
		return answer{Recognized: true}
	}
	listed, _ := g.members().Find(id)
	for _, p := range g.probe(ctx, distinct([]string{known.addr, listed.Addr, caller.Addr}), nil) {
		other := p.Report
		if other == nil || other.ID != caller.ID || other.Process == caller.Process {
			continue
		}
		switch other.Standing {
		case active:
			return answer{Error: duplicateError(p.addr).Error(), Duplicate: p.addr}
		case loading:
			return answerOf(fmt.Errorf("a node with the same ID is starting at %s", p.addr))
		}
	}
	if ctx.Err() != nil {
		return answerOf(ctx.Err())
	}
	g.node.prefixes.add(caller.Settings.PinPrefixes, false)
	g.links.setContact(id, contact{addr: caller.Addr, clientAddr: caller.ClientAddr, process: caller.Process})
	signal(g.surveyWanted)
	return answer{Recognized: true}
}

// checkStanding decides from a survey whether this node may take part and serve.
func (g *group) checkStanding(d *driver, s survey) {
	status, current := d.status(), g.standing()
	if errors.Is(status.Problem, raftnode.ErrOldCopy) {
		g.refuseCopy(copyError(status.Problem.Error()))
	}
	self, _ := status.Members.Find(g.id())
	onlyVoter := self.Voter && status.Members.Voters() == 1
	var problem error
	for _, p := range s {
		r := p.Report
		switch {
		case p.Duplicate != "" && (current != active || !g.isTwinOfPeer(p)):
			g.refuseCopy(duplicateError(p.Duplicate))
		case r == nil || r.Standing == refused || r.Standing == empty:
		case r.ID == formatID(g.id()):
			if g.yieldsTo(r, onlyVoter) {
				problem = fmt.Errorf("the node at %s has this node's ID, so one data folder is a copy of the other; "+
					"keep the one with the latest data, and start the other with an empty folder", p.addr)
			}
		case r.Cluster != formatID(g.folder.Identity().Cluster):
			if g.isRival(r, onlyVoter) {
				problem = fmt.Errorf("the peer %s belongs to another cluster; stop one of the two and empty its folder", p.addr)
			}
		case onlyVoter && current != active && r.Applied > g.loadedIndex:
			g.refuseCopy(copyError(fmt.Sprintf("%v: the node at %s has a later state of this cluster; "+
				"start this node with an empty folder", raftnode.ErrOldCopy, p.addr)))
		}
	}
	if problem == nil && current == moved {
		problem = g.confirm(s, status.Members)
	}
	if problem == nil && current == moved {
		// After a restart the peers may be unable to confirm it again.
		problem = g.updateNotes(func(n *notes) { n.MovedTo = g.cfg.Addr })
	}
	if problem == nil {
		current = active
	}
	g.setState(current, problem)
}

// isTwinOfPeer reports whether an answer comes from a second process with the ID of a
// member that is known at another address. That happens when a whole cluster has moved,
// and its old folders are started again. Their word must not stop the nodes that serve.
func (g *group) isTwinOfPeer(p probe) bool {
	if p.Report == nil {
		return false
	}
	known := g.links.contact(parseID(p.Report.ID))
	return known.addr != "" && known.addr != p.Report.Addr
}

// yieldsTo reports whether this process must not serve while twin, another process, has its ID.
// An active member of a larger cluster leaves that decision to its peers.
func (g *group) yieldsTo(twin *report, onlyVoter bool) bool {
	switch g.standing() {
	case moved:
		return true
	case checking:
		return twin.Standing != moved
	}
	return onlyVoter && twin.Standing == active
}

// isRival reports whether a peer with other data keeps this node from serving, as
// when two lone nodes are given each other as peers. Their clients would take them
// for one cluster, and a lock could have two holders.
func (g *group) isRival(other *report, onlyVoter bool) bool {
	if other.Cluster == "" {
		return false
	}
	if onlyVoter && g.standing() == moved {
		return true
	}
	return other.Standing == active && other.Leader != "" && other.listsPeer(g.cfg.Addr)
}

// confirm returns nil if a node with a new address may take part.
//
// Its folder may be a copy, with the original still running out of its sight. A
// peer that has recognized the copy no longer listens to the original. So the node
// waits until the peers that are left would give the original no majority. It also
// goes on when it has heard from all of its peers, and none knows of an original.
//
// A majority that has moved is not enough: it could be copies of a running cluster.
func (g *group) confirm(s survey, members raftnode.Members) error {
	recognized := 0
	for _, m := range members {
		if m.Voter && m.ID != g.id() && s.recognizedBy(m.ID) {
			recognized++
		}
	}
	total := members.Voters()
	quorum := total/2 + 1
	if total-recognized < quorum {
		return nil
	}
	for _, p := range s {
		if g.cfg.listsPeer(p.addr) && (p.Report == nil || p.Report.Standing == loading) {
			return fmt.Errorf("this node has a new peer address, and waits for %s to show that its data folder is no copy: %s", p.addr, p.trouble())
		}
	}
	if recognized+1 < quorum || len(g.cfg.Peers) < total {
		return fmt.Errorf("this node has a new peer address, and only %d of the other members have recognized it; give it all of them as peers", recognized)
	}
	return nil
}
