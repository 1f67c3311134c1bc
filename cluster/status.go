package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

// Status is one node's view of itself and its cluster.
type Status struct {
	ID         string   `json:"id"`      // empty while the node is idle
	Cluster    string   `json:"cluster"` // the same on all members; empty until it is one
	Addr       string   `json:"addr"`
	Peers      []string `json:"peers"` // as configured
	ClientAddr string   `json:"client_addr,omitempty"`

	// Role is leader, follower or candidate; waiting for a node that is loading or
	// not a member; or idle for a lone node to which no pinned key has been written.
	Role   string `json:"role"`
	Leader string `json:"leader"` // the leader's ID, if one is known
	Nodes  int    `json:"nodes"`  // the number of members; zero if this is not one

	// Joining says that the node has no vote yet, or that the lost member whose
	// address it has is still counted. The cluster cannot spare another node then.
	Joining bool `json:"joining,omitempty"`

	// Quorum says that pinned keys can be served: the node has just confirmed a
	// read with a majority, applied all that was committed, and written to its disk.
	Quorum bool `json:"quorum"`

	Term    uint64 `json:"term"`
	Applied uint64 `json:"applied"` // the index of the last entry applied
	// Lag is in log entries: for a leader, how far its slowest follower is behind;
	// for another node, what it knows to be committed and has not applied.
	Lag uint64 `json:"lag"`

	Syncs    uint64        `json:"syncs"`        // appends to the log since the start
	SyncTime time.Duration `json:"sync_time_ns"` // and their total time

	Settings Settings `json:"settings"` // as configured

	// CertExpiry is when the node's peer certificate, or its authority, expires. It is zero without TLS.
	CertExpiry time.Time `json:"cert_expiry,omitzero"`

	// Problem is empty if all is well, and otherwise says what needs attention.
	// It is never empty if Quorum is false.
	Problem string `json:"problem,omitempty"`

	// Warning says what will become a problem, such as a certificate that expires soon.
	Warning string `json:"warning,omitempty"`
}

func (s *Status) listsPeer(addr string) bool { return slices.Contains(s.Peers, addr) }
func (c *Config) listsPeer(addr string) bool { return slices.Contains(c.Peers, addr) }

// Status never waits for other nodes, or for the log.
func (n *Node) Status() Status {
	g := n.group.Load()
	if g != nil {
		return g.status()
	}
	s := Status{Role: "idle", Nodes: 1, ClientAddr: n.cfg.ClientAddr, Settings: n.cfg.settings()}
	s.Problem = oneLine(n.idleProblem())
	s.Quorum = s.Problem == ""
	return s
}

// idleProblem says why the first write would fail.
func (n *Node) idleProblem() error {
	if n.cfg.Dir == "" {
		return errNoFolder
	}
	err := checkWritable(n.cfg.Dir)
	if err != nil {
		return fmt.Errorf("the data folder %s cannot be written: %w", n.cfg.Dir, err)
	}
	failure := n.lastFailure.Load()
	if failure != nil && (time.Since(failure.at) < problemRepeat || n.starting.Load()) {
		return failure.err
	}
	return nil
}

func oneLine(err error) string {
	if err == nil {
		return ""
	}
	return strings.Join(strings.Fields(err.Error()), " ")
}

// status is [Node.Status] for a node that has a folder.
func (g *group) status() Status {
	usage := g.folder.Usage()
	s := Status{
		ID: formatID(g.id()), Addr: g.cfg.Addr, Peers: g.cfg.Peers, ClientAddr: g.cfg.ClientAddr, Role: "waiting",
		Syncs: uint64(usage.Syncs), SyncTime: usage.SyncTime, Settings: g.cfg.settings(),
	}
	st := g.state.Load()
	if g.id() != 0 && st.standing != empty {
		s.Cluster = formatID(g.folder.Identity().Cluster)
	}
	failure := st.problem
	d := g.driver.Load()
	if d != nil && st.standing != refused {
		raftStatus := d.status()
		if raftStatus.Problem != nil && g.wasRemoved(raftStatus) {
			raftStatus.Members, raftStatus.Problem = nil, errRemoved
		}
		s.describeRaft(raftStatus, g.id())
		failure = cmp.Or(failure, g.explain(cmp.Or(raftStatus.Problem, g.folder.Err())), g.checkSpace(0))
	}
	listenErr := g.listenErr.Load()
	if listenErr != nil {
		failure = *listenErr
	}
	expiry, expired, expiring := g.node.checkCertificate(time.Now())
	s.CertExpiry, s.Warning = expiry, oneLine(cmp.Or(expiring, g.refusedCertificate()))
	s.Quorum = failure == nil
	if failure != nil && expired != nil {
		failure = fmt.Errorf("%w; %w", expired, failure)
	}
	if failure == nil {
		failure = cmp.Or(expired, g.ownSpace(0), g.settingsProblem())
	}
	s.Problem = oneLine(failure)
	return s
}

