package format1

import (
	"fmt"
	"strings"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

// contents is a folder of format 1, in the terms of format 2.
type contents struct {
	identity   storage.Identity
	term, vote uint64
	members    raftnode.Members // the latest, which may not be committed

	// All that is known to be committed becomes one snapshot. Only the rest stays a log.
	committed storage.Snapshot  // its Index is zero if the node has no data
	state     *machine.Snapshot // at that index
	entries   []*raftpb.Entry
}

// read verifies the whole folder, and replays all of it into m, including the entries
// that may never commit. If it succeeds, the caller must close the state.
func read(dir string, db database, m *machine.Machine) (*contents, error) {
	s, err := newestSnapshot(dir)
	if err != nil {
		return nil, err
	}
	c := new(contents)
	if s.Index > 0 {
		err = s.load(dir, m)
	}
	if err == nil {
		c.members, err = s.Configuration.members()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.name, err)
	}
	if err := c.readDatabase(db, s, m); err != nil {
		c.close()
		return nil, fmt.Errorf("%s: %w", databaseFile, err)
	}
	return c, nil
}

func (c *contents) close() {
	if c.state != nil {
		c.state.Close()
	}
}

func (c *contents) readDatabase(db database, s snapshot, m *machine.Machine) error {
	if err := c.readIdentity(db); err != nil {
		return err
	}
	if err := c.readVote(db); err != nil {
		return err
	}
	last, err := c.lastIndex(db, s)
	if err != nil {
		return err
	}
	commit, err := c.commitIndex(db, s, last)
	if err != nil {
		return err
	}
	if err := c.replay(db, s, commit, last, m); err != nil {
		return err
	}
	if c.identity.Cluster != 0 {
		return nil
	}
	// A founder stored its term, then the first entry, and then the cluster's ID.
	if len(c.members) > 0 {
		c.identity.Cluster = c.identity.Node
	} else {
		c.term, c.vote = 0, 0
	}
	return nil
}

func (c *contents) readIdentity(db database) error {
	payload, err := db.value(identityKey)
	if err != nil {
		return err
	}
	d := codec.Decoder{Rest: payload}
	node, cluster := d.Text(), d.Text()
	c.identity.Node, err = parseID(node)
	if err == nil && cluster != "" {
		c.identity.Cluster, err = parseID(cluster)
	}
	return err
}

// readVote reads the term, and the vote if it was given in that term.
func (c *contents) readVote(db database) (err error) {
	c.term, err = db.number(termKey)
	if err != nil || !db.has(voteTermKey) {
		return err
	}
	voteTerm, err := db.number(voteTermKey)
	if err != nil || voteTerm != c.term {
		return err
	}
	candidate, err := db.value(candidateKey)
	if err != nil {
		return err
	}
	// "nobody" is a vote whose candidate was not stored before a crash. A vote for
	// the node itself is spent too, and elects nobody: a new campaign has a new term.
	if string(candidate) == "nobody" {
		c.vote = c.identity.Node
		return nil
	}
	id, _, _ := strings.Cut(string(candidate), "@")
	c.vote, err = parseID(id)
	return err
}

// lastIndex returns the index of the last entry that counts. That is the snapshot's
// if the log is left from before a leader's snapshot replaced it.
func (c *contents) lastIndex(db database, s snapshot) (uint64, error) {
	first, last, err := db.bounds()
	switch {
	case err != nil:
		return 0, err
	case first > s.Index+1:
		return 0, damaged("it starts at entry %d, and no snapshot holds those after %d", first, s.Index)
	case last == 0 && s.Index == 0 && c.identity.Cluster == c.identity.Node:
		return 0, damaged("it is empty, and there is no snapshot")
	case last <= s.Index:
		return s.Index, nil
	case first > s.Index:
		return last, nil
	}
	r, err := db.record(s.Index)
	if err != nil {
		return 0, err
	}
	if r.Term != s.Term {
		return s.Index, nil
	}
	return last, nil
}

// commitIndex returns the last index that is certainly committed. Format 1 does not
// store it, but it follows from how release 0.1.0 wrote the log:
//
//   - A snapshot is committed, and so is entry 1, which only the founder wrote.
//   - A leader appended a membership only when the one before was committed.
//   - A leader appended a barrier and then commands, each only when the one before was committed.
//   - A node that is the only voter commits all that it has.
//
// It matters because a membership now counts from its commit, and no longer from
// its append. A node must not fall back more than one membership, since only the
// majorities of neighbouring memberships overlap.
func (c *contents) commitIndex(db database, s snapshot, last uint64) (uint64, error) {
	commit := max(s.Index, min(last, 1))
	members := c.members
	var lastMembership uint64
	var lastAwaited record
	for index := s.Index + 1; index <= last; index++ {
		r, err := db.record(index)
		if err != nil {
			return 0, err
		}
		if r.Term > c.term {
			return 0, damaged("entry %d is from a later term than the node has seen", index)
		}
		switch r.Type {
		case typeMembership:
			commit, lastMembership = max(commit, lastMembership), index
			members, err = decodeMembers(r.Data)
			if err != nil {
				return 0, err
			}
		case typeCommand, typeBarrier:
			if r.Term == lastAwaited.Term {
				commit = max(commit, lastAwaited.Index)
			}
			lastAwaited = *r
		}
	}
	if isOnlyVoter(members, c.identity.Node) {
		return last, nil
	}
	return commit, nil
}

// replay applies the log to m. It captures the state at the commit index, and keeps the later entries.
func (c *contents) replay(db database, s snapshot, commit, last uint64, m *machine.Machine) error {
	capture := func(index, term uint64) {
		if index == commit {
			c.committed = storage.Snapshot{Index: index, Term: term, Members: c.members.Encode()}
			c.state = m.Snapshot()
		}
	}
	capture(s.Index, s.Term)
	for index := s.Index + 1; index <= last; index++ {
		r, err := db.record(index)
		if err != nil {
			return err
		}
		entry := &raftpb.Entry{Index: &r.Index, Term: &r.Term}
		switch r.Type {
		case typeCommand:
			entry.Data = r.Data
			err = m.Apply(r.Term, r.Data, nil)
		case typeMembership:
			c.members, err = decodeMembers(r.Data)
			entry = raftnode.MembersEntry(index, r.Term, c.members)
		case typeNoop, typeBarrier:
		default:
			err = damaged("unknown type %d", r.Type)
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
		capture(index, r.Term)
		if index > commit {
			c.entries = append(c.entries, entry)
		}
	}
	return nil
}
