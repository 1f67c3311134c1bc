package storage

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/record"
	"go.etcd.io/raft/v3/raftpb"
)

const (
	snapshotSuffix = ".snap"

	// snapshotStep is the size of a snapshot's records. The file is synced after
	// each, so a commit never waits behind much unwritten data.
	snapshotStep = 1 << 20
)

// A Snapshot describes the state after one entry of the log.
type Snapshot struct {
	Index   uint64 `json:"index"`
	Term    uint64 `json:"term"`
	Members []byte `json:"members"` // the caller's own
}

// A snapshotFile is the manifest's record of a snapshot. Its Name is empty if there is none.
type snapshotFile struct {
	Name  string `json:"name"`
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
	Size  int64  `json:"size"` // of the state, without the header and the checksums
}

func (s snapshotFile) name() string { return filepath.Join(snapshotsDir, filepath.Base(s.Name)) }

// A SnapshotWriter takes the state of a new snapshot. It must end in Abort, or in
// a call of [Folder.UseSnapshot] or [Folder.InstallSnapshot] that succeeds.
type SnapshotWriter struct {
	folder     *Folder
	info       snapshotFile
	logWritten int64 // the size of the log when the snapshot was begun

	file    *os.File // nil once it is closed
	blocks  *bufio.Writer
	records *record.Writer
	record  io.Writer // the one being written, or nil
	err     error

	room    int64 // that the file takes on the disk
	pending bool  // room counts in the folder's pendingBytes
	listed  bool  // the manifest on disk may list the file
}

// CreateSnapshot starts a new snapshot file. Several may be open at once. The file may
// come from the reserve, and then has old bytes after the snapshot's end.
func (f *Folder) CreateSnapshot(s Snapshot) (*SnapshotWriter, error) {
	w := &SnapshotWriter{folder: f, logWritten: f.log.written.Load(), pending: true}
	w.info = snapshotFile{Name: fmt.Sprintf("%d-%08x%s", s.Index, rand.Uint32(), snapshotSuffix), Index: s.Index, Term: s.Term}
	w.room = f.takeSnapshotReserve(w.info.name())
	var err error
	w.file, err = os.OpenFile(f.path(w.info.name()), os.O_WRONLY|os.O_CREATE, fileMode)
	if err != nil {
		w.Abort()
		return nil, err
	}
	w.blocks = bufio.NewWriterSize(w.file, 4*blockSize)
	w.records = record.NewWriter(w.blocks)
	if err := writeDocument(w.records, s); err != nil {
		w.Abort()
		return nil, err
	}
	return w, nil
}

// Write adds to the snapshot's state.
func (w *SnapshotWriter) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) && w.err == nil {
		n := min(len(p)-written, int(snapshotStep-w.info.Size%snapshotStep))
		w.err = w.writePart(p[written : written+n])
		if w.err == nil {
			written += n
		}
	}
	return written, w.err
}

// writePart writes bytes that all belong in one record.
func (w *SnapshotWriter) writePart(p []byte) (err error) {
	if w.record == nil {
		w.record, err = w.records.Next()
		if err != nil {
			return err
		}
	}
	if _, err := w.record.Write(p); err != nil {
		return err
	}
	w.info.Size += int64(len(p))
	if w.info.Size > w.room {
		w.folder.pendingBytes.Add(w.info.Size - w.room)
		w.room = w.info.Size
	}
	if w.info.Size%snapshotStep == 0 {
		return w.sync()
	}
	return nil
}

func (w *SnapshotWriter) sync() error {
	w.record = nil
	if err := w.records.Flush(); err != nil { // which flushes w.blocks too
		return err
	}
	w.folder.measureFreeSpace()
	return w.file.Sync()
}

// Close puts the file on disk. The folder still uses its old snapshot.
func (w *SnapshotWriter) Close() error {
	if w.file == nil {
		return w.err
	}
	if w.err == nil {
		w.err = errors.Join(w.sync(), SyncPath(w.folder.path(snapshotsDir)))
	}
	w.err = errors.Join(w.err, w.file.Close())
	w.file = nil
	return w.err
}

