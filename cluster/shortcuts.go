package cluster

import (
	"time"

	"github.com/hashicorp/raft"
)

// This file sends two kinds of AppendEntries sooner than Raft would. Each is a
// message that the leader of its term is entitled to send, so the followers need
// know nothing of it, and Raft alone still decides what is committed:
//
//   - Raft asks to send an entry only once the leader has stored it, and only then
//     hears a follower's answer, which is a real one, given after its own sync. So
//     an entry that counts as committed is on a majority of disks.
//   - An entry that was sent but never stored is like any other that a deposed leader
//     left on a follower. Its index is not used again in its term, because a crash or a
//     failed write ends that term. A test holds Raft to this, and clients hear
//     "outcome unknown".
//   - An announcement names an index that Raft has committed, to a follower that
//     has shown that it has that entry. This stays true however late it arrives.

// A follower is what the leader's calls have shown of another node.
type follower struct {
	addr raft.ServerAddress
	// next is an AppendEntries without entries that it would take. So its log is
	// the leader's up to PrevLogEntry, and it has been told of LeaderCommitIndex.
	next       raft.AppendEntriesRequest
	heard      time.Time
	early      *earlyCall
	announcing bool
}

// An earlyCall is one that sendEarly has started.
type earlyCall struct {
	req  raft.AppendEntriesRequest
	done chan struct{}
	resp raft.AppendEntriesResponse // has Success false after an error
}

// took notes that a follower has accepted req.
func (t *transport) took(id raft.ServerID, addr raft.ServerAddress, req *raft.AppendEntriesRequest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.followers[id]
	if f == nil || f.next.Term != req.Term {
		f = new(follower)
		t.followers[id] = f
	}
	told := max(f.next.LeaderCommitIndex, req.LeaderCommitIndex)
	f.addr, f.next, f.heard = addr, *req, time.Now()
	f.next.Entries, f.next.LeaderCommitIndex = nil, told
	if n := len(req.Entries); n > 0 {
		f.next.PrevLogEntry, f.next.PrevLogTerm = req.Entries[n-1].Index, req.Entries[n-1].Term
	}
	t.tell(id, f)
}

// progress returns how far a follower's log is known to match, and whether it answers.
func (t *transport) progress(id raft.ServerID) (matched uint64, alive bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.followers[id]; f != nil {
		return f.next.PrevLogEntry, time.Since(f.heard) < electionTimeout
	}
	return 0, false
}

// sendEarly starts to send the leader's new entries while it is still writing them
// (section 10.2.1 of Ongaro's thesis). Raft sends them only afterwards, which
// makes a commit wait for two disks in turn. It runs in Raft's main loop, so the
// role and the term cannot change under it.
func (t *transport) sendEarly(entries []*raft.Log) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, f := range t.followers {
		// A former leader also stores entries of its term: those that it sent and failed to store.
		if first := entries[0]; f.next.Term != first.Term || f.next.PrevLogEntry+1 != first.Index || !t.leads(first.Term) {
			continue
		}
		addr, call := f.addr, &earlyCall{req: f.next, done: make(chan struct{})}
		call.req.Entries, call.req.LeaderCommitIndex = entries, t.g.raft.CommitIndex()
		f.early = call
		go func() {
			defer close(call.done)
			if t.NetworkTransport.AppendEntries(id, addr, &call.req, &call.resp) != nil {
				call.resp.Success = false
			}
		}()
	}
}

// sentEarly answers req from an early call, if one has delivered the same entries.
func (t *transport) sentEarly(id raft.ServerID, addr raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) bool {
	var call *earlyCall
	t.mu.Lock()
	if f := t.followers[id]; f != nil && len(req.Entries) > 0 {
		call, f.early = f.early, nil
	}
	t.mu.Unlock()
	if call == nil || call.req.Term != req.Term || call.req.PrevLogEntry != req.PrevLogEntry || len(call.req.Entries) != len(req.Entries) {
		return false
	}
	if <-call.done; call.resp.Success {
		*resp = call.resp
		t.took(id, addr, &call.req)
	}
	return call.resp.Success
}

// announce tells the followers that an entry of this term has committed. Raft
// tells them only with the next entry or on a timer, and a client that waits on
// a follower for a lock would wait for that too.
func (t *transport) announce(term, index uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commitTerm, t.commitIndex = term, index
	for id, f := range t.followers {
		t.tell(id, f)
	}
}

// tell sends the announcement, once the follower has the entry and unless it knows.
func (t *transport) tell(id raft.ServerID, f *follower) {
	if f.announcing || f.next.Term != t.commitTerm || f.next.PrevLogEntry < t.commitIndex || f.next.LeaderCommitIndex >= t.commitIndex {
		return
	}
	f.announcing, f.next.LeaderCommitIndex = true, t.commitIndex
	addr, req := f.addr, f.next
	go func() {
		_ = t.NetworkTransport.AppendEntries(id, addr, &req, new(raft.AppendEntriesResponse)) // the timer makes up for a loss
		t.mu.Lock()
		defer t.mu.Unlock()
		f.announcing = false
		t.tell(id, f)
	}()
}
