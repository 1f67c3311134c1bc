package storage

import (
	"bytes"
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/record"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/memcas/memcas/internal/codec"
)

// State is what a folder holds for Raft.
type State struct {
	// HardState is as it was last saved, so it may be behind the snapshot.
	HardState *raftpb.HardState
	Snapshot  Snapshot        // its Index is zero if there is none
	Entries   []*raftpb.Entry // all that follow the snapshot
}

// Load reads and verifies all of the folder's data, and writes nothing. If there
// is a snapshot, Load gives it to restore, which may be nil. Restore is only given
// bytes whose checksum is right.
func (f *Folder) Load(restore func(Snapshot, io.Reader) error) (State, error) {
	if f.isNew {
		return State{HardState: new(raftpb.HardState)}, nil
	}
	m, err := readSmallFile[manifest](f, manifestFile)
	if err != nil {
		return State{}, err
	}
	if len(m.Segments) == 0 {
		return State{}, damaged(manifestFile, "it lists no log")
	}
	f.manifest.Store(&m)
	r := replay{folder: f, manifest: &m}
	if err := r.readLog(); err != nil {
		return State{}, err
	}
	s := f.log.state
	state := State{HardState: &raftpb.HardState{Term: &s.term, Vote: &s.vote, Commit: &s.commit}, Entries: r.entries}
	if m.Snapshot.Name != "" {
		state.Snapshot, err = f.LoadSnapshot(restore)
	}
	if err != nil {
		f.log.segment = nil // so that Start refuses
		return State{}, err
	}
	return state, nil
}

// A replay reads the log's records in order.
type replay struct {
	folder   *Folder
	manifest *manifest

	end       position // of the last record read
	state     hardState
	entries   []*raftpb.Entry
	bytes     int64 // of the records that have entries after the snapshot
	conflicts bool  // the entry at the snapshot's index has another term than the snapshot
}

// readLog reads all segments, and tells the folder's log where to continue.
func (r *replay) readLog() error {
	active := r.manifest.Segments[0]
	var torn *segment
	for _, s := range r.manifest.Segments {
		isTorn, err := r.readSegment(s)
		if err != nil {
			return err
		}
		if !isTorn && r.end.Segment != s.Number {
			continue // it is blank
		}
		if torn != nil {
			return damaged(torn.name(), "its last record is invalid, and the log goes on after it")
		}
		active = s
		if isTorn {
			torn = s
		}
	}
	synced := r.manifest.Synced
	if r.end.compare(synced) < 0 {
		last := segment{Number: synced.Segment}
		return damaged(last.name(), "the end of the log is lost: it had records up to byte %d", synced.Offset)
	}
	if r.conflicts {
		r.entries = nil
	}
	l := &r.folder.log
	l.reset(active)
	if r.end.Segment == active.Number {
		l.offset = r.end.Offset
	}
	l.dirty, l.state, l.conflicts = torn != nil, r.state, r.conflicts
	l.end.Store(new(r.end))
	l.written.Store(r.bytes)
	r.folder.replacedBytes.Store(0)
	return nil
}

// readSegment reads a segment's records, and reports whether an unfinished write follows them.
func (r *replay) readSegment(s *segment) (torn bool, err error) {
	file, err := r.folder.openListed(s.name())
	if err != nil {
		return false, err
	}
	defer file.Close()
	records := record.NewReader(file, 0)
	var buf bytes.Buffer
	var offset int64
	for {
		err := readRecord(records, &buf)
		if isSystemError(err) {
			return false, err
		}
		if err != nil {
			return checkTail(file, s, offset)
		}
		previous, message, ok := decodeRecord(buf.Bytes(), s.Mark)
		if !ok {
			return false, damaged(s.name(), "the record at byte %d does not belong to this file", offset)
		}
		isOldest := r.end == position{} && offset == 0 && s == r.manifest.Segments[0]
		if previous != r.end && !isOldest {
			return false, damaged(s.name(), "records are missing before byte %d", offset)
		}
		r.end = position{s.Number, records.Offset()}
		if err := r.add(s, message); err != nil {
			return false, err
		}
		if len(r.entries) > 0 {
			r.bytes += r.end.Offset - offset
		}
		offset = r.end.Offset
	}
}

// decodeRecord reads what appendRecord wrote.
func decodeRecord(data, mark []byte) (previous position, message *raftpb.Message, ok bool) {
	data, ok = bytes.CutSuffix(data, mark)
	d := codec.Decoder{Rest: data}
	previous = position{d.Uint(), int64(d.Uint())}
	message = new(raftpb.Message)
	return previous, message, ok && d.Err == nil && proto.Unmarshal(d.Rest, message) == nil
}

// add applies the record that ends at r.end.
func (r *replay) add(s *segment, message *raftpb.Message) error {
	r.state = hardState{message.GetTerm(), message.GetVote(), message.GetCommit()}
	s.noteEntries(message.GetEntries())
	if r.end.compare(r.manifest.VoidUpTo) <= 0 {
		return nil
	}
	snapshot := r.manifest.Snapshot
	for _, e := range message.GetEntries() {
		last := snapshot.Index + uint64(len(r.entries))
		switch index := e.GetIndex(); {
		case index <= snapshot.Index:
			r.entries = nil
			r.conflicts = index == snapshot.Index && e.GetTerm() != snapshot.Term
		case index > last+1:
			return damaged(s.name(), "entry %d follows entry %d", index, last)
		default:
			r.entries = append(r.entries[:index-snapshot.Index-1], e)
		}
	}
	return nil
}

// sectorSize is the smallest unit that a disk writes whole or not at all.
const sectorSize = 512

// checkTail examines what follows a segment's last valid record, which ends at offset.
//
// A record is written over zeros, and only after the record before it is on disk.
// So a crash leaves at most one invalid record, at the very end, and some of its
// sectors are still blank. Anything else is damage to an acknowledged record.
func checkTail(file *os.File, s *segment, offset int64) (torn bool, err error) {
	info, err := file.Stat()
	if err != nil {
		return false, err
	}
	if info.Size() < s.Size {
		return false, damaged(s.name(), "the file has %d of its %d bytes", info.Size(), s.Size)
	}
	tail := make([]byte, info.Size()-offset)
	if _, err := file.ReadAt(tail, offset); err != nil {
		return false, err
	}
	tail = bytes.TrimRight(tail, "\x00")
	if len(tail) == 0 {
		return false, nil
	}
	_, afterMark, _ := bytes.Cut(tail, s.Mark)
	isComplete := endsWithMark(tail, s.Mark) && !hasBlankSector(tail, offset)
	if len(afterMark) > 0 || isComplete {
		return false, damaged(s.name(), "the record at byte %d has a wrong checksum", offset)
	}
	return true, nil
}

// endsWithMark accepts half of the mark, because the damage may be in the other half.
func endsWithMark(data, mark []byte) bool {
	const half = markSize / 2
	return len(data) >= markSize && len(mark) == markSize &&
		(bytes.HasSuffix(data, mark[half:]) || bytes.HasSuffix(data[:len(data)-half], mark[:half]))
}

// hasBlankSector reports whether data, which starts at offset in its file, is all zeros within some sector.
func hasBlankSector(data []byte, offset int64) bool {
	n := int(sectorSize - offset%sectorSize)
	for len(data) > 0 {
		n = min(n, len(data))
		if bytes.Equal(data[:n], zeros[:n]) {
			return true
		}
		data, n = data[n:], sectorSize
	}
	return false
}
