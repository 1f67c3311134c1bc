package cluster

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

var errNotMember = errors.New("this node is not a member of the cluster; add it with memcasctl cluster add")

func (g *group) self() raft.Server {
	id := g.id.Load().node
	return raft.Server{ID: raft.ServerID(id), Address: raftAddress(id, g.cfg.Addr)}
}

// members returns the latest membership, which the caller must not change.
func (g *group) members() []raft.Server { return g.raft.GetConfiguration().Configuration().Servers }

func (g *group) member(id raft.ServerID) (raft.Server, bool) {
	for _, s := range g.members() {
		if s.ID == id {
			return s, true
		}
	}
	return raft.Server{}, false
}

// alone reports whether this node is the only member.
func (g *group) alone() bool { return onlyMember(g.members(), g.id.Load().node) }

// onlyMember looks at the ID too, since a leader that removes itself goes on leading for a while.
func onlyMember(members []raft.Server, id string) bool {
	return len(members) == 1 && string(members[0].ID) == id
}

// join ties an empty node to the first cluster that calls it by name, for good.
func (g *group) join(cluster string) error {
	g.joining.Lock()
	defer g.joining.Unlock()
	id := *g.id.Load()
	switch {
	case cluster == "" || id.cluster != "" && id.cluster != cluster:
		return fmt.Errorf("this node belongs to cluster %q, not %q", id.cluster, cluster)
	case id.cluster == cluster:
		return nil
	}
	id.cluster = cluster
	if err := g.folder.logs.setIdentity(id); err != nil {
		return err
	}
	g.id.Store(&id)
	g.obstacle.Store(nil)
	return nil
}

// found starts a new cluster, which takes this node's ID as its own.
func (g *group) found(members []raft.Server) error {
	g.joining.Lock()
	defer g.joining.Unlock()
	id := *g.id.Load()
	if id.cluster != "" {
		return nil
	}
	if err := g.raft.BootstrapCluster(raft.Configuration{Servers: members}).Error(); err != nil {
		return err
	}
	id.cluster = id.node
	g.id.Store(&id)
	g.obstacle.Store(nil)
	return errors.Join(g.folder.logs.setIdentity(id), g.standNow())
}

// probe asks nodes for their status, all at once.
func (g *group) probe(addrs []string) []Member {
	found := make([]Member, len(addrs))
	var wg sync.WaitGroup
	for i, addr := range addrs {
		wg.Go(func() {
			found[i].Addr = addr
			if addr == g.cfg.Addr {
				found[i].Status = new(g.status())
				return
			}
			conn, a, err := g.dial(addr, hello{Purpose: forStatus})
			if err == nil {
				err = conn.Close()
			}
			if found[i].Status = a.Status; a.Status == nil {
				found[i].Error = fmt.Sprint(err)
			}
		})
	}
	wg.Wait()
	return found
}

// survey forms the cluster, and then looks after what only shows by asking around.
func (g *group) survey() {
	var said string
	for began := time.Now(); ; {
		pause := time.Second
		if g.id.Load().cluster == "" {
			if err := g.form(); err != nil {
				g.obstacle.Store(&err)
			}
			if time.Since(began) < 10*time.Second {
				pause = 5 * retryPause
			}
		} else {
			g.obstacle.Store(nil)
			g.lookForRival()
			g.reconcile()
		}
		if problem := g.status().Problem; problem != said && time.Since(began) > leaderWait {
			if said = problem; problem != "" {
				g.log.Warn("pinned keys need attention", "problem", problem)
			}
		}
		if !sleep(g.stopping, pause) {
			return
		}
	}
}

// form founds the cluster if every peer says that it is empty. Only the first
// peer does, so there is one founder. A node that has lost its disk finds the
// others in use, and waits to be added.
func (g *group) form() error {
	peers := g.probe(g.cfg.Peers)
	if slices.ContainsFunc(peers, func(p Member) bool { return p.Status != nil && p.Status.Cluster != "" }) {
		return errNotMember
	}
	var members []raft.Server
	for _, p := range peers {
		switch s := p.Status; {
		case s == nil:
			return fmt.Errorf("a new cluster waits for all of its peers: %s", p.Error)
		case s.Addr != p.Addr || !slices.Equal(s.Peers, g.cfg.Peers):
			return fmt.Errorf("the peer at %s calls itself %s among %q, and this node lists %q", p.Addr, s.Addr, s.Peers, g.cfg.Peers)
		case !s.Settings.equal(g.cfg.settings()):
			return fmt.Errorf("%s has %v, and this node has %v", p.Addr, s.Settings, g.cfg.settings())
		}
		members = append(members, raft.Server{ID: raft.ServerID(p.Status.ID), Address: raftAddress(p.Status.ID, p.Addr)})
	}
	if g.cfg.Addr != g.cfg.Peers[0] {
		return fmt.Errorf("waiting for %s to found the cluster", g.cfg.Peers[0])
	}
	return g.found(members)
}

// outsiders returns the listed peers that are not members.
func (g *group) outsiders() []string {
	members := g.members()
	return slices.DeleteFunc(slices.Clone(g.cfg.Peers), func(addr string) bool {
		return slices.ContainsFunc(members, func(s raft.Server) bool {
			return hostPort(s.Address) == addr || s.ID == g.self().ID && addr == g.cfg.Addr
		})
	})
}

// lookForRival stops this node serving while a peer that lists it serves other
// data, as when two lone nodes are given each other as peers. Their clients would
// take them for one cluster, and a lock could have two holders.
func (g *group) lookForRival() {
	for _, p := range g.probe(g.outsiders()) {
		if s := p.Status; s != nil && s.Leader != "" && s.Cluster != g.id.Load().cluster && slices.Contains(s.Peers, g.cfg.Addr) {
			g.rival.Store(new(fmt.Errorf("the peer %s belongs to another cluster; stop one of the two and empty its folder", p.Addr)))
			return
		}
	}
	g.rival.Store(nil)
}

// reconcile has a leader put its own address and settings in the log, the
// settings only when every member has them. Both are tried again in a second.
func (g *group) reconcile() {
	if g.raft.State() != raft.Leader {
		return
	}
	self, own := g.self(), g.cfg.settings()
	if s, ok := g.member(self.ID); ok && s.Address != self.Address {
		_ = g.raft.AddVoter(self.ID, self.Address, 0, requestTimeout).Error()
	}
	if own.equal(g.machine.settings()) {
		return
	}
	for _, m := range g.roster() {
		if m.ID != "" && (m.Status == nil || !m.Status.Settings.equal(own)) {
			return
		}
	}
	if g.machine.suits(own) == nil && g.queue.submit(own.command(), requestTimeout).outcome == applied {
		g.log.Info("the cluster has new settings", "settings", own.String())
	}
}
