package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"runtime/debug"
	"strings"

	"github.com/hashicorp/raft"
)

// contents is what checking a folder found.
type contents struct {
	id          identity
	term        uint64
	members     raft.Configuration
	snapshot    *raft.SnapshotMeta // or nil
	first, last uint64             // of the log; zero if it is empty
	superseded  bool               // the log is left from before an installed snapshot
}

// alone reports whether the node is its cluster's only member, so that all in its log will commit.
func (c *contents) alone() bool { return onlyMember(c.members.Servers, c.id.node) }

func (c *contents) snapshotIndex() uint64 {
	if c.snapshot == nil {
		return 0
	}
	return c.snapshot.Index
}

// check reads and verifies all of a folder's data, and writes none. Raft would
// panic at a bad entry, and pass over a bad snapshot. choose picks the machine
// into which the data is replayed.
func (f *folder) check(choose func(*contents) *machine) (c *contents, err error) {
	// BoltDB trusts the file that it maps.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %s: %v", ErrDamaged, logFile, p)
		}
	}()
	if err := checkBoltHead(f.path(logFile)); err != nil {
		return nil, inFile(logFile, err)
	}
	logs, err := f.openLog(context.Background(), f.path(logFile), true)
	if err != nil {
		return nil, inFile(logFile, err)
	}
	defer func() { err = errors.Join(err, logs.Close()) }()
	c = new(contents)
	if c.id, err = logs.identity(); err != nil {
		return nil, inFile(logFile, err)
	}
	if c.snapshot, err = f.newestSnapshot(); err != nil {
		return nil, inFile(snapshotsDir, err)
	}
	if err := c.scan(logs); err != nil {
		return nil, inFile(logFile, err)
	}
	return c, f.replay(c, logs, choose(c))
}

// inFile names the file in an error, and calls it damage unless it has another cause.
func inFile(name string, err error) error {
	if errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewerFormat) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%s: %w", name, err)
	}
	return fmt.Errorf("%s: %w: %w", name, ErrDamaged, err)
}

// checkBoltHead verifies both of BoltDB's meta pages. With one bad, BoltDB uses
// the other in silence, and the last acknowledged write may be gone. A crash does
// not tear one, as it fits in a sector.
func checkBoltHead(path string) error {
	const start, pageSizeAt, pagesAt, sumAt = 16, 8, 40, 56
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	info, err := file.Stat()
	if err != nil {
		return err
	}
	var pageSize int64
	for page := range int64(2) {
		var meta [sumAt + 8]byte
		if _, err := file.ReadAt(meta[:], page*pageSize+start); err != nil {
			return fmt.Errorf("it ends early: %w", err)
		}
		sum := fnv.New64a()
		_, _ = sum.Write(meta[:sumAt]) // it never fails
		if sum.Sum64() != binary.NativeEndian.Uint64(meta[sumAt:]) {
			return fmt.Errorf("wrong checksum in page %d", page)
		}
		pageSize = int64(binary.NativeEndian.Uint32(meta[pageSizeAt:]))
		if int64(binary.NativeEndian.Uint64(meta[pagesAt:]))*pageSize > info.Size() {
			return errors.New("it ends early")
		}
	}
	return nil
}

func (f *folder) newestSnapshot() (*raft.SnapshotMeta, error) {
	names, err := os.ReadDir(f.path(snapshotsDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	found := ""
	for _, e := range names {
		if e.IsDir() && !strings.HasSuffix(e.Name(), tempSuffix) {
			found = e.Name()
		}
	}
	if found == "" {
		return nil, nil
	}
	if err := f.openSnapshots(); err != nil {
		return nil, err
	}
	all, err := f.snapshots.List()
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("cannot read %s/meta.json", found)
	}
	return all[0], nil
}

// scan verifies every record of the log, and finds the latest membership.
func (c *contents) scan(logs *logStore) (err error) {
	if c.term, err = logs.GetUint64(termKey); err != nil {
		return err
	}
	if c.first, c.last, err = logs.bounds(); err != nil {
		return err
	}
	if c.snapshot != nil {
		c.members = c.snapshot.Configuration
	}
	switch covered := c.snapshotIndex(); {
	case c.first > covered+1:
		return fmt.Errorf("it starts at entry %d, and no snapshot holds those after %d", c.first, covered)
	case c.last == 0 && covered == 0 && c.id.cluster == c.id.node:
		return errors.New("it is empty, and there is no snapshot")
	}
	c.superseded = c.last != 0 && c.last < c.snapshotIndex()
	for index := max(c.first, 1); index <= c.last; index++ {
		var l raft.Log
		err := logs.GetLog(index, &l)
		if err == nil && l.Type == raft.LogCommand {
			_, err = decodeEntry(l.Data)
		}
		switch {
		case err != nil:
			return fmt.Errorf("entry %d: %w", index, err)
		case l.Term > c.term:
			return fmt.Errorf("entry %d is from a later term than the node has seen", index)
		case index == c.snapshotIndex() && l.Term != c.snapshot.Term:
			c.superseded = true
		case index > c.snapshotIndex() && l.Type == raft.LogConfiguration && !c.superseded:
			c.members = raft.DecodeConfiguration(l.Data)
		}
	}
	return nil
}

func (f *folder) replay(c *contents, logs *logStore, m *machine) error {
	if c.snapshot != nil {
		_, state, err := f.snapshots.Open(c.snapshot.ID)
		if err == nil {
			err = errors.Join(m.Restore(state), state.Close())
		}
		if err != nil {
			return inFile(snapshotsDir+"/"+c.snapshot.ID, err)
		}
	}
	for index := c.snapshotIndex() + 1; index <= c.last && !c.superseded; index++ {
		var l raft.Log
		if err := logs.GetLog(index, &l); err != nil {
			return inFile(logFile, err)
		}
		if l.Type == raft.LogCommand {
			m.Apply(&l)
		}
	}
	return nil
}
