package cluster

import (
	"slices"
	"time"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
)

// goneAfter is how long a member must have been silent before it is replaced.
const goneAfter = 2 * time.Second

// reconcile runs on the leader. It changes the members, the feature level and the
// settings to match what the survey has found.
// What fails is tried again after the next survey.
func (g *group) reconcile(d *driver, status raftnode.Status, s survey) {
	change, why := g.neededChange(status, s)
	if change != nil {
		err := d.run(&raftnode.Request{Change: change})
		if err == nil {
			g.log.Info(why, "node", formatID(change.ID), "addr", change.Addr)
			signal(g.surveyWanted)
		}
		return
	}
	level, sameSettings := uint64(machine.Level), true
	for _, peer := range status.Peers {
		r := s.reportOf(peer.ID)
		if r == nil || r.Standing != active {
			return
		}
		level = min(level, r.Level)
		sameSettings = sameSettings && r.PrefixesKnown && r.Settings.Equal(g.cfg.settings())
	}
	if level > g.machine.Level() && d.run(&raftnode.Request{Command: machine.RaiseLevel(level)}) == nil {
		g.log.Info("the cluster has a new feature level", "level", level)
	}
	if sameSettings {
		_ = g.configure(d) // The status shows that the settings differ.
	}
}

// configure makes this node's settings those of the cluster.
func (g *group) configure(d *driver) error {
	own := g.cfg.settings()
	if g.cfg.offline || own.Equal(g.machine.Settings()) {
		return nil
	}
	err := g.machine.Suits(own)
	if err == nil {
		err = d.run(&raftnode.Request{Command: machine.Configure(own)})
	}
	if err == nil {
		g.log.Info("the pinned keys have new settings", "settings", own.String())
	}
	return err
}

// neededChange returns the next change of members, and a line for the log.
//
// A member that has lost its folder comes back as an empty node with a new ID.
// That node is added without a vote, and then the old ID is removed. Neither happens
// while the old ID answers at any known address.
//
// The removal comes before the new node's vote. If both voted and the new node
// lost its folder too, two of four voters would be gone, and with them the quorum.
func (g *group) neededChange(status raftnode.Status, s survey) (*raftnode.Change, string) {
	for _, m := range status.Members {
		addr := g.addrOf(m.ID)
		r := s.reportAt(addr)
		isActive := m.ID == g.id() || r != nil && r.ID == formatID(m.ID) && r.Standing == active && r.Addr == addr
		if isActive && addr != m.Addr && addr != "" {
			return &raftnode.Change{ID: m.ID, Addr: addr}, "a member has a new address"
		}
	}
	for _, peer := range status.Peers {
		addr := g.addrOf(peer.ID)
		successor := s.reportAt(addr)
		if addr == g.cfg.Addr {
			successor = g.report()
		}
		if successor == nil || successor.Addr != addr || !isGone(peer, s) {
			continue
		}
		member, isMember := status.Members.Find(parseID(successor.ID))
		switch {
		case !isMember && successor.Standing == empty && g.isMeantToJoin(successor, status.Members):
			return &raftnode.Change{ID: parseID(successor.ID), Addr: addr}, "added an empty node at the address of a lost member"
		case isMember && member.Addr == addr && g.replaces(member, successor, s):
			return &raftnode.Change{ID: peer.ID, Addr: addr, Remove: true}, "removed a member that has been replaced"
		}
	}
	return nil, ""
}

// replaces reports whether a member has taken the place of a silent one whose address it has.
//
// A voter may only have moved there, while the silent one has moved too and has yet
// to start. So a voter counts only when every listed peer is accounted for.
func (g *group) replaces(successor raftnode.Member, r *report, s survey) bool {
	if !successor.Voter {
		return r.Standing == empty || r.Standing == active
	}
	members := g.members()
	isUnknown := func(p probe) bool {
		hasMember := slices.ContainsFunc(members, func(m raftnode.Member) bool { return g.addrOf(m.ID) == p.addr })
		return p.Report == nil && g.cfg.listsPeer(p.addr) && !hasMember
	}
	return r.Standing == active && !slices.ContainsFunc(s, isUnknown)
}

// isMeantToJoin keeps out a node of another cluster that only happens to have the address.
func (g *group) isMeantToJoin(r *report, members raftnode.Members) bool {
	return slices.ContainsFunc(members, func(m raftnode.Member) bool {
		addr := g.addrOf(m.ID)
		return addr != r.Addr && r.listsPeer(addr)
	})
}

func isGone(peer raftnode.PeerStatus, s survey) bool {
	// A node that converts its folder does not know its ID yet.
	unnamed := slices.ContainsFunc(s, func(p probe) bool { return p.Report != nil && p.Report.ID == "" })
	r := s.reportOf(peer.ID)
	return !unnamed && (r == nil || r.Standing == refused) && peer.Silence > goneAfter
}
