package raftnode

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// entryOverhead is about how much memory an entry takes beside its data.
const entryOverhead = 160

func entrySize(e *raftpb.Entry) int64 { return int64(len(e.GetData())) + entryOverhead }

// A memoryLog is the end of the log on disk: the entries that are not applied yet,
// and those that a follower may still need. It is the library's [raft.Storage].
// Unlike raft.MemoryStorage it counts bytes, and it drops entries without copying the rest.
type memoryLog struct {
	startIndex, startTerm uint64 // of the entry before the first
	entries               []*raftpb.Entry
	bytes                 int64

	hardState *raftpb.HardState // at the start
	confState *raftpb.ConfState // at the start
	snapshot  func() (*raftpb.Snapshot, error)
}

func (l *memoryLog) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	return l.hardState, l.confState, nil
}

func (l *memoryLog) Snapshot() (*raftpb.Snapshot, error) { return l.snapshot() }
func (l *memoryLog) FirstIndex() (uint64, error)         { return l.startIndex + 1, nil }
func (l *memoryLog) LastIndex() (uint64, error)          { return l.lastIndex(), nil }

func (l *memoryLog) lastIndex() uint64 { return l.startIndex + uint64(len(l.entries)) }

func (l *memoryLog) Term(index uint64) (uint64, error) {
	switch {
	case index < l.startIndex:
		return 0, raft.ErrCompacted
	case index == l.startIndex:
		return l.startTerm, nil
	case index > l.lastIndex():
		return 0, raft.ErrUnavailable
	}
	return l.entries[index-l.startIndex-1].GetTerm(), nil
}

// Entries returns a slice of its own, since messages keep it after the log has moved on.
func (l *memoryLog) Entries(lo, hi, maxBytes uint64) ([]*raftpb.Entry, error) {
	if lo <= l.startIndex {
		return nil, raft.ErrCompacted
	}
	if hi > l.lastIndex()+1 {
		return nil, raft.ErrUnavailable
	}
	entries := l.entries[lo-l.startIndex-1 : hi-l.startIndex-1]
	var bytes uint64
	for i, e := range entries {
		bytes += uint64(entrySize(e))
		if i > 0 && bytes > maxBytes {
			entries = entries[:i]
			break
		}
	}
	return slices.Clip(slices.Clone(entries)), nil
}

// append adds entries, in place of any that have their indexes or higher ones.
func (l *memoryLog) append(entries []*raftpb.Entry) {
	if len(entries) == 0 {
		return
	}
	keep := entries[0].GetIndex() - l.startIndex - 1
	for _, e := range l.entries[keep:] {
		l.bytes -= entrySize(e)
	}
	clear(l.entries[keep:])
	l.entries = append(l.entries[:keep], entries...)
	for _, e := range entries {
		l.bytes += entrySize(e)
	}
}

// trim drops the oldest entries, but none after upTo, while the log is larger than maxBytes.
func (l *memoryLog) trim(upTo uint64, maxBytes int64) {
	for l.startIndex < upTo && l.bytes > maxBytes {
		e := l.entries[0]
		l.entries[0] = nil
		l.entries = l.entries[1:]
		l.startIndex, l.startTerm = e.GetIndex(), e.GetTerm()
		l.bytes -= entrySize(e)
	}
}

// reset empties the log, which goes on after a snapshot.
func (l *memoryLog) reset(meta SnapshotMeta) {
	l.startIndex, l.startTerm = meta.Index, meta.Term
	l.entries, l.bytes = nil, 0
}
