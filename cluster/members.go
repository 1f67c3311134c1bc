package cluster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// A Member is one line of a cluster's status.
type Member struct {
	ID     string  `json:"id"` // empty for a listed peer that is not a member
	Addr   string  `json:"addr"`
	Voter  bool    `json:"voter"`
	Status *Status `json:"status,omitempty"` // nil if the member did not answer
	Error  string  `json:"error,omitempty"`  // why not
}

// roster asks every member, and every other listed peer, for its status.
func (g *group) roster() []Member {
	members := g.members()
	var addrs []string
	for _, s := range members {
		if s.ID == g.self().ID {
			s = g.self()
		}
		addrs = append(addrs, hostPort(s.Address))
	}
	all := g.probe(append(addrs, g.outsiders()...))
	for i, s := range members {
		m := &all[i]
		m.ID, m.Voter = string(s.ID), s.Suffrage == raft.Voter
		if m.Status != nil && m.Status.ID != m.ID {
			m.Status, m.Error = nil, fmt.Sprintf("a new node, %s, has its address; add that to replace it", m.Status.ID)
		}
	}
	return all
}

// add makes the node at addr a voter, in place of any member that had its
// address. The node gets its vote only once it has caught up, so that the quorum
// never depends on a node that cannot yet help.
func (g *group) add(addr string) error {
	if g.cfg.Addr == "" {
		return errors.New("this node has no peer address; restart it with one, and the list of peers")
	}
	peer := g.probe([]string{addr})[0]
	s := peer.Status
	switch {
	case s == nil:
		return errors.New(peer.Error)
	case s.Addr != addr:
		return fmt.Errorf("the node at %s calls itself %s; use that address", addr, s.Addr)
	case s.Cluster != "" && s.Cluster != g.id.Load().cluster:
		return fmt.Errorf("%s holds the data of another cluster; start it with an empty folder", addr)
	case !s.Settings.covers(g.machine.settings()):
		return fmt.Errorf("%s has the prefixes %q, and the cluster has %q", addr, s.Settings.PinPrefixes, g.machine.settings().PinPrefixes)
	}
	id, address := raft.ServerID(s.ID), raftAddress(s.ID, addr)
	for _, old := range g.members() {
		if hostPort(old.Address) == addr && old.ID != id {
			if err := g.remove(string(old.ID)); err != nil {
				return err
			}
		}
	}
	g.reconcile() // a lone node's own address may not be in the log yet
	// For a member this only updates the address.
	added := g.raft.AddNonvoter(id, address, 0, requestTimeout)
	if err := added.Error(); err != nil {
		return err
	}
	if err := g.waitForCatchUp(id, added.Index()); err != nil {
		return fmt.Errorf("%s is a member without a vote, as it %w; add it again, or remove it", addr, err)
	}
	g.log.Info("adding a member", "node", id, "addr", addr)
	return g.raft.AddVoter(id, address, 0, requestTimeout).Error()
}

func (g *group) waitForCatchUp(id raft.ServerID, index uint64) error {
	patience := 30*time.Second + time.Duration(g.machine.replica.Stats().Bytes>>20)*time.Second
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if matched, alive := g.transport.progress(id); alive && matched >= index {
			return nil
		}
		if g.raft.State() != raft.Leader || !sleep(g.stopping, retryPause) {
			return errors.New("was still catching up when the leader changed")
		}
	}
	return fmt.Errorf("did not catch up within %v", patience)
}

// remove drops the member with this ID or address, unless the rest would have no quorum.
func (g *group) remove(name string) error {
	roster := g.roster()
	i := slices.IndexFunc(roster, func(m Member) bool { return m.ID != "" && (m.ID == name || m.Addr == name) })
	if i < 0 {
		return fmt.Errorf("no member has the ID or address %q", name)
	}
	gone, voters, alive := roster[i], 0, 0
	for _, m := range slices.Delete(roster, i, i+1) {
		if m.Voter {
			voters++
			if m.Status != nil {
				alive++
			}
		}
	}
	if alive <= voters/2 {
		return fmt.Errorf("without %s only %d of %d voters would be up, which is no quorum", name, alive, voters)
	}
	g.log.Info("removing a member", "node", gone.ID, "addr", gone.Addr)
	return g.raft.RemoveServer(raft.ServerID(gone.ID), 0, requestTimeout).Error()
}
