package raftnode

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A Member is one node of a cluster.
type Member struct {
	ID    uint64 `json:"id"` // never zero, nor one of the two highest values
	Addr  string `json:"addr"`
	Voter bool   `json:"voter"` // false for a learner, which gets a vote once it has caught up
}

// Members lists all nodes of a cluster. A list is never changed once it is in use.
type Members []Member

// Encode returns the list as snapshots and log entries store it: a JSON array, sorted by ID.
func (ms Members) Encode() []byte {
	data, _ := json.Marshal(ms.sorted()) // numbers, strings and booleans cannot fail
	return data
}

// DecodeMembers is the reverse of [Members.Encode].
func DecodeMembers(data []byte) (Members, error) {
	var ms Members
	err := json.Unmarshal(data, &ms)
	if err == nil {
		err = ms.check()
	}
	if err != nil {
		return nil, fmt.Errorf("list of members: %w", err)
	}
	return ms, nil
}

// MembersEntry returns a log entry that makes ms the members. The entry holds the
// whole list. Each node works out the difference when it applies the entry.
func MembersEntry(index, term uint64, ms Members) *raftpb.Entry {
	data, _ := proto.Marshal(ms.confChange()) // it has no required fields, so it cannot fail
	return &raftpb.Entry{Index: &index, Term: &term, Type: raftpb.EntryConfChange.Enum(), Data: data}
}

func (ms Members) confChange() *raftpb.ConfChange {
	return &raftpb.ConfChange{Type: raftpb.ConfChangeUpdateNode.Enum(), Context: ms.Encode()}
}

// EntryMembers returns the list in an entry of the type EntryConfChange.
func EntryMembers(e *raftpb.Entry) (Members, error) {
	var change raftpb.ConfChange
	err := proto.Unmarshal(e.GetData(), &change)
	if err != nil {
		return nil, fmt.Errorf("list of members: %w", err)
	}
	return DecodeMembers(change.GetContext())
}

// Find returns the member with this ID.
func (ms Members) Find(id uint64) (Member, bool) {
	for _, m := range ms {
		if m.ID == id {
			return m, true
		}
	}
	return Member{}, false
}

// HasOnly reports whether the node with this ID is the only member.
func (ms Members) HasOnly(id uint64) bool { return len(ms) == 1 && ms[0].ID == id }

// SharesAddr reports whether another member has the address of m.
func (ms Members) SharesAddr(m Member) bool {
	return slices.ContainsFunc(ms, func(other Member) bool { return other.Addr == m.Addr && other.ID != m.ID })
}

func (ms Members) check() error {
	for i, m := range ms {
		if m.ID == raft.None || raft.IsLocalMsgTarget(m.ID) {
			return fmt.Errorf("%d cannot be the id of a node", m.ID)
		}
		_, twice := ms[:i].Find(m.ID)
		if twice {
			return fmt.Errorf("node %x is listed twice", m.ID)
		}
	}
	if ms.Voters() == 0 {
		return errors.New("no member has a vote")
	}
	return nil
}

func (ms Members) sorted() Members {
	return slices.SortedFunc(slices.Values(ms), func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
}

// without returns a copy of the list that lacks one member.
func (ms Members) without(id uint64) Members {
	return slices.DeleteFunc(slices.Clone(ms), func(m Member) bool { return m.ID == id })
}

// with returns a copy of the list in which m is added or replaced.
func (ms Members) with(m Member) Members { return append(ms.without(m.ID), m).sorted() }

// Voters returns the number of members that have a vote.
func (ms Members) Voters() int {
	count := 0
	for _, m := range ms {
		if m.Voter {
			count++
		}
	}
	return count
}

// hasQuorum reports whether a majority of the voters pass the test.
func (ms Members) hasQuorum(test func(id uint64) bool) bool {
	passed := 0
	for _, m := range ms {
		if m.Voter && test(m.ID) {
			passed++
		}
	}
	return passed > ms.Voters()/2
}

func (ms Members) confState() *raftpb.ConfState {
	state := &raftpb.ConfState{AutoLeave: new(false)}
	for _, m := range ms {
		if m.Voter {
			state.Voters = append(state.Voters, m.ID)
		} else {
			state.Learners = append(state.Learners, m.ID)
		}
	}
	return state
}
