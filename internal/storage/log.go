package storage

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/memcas/memcas/internal/codec"
)

// A logWriter is the state of the log's end.
type logWriter struct {
	mu       sync.Mutex // held during a write; guards the fields down to encoded
	segment  *segment   // the one that is being written
	offset   int64      // of the next record in it
	dirty    bool       // an unfinished write may have left bytes after offset
	appender *appender  // nil after an error
	state    hardState  // as in the last record
	deleted  error      // set for good once the segment has been deleted
	buf      []byte     // for the appender; nil unless the log is open
	encoded  []byte

	// conflicts is set by Load if the log's entries do not fit the snapshot.
	conflicts bool

	end              atomic.Pointer[position] // of the last record
	file             atomic.Pointer[os.File]  // the last that an appender opened
	written          atomic.Int64             // bytes, with those that Load found after the snapshot
	syncs, syncNanos atomic.Int64
}

type hardState struct{ term, vote, commit uint64 }

// reset makes the log an empty one that starts in s.
func (l *logWriter) reset(s *segment) {
	l.segment, l.offset, l.dirty = s, 0, false
	l.state, l.conflicts = hardState{}, false
	l.end.Store(new(position))
}

func (l *logWriter) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buf = nil
	return l.closeAppender()
}

func (l *logWriter) closeAppender() error {
	a := l.appender
	if a == nil {
		return nil
	}
	l.appender = nil
	return a.file.Close()
}

func (f *Folder) openLog() error {
	l := &f.log
	if l.segment == nil {
		return errNotStarted
	}
	l.buf = alignedBuffer(bufferSize)
	if err := f.openAppender(); err != nil {
		return err
	}
	// A killed process may have written its last record without syncing it.
	return l.appender.file.Sync()
}

// openAppender makes sure that the log has an appender.
func (f *Folder) openAppender() error {
	l := &f.log
	if l.appender != nil {
		return nil
	}
	a, err := openAppender(f.path(l.segment.name()), l.segment, l.offset, l.dirty, l.buf)
	if err != nil {
		return err
	}
	l.appender, l.dirty = a, false
	l.file.Store(a.file)
	return nil
}

// Save appends entries and the hard state to the log, and returns when both are on
// disk. A crash keeps all of one Save or none of it. The first entry replaces any
// entry with its index, and all after it. A nil or empty state means no change.
//
// With nothing new, Save tests the disk by a write that does not grow the log.
//
// After an error, call Save again with the same data, or with more. Until that
// succeeds, a restart may or may not find the data of the failed call.
func (f *Folder) Save(state *raftpb.HardState, entries []*raftpb.Entry) error {
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	before := f.log.written.Load()
	err := f.save(state, entries)
	time.Sleep(f.Usage().pause(f.log.written.Load() - before))
	return err
}

func (f *Folder) save(state *raftpb.HardState, entries []*raftpb.Entry) error {
	l := &f.log
	if l.buf == nil {
		return errNotStarted
	}
	err := cmp.Or(l.deleted, f.Err())
	if err == nil {
		err = f.openAppender()
	}
	if err != nil {
		return err
	}
	next := hardState{state.GetTerm(), state.GetVote(), state.GetCommit()}
	if next == (hardState{}) {
		next = l.state
	}
	start := time.Now()
	if next == l.state && len(entries) == 0 {
		err = l.appender.pages.sync()
	} else {
		err = f.appendRecord(next, entries)
	}
	if err != nil {
		l.dirty = true
		_ = l.closeAppender() // the write's error says more
		return err
	}
	if isDeleted(l.appender.file) {
		l.deleted = fmt.Errorf("%s: %w", l.appender.file.Name(), ErrRemoved)
		return l.deleted
	}
	l.syncs.Add(1)
	l.syncNanos.Add(int64(time.Since(start)))
	return nil
}

// appendRecord writes one record: the position of the record before it, a Raft
// message with the hard state and the entries, and the segment's mark.
func (f *Folder) appendRecord(state hardState, entries []*raftpb.Entry) error {
	l := &f.log
	message := raftpb.Message{Term: &state.term, Vote: &state.vote, Commit: &state.commit, Entries: entries}
	previous := l.end.Load()
	head := codec.Encoder(l.encoded[:0])
	head.Uint(previous.Segment)
	head.Uint(uint64(previous.Offset))
	data, err := proto.MarshalOptions{}.MarshalAppend(head, &message)
	if err != nil {
		return err
	}
	if err := f.makeRoom(int64(len(data))); err != nil {
		return err
	}
	data = append(data, l.segment.Mark...)
	if cap(data) <= bufferSize {
		l.encoded = data
	}
	l.segment.noteEntries(entries)
	if err := l.appender.append(data); err != nil {
		return err
	}
	end := l.appender.offset()
	isFirst := l.offset == 0
	l.written.Add(end - l.offset)
	l.offset, l.state = end, state
	l.end.Store(&position{l.segment.Number, end})
	if isFirst {
		f.askForMaintenance()
	}
	return nil
}

// makeRoom moves on to the next segment if a record of this size does not fit the
// present one. It never waits for a segment: without one, the present one grows.
func (f *Folder) makeRoom(size int64) error {
	l := &f.log
	overhead := markSize + (size/blockSize+3)*chunkHeaderSize
	if l.offset == 0 || l.offset+size+overhead <= l.segment.Size {
		return nil
	}
	next := f.manifest.Load().segmentAfter(l.segment)
	if next == nil {
		return nil
	}
	if err := l.closeAppender(); err != nil {
		return err
	}
	l.segment, l.offset = next, 0
	return f.openAppender()
}
