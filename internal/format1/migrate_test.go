package format1

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/store"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func copySample(t testing.TB, name string) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	return dir
}

// A node is what a start finds in a folder.
type node struct {
	storage.State
	id      storage.Identity
	members raftnode.Members
	machine *machine.Machine // with only the snapshot
}

// start opens a folder as a server does, and closes it again.
func start(t testing.TB, dir string) (*node, error) {
	m, err := machine.New(machine.Settings{})
	must(t, err)
	t.Cleanup(func() { m.Close() })
	f, err := storage.Open(dir)
	must(t, err)
	defer f.Close()
	if err := Migrate(f, nil); err != nil {
		return nil, err
	}
	n := &node{id: f.Identity(), machine: m}
	n.State, err = f.Load(func(s storage.Snapshot, r io.Reader) (err error) {
		n.members, err = raftnode.DecodeMembers(s.Members)
		return errors.Join(err, m.Load(r))
	})
	if err != nil {
		return nil, err
	}
	return n, f.Start()
}

func mustStart(t testing.TB, dir string) *node {
	t.Helper()
	n, err := start(t, dir)
	must(t, err)
	return n
}

func (n *node) get(key string) store.Result {
	b := store.Batch{Ops: []store.Op{{Kind: store.Get, Key: []byte(key)}}}
	n.machine.Read(&b, n.machine.Replica().Now())
	return b.Results[0]
}

func wantCompacted(t testing.TB, n *node) {
	t.Helper()
	if got := string(n.get("pin:n").Value) + string(n.get("lock:a").Value); got != "40\x00owner\r\n" || len(n.Entries) != 0 {
		t.Errorf("got the values %q and %d entries", got, len(n.Entries))
	}
	if want := uint64(0x690497e24cf9e38a); n.id.Node != want || n.id.Cluster != want || !isOnlyVoter(n.members, want) {
		t.Errorf("the node is %+v, among %v", n.id, n.members)
	}
}

func TestClusterKeepsIndexesTermsAndVotes(t *testing.T) {
	for name, want := range map[string]struct {
		id, commit, last uint64
		voters           int
		counter          string
	}{
		"a": {0x9a7d24380d2d3d84, 19, 20, 3, "10"},
		"b": {0xbdd6d19afbef5b29, 18, 19, 3, "10"},
		"c": {0x0432c45b601266b6, 8, 9, 2, "1"}, // its own promotion is not known to be committed
	} {
		n := mustStart(t, copySample(t, "cluster/"+name))
		got := want
		got.id, got.commit, got.last = n.id.Node, n.HardState.GetCommit(), n.Snapshot.Index+uint64(len(n.Entries))
		got.voters = len(slices.DeleteFunc(n.members, func(m raftnode.Member) bool { return !m.Voter }))
		got.counter = string(n.get("pin:n").Value)
		if got != want || n.Snapshot.Index != want.commit || n.HardState.GetTerm() != 2 || n.id.Cluster != 0x9a7d24380d2d3d84 {
			t.Errorf("%s: got %+v, %v and %+v, want %+v", name, got, n.HardState, n.id, want)
		}
		if r := n.get("pin:unknown"); r.Status == store.OK {
			t.Errorf("%s has applied an entry that was not committed", name)
		}
	}
}

// The log holds the refused writes too. If an item were charged differently now, a
// replay would refuse writes that were acknowledged, or accept those that were not.
func TestFullBudgetReplaysAlike(t *testing.T) {
	file, err := os.Open("testdata/full.db.gz")
	must(t, err)
	defer file.Close()
	r, err := gzip.NewReader(file)
	must(t, err)
	data, err := io.ReadAll(r)
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, databaseFile), data, 0o600))
	if stats := mustStart(t, dir).machine.Replica().Stats(); stats.Items != 8 || stats.Bytes != 1048534 {
		t.Errorf("got %d items of %d bytes", stats.Items, stats.Bytes)
	}
}

