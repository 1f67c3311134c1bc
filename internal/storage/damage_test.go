package storage

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/record"

	"github.com/memcas/memcas/internal/testbed"
)

// A power cut keeps any subset of the last write's sectors.
func TestTornWriteIsNotDamage(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	for range 30 {
		f, _ := start(t, t.TempDir())
		first := entry(1, 1, blockSize-random.IntN(2000)) // so the next record often spans two blocks
		save(t, f, first)
		path, from := f.path(f.log.segment.name()), f.log.offset
		save(t, f, entry(2, 1, random.IntN(2500)))
		to := f.log.offset
		crash(f)
		rewriteManifest(t, f, func(m *manifest) { m.Synced = position{} }) // as before the write

		data, err := os.ReadFile(path)
		must(t, err)
		whole := bytes.Clone(data)
		for bytes.Equal(data, whole) {
			for sector := from / sectorSize * sectorSize; sector < to; sector += sectorSize {
				if random.IntN(3) == 0 {
					clear(data[max(sector, from) : sector+sectorSize])
				}
			}
		}
		must(t, os.WriteFile(path, data, fileMode))

		f, got := start(t, f.dir)
		wantEntries(t, got.Entries, first)
		save(t, f, entry(2, 2, 1))
		crash(f)
		got, err = inspect(f.dir)
		must(t, err)
		wantEntries(t, got.Entries, first, entry(2, 2, 1))
	}
}

func rewriteManifest(t *testing.T, f *Folder, change func(*manifest)) {
	t.Helper()
	m := *f.manifest.Load()
	change(&m)
	var buf bytes.Buffer
	must(t, writeDocument(record.NewWriter(&buf), m))
	must(t, os.WriteFile(f.path(manifestFile), buf.Bytes(), fileMode))
}

// sample makes a folder after a crash, with a snapshot, two segments in use and a spare.
func sample(t *testing.T) *Folder {
	f, _ := start(t, t.TempDir())
	must(t, f.InstallSnapshot(newSnapshot(t, f, Snapshot{Index: 1, Term: 1}, []byte("state")), hard(1, 0, 1)))
	waitForSpare(t, f)
	for index := uint64(2); f.log.segment.Number == 1; index++ {
		save(t, f, entry(index, 1, 2000))
	}
	waitForSpare(t, f)
	for range 3 {
		save(t, f, entry(f.log.segment.maxIndex.Load()+1, 1, 20))
	}
	crash(f)
	return f
}

func overwrite(t *testing.T, path string, offset int64, data []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt(data, offset)
	must(t, errors.Join(err, file.Close()))
}

// This includes the very last record, although the node crashed after writing it.
func TestFlippedBitIsDamage(t *testing.T) {
	t.Parallel()
	f := sample(t)
	random := rand.New(rand.NewPCG(1, 2))
	for name, data := range testbed.ReadFiles(t, f.dir) {
		if filepath.Ext(name) == spareSuffix {
			continue
		}
		used := len(bytes.TrimRight([]byte(data), "\x00"))
		for at := max(used-150, 0); at < used; at++ {
			overwrite(t, f.path(name), int64(at), []byte{data[at] ^ 1<<random.IntN(8)})
			if _, err := inspect(f.dir); !errors.Is(err, ErrDamaged) {
				t.Errorf("%s, byte %d of %d: %v", name, at, used, err)
			}
			overwrite(t, f.path(name), int64(at), []byte{data[at]})
		}
	}
	_, err := inspect(f.dir)
	must(t, err)
}

func TestMissingOrShortFileIsDamage(t *testing.T) {
	t.Parallel()
	f := sample(t)
	for name, data := range testbed.ReadFiles(t, f.dir) {
		if filepath.Ext(name) == spareSuffix {
			continue
		}
		for _, size := range []int{len(data) - 1, len(data) / 2, 0} {
			must(t, os.Truncate(f.path(name), int64(size)))
			wantRefused(t, f.dir, ErrDamaged)
		}
		must(t, os.Remove(f.path(name)))
		wantRefused(t, f.dir, ErrDamaged)
		must(t, os.WriteFile(f.path(name), []byte(data), fileMode))
	}
}

func TestBlankedRecordsAreDamage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		segment      uint64
		offset, size int64
	}{
		"a sector in the middle":             {1, 40 * sectorSize, sectorSize},
		"the end of an older segment":        {1, minSegmentSize / 2, minSegmentSize / 2},
		"a whole older segment":              {1, 0, minSegmentSize},
		"a sector in the last block written": {2, sectorSize, sectorSize},
		"the whole last segment":             {2, 0, minSegmentSize},
	} {
		t.Run(name, func(t *testing.T) {
			f := sample(t)
			overwrite(t, f.path((&segment{Number: c.segment}).name()), c.offset, make([]byte, c.size))
			wantRefused(t, f.dir, ErrDamaged)
		})
	}
}

func TestLostEndAfterACleanStopIsDamage(t *testing.T) {
	f, _ := start(t, t.TempDir())
	save(t, f, entry(1, 1, 10))
	end := f.log.offset
	save(t, f, entry(2, 1, 10))
	must(t, f.Close())
	overwrite(t, f.path(f.log.segment.name()), end, make([]byte, pageSize))
	wantRefused(t, f.dir, ErrDamaged)
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	var buf bytes.Buffer
	_, err := record.NewWriter(&buf).WriteRecord([]byte(`{"format":3,"content":[]}`))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, identityFile), buf.Bytes(), fileMode))
	wantRefused(t, dir, ErrNewerFormat)
}
