package cluster

import (
	"cmp"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/raft"
)

// Status is one node's view of itself and its cluster.
type Status struct {
	ID      string   `json:"id"`      // empty while the node is idle
	Cluster string   `json:"cluster"` // the same on all members; empty until it is one
	Addr    string   `json:"addr"`
	Peers   []string `json:"peers"` // as configured

	// Role is leader, follower or candidate; waiting for a node that is not a
	// member; or idle for a lone node to which no pinned key has been written.
	Role   string `json:"role"`
	Leader string `json:"leader"` // the leader's ID, if one is known
	Quorum bool   `json:"quorum"` // whether pinned keys can be served
	Nodes  int    `json:"nodes"`  // the number of members; zero if this is not one

	Term    uint64 `json:"term"`
	Applied uint64 `json:"applied"` // the index of the last entry applied
	// Lag is in log entries: for a leader, how far its slowest follower is behind;
	// for another node, what it knows to be committed and has not applied.
	Lag uint64 `json:"lag"`

	Syncs    uint64        `json:"syncs"`        // appends to the log since the start
	SyncTime time.Duration `json:"sync_time_ns"` // and their total time

	Settings Settings `json:"settings"` // as configured

	// Problem is empty if all is well, and otherwise says what needs attention.
	Problem string `json:"problem,omitempty"`
}

// Status never waits for other nodes.
func (n *Node) Status() Status {
	if g := n.group.Load(); g != nil {
		return g.status()
	}
	s := Status{Role: "idle", Quorum: true, Nodes: 1, Settings: n.cfg.settings()}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.failure != nil {
		s.Quorum, s.Problem = false, n.failure.Error()
	}
	return s
}

func (g *group) status() Status {
	id, state := g.id.Load(), g.raft.State()
	_, leader := g.raft.LeaderWithID()
	s := Status{
		ID: id.node, Cluster: id.cluster, Addr: g.cfg.Addr, Peers: g.cfg.Peers,
		Role: "waiting", Leader: string(leader), Quorum: leader != "" && g.rival.Load() == nil,
		Term: g.raft.CurrentTerm(), Applied: g.raft.AppliedIndex(),
		Syncs: g.folder.logs.syncs.Load(), SyncTime: time.Duration(g.folder.logs.syncNanos.Load()),
		Settings: g.cfg.settings(),
	}
	if _, ok := g.member(raft.ServerID(id.node)); ok {
		s.Role, s.Nodes = strings.ToLower(state.String()), len(g.members())
	}
	committed, behind := g.raft.CommitIndex(), s.Applied
	for _, m := range g.members() {
		if state == raft.Leader && m.ID != leader {
			matched, _ := g.transport.progress(m.ID)
			behind = min(behind, matched)
		}
	}
	s.Lag = committed - min(behind, committed)
	if err := g.problem(leader != ""); err != nil {
		s.Problem = err.Error()
	}
	return s
}

func (g *group) problem(led bool) error {
	own, agreed := g.cfg.settings(), g.machine.settings()
	switch rival := g.rival.Load(); {
	case rival != nil:
		return *rival
	case !led || g.folder.logs.fault.Load() != nil:
		return g.whyNoLeader()
	case g.roomToWrite(0) != nil:
		return errDiskFull
	case agreed.PinBytes != 0 && !own.equal(agreed) && !g.cfg.offline:
		return fmt.Errorf("this node was started with %v, but until all are, the cluster keeps %v", own, agreed)
	}
	return nil
}

// Report yields the node's lines of the stats command.
func (n *Node) Report() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		s := n.Status()
		bit := map[bool]string{false: "0", true: "1"}
		lines := [][2]string{
			{"cluster_id", s.Cluster},
			{"cluster_node_id", s.ID},
			{"cluster_nodes", strconv.Itoa(s.Nodes)},
			{"cluster_role", s.Role},
			{"cluster_leader", cmp.Or(s.Leader, "none")},
			{"cluster_quorum", bit[s.Quorum]},
			{"cluster_term", strconv.FormatUint(s.Term, 10)},
			{"cluster_applied", strconv.FormatUint(s.Applied, 10)},
			{"cluster_lag", strconv.FormatUint(s.Lag, 10)},
			{"cluster_syncs", strconv.FormatUint(s.Syncs, 10)},
			{"cluster_sync_seconds", strconv.FormatFloat(s.SyncTime.Seconds(), 'f', 6, 64)},
		}
		for _, line := range lines {
			if line[1] != "" && !yield(line[0], line[1]) {
				return
			}
		}
	}
}