// Abort deletes the snapshot, unless the folder uses it. So it can be deferred.
func (w *SnapshotWriter) Abort() {
	if !w.pending {
		return
	}
	w.err = errors.New("the snapshot was aborted")
	_ = w.Close() // it returns w.err
	if !w.listed {
		w.folder.retire([]string{w.info.name()})
	}
	w.endPending()
}

func (w *SnapshotWriter) endPending() {
	if w.pending {
		w.pending = false
		w.folder.pendingBytes.Add(-w.room)
	}
}

// UseSnapshot closes w and makes it the folder's snapshot, in place of the log up
// to its index. It is for a snapshot of the node's own state. If the folder has a
// later snapshot by now, w is deleted.
func (f *Folder) UseSnapshot(w *SnapshotWriter) error {
	if err := w.Close(); err != nil {
		return err
	}
	return f.listSnapshot(w, func(m *manifest) bool { return w.info.Index >= m.Snapshot.Index })
}

// InstallSnapshot closes w and makes it the folder's snapshot, in place of the whole
// log. It is for a leader's snapshot, and for a new cluster's first state. It saves
// the hard state, which may be nil, as Save does. After an error, call it again.
func (f *Folder) InstallSnapshot(w *SnapshotWriter, state *raftpb.HardState) error {
	if err := w.Close(); err != nil {
		return err
	}
	l := &f.log
	l.mu.Lock()
	defer l.mu.Unlock()
	// The term must be on disk before the snapshot, and the commit index after it.
	early := &raftpb.HardState{Term: new(state.GetTerm()), Vote: new(state.GetVote()), Commit: new(l.state.commit)}
	if state.GetTerm() != 0 {
		if err := f.save(early, nil); err != nil {
			return err
		}
	}
	w.logWritten = l.written.Load()
	err := f.listSnapshot(w, func(m *manifest) bool {
		m.VoidUpTo = m.Synced
		return true
	})
	if err != nil {
		return err
	}
	return f.save(state, nil)
}

// listSnapshot puts w in the manifest if accept, which may change the manifest, agrees.
func (f *Folder) listSnapshot(w *SnapshotWriter, accept func(*manifest) bool) error {
	accepted := false
	err := f.updateManifest(func(m *manifest) {
		accepted = accept(m)
		if accepted {
			m.Snapshot = w.info
		}
	})
	if accepted && (err == nil || errors.Is(err, errUnsynced)) {
		w.listed = true
	}
	switch {
	case err != nil:
		return err
	case accepted:
		f.replacedBytes.Store(w.logWritten)
		w.endPending()
	default:
		w.Abort()
	}
	return nil
}

// LoadSnapshot gives the folder's snapshot to restore, and verifies all of it.
// After the start, it is for a snapshot that has just been installed.
func (f *Folder) LoadSnapshot(restore func(Snapshot, io.Reader) error) (Snapshot, error) {
	info := f.manifest.Load().Snapshot
	file, err := f.openListed(info.name())
	if err != nil {
		return Snapshot{}, err
	}
	defer file.Close()
	r := &snapshotReader{name: info.name(), records: record.NewReader(file, 0), left: info.Size}
	s, err := readDocument[Snapshot](r.name, r.records)
	if err != nil {
		return Snapshot{}, err
	}
	if s.Index != info.Index || s.Term != info.Term {
		return Snapshot{}, damaged(r.name, "it is not the snapshot that the manifest lists")
	}
	if restore != nil {
		err = restore(s, r)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	switch {
	case r.err != nil: // it is the cause of whatever restore reports
		return Snapshot{}, r.err
	case err != nil:
		return Snapshot{}, fmt.Errorf("%s: %w", r.name, err)
	}
	return s, nil
}

// A snapshotReader reads the state from a snapshot's records.
type snapshotReader struct {
	name    string
	records *record.Reader
	buf     bytes.Buffer
	left    int64 // bytes that the records must still have
	err     error
}

func (r *snapshotReader) Read(p []byte) (int, error) {
	for r.buf.Len() == 0 && r.left > 0 && r.err == nil {
		if err := readRecord(r.records, &r.buf); err != nil {
			r.err = readError(r.name, err)
		}
		r.left -= int64(r.buf.Len())
		if r.left > 0 && r.buf.Len() != snapshotStep && r.err == nil {
			r.err = damaged(r.name, "a part of it is missing")
		}
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.buf.Read(p)
}
