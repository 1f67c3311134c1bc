package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/store"
)

func backup(t *testing.T, a Admin, items int) []byte {
	t.Helper()
	var file bytes.Buffer
	if n, err := a.Backup(patient(t), &file); err != nil || n != items {
		t.Fatalf("backed up %d items, want %d: %v", n, items, err)
	}
	return file.Bytes()
}

// restore tries again after two refusals that change nothing. A loaded machine may bring about
// an election at any time. And the node may still be reading the upload of a restore that has failed.
func restore(t *testing.T, a Admin, file []byte, replace bool) error {
	for deadline := time.Now().Add(3 * testbed.Patience); ; {
		_, err := a.Restore(patient(t), bytes.NewReader(file), replace)
		text := fmt.Sprint(err)
		mayPass := strings.Contains(text, "change of leader") || strings.Contains(text, "another restore is under way")
		if !mayPass || time.Now().After(deadline) {
			return err
		}
	}
}

func TestBackupAndRestoreInACluster(t *testing.T) {
	t.Parallel()
	nodes := openAll(t, clusterConfigs(t, 3))
	leaderFirst(t, nodes)
	value := strings.Repeat("v", 300<<10) // ten of them take several entries
	for i := range 10 {
		want(t, nodes[0], store.Op{Kind: store.Set, Key: fmt.Append(nil, "pin:", i), Value: []byte(value), Flags: 9, TTL: time.Hour}, store.OK)
	}
	admin := adminOf(nodes[1])
	file := backup(t, admin, 10)
	want(t, nodes[0], set("pin:later", ""), store.OK)
	last := want(t, nodes[0], set("pin:0", "changed"), store.OK).Token

	wantError(t, restore(t, admin, file, false), "pinned keys already")
	err := restore(t, admin, file[:len(file)-1], true)
	wantError(t, err, "ends early")
	if !errors.Is(err, ErrDamaged) || errors.Is(err, store.ErrUnknown) {
		t.Errorf("%v is not damage, or has an unknown outcome", err)
	}
	wantValue(t, nodes[0], "pin:0", "changed")

	must(t, restore(t, admin, file, true))
	want(t, nodes[2], get("pin:later"), store.NotFound)
	r := wantValue(t, nodes[2], "pin:0", value)
	if r.Token <= last || r.Flags != 9 || r.TTL < 59*time.Minute || r.TTL > time.Hour+time.Millisecond {
		t.Errorf("restored with token %d after %d, flags %d, TTL %v", r.Token, last, r.Flags, r.TTL)
	}
	for _, n := range nodes {
		for item, err := range n.Scan(false) {
			if err != nil || item.Key == "pin:0" && item.Token != r.Token {
				t.Errorf("a node has %+v, %v", item, err)
			}
		}
	}
}

func TestRestoreIntoANewFolder(t *testing.T) {
	old := open(t, Config{Dir: t.TempDir(), PinPrefixes: []string{"lock:"}, Now: func() time.Time { return time.Now().AddDate(5, 0, 0) }})
	want(t, old, set("lock:a", "1"), store.OK)
	file := backup(t, adminOf(old), 1)
	last := want(t, old, set("lock:a", "2"), store.OK).Token
	must(t, old.Close())
	backup(t, adminOf(old), 1) // without its server

	n := open(t, Config{Dir: filepath.Join(t.TempDir(), "new"), PinPrefixes: []string{"lock:"}})
	if _, err := adminOf(n).Backup(patient(t), new(bytes.Buffer)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a backup of nothing: %v", err)
	}
	must(t, restore(t, adminOf(n), file, false))
	if token := wantValue(t, n, "lock:a", "1").Token; token <= last {
		t.Errorf("token %d follows %d", token, last)
	}
}

func TestRestoreThatDoesNotFitChangesNothing(t *testing.T) {
	source := open(t, Config{Dir: t.TempDir(), PinPrefixes: []string{"lock:"}})
	for i := range 3 {
		want(t, source, set(fmt.Sprint("lock:", i), strings.Repeat("v", 600<<10)), store.OK)
	}
	file := backup(t, adminOf(source), 3)
	for reason, cfg := range map[string]Config{
		"this server pins only": {},
		"does not fit":          {PinPrefixes: []string{"lock:"}, PinBytes: 1 << 20},
		"too large":             {PinPrefixes: []string{"lock:"}, MaxValue: 1 << 10},
	} {
		cfg.Dir = t.TempDir()
		n := open(t, cfg)
		want(t, n, set("pin:a", "1"), store.OK)
		wantError(t, restore(t, adminOf(n), file, true), reason)
		wantError(t, restore(t, adminOf(n), []byte("hello\n"), true), "not a memcas backup")
		wantValue(t, n, "pin:a", "1")
		if n.Stats().Items != 1 {
			t.Errorf("%s: %d items", reason, n.Stats().Items)
		}
	}
}

// A backup lists the keys in the order of the index into which they then go.
func TestRestoreOfManyKeysInPlace(t *testing.T) {
	t.Parallel()
	keys := 10_000
	if testbed.Long() > 0 {
		keys = 200_000
	}
	n := open(t, Config{Dir: t.TempDir(), PinBytes: 28 << 20})
	var b store.Batch
	for i := range keys {
		b.Ops = append(b.Ops, set(fmt.Sprint("pin:", i), strings.Repeat("v", 90)))
	}
	n.Do(&b)
	must(t, restore(t, adminOf(n), backup(t, adminOf(n), keys), true))
	must(t, n.machine.Replica().Check())
	if n.Stats().Items != int64(keys) {
		t.Errorf("%d items", n.Stats().Items)
	}
}

// A slowFile calls a function before it takes its first bytes.
type slowFile struct {
	bytes.Buffer
	beforeFirst func()
}

func (f *slowFile) Write(p []byte) (int, error) {
	if f.Len() == 0 {
		f.beforeFirst()
	}
	return f.Buffer.Write(p)
}

func TestWritesGoOnDuringABackup(t *testing.T) {
	t.Parallel()
	n := open(t, Config{Dir: t.TempDir()})
	const keys = 20 // Together they are larger than a socket's buffers.
	setAll := func(value string) {
		for i := range keys {
			want(t, n, set(fmt.Sprint("pin:", i), value), store.OK)
		}
	}
	old := strings.Repeat("o", 500<<10)
	setAll(old)
	file := slowFile{beforeFirst: func() {
		setAll("new")
		compact(t, n)
	}}
	_, err := adminOf(n).Backup(patient(t), &file)
	must(t, err)
	wantValue(t, n, "pin:0", "new")
	must(t, restore(t, adminOf(n), file.Bytes(), true))
	for i := range keys {
		wantValue(t, n, fmt.Sprint("pin:", i), old)
	}
}

func TestBackupOfALoneNodeWhoseFolderWasDeleted(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "lone") //nolint:usetesting // the path must be short enough for a unix socket in it
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	n := open(t, Config{Dir: dir})
	want(t, n, set("pin:a", "1"), store.OK)
	testbed.Eventually(t, "the folder to be gone", func() bool { return os.RemoveAll(dir) == nil })
	testbed.Eventually(t, "the remedy", func() bool { return strings.Contains(n.Status().Problem, "take a backup") })
	must(t, os.MkdirAll(dir, 0o700))
	testbed.Eventually(t, "a backup", func() bool {
		items, _ := adminOf(n).Backup(patient(t), io.Discard)
		return items == 1
	})
}
