package storage

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

func TestIdentity(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	if Exists(dir) {
		t.Error("a missing folder has data")
	}
	f, _ := start(t, dir)
	if _, err := Open(dir); !errors.Is(err, ErrInUse) {
		t.Errorf("a second Open gave %v", err)
	}
	first := f.Identity()
	must(t, f.SetIdentity(Identity{Node: first.Node, Cluster: 7, Extra: []byte("pin:")}))
	crash(f)

	f, _ = start(t, dir)
	id := f.Identity()
	if !Exists(dir) || id.Run != first.Run+1 || id.Node != first.Node || id.Cluster != 7 || string(id.Extra) != "pin:" {
		t.Errorf("the identity was %+v, and is %+v", first, id)
	}
}

func TestInterruptedCreationStartsAgain(t *testing.T) {
	dir := t.TempDir()
	f, err := Open(dir)
	must(t, err)
	must(t, f.create())
	must(t, os.Remove(f.path(manifestFile)))
	must(t, f.Close())
	f, _ = start(t, dir)
	save(t, f, entry(1, 1, 10))
}

// A history applies random steps to a folder and to a model of it.
type history struct {
	*testing.T
	random *rand.Rand
	f      *Folder
	want   contents
	term   uint64
}

func (h *history) append() {
	index := h.want.lastIndex() + 1
	if h.random.IntN(5) == 0 { // a new leader replaces the end
		h.term++
		index -= uint64(h.random.IntN(len(h.want.Entries) + 1))
	}
	var entries []*raftpb.Entry
	for i := range uint64(1 + h.random.IntN(3)) {
		entries = append(entries, entry(index+i, h.term, h.random.IntN(1<<h.random.IntN(18))))
	}
	h.want.HardState = hard(h.term, h.random.Uint64(), h.want.Snapshot.Index)
	h.want.Entries = append(h.want.Entries[:index-h.want.Snapshot.Index-1], entries...)
	must(h, h.f.Save(h.want.HardState, entries))
}

func (h *history) snapshot(index, term uint64) *SnapshotWriter {
	h.want.Snapshot = Snapshot{Index: index, Term: term, Members: fmt.Append(nil, index)}
	h.want.body = bytes.Repeat([]byte{byte(index)}, h.random.IntN(100_000))
	return newSnapshot(h, h.f, h.want.Snapshot, h.want.body)
}

func (h *history) compact() {
	if len(h.want.Entries) == 0 {
		return
	}
	i := h.random.IntN(len(h.want.Entries))
	last := h.want.Entries[i]
	h.want.Entries = h.want.Entries[i+1:]
	must(h, h.f.UseSnapshot(h.snapshot(last.GetIndex(), last.GetTerm())))
}

func (h *history) install() {
	h.term++
	index := h.want.Snapshot.Index + 1 + h.random.Uint64N(10)
	h.want.Entries, h.want.HardState = nil, hard(h.term, 0, index)
	must(h, h.f.InstallSnapshot(h.snapshot(index, h.term), h.want.HardState))
}

func (h *history) restart() {
	if h.random.IntN(2) == 0 {
		crash(h.f)
	} else {
		must(h, h.f.Close())
	}
	var got contents
	h.f, got = start(h, h.f.dir)
	wantEntries(h, got.Entries, h.want.Entries...)
	if !proto.Equal(got.HardState, h.want.HardState) || fmt.Sprint(got.Snapshot) != fmt.Sprint(h.want.Snapshot) || !bytes.Equal(got.body, h.want.body) {
		h.Fatalf("got %v and %v, want %v and %v", got.HardState, got.Snapshot, h.want.HardState, h.want.Snapshot)
	}
}

func TestRandomHistories(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			h := &history{T: t, random: rand.New(rand.NewPCG(seed, 0)), term: 1}
			h.f, _ = start(t, t.TempDir())
			h.append()
			for range 300 {
				switch n := h.random.IntN(40); {
				case n < 1:
					h.install()
				case n < 3:
					h.compact()
				case n < 7:
					h.restart()
				case n < 9:
					must(t, h.f.Save(nil, nil))
				default:
					h.append()
				}
			}
			h.restart()
		})
	}
}