func (s *Status) describeRaft(r raftnode.Status, self uint64) {
	s.Leader, s.Term, s.Applied = formatID(r.Leader), r.Term, r.Applied
	member, isMember := r.Members.Find(self)
	if isMember {
		s.Nodes, s.Joining = len(r.Members), !member.Voter || r.Members.SharesAddr(member)
		s.Role = roleName(r.Role)
	}
	slowest := r.Applied
	for _, peer := range r.Peers {
		if r.Role == raft.StateLeader {
			slowest = min(slowest, peer.Match)
		}
	}
	s.Lag = r.Commit - min(slowest, r.Commit)
}

func roleName(role raft.StateType) string {
	switch role {
	case raft.StateLeader:
		return "leader"
	case raft.StateFollower:
		return "follower"
	}
	return "candidate"
}

var errRemoved = errors.New("this node is not a member of the cluster any more; stop it, or add it again with memcasctl cluster add")

// wasRemoved reports whether a peer with a later state does not list this node.
// A node may never get the entry that removes it.
func (g *group) wasRemoved(own raftnode.Status) bool {
	return slices.ContainsFunc(g.lastSurvey.Load().survey, func(p probe) bool {
		r := p.Report
		if r == nil || !r.Quorum || r.Cluster != formatID(g.folder.Identity().Cluster) || r.Applied < own.Applied {
			return false
		}
		_, listed := r.Members.Find(g.id())
		return !listed && own.Applied > 0
	})
}

// lossNoticedAfter is the time in which every node notices that the quorum is lost.
// Until then, a peer that reports a quorum may only be slower to notice.
const lossNoticedAfter = 3 * time.Second

// explain adds to a problem its remedy, or what the last survey has found.
func (g *group) explain(problem error) error {
	noRoom := g.ownSpace(0)
	switch {
	case errors.Is(problem, storage.ErrRemoved) && len(g.cfg.Peers) > 1:
		return fmt.Errorf("%w; restart this node with an empty folder", problem)
	case errors.Is(problem, storage.ErrRemoved):
		return fmt.Errorf("%w; take a backup before you stop it, and if the folder is gone, first make an empty one", problem)
	case errors.Is(problem, raftnode.ErrBehind) && noRoom != nil:
		return fmt.Errorf("%w (%w)", problem, noRoom)
	case errors.Is(problem, raftnode.ErrNoQuorum), errors.Is(problem, raftnode.ErrNotMember):
		return g.explainNoQuorum(problem)
	}
	return problem
}

func (g *group) explainNoQuorum(problem error) error {
	var causes []string
	last := g.lastSurvey.Load()
	for _, p := range last.survey {
		switch {
		case p.err != nil:
			causes = append(causes, p.err.Error())
		case p.Report.Standing == empty && last.unhealthyFor >= lossNoticedAfter:
			causes = append(causes, p.addr+" has an empty data folder")
		case p.Report.Standing == refused:
			causes = append(causes, p.addr+" cannot use its data folder")
		case last.unhealthyFor < lossNoticedAfter:
		case p.Report.Quorum && p.Report.Cluster == formatID(g.folder.Identity().Cluster):
			causes = append(causes, p.addr+" has a quorum without this node")
		}
	}
	if len(causes) == 0 {
		return problem
	}
	return fmt.Errorf("%w (%s)", problem, strings.Join(causes, "; "))
}

func (g *group) settingsProblem() error {
	own, agreed := g.cfg.settings(), g.machine.Settings()
	if g.cfg.offline || own.Equal(agreed) {
		return nil
	}
	return fmt.Errorf("this node was started with %v, but until all are and the data suits that, the cluster keeps %v", own, agreed)
}

func (g *group) report() *report {
	standing := g.standing() // It is read first, so the rest is no older.
	r := &report{Status: g.status(), Process: g.process, Standing: standing, Level: machine.Level}
	r.Prefixes, r.PrefixesKnown = g.node.prefixes.get()
	r.Members = g.members()
	r.LowOnSpace = g.ownSpace(0) != nil
	r.LowOnLogSpace = g.ownLogSpace() != nil
	return r
}

// Report yields the node's lines of the stats command.
func (n *Node) Report() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		s := n.Status()
		bit := map[bool]string{false: "0", true: "1"}
		expiry := ""
		if !s.CertExpiry.IsZero() {
			expiry = strconv.FormatInt(s.CertExpiry.Unix(), 10)
		}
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
			{"cluster_cert_expiry", expiry},
			{"cluster_problem", strings.ReplaceAll(s.Problem, " ", "_")}, // A value in stats is one word.
		}
		for _, line := range lines {
			if line[1] != "" && !yield(line[0], line[1]) {
				return
			}
		}
	}
}
