package cluster

import (
	"io"
	"net"
	"time"

	"github.com/hashicorp/raft"
)

// This file holds hashicorp/raft v1.7.2 to the Raft paper where it departs from
// it, through the interfaces that it offers. logStore.SetUint64 does so for votes.

// SetHeartbeatHandler declines the fast path, which is optional. It changes the
// term beside Raft's main loop, so a leader that is deposed just as it appends
// could give its entry the new leader's term, and keep it in place of the real one.
func (*transport) SetHeartbeatHandler(func(raft.RPC)) {}

// capCommit limits the commit index to the entries that req vouches for. A follower
// limits it only to its own log, whose end may be left from a deposed leader.
func capCommit(req *raft.AppendEntriesRequest) {
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, req.PrevLogEntry+uint64(len(req.Entries)))
}

// Consumer gives Raft the calls that pass screen.
func (t *transport) Consumer() <-chan raft.RPC { return t.screened }

// screen passes on the peers' calls, each once Raft has answered the one before,
// but for a snapshot of entries that this node has. One comes when it was delayed, or
// when a full disk has made the leader search backwards. Raft would drop the
// whole log for it, with later entries that this node has acknowledged.
func (t *transport) screen() {
	stopped, answer := t.g.stopped.Done(), make(chan raft.RPCResponse, 1)
	for {
		var call raft.RPC
		select {
		case call = <-t.NetworkTransport.Consumer():
		case <-stopped:
			return
		}
		if req, ok := call.Command.(*raft.InstallSnapshotRequest); ok && t.g.holds(req.LastLogIndex, req.LastLogTerm) {
			_, err := io.Copy(io.Discard, call.Reader)
			term := t.g.raft.CurrentTerm()
			call.Respond(&raft.InstallSnapshotResponse{Term: term, Success: term == req.Term}, err)
			continue
		}
		select {
		case t.screened <- raft.RPC{Command: call.Command, Reader: call.Reader, RespChan: answer}:
		case <-stopped:
			return
		}
		select {
		case a := <-answer:
			call.Respond(a.Response, a.Error)
		case <-stopped:
			return
		}
	}
}

// holds reports whether this node has the log up to a committed entry.
func (g *group) holds(index, term uint64) bool {
	var l raft.Log
	return index <= g.raft.AppliedIndex() || g.folder.logs.GetLog(index, &l) == nil && l.Term == term
}

// stallTimeout is how long a peer may fall silent in the middle of a call.
const stallTimeout = 1500 * time.Millisecond

// A calleeConn may idle between calls, but not within one. Raft's main loop reads
// a snapshot with no deadline, and cannot vote to replace a sender that has hung.
type calleeConn struct {
	net.Conn
	inCall bool
}

func (c *calleeConn) Read(p []byte) (int, error) {
	var deadline time.Time
	if c.inCall {
		deadline = time.Now().Add(stallTimeout)
	}
	_ = c.SetReadDeadline(deadline) // on a closed connection the read says so
	n, err := c.Conn.Read(p)
	if c.inCall = true; err != nil {
		_ = c.Close() // or Raft would wait again, to skip the rest
	}
	return n, err
}

func (c *calleeConn) Write(p []byte) (int, error) {
	c.inCall = false
	return c.Conn.Write(p)
}
