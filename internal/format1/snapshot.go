package format1

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/internal/machine"
)

const (
	snapshotsDir = "snapshots"
	tempSuffix   = ".tmp"
)

// A snapshot is a folder with meta.json and state.bin. The exported fields are those of meta.json.
type snapshot struct {
	Index, Term        uint64
	Configuration      membership
	ConfigurationIndex uint64

	name string // relative to the data folder
}

// snapshotFolders lists the folders of format 1 snapshots, also unfinished ones.
// Their names are TERM-INDEX-TIME. A snapshot of format 2 is a plain file.
func snapshotFolders(dir string) ([]snapshot, error) {
	entries, err := os.ReadDir(filepath.Join(dir, snapshotsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var found []snapshot
	for _, e := range entries {
		s := snapshot{name: filepath.Join(snapshotsDir, e.Name())}
		_, err := fmt.Sscanf(e.Name(), "%d-%d-", &s.Term, &s.Index)
		if err == nil && e.IsDir() {
			found = append(found, s)
		}
	}
	return found, nil
}

// newestSnapshot returns a zero snapshot if there is none.
func newestSnapshot(dir string) (newest snapshot, err error) {
	all, err := snapshotFolders(dir)
	for _, s := range all {
		isNewer := cmp.Or(cmp.Compare(s.Term, newest.Term), cmp.Compare(s.Index, newest.Index)) >= 0
		if isNewer && !strings.HasSuffix(s.name, tempSuffix) {
			newest = s
		}
	}
	return newest, err
}

// load reads and verifies both files, and loads the state into m.
func (s *snapshot) load(dir string, m *machine.Machine) error {
	meta, err := os.ReadFile(filepath.Join(dir, s.name, "meta.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if json.Unmarshal(meta, s) != nil {
		return damaged("meta.json is missing or malformed")
	}
	file, err := os.Open(filepath.Join(dir, s.name, "state.bin"))
	if errors.Is(err, fs.ErrNotExist) {
		return damaged("state.bin is missing")
	}
	if err != nil {
		return err
	}
	defer file.Close()
	r := bufio.NewReaderSize(file, 64<<10)
	head, err := readFrame(r)
	if err != nil {
		return err
	}
	if !bytes.Equal(head, s.head()) {
		return damaged("meta.json does not match state.bin")
	}
	err = m.Load(r)
	if errors.Is(err, codec.ErrNewerFormat) { // no later release writes this file
		return damaged("state.bin has a wrong version")
	}
	return err
}

// head returns the first frame of state.bin, which repeats meta.json under a checksum.
func (s *snapshot) head() []byte {
	var e codec.Encoder
	e.Uint(s.Index)
	e.Uint(s.Term)
	e.Uint(s.ConfigurationIndex)
	for _, server := range s.Configuration.Servers {
		e.Uint(server.Suffrage)
		e.Text(server.ID)
		e.Text(server.Address)
	}
	return e
}
