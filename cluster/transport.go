package cluster

import (
	"net"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	callTimeout = 5 * time.Second
	pooledConns = 3 // to each peer: entries, heartbeats and announcements
)

// Raft does not check who answers at an address, so a wiped node would count as
// its old self. Its addresses are therefore ID@HOST:PORT, and the ID is checked
// on connecting.
func raftAddress(id, addr string) raft.ServerAddress { return raft.ServerAddress(id + "@" + addr) }

func hostPort(a raft.ServerAddress) string {
	_, addr, _ := strings.Cut(string(a), "@")
	return addr
}

func nodeID(a raft.ServerAddress) string {
	id, _, _ := strings.Cut(string(a), "@")
	return id
}

// transport is Raft's own, over the peer port, with less waiting: see
// AppendEntries, RequestVote and shortcuts.go. It also has the checks of guards.go.
type transport struct {
	*raft.NetworkTransport
	g        *group
	incoming chan net.Conn
	screened chan raft.RPC
	started  chan struct{} // closed once g.raft is set

	mu                      sync.Mutex
	followers               map[raft.ServerID]*follower
	commitTerm, commitIndex uint64
}

func newTransport(g *group, logger hclog.Logger) *transport {
	t := &transport{
		g: g, incoming: make(chan net.Conn), screened: make(chan raft.RPC), started: make(chan struct{}),
		followers: map[raft.ServerID]*follower{},
	}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: streams{t}, Logger: logger, MaxPool: pooledConns, Timeout: callTimeout,
		MaxRPCsInFlight:         1, // there is only ever one entry on its way
		MsgpackUseNewTimeFormat: true,
	})
	return t
}

// AppendEntries keeps trying while the follower is wanted. Raft would back off
// for up to ten seconds, in which a node that has come back is of no use.
func (t *transport) AppendEntries(id raft.ServerID, addr raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	<-t.started
	capCommit(req)
	if t.sentEarly(id, addr, req, resp) {
		return nil
	}
	heartbeat := req.PrevLogEntry == 0 && len(req.Entries) == 0
	for {
		err := pastStaleConns(func() error { return t.NetworkTransport.AppendEntries(id, addr, req, resp) })
		if err == nil && resp.Success && !heartbeat {
			t.took(id, addr, req)
		}
		if err == nil || heartbeat || !sleep(t.g.stopped, 10*retryPause) || !t.wanted(id, addr, req.Term) {
			return err
		}
	}
}

func (t *transport) wanted(id raft.ServerID, addr raft.ServerAddress, term uint64) bool {
	s, ok := t.g.member(id)
	return ok && s.Address == addr && t.leads(term)
}

func (t *transport) leads(term uint64) bool {
	return t.g.raft.State() == raft.Leader && t.g.raft.CurrentTerm() == term
}

// RequestVote does not let a connection from before a peer's restart cost an election.
func (t *transport) RequestVote(id raft.ServerID, addr raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestVote(id, addr, req, resp) })
}

// RequestPreVote is like RequestVote.
func (t *transport) RequestPreVote(id raft.ServerID, addr raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestPreVote(id, addr, req, resp) })
}

func pastStaleConns(call func() error) error {
	start := time.Now()
	err := call()
	for i := 0; i < pooledConns && err != nil && !isDialError(err) && time.Since(start) < electionTimeout; i++ {
		err = call()
	}
	return err
}

// streams is the [raft.StreamLayer]: the peer port's connections that are for Raft.
type streams struct{ t *transport }

func (s streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.t.incoming:
		return &calleeConn{Conn: conn}, nil
	case <-s.t.g.stopped.Done():
		return nil, net.ErrClosed
	}
}

func (s streams) Dial(addr raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	return s.t.g.dialMember(addr, forRaft)
}

func (s streams) Addr() net.Addr { return streamAddr(s.t.g.self().Address) }
func (streams) Close() error     { return nil }

type streamAddr string

func (streamAddr) Network() string  { return "raft" }
func (a streamAddr) String() string { return string(a) }