func TestCrashDuringMigration(t *testing.T) {
	interrupted := errors.New("interrupted")
	converted := func(f *storage.Folder) { must(t, convert(f, nil)) }
	for name, run := range map[string]func(*storage.Folder){
		"new files begun": func(f *storage.Folder) {
			err := f.Rebuild(storage.Identity{Node: 1}, func() error { return interrupted })
			if !errors.Is(err, interrupted) {
				t.Fatal(err)
			}
		},
		"new files written": converted,
		"new raft.db half written": func(f *storage.Folder) {
			converted(f)
			must(t, os.WriteFile(filepath.Join(f.Dir(), databaseFile+tempSuffix), []byte("half"), 0o600))
		},
		"raft.db replaced": func(f *storage.Folder) {
			converted(f)
			must(t, replaceDatabase(f.Dir()))
		},
		"old snapshot half deleted": func(f *storage.Folder) {
			converted(f)
			must(t, replaceDatabase(f.Dir()))
			must(t, os.Remove(filepath.Join(f.Dir(), "snapshots/2-21-1798907236982/state.bin")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copySample(t, "compacted")
			f, err := storage.Open(dir)
			must(t, err)
			run(f)
			must(t, f.Close())
			wantCompacted(t, mustStart(t, dir))
			snapshots, err := os.ReadDir(filepath.Join(dir, snapshotsDir))
			if err != nil || len(snapshots) != 1 || Present(dir) {
				t.Errorf("the migration left work undone: %v, %v", snapshots, err)
			}
			wantCompacted(t, mustStart(t, dir))
		})
	}
}

// After an interrupted migration, release 0.1.0 may have written more.
func TestMigrationStartsOver(t *testing.T) {
	dir := copySample(t, "cluster/c")
	f, err := storage.Open(dir)
	must(t, err)
	must(t, errors.Join(convert(f, nil), f.Close()))
	copyDatabase(t, "cluster/a", dir)
	if got := string(mustStart(t, dir).get("pin:n").Value); got != "10" {
		t.Errorf("pin:n is %q", got)
	}
}

func copyDatabase(t *testing.T, sample, dir string) {
	data, err := os.ReadFile(filepath.Join("testdata", sample, databaseFile))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, databaseFile), data, 0o600))
}

func TestOldCopyOverAMigratedFolderIsRefused(t *testing.T) {
	dir := copySample(t, "lone")
	mustStart(t, dir)
	copyDatabase(t, "lone", dir)
	if _, err := start(t, dir); err == nil || !strings.Contains(err.Error(), "empty folder") {
		t.Errorf("got %v", err)
	}
}

// Release 0.1.0 reads the identity first, and refuses a frame of a later format.
func TestMigratedDatabaseHasANewerIdentity(t *testing.T) {
	dir := copySample(t, "lone")
	mustStart(t, dir)
	must(t, viewDatabase(filepath.Join(dir, databaseFile), func(db database) error {
		if frame := db.get(confBucket, []byte(identityKey)); len(frame) == 0 || frame[0] <= version {
			return fmt.Errorf("the identity is %q", frame)
		}
		return nil
	}))
}

func TestRefusalChangesNothing(t *testing.T) {
	dir := copySample(t, "cluster/a")
	before := testbed.ReadFiles(t, dir)
	f, err := storage.Open(dir)
	must(t, err)
	refusal := errors.New("refused")
	err = Migrate(f, func(p Preview) error {
		if items := p.Machine.Replica().Stats().Items; items != 2 || len(p.Members) != 3 {
			t.Errorf("the preview has %d items and the members %v", items, p.Members)
		}
		return refusal
	})
	must(t, f.Close())
	if !errors.Is(err, refusal) || !maps.Equal(before, testbed.ReadFiles(t, dir)) {
		t.Errorf("got %v, or the folder has changed", err)
	}
}

// startOrRefuse returns nil if the folder is refused as damaged and left as it is.
func startOrRefuse(t *testing.T, dir string) *node {
	t.Helper()
	before := testbed.ReadFiles(t, dir)
	n, err := start(t, dir)
	if err != nil && (!errors.Is(err, storage.ErrDamaged) || !maps.Equal(before, testbed.ReadFiles(t, dir))) {
		t.Errorf("got %v, or the folder has changed", err)
	}
	return n
}

func TestMissingOrShortFileIsDamage(t *testing.T) {
	for name, data := range testbed.ReadFiles(t, "testdata/compacted") {
		for _, size := range []int{-1, 0, len(data) / 4} {
			dir := copySample(t, "compacted")
			if size < 0 {
				must(t, os.Remove(filepath.Join(dir, name)))
			} else {
				must(t, os.Truncate(filepath.Join(dir, name), int64(size)))
			}
			if startOrRefuse(t, dir) != nil {
				t.Errorf("%s was accepted with the size %d", name, size)
			}
		}
	}
	dir := copySample(t, "compacted")
	must(t, os.RemoveAll(filepath.Join(dir, snapshotsDir)))
	if startOrRefuse(t, dir) != nil {
		t.Error("the folder was accepted without its snapshot")
	}
}

// A flipped bit either stops the start or is in bytes that nothing uses.
func TestFlippedBits(t *testing.T) {
	t.Parallel()
	for name, data := range testbed.ReadFiles(t, "testdata/compacted") {
		random := rand.New(rand.NewPCG(1, 2))
		refusals := 0
		for range 25 {
			at := random.IntN(len(data))
			for data[at] == 0 { // most of raft.db is padding
				at = random.IntN(len(data))
			}
			flipped := []byte(data)
			flipped[at] ^= 1 << random.IntN(8)
			dir := copySample(t, "compacted")
			must(t, os.WriteFile(filepath.Join(dir, name), flipped, 0o600))
			if n := startOrRefuse(t, dir); n != nil {
				wantCompacted(t, n)
			} else {
				refusals++
			}
		}
		if refusals == 0 {
			t.Errorf("no flip in %s was noticed", name)
		}
	}
}
