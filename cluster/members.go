package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/store"
)

const (
	// leaderWait is how long a change of members looks for a leader that takes it.
	leaderWait       = 5 * time.Second
	changeRetryPause = 50 * time.Millisecond

	// learnerSilence is how long a node that is being added may fail to answer.
	learnerSilence = 10 * time.Second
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
	var roster []Member
	for _, m := range g.members() {
		roster = append(roster, Member{ID: formatID(m.ID), Addr: g.addrOf(m.ID), Voter: m.Voter})
	}
	listed := g.cfg.Peers
	if len(roster) == 0 && len(listed) == 0 {
		listed = []string{""}
	}
	for _, addr := range listed {
		if !slices.ContainsFunc(roster, func(m Member) bool { return m.Addr == addr }) {
			roster = append(roster, Member{Addr: addr})
		}
	}
	slices.SortStableFunc(roster, func(a, b Member) int { return cmp.Compare(a.Addr, b.Addr) })
	var addrs []string
	for _, m := range roster {
		if m.Addr != g.cfg.Addr {
			addrs = append(addrs, m.Addr)
		}
	}
	s := append(g.probe(g.ctx, distinct(addrs), nil), probe{addr: g.cfg.Addr, answer: answer{Report: g.report()}})
	for i := range roster {
		roster[i].fill(s)
	}
	return roster
}

func (m *Member) fill(s survey) {
	i := slices.IndexFunc(s, func(p probe) bool { return p.addr == m.Addr })
	switch {
	case i < 0:
		m.Error = "its address is not known"
	case s[i].Report == nil:
		m.Error = s[i].trouble()
	case m.ID != "" && s[i].Report.ID != "" && s[i].Report.ID != m.ID:
		m.Error = fmt.Sprintf("another node, %s, has its address; if that one started empty, it replaces this member once there is a quorum", s[i].Report.ID)
	default:
		m.Status = &s[i].Report.Status
	}
}

func (g *group) changeMembers(h hello) error {
	if h.Purpose == forChange {
		return g.run(&raftnode.Request{Change: h.Change})
	}
	err := g.catchUp()
	if err != nil {
		return err
	}
	if h.Purpose == forAdd {
		return g.add(h.Node)
	}
	return g.remove(h.Node)
}

// add makes the node at addr a voter, in place of any member that had its
// address. The node gets its vote only once it has caught up, so that the quorum
// never depends on a node that cannot yet help.
func (g *group) add(addr string) error {
	if g.cfg.Addr == "" {
		return errors.New("this node has no peer address; restart it with one, and the list of peers")
	}
	p := g.probe(g.ctx, []string{addr}, nil)[0]
	r := p.Report
	switch {
	case r == nil:
		return p.err
	case r.Addr != addr:
		return fmt.Errorf("the node at %s calls itself %s; use that address", addr, r.Addr)
	case r.Cluster != "" && r.Cluster != g.status().Cluster:
		return fmt.Errorf("%s holds the data of another cluster; start it with an empty folder", addr)
	case r.Standing != empty && r.Standing != active:
		return fmt.Errorf("%s cannot be added: %s", addr, r.Problem)
	}
	id := parseID(r.ID)
	err := g.change(&raftnode.Change{ID: id, Addr: addr})
	if err != nil {
		return err
	}
	g.log.Info("added a member", "node", r.ID, "addr", addr)
	err = g.awaitVote(id, addr)
	if err == nil {
		err = g.removeReplaced(id, addr)
	}
	if err != nil {
		return fmt.Errorf("%w: %s is a member, but %v; see cluster status", store.ErrUnknown, addr, err) //nolint:errorlint // The cause must not count as the outcome.
	}
	return nil
}

// awaitVote has no limit on its time, since the data may be large and the network narrow.
func (g *group) awaitVote(id uint64, addr string) error {
	answeredAt := time.Now()
	for peers.Sleep(g.ctx, changeRetryPause) {
		m, _ := g.members().Find(id)
		if m.Voter {
			return nil
		}
		if time.Since(answeredAt) < surveyInterval {
			continue
		}
		r := g.probe(g.ctx, []string{addr}, nil).reportOf(id)
		if r != nil && r.Standing == active && r.Leader != "" {
			answeredAt = time.Now()
		}
		if time.Since(answeredAt) > learnerSilence {
			return errors.New("it has no vote, since it does not follow the leader")
		}
	}
	return raftnode.ErrClosed
}

// removeReplaced removes the other members that were last seen at addr.
func (g *group) removeReplaced(successor uint64, addr string) error {
	s := g.probe(g.ctx, g.otherAddrs(), nil)
	for _, m := range g.members() {
		if m.ID == successor || g.addrOf(m.ID) != addr || s.reportOf(m.ID) != nil {
			continue
		}
		err := g.change(&raftnode.Change{ID: m.ID, Remove: true})
		if err != nil {
			return err
		}
	}
	return nil
}

// remove drops the member with this ID or address, unless the rest would have no quorum.
func (g *group) remove(name string) error {
	roster := g.roster()
	// If a lost member and its successor share the address, the lost one is meant.
	slices.SortStableFunc(roster, func(a, b Member) int { return cmp.Compare(b.Error, a.Error) })
	i := slices.IndexFunc(roster, func(m Member) bool { return m.ID != "" && (m.ID == name || m.Addr == name) })
	if i < 0 {
		return fmt.Errorf("no member has the ID or address %q", name)
	}
	gone := roster[i]
	remaining, up := 0, 0
	for _, m := range slices.Delete(roster, i, i+1) {
		if m.Voter {
			remaining++
		}
		if m.Voter && m.Status != nil {
			up++
		}
	}
	if up <= remaining/2 {
		return fmt.Errorf("without %s only %d of %d voters would be up, which is no quorum", name, up, remaining)
	}
	err := g.change(&raftnode.Change{ID: parseID(gone.ID), Remove: true})
	if err == nil {
		g.log.Info("removed a member", "node", gone.ID, "addr", gone.Addr)
	}
	return err
}

// change has the leader make a change of members, whichever node that is.
func (g *group) change(c *raftnode.Change) error {
	deadline := time.Now().Add(leaderWait)
	for {
		err := g.run(&raftnode.Request{Change: c})
		if errors.Is(err, raftnode.ErrNotLeader) {
			err = g.passToLeader(c)
		}
		if !errors.Is(err, raftnode.ErrNotLeader) || time.Now().After(deadline) || !peers.Sleep(g.ctx, changeRetryPause) {
			return err
		}
	}
}

func (g *group) passToLeader(c *raftnode.Change) error {
	leader := g.driver.Load().status().Leader
	if leader == 0 || leader == g.id() {
		return raftnode.ErrNotLeader
	}
	conn, _, err := g.dial(g.ctx, g.addrOf(leader), hello{Purpose: forChange, Change: c})
	if err != nil {
		return fmt.Errorf("%w, and cannot reach it: %w", raftnode.ErrNotLeader, err)
	}
	defer peers.CloseWith(g.ctx, conn)()
	conn.SetDeadline(time.Now().Add(2 * leaderWait))
	return requestChange(conn)
}
