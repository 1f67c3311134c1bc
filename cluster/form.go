package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/raftnode"
)

const (
	// claimWait is how long an empty node that lists no other peer listens for a cluster
	// that has a member at its address. Such a cluster calls several times a second.
	claimWait = time.Second

	// claimLifetime is how long such a call keeps a node from founding a cluster.
	claimLifetime = 5 * time.Second
)

var (
	errWaitingForClaims = errors.New("this node is making sure that no cluster has a member at its address")
	errWaitingForPeers  = errors.New("a new cluster waits for all of its peers")
	errNotMember        = fmt.Errorf("%w; in place of a lost member it joins by itself once there is a quorum, "+
		"and at a new address it needs memcasctl cluster add", raftnode.ErrNotMember)
)

// A claim is a call from a cluster that has a member at this node's address. The cluster
// may have grown beyond the peers that this node lists. If the node has lost its folder
// and founded a new cluster, its clients would see other locks than everybody else.
type claim struct {
	from string
	at   time.Time
}

// noteClaim remembers a caller that makes a claim.
func (g *group) noteClaim(caller *report) {
	isHere := func(m raftnode.Member) bool { return m.Addr == g.cfg.Addr }
	if caller != nil && slices.ContainsFunc(caller.Members, isHere) {
		g.lastClaim.Store(&claim{caller.Addr, time.Now()})
	}
}

// form founds the cluster if every peer says that it is empty. Only the first
// peer does, so there is one founder. A node that has lost its disk finds the
// others in use, and waits for their leader to add it.
func (g *group) form(s survey) {
	members, err := g.foundingMembers(s)
	g.identityMu.Lock()
	if err != nil && g.standing() == empty {
		g.setState(empty, err)
	}
	g.identityMu.Unlock()
	if err != nil {
		return
	}
	err = g.found(members)
	if err != nil {
		g.log.Warn("could not found the cluster", "err", err)
	}
}

// foundingMembers returns an error unless this node is to found the cluster now.
func (g *group) foundingMembers(s survey) (raftnode.Members, error) {
	if slices.ContainsFunc(s, func(p probe) bool { return p.Report != nil && p.Report.Cluster != "" }) {
		return nil, errNotMember
	}
	claim := g.lastClaim.Load()
	if claim != nil && time.Since(claim.at) < claimLifetime {
		return nil, fmt.Errorf("%w, but the cluster of %s has a member at its address; give it that cluster's nodes as peers", raftnode.ErrNotMember, claim.from)
	}
	boundAt := g.boundAt.Load() // No claim can come before that.
	if len(s) == 0 && (boundAt == nil || time.Since(*boundAt) < claimWait) {
		return nil, errWaitingForClaims
	}
	members := raftnode.Members{{ID: g.id(), Addr: g.cfg.Addr, Voter: true}}
	for _, p := range s {
		r := p.Report
		if r == nil || r.Standing != empty {
			return nil, fmt.Errorf("%w: %s", errWaitingForPeers, p.trouble())
		}
		_, duplicate := members.Find(parseID(r.ID))
		switch {
		case r.Addr != p.addr || !slices.Equal(r.Peers, g.cfg.Peers):
			return nil, fmt.Errorf("the peer at %s calls itself %s among %q, and this node lists %q", p.addr, r.Addr, r.Peers, g.cfg.Peers)
		case !r.Settings.Equal(g.cfg.settings()):
			return nil, fmt.Errorf("%s has %v, and this node has %v", p.addr, r.Settings, g.cfg.settings())
		case duplicate:
			return nil, fmt.Errorf("the node at %s has the ID of another, so its data folder is a copy; start it with an empty folder", p.addr)
		}
		members = append(members, raftnode.Member{ID: parseID(r.ID), Addr: p.addr, Voter: true})
	}
	if g.cfg.Addr != g.cfg.Peers[0] {
		return nil, fmt.Errorf("waiting for %s to found the cluster", g.cfg.Peers[0])
	}
	return members, nil
}

// found starts a new cluster, which takes this node's ID as its own.
func (g *group) found(members raftnode.Members) error {
	g.node.prefixes.add(nil, true)
	meta := raftnode.SnapshotMeta{Index: 1, Term: 1, Members: members}
	return g.enter(g.id(), func() (raftnode.Stored, error) {
		return raftnode.Stored{Snapshot: meta}, beginHistory(g.folder, g.machine, meta)
	})
}

// join ties an empty node to the first cluster that calls it by its ID, for good.
func (g *group) join(caller *report) error {
	cluster := parseID(caller.Cluster)
	if g.standing() != empty || cluster == 0 || caller.ID == formatID(g.id()) {
		return nil
	}
	g.node.prefixes.add(caller.Prefixes, caller.PrefixesKnown)
	return g.enter(cluster, func() (raftnode.Stored, error) { return raftnode.Stored{}, nil })
}

// enter puts the node in a cluster, unless it is in one. firstState saves and
// returns the state that Raft starts with.
func (g *group) enter(cluster uint64, firstState func() (raftnode.Stored, error)) error {
	g.identityMu.Lock()
	defer g.identityMu.Unlock()
	if g.driver.Load() != nil {
		return nil
	}
	id := g.folder.Identity()
	id.Cluster = cluster
	err := g.folder.SetIdentity(withNotes(id, notes{Prefixes: g.node.prefixes.toSave()}))
	if err != nil {
		return err
	}
	g.machine.Replica().SetCluster(formatID(cluster))
	stored, err := firstState()
	if err != nil {
		return err
	}
	d, err := g.newDriver(stored)
	if err != nil {
		return err
	}
	g.startDriver(d)
	if stored.Snapshot.Members.HasOnly(g.id()) {
		_ = d.run(new(raftnode.Request)) // It waits for the election. The status shows a failure.
	}
	g.setState(active, nil)
	return nil
}
