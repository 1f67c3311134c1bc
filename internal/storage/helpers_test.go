package storage

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"testing"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/memcas/memcas/internal/testbed"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// contents is all that Load returns.
type contents struct {
	State
	body []byte
}

func (c contents) lastIndex() uint64 { return c.Snapshot.Index + uint64(len(c.Entries)) }

func load(f *Folder) (c contents, err error) {
	c.State, err = f.Load(func(_ Snapshot, r io.Reader) (err error) {
		c.body, err = io.ReadAll(r)
		return err
	})
	return c, err
}

// inspect loads a folder without starting it.
func inspect(dir string) (contents, error) {
	f, err := Open(dir)
	if err != nil {
		return contents{}, err
	}
	defer f.Close()
	return load(f)
}

func start(t testing.TB, dir string) (*Folder, contents) {
	t.Helper()
	f, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	c, err := load(f)
	must(t, err)
	must(t, f.Start())
	return f, c
}

// crash closes the folder as kill -9 would.
func crash(f *Folder) {
	f.stop()
	f.background.Wait()
	f.stop = nil
	f.Close()
}

func hard(term, vote, commit uint64) *raftpb.HardState {
	return &raftpb.HardState{Term: &term, Vote: &vote, Commit: &commit}
}

func entry(index, term uint64, size int) *raftpb.Entry {
	return &raftpb.Entry{Index: &index, Term: &term, Data: bytes.Repeat([]byte{byte(index) | 3}, size)}
}

func save(t testing.TB, f *Folder, entries ...*raftpb.Entry) {
	t.Helper()
	must(t, f.Save(hard(entries[0].GetTerm(), 0, 0), entries))
}

func newSnapshot(t testing.TB, f *Folder, s Snapshot, body []byte) *SnapshotWriter {
	t.Helper()
	w, err := f.CreateSnapshot(s)
	must(t, err)
	_, err = w.Write(body)
	must(t, err)
	return w
}

func wantEntries(t testing.TB, got []*raftpb.Entry, want ...*raftpb.Entry) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b *raftpb.Entry) bool { return proto.Equal(a, b) }) {
		t.Fatalf("got %d entries, want %d, or they differ", len(got), len(want))
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for !done() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(time.Millisecond)
	}
}

func waitForSpare(t testing.TB, f *Folder) {
	t.Helper()
	eventually(t, "there is a spare segment", func() bool { return f.manifest.Load().segmentAfter(f.log.segment) != nil })
}

// wantRefused checks that the folder does not load, and is left as it is.
func wantRefused(t testing.TB, dir string, reason error) {
	t.Helper()
	before := testbed.ReadFiles(t, dir)
	if _, err := inspect(dir); !errors.Is(err, reason) {
		t.Errorf("got %v, want %v", err, reason)
	}
	if !maps.Equal(before, testbed.ReadFiles(t, dir)) {
		t.Error("the folder has changed")
	}
}
