package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/store"
)

var writeSamples = flag.Bool("samples", false, "write the samples of a new format version to testdata")

var sampleDir = filepath.Join("testdata", fmt.Sprint("v", formatVersion))

func sampleConfig(dir string) Config { return Config{Dir: dir, PinPrefixes: []string{"lock:"}} }

func copySample(t testing.TB) Config {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join(sampleDir, "folder"))))
	return sampleConfig(dir)
}

func makeSamples(t *testing.T) {
	n := open(t, sampleConfig(filepath.Join(sampleDir, "folder")))
	want(t, n, store.Op{Kind: store.Set, Key: []byte("lock:a"), Value: []byte("\x00owner\r\n"), Flags: 1 << 31, TTL: time.Hour}, store.OK)
	want(t, n, set("pin:n", "0"), store.OK)
	for i := range 20 {
		if i == 15 {
			must(t, n.group.Load().compact())
		}
		want(t, n, store.Op{Kind: store.Incr, Key: []byte("pin:n"), Delta: 2}, store.OK)
	}
	must(t, os.WriteFile(filepath.Join(sampleDir, "backup"), backup(t, adminOf(n), 2), fileMode))
	must(t, n.Close())
}

func wantSample(t *testing.T, n *Node) {
	t.Helper()
	wantValue(t, n, "pin:n", "40")
	if r := wantValue(t, n, "lock:a", "\x00owner\r\n"); r.Flags != 1<<31 || r.TTL < 59*time.Minute {
		t.Errorf("lock:a is %+v", r)
	}
}

func TestSamplesStillLoad(t *testing.T) {
	if *writeSamples {
		makeSamples(t)
	}
	wantSample(t, open(t, copySample(t)))
	file, err := os.ReadFile(filepath.Join(sampleDir, "backup"))
	must(t, err)
	n := open(t, sampleConfig(t.TempDir()))
	must(t, restore(t, adminOf(n), file, false))
	wantSample(t, n)
}

// wantUntouched checks that Open refuses a folder for this reason and leaves it as it is.
func wantUntouched(t *testing.T, cfg Config, reason error) {
	t.Helper()
	before := files(t, cfg.Dir)
	if err := openError(cfg); !errors.Is(err, reason) {
		t.Errorf("got %v, want %v", err, reason)
	}
	if !maps.Equal(before, files(t, cfg.Dir)) {
		t.Error("the folder has changed")
	}
}

func TestMissingOrShortFilesStopTheStart(t *testing.T) {
	for name, data := range files(t, copySample(t).Dir) {
		for _, size := range []int{-1, 0, len(data) / 4} {
			t.Run(fmt.Sprint(filepath.Base(name), " ", size), func(t *testing.T) {
				cfg := copySample(t)
				if path := filepath.Join(cfg.Dir, name); size < 0 {
					must(t, os.Remove(path))
				} else {
					must(t, os.Truncate(path, int64(size)))
				}
				wantUntouched(t, cfg, ErrDamaged)
			})
		}
	}
	cfg := copySample(t)
	must(t, os.RemoveAll(filepath.Join(cfg.Dir, snapshotsDir)))
	wantUntouched(t, cfg, ErrDamaged)
}

// A flipped bit either stops the start or is in bytes that nothing uses.
func TestFlippedBits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	cfg := copySample(t)
	for name, data := range files(t, cfg.Dir) {
		refusals := 0
		for range 30 + 10*int(testbed.Long().Seconds()) {
			at := random.IntN(len(data))
			for data[at] == 0 { // most of raft.db is padding
				at = random.IntN(len(data))
			}
			flipped := []byte(data)
			flipped[at] ^= 1 << random.IntN(8)
			cfg := copySample(t)
			must(t, os.WriteFile(filepath.Join(cfg.Dir, name), flipped, fileMode))
			before := files(t, cfg.Dir)
			if err := openError(cfg); err == nil {
				n := open(t, cfg)
				wantSample(t, n)
				must(t, n.Close())
			} else if refusals++; !errors.Is(err, ErrDamaged) || !maps.Equal(before, files(t, cfg.Dir)) {
				t.Errorf("%s at %d: %v, or the folder has changed", name, at, err)
			}
		}
		if refusals == 0 {
			t.Errorf("no flip in %s was noticed", name)
		}
	}
}

func newerFrame(payload []byte) []byte {
	f := frame(payload)
	f[0]++
	return binary.BigEndian.AppendUint32(f[:len(f)-frameTail], crc32.Checksum(f[:len(f)-frameTail], castagnoli))
}

func TestNewerFormatIsRefused(t *testing.T) {
	cfg := copySample(t)
	must(t, cfg.complete())
	f := folder{cfg: &cfg}
	logs, err := f.openLog(context.Background(), f.path(logFile), false)
	must(t, err)
	if err := logs.StoreLog(&raft.Log{Index: 99, Data: []byte{formatVersion + 1}}); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("storing a newer leader's entry: %v", err)
	}
	must(t, errors.Join(logs.BoltStore.Set(identityKey, newerFrame(nil)), logs.Close()))
	wantUntouched(t, cfg, ErrNewerFormat)

	if _, _, err := copyBackup(io.Discard, strings.NewReader(backupMagic+string(newerFrame(nil)))); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("a newer backup: %v", err)
	}
}

// A field added to store.Op or store.Result must be added to the format too.
func TestCodecCarriesEveryField(t *testing.T) {
	var op store.Op
	var result store.Result
	for _, v := range []reflect.Value{reflect.ValueOf(&op).Elem(), reflect.ValueOf(&result).Elem()} {
		for i := range v.NumField() {
			switch f := v.Field(i); {
			case f.CanUint():
				f.SetUint(uint64(i + 1))
			case f.CanInt():
				f.SetInt(int64(i + 1))
			default:
				f.SetBytes([]byte{byte(i)})
			}
		}
	}
	var e encoder
	e.result(&result)
	e.op(&op)
	d := decoder{rest: e}
	if gotResult, gotOps := d.result(), d.ops(nil); !reflect.DeepEqual(gotResult, result) || !reflect.DeepEqual(gotOps, []store.Op{op}) {
		t.Errorf("got %+v and %+v, want %+v and %+v", gotResult, gotOps, result, op)
	}
}