func TestLargeRecordsAndSnapshots(t *testing.T) {
	t.Parallel()
	for _, size := range []int{0, snapshotStep, 2*snapshotStep + 1} {
		f, _ := start(t, t.TempDir())
		body := bytes.Repeat([]byte("x"), size)
		must(t, f.InstallSnapshot(newSnapshot(t, f, Snapshot{Index: 1, Term: 1}, body), nil))
		entries := []*raftpb.Entry{entry(2, 1, bufferSize+size), entry(3, 1, 1)}
		save(t, f, entries[0])
		save(t, f, entries[1])
		crash(f)
		_, got := start(t, f.dir)
		wantEntries(t, got.Entries, entries...)
		if !bytes.Equal(got.body, body) {
			t.Errorf("a snapshot of %d bytes came back with %d", size, len(got.body))
		}
	}
}

// The log must continue at any offset, also in the last bytes of a block.
func TestRestartNearTheEndOfABlock(t *testing.T) {
	t.Parallel()
	for size := blockSize - 50; size < blockSize-25; size++ {
		f, _ := start(t, t.TempDir())
		save(t, f, entry(1, 1, size))
		crash(f)
		f, _ = start(t, f.dir)
		save(t, f, entry(2, 1, 9))
		crash(f)
		got, err := inspect(f.dir)
		must(t, err)
		wantEntries(t, got.Entries, entry(1, 1, size), entry(2, 1, 9))
	}
}

func TestSnapshotFreesTheLog(t *testing.T) {
	f, _ := start(t, t.TempDir())
	const count = 10
	for i := range uint64(count) {
		save(t, f, entry(i+1, 1, 100_000))
		waitForSpare(t, f)
	}
	if u := f.Usage(); u.Log < count*100_000 || u.Syncs != count {
		t.Errorf("before the snapshot: %+v", u)
	}
	older := newSnapshot(t, f, Snapshot{Index: count - 1, Term: 1}, []byte("older"))
	newSnapshot(t, f, Snapshot{Index: count, Term: 1}, []byte("aborted")).Abort()
	must(t, f.UseSnapshot(newSnapshot(t, f, Snapshot{Index: count, Term: 1}, []byte("new"))))
	must(t, f.UseSnapshot(older))
	if u := f.Usage(); u.Log != 0 || u.Snapshot != 3 {
		t.Errorf("after the snapshot: %+v", u)
	}
	must(t, f.Close())
	if u := f.Usage(); u.Pending != 0 {
		t.Errorf("after the deletes: %+v", u)
	}
	files, err := filepath.Glob(f.path("*/*"))
	must(t, err)
	if len(files) != 3 {
		t.Errorf("want a snapshot, a segment and a spare, got %q", files)
	}
}

// The log has another term than the snapshot at the same index, so its later entries do not count.
func TestSnapshotAheadOfAStaleLog(t *testing.T) {
	f, _ := start(t, t.TempDir())
	save(t, f, entry(1, 1, 1), entry(2, 1, 1), entry(3, 1, 1))
	must(t, f.UseSnapshot(newSnapshot(t, f, Snapshot{Index: 2, Term: 2}, nil)))
	crash(f)
	f, got := start(t, f.dir)
	wantEntries(t, got.Entries)
	save(t, f, entry(3, 2, 1))
	crash(f)
	_, got = start(t, f.dir)
	wantEntries(t, got.Entries, entry(3, 2, 1))
}

func TestLogResumesAfterAFailedWrite(t *testing.T) {
	f, _ := start(t, t.TempDir())
	save(t, f, entry(1, 1, 100))
	// The failed write leaves bytes behind, more than the next write covers.
	_, err := f.log.appender.file.WriteAt(slices.Replace(alignedBuffer(pageSize), 0, 4, []byte("junk")...), 2*pageSize)
	must(t, err)
	must(t, f.log.appender.file.Close())
	if err := f.Save(nil, []*raftpb.Entry{entry(2, 1, 10_000)}); err == nil || errors.Is(err, ErrDamaged) {
		t.Fatalf("a write to a closed file gave %v", err)
	}
	save(t, f, entry(2, 2, 5))
	crash(f)
	f, err = Open(f.dir)
	must(t, err)
	defer f.Close()
	got, err := load(f)
	must(t, err)
	wantEntries(t, got.Entries, entry(1, 1, 100), entry(2, 2, 5))
	if f.log.dirty {
		t.Error("the failed write's bytes are still there")
	}
}

