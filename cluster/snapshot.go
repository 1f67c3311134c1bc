package cluster

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/memcas/memcas/store"
)

// spool captures the state in a nameless file, so that entries wait only for a
// copy to the page cache, and the copy costs no heap.
func (m *machine) spool(write func(io.Writer) error) (*os.File, error) {
	f, err := os.CreateTemp(m.dir, "spool-*"+tempSuffix)
	if err != nil {
		return nil, err
	}
	w := bufio.NewWriterSize(f, 64<<10)
	m.mu.Lock()
	err = errors.Join(os.Remove(f.Name()), write(w))
	m.mu.Unlock()
	if err == nil {
		err = w.Flush()
	}
	if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Snapshot implements [raft.FSM].
func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	f, err := m.spool(m.save)
	if err != nil {
		return nil, err
	}
	return spooled{f}, nil
}

func (m *machine) save(w io.Writer) error {
	var e encoder
	e.uint(m.index.Load())
	e.uint(m.stagedTerm)
	e.bytes(m.staged)
	e.settings(m.settings())
	if err := writeFrame(w, e); err != nil {
		return err
	}
	m.growth.reset(m.replica.Stats().Bytes)
	return m.replica.Save(w)
}

// Restore implements [raft.FSM].
func (m *machine) Restore(source io.ReadCloser) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	head, err := readStored(source)
	if err != nil {
		return err
	}
	d := decoder{rest: head}
	index, stagedTerm, staged, settings := d.uint(), d.uint(), d.bytes(), d.settings()
	if d.err != nil {
		return d.err
	}
	if err := m.replica.Load(source); errors.Is(err, store.ErrVersion) {
		return fmt.Errorf("%w: %w", ErrNewerFormat, err)
	} else if err != nil {
		return err
	}
	m.staged, m.stagedTerm = staged, stagedTerm
	m.agreed.Store(&settings)
	m.index.Store(index)
	m.growth.reset(m.replica.Stats().Bytes)
	return nil
}

type spooled struct{ file *os.File }

func (s spooled) Release() { _ = s.file.Close() } // it was only read

func (s spooled) Persist(sink raft.SnapshotSink) error {
	_, err := io.Copy(sink, s.file)
	return err
}

// snapshotStore adds two things to Raft's files: they are private, and the state
// starts with a checksummed copy of what meta.json says.
type snapshotStore struct {
	raft.SnapshotStore
	dir string
}

func describeSnapshot(index, term uint64, members raft.Configuration, membersIndex uint64) []byte {
	var e encoder
	e.uint(index)
	e.uint(term)
	e.uint(membersIndex)
	for _, s := range members.Servers {
		e.uint(uint64(s.Suffrage))
		e.bytes([]byte(s.ID))
		e.bytes([]byte(s.Address))
	}
	return e
}

func (s snapshotStore) Create(version raft.SnapshotVersion, index, term uint64,
	members raft.Configuration, membersIndex uint64, t raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.SnapshotStore.Create(version, index, term, members, membersIndex, t)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(s.dir, sink.ID()+tempSuffix)
	if err := errors.Join(
		os.Chmod(dir, dirMode),
		os.Chmod(filepath.Join(dir, "meta.json"), fileMode),
		os.Chmod(filepath.Join(dir, "state.bin"), fileMode),
		writeFrame(sink, describeSnapshot(index, term, members, membersIndex)),
	); err != nil {
		return nil, errors.Join(err, sink.Cancel())
	}
	return syncedSink{sink, dir}, nil
}

func (s snapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := s.SnapshotStore.Open(id)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	info, statErr := os.Stat(filepath.Join(s.dir, id, "state.bin"))
	head, err := readStored(state)
	if err = errors.Join(err, statErr); err == nil && (meta.Version != raft.SnapshotVersionMax || meta.Size != info.Size() ||
		!bytes.Equal(head, describeSnapshot(meta.Index, meta.Term, meta.Configuration, meta.ConfigurationIndex))) {
		err = fmt.Errorf("%w: meta.json does not match state.bin", ErrDamaged)
	}
	if err != nil {
		return nil, nil, errors.Join(err, state.Close())
	}
	meta.Size -= int64(frameHead + len(head) + frameTail)
	return meta, state, nil
}

// syncedSink also syncs the snapshot's own folder, which Raft does not, and
// leaves nothing behind on a full disk, which Raft does.
type syncedSink struct {
	raft.SnapshotSink
	dir string
}

func (s syncedSink) Cancel() error { return errors.Join(s.SnapshotSink.Cancel(), os.RemoveAll(s.dir)) }

func (s syncedSink) Close() error {
	if err := syncDir(s.dir); err != nil {
		return errors.Join(err, s.Cancel())
	}
	return errors.Join(s.SnapshotSink.Close(), os.RemoveAll(s.dir))
}
