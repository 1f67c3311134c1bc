package machine

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/store"
)

// restoreFile stages a backup in small parts, and returns the refusal of its restore.
func (r *rig) restoreFile(file []byte, replace bool) error {
	r.t.Helper()
	var offset int64
	for part := range slices.Chunk(file, 50) {
		if err := r.run(Stage(offset, part)); err != nil {
			return err
		}
		offset += int64(len(part))
	}
	return r.run(Restore(replace, crc32.ChecksumIEEE(file)))
}

// backups returns the same two keys as a backup in each format.
func backups(t *testing.T) map[string][]byte {
	old, err := os.ReadFile("testdata/backup-v1")
	if err != nil {
		t.Fatal(err)
	}
	r := newRig(t, backupSettings)
	r.now = 100 * time.Hour
	r.do(store.Op{Kind: store.Set, Key: []byte("lock:a"), Value: []byte("\x00owner\r\n"), Flags: 1 << 31, TTL: time.Hour})
	r.do(store.Op{Kind: store.Set, Key: []byte("pin:n"), Value: []byte("40")})
	backup := r.Backup()
	defer backup.Close()
	r.do(increment) // comes after the instant of the backup
	var file bytes.Buffer
	if err := backup.Write(&file); err != nil {
		t.Fatal(err)
	}
	return map[string][]byte{"format 1": old, "format 2": file.Bytes()}
}

var backupSettings = Settings{PinBytes: 1 << 20, MaxValue: 1 << 10, PinPrefixes: []string{"lock:", "pin:"}}

func TestRestore(t *testing.T) {
	for name, file := range backups(t) {
		t.Run(name, func(t *testing.T) {
			if info, err := CopyBackup(io.Discard, bytes.NewReader(file)); err != nil || info.Items != 2 {
				t.Fatalf("the backup has %d items, error %v", info.Items, err)
			}
			r := newRig(t, backupSettings)
			r.now = time.Minute
			old := r.do(store.Op{Kind: store.Set, Key: []byte("pin:old")})
			if err := r.restoreFile(file, false); !errors.Is(err, ErrNotEmpty) {
				t.Fatalf("a restore over a key gave %v", err)
			}
			if err := r.restoreFile(file, true); err != nil {
				t.Fatal(err)
			}
			lock := r.get("lock:a")
			if string(lock.Value) != "\x00owner\r\n" || lock.Flags != 1<<31 || lock.TTL < 59*time.Minute || lock.TTL > time.Hour || lock.Token < old.Token+tokenLeap {
				t.Errorf("the lock is %+v", lock)
			}
			if n, gone := r.get("pin:n"), r.get("pin:old"); string(n.Value) != "40" || gone.Status != store.NotFound {
				t.Errorf("the counter is %q, and the old key gives %v", n.Value, gone.Status)
			}
		})
	}
}

// A lone node reads while it applies its log.
func TestReadSeesNoPartOfARestore(t *testing.T) {
	for name, file := range backups(t) {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, backupSettings)
			r.do(increment) // The key is there before each restore, and after it.
			var restored atomic.Bool
			var reader sync.WaitGroup
			defer reader.Wait()
			defer restored.Store(true)
			reader.Go(func() {
				for !restored.Load() {
					b := store.Batch{Ops: []store.Op{{Key: increment.Key}}}
					r.Read(&b, 0)
					if len(b.Results) > 0 && b.Results[0].Status != store.OK {
						t.Errorf("a read gave %v", b.Results[0].Status)
						return
					}
				}
			})
			for range 50 {
				if err := r.restoreFile(file, true); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

func TestARefusedRestoreChangesNothing(t *testing.T) {
	small := backupSettings
	small.PinBytes = 100
	for name, file := range backups(t) {
		for _, c := range []struct {
			settings Settings
			file     []byte
			reason   string
		}{
			{testSettings, file, "prefixes"},
			{small, file, "does not fit"},
			{backupSettings, file[:len(file)-20], "damaged"},
		} {
			r := newRig(t, c.settings)
			r.do(increment)
			if err := r.restoreFile(c.file, true); err == nil || !strings.Contains(err.Error(), c.reason) {
				t.Errorf("%s: got %v, want an error with %q", name, err, c.reason)
			}
			if n := r.get("pin:n"); string(n.Value) != "1" || r.Replica().Stats().Items != 1 {
				t.Errorf("%s: after %q the counter is %q", name, c.reason, n.Value)
			}
		}
	}
}

func TestEveryDamagedByteOfABackupShows(t *testing.T) {
	for name, file := range backups(t) {
		for i := range file {
			flipped := bytes.Clone(file)
			flipped[i] ^= 0x10
			for _, damaged := range [][]byte{flipped, file[:i]} {
				if _, err := CopyBackup(io.Discard, bytes.NewReader(damaged)); !errors.Is(err, codec.ErrDamaged) {
					t.Fatalf("%s: damage at byte %d gave %v", name, i, err)
				}
			}
		}
	}
}

// Sessions have a budget that does not shrink with that for items.
func TestRestoreOfManySessionsUnderASmallBudget(t *testing.T) {
	small := testSettings
	small.PinBytes = 4 << 10
	r, key := newRig(t, small), []byte("pin:a")
	r.do(store.Op{Kind: store.Set, Key: key, Value: make([]byte, small.MaxValue)})
	for session := range uint64(2000) {
		r.do(store.Op{Key: key, Request: store.RequestID{Session: session + 1, Seq: 1}})
	}
	backup := r.Backup()
	defer backup.Close()
	var file bytes.Buffer
	if err := backup.Write(&file); err != nil {
		t.Fatal(err)
	}
	restored := newRig(t, small)
	err := restored.restoreFile(file.Bytes(), false)
	if sessions := restored.Replica().Stats().Txn.Sessions; err != nil || sessions != 2000 {
		t.Errorf("the restore gave %d sessions, and the error %v", sessions, err)
	}
}

func TestRestoreTakesNoBackupThatAnotherHasStaged(t *testing.T) {
	files, r := backups(t), newRig(t, backupSettings)
	for _, name := range []string{"format 1", "format 2"} {
		r.apply(Proposal{Command: Stage(0, files[name])})
	}
	err := r.run(Restore(true, crc32.ChecksumIEEE(files["format 1"])))
	if !errors.Is(err, errInterrupted) {
		t.Errorf("the first restore gave %v", err)
	}
	err = r.run(Restore(true, crc32.ChecksumIEEE(files["format 2"])))
	if err != nil {
		t.Errorf("the second restore gave %v", err)
	}
}

func TestStagedBackupCountsUntilItIsGivenUp(t *testing.T) {
	const size = 100_000
	first := newRig(t, backupSettings)
	first.now = time.Hour
	first.apply(Proposal{Command: Stage(0, make([]byte, size))})
	snapshot := first.Snapshot()
	defer snapshot.Close()
	var saved bytes.Buffer
	r := newRig(t, backupSettings)
	err := errors.Join(snapshot.Write(&saved), r.Load(&saved))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []int64{size, 0} {
		r.now = max(r.now, time.Hour) + stageLifetime
		r.apply()
		if r.SnapshotBytes() != want {
			t.Errorf("at %v, a snapshot takes %d bytes", r.now, r.SnapshotBytes())
		}
	}
}