func TestRemovalIsNoticed(t *testing.T) {
	for _, name := range []string{".", logDir, manifestFile, identityFile, snapshotsDir} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, _ := start(t, filepath.Join(t.TempDir(), "data"))
			must(t, f.InstallSnapshot(newSnapshot(t, f, Snapshot{Index: 1, Term: 1}, nil), hard(1, 0, 1)))
			waitForSpare(t, f)
			away := filepath.Join(t.TempDir(), "away")
			must(t, os.Rename(f.path(name), away))
			eventually(t, "Save fails", func() bool { return errors.Is(f.Save(nil, nil), ErrRemoved) })
			must(t, os.Rename(away, f.path(name)))
			eventually(t, "Save works again", func() bool { return f.Save(nil, nil) == nil })
		})
	}
}

// A tool that rotates files named *.log does this.
func TestFileThatIsCutShortIsNoticed(t *testing.T) {
	for _, pattern := range []string{"log/*1.log", "log/*2.log", manifestFile, identityFile, "snapshots/*"} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			f, _ := start(t, t.TempDir())
			must(t, f.InstallSnapshot(newSnapshot(t, f, Snapshot{Index: 1, Term: 1}, []byte("state")), hard(1, 0, 1)))
			waitForSpare(t, f)
			names, err := filepath.Glob(f.path(pattern))
			must(t, err)
			must(t, os.Truncate(names[0], 0))
			eventually(t, "Save fails", func() bool { return errors.Is(f.Save(nil, nil), ErrRemoved) })
		})
	}
}

func TestNothingIsSavedToADeletedLog(t *testing.T) {
	t.Parallel()
	f, _ := start(t, t.TempDir())
	save(t, f, entry(1, 1, 10))
	waitForSpare(t, f)
	must(t, os.Remove(f.path(f.log.segment.name())))
	for _, size := range []int{10, minSegmentSize} { // The second would go to the next segment.
		err := f.Save(nil, []*raftpb.Entry{entry(2, 1, size)})
		if !errors.Is(err, ErrRemoved) {
			t.Fatalf("an entry of %d bytes gave %v", size, err)
		}
	}
}

func TestPolicy(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		usage     Usage
		due, room bool
	}{
		"short log":              {Usage{Free: 999 * mib, Log: mib, Live: 100}, false, true},
		"long log":               {Usage{Free: 999 * mib, Log: 17 * mib, Live: 100}, true, true},
		"log below the data":     {Usage{Free: 999 * mib, Log: 40 * mib, Live: 64 * mib}, false, true},
		"data has shrunk":        {Usage{Free: 999 * mib, Snapshot: 64 * mib, Live: mib}, true, true},
		"room is getting tight":  {Usage{Free: 90 * mib, Log: 9 * mib, Live: 64 * mib}, true, true},
		"snapshot half written":  {Usage{Free: 50 * mib, Log: 70 * mib, Pending: 32 * mib, Live: 64 * mib}, false, true},
		"only the reserve":       {Usage{Free: 70 * mib, Log: 70 * mib, Live: 64 * mib}, true, false},
		"no room for a snapshot": {Usage{Free: 60 * mib, Log: 70 * mib, Live: 64 * mib}, false, false},
	} {
		err := c.usage.CheckRoom(100)
		if due := c.usage.SnapshotDue(); due != c.due || errors.Is(err, ErrNearlyFull) == c.room {
			t.Errorf("%s: due is %v, and CheckRoom gives %v", name, due, err)
		}
	}
}

func BenchmarkSave(b *testing.B) {
	for _, size := range []int{60, 4000, 60_000} {
		b.Run(fmt.Sprint(size, " bytes"), func(b *testing.B) {
			f, _ := start(b, b.TempDir())
			entries := []*raftpb.Entry{entry(0, 1, size)}
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				*entries[0].Index++
				must(b, f.Save(nil, entries))
			}
		})
	}
}
