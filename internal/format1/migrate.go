// Package format1 reads the data folder of memcas 0.1.0, and migrates it to format 2.
//
// The migration keeps the node's ID, term and vote, and each entry's index and term.
// So to Raft it is only a restart, and a cluster can be upgraded one node at a time.
//
// It writes the new files beside the old ones, and then replaces raft.db in one
// rename. After a crash before that, the folder is still one of format 1: release
// 0.1.0 can use it, and the next migration starts over. After the rename, release
// 0.1.0 refuses the folder.
package format1

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

// A Preview is what a folder holds, with all of its log applied. It is valid only
// during the call that it is passed to.
type Preview struct {
	Node    uint64
	Members raftnode.Members // empty if the node never got any data
	Machine *machine.Machine
}

// Present reports whether [Migrate] has work to do in dir. It reads little.
func Present(dir string) bool {
	folders, _ := snapshotFolders(dir) // the error would stop the start anyway
	return len(folders) > 0 || hasDatabase(dir) && !isMigrated(dir)
}

func hasDatabase(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, databaseFile))
	return !errors.Is(err, fs.ErrNotExist)
}

func isMigrated(dir string) bool {
	migrated := false
	err := viewDatabase(filepath.Join(dir, databaseFile), func(db database) error {
		migrated = db.isMigrated()
		return nil
	})
	return err == nil && migrated
}

// Migrate converts a folder of format 1, and does nothing to one of format 2. Call it
// between [storage.Open] and [storage.Folder.Load]; it changes the folder's Identity.
//
// It verifies all of the old data, and then calls accept, which may be nil. If either
// fails, the folder is unchanged. It needs free space for one snapshot.
func Migrate(f *storage.Folder, accept func(Preview) error) error {
	dir := f.Dir()
	switch {
	case !Present(dir):
		return nil
	case isMigrated(dir):
		return removeSnapshots(dir)
	case f.HasRun():
		return checkNoOldData(dir)
	}
	if err := convert(f, accept); err != nil {
		return err
	}
	if err := replaceDatabase(dir); err != nil {
		return err
	}
	return removeSnapshots(dir)
}

// checkNoOldData refuses a folder of format 2 into which one of format 1 was copied.
// Either may have writes that the other lacks.
func checkNoOldData(dir string) error {
	if viewDatabase(filepath.Join(dir, databaseFile), func(database) error { return nil }) != nil {
		return nil // only release 0.1.0 would read it, and that refuses it as it should
	}
	return errors.New("the folder mixes the data of memcas 0.1.0 (raft.db) with that of a later release; " +
		"to go back to a copy of a folder, put the copy in an empty folder")
}

// convert writes the files of format 2.
func convert(f *storage.Folder, accept func(Preview) error) error {
	m, err := machine.New(machine.Settings{})
	if err != nil {
		return err
	}
	defer m.Close()
	var c *contents
	err = viewDatabase(filepath.Join(f.Dir(), databaseFile), func(db database) (err error) {
		c, err = read(f.Dir(), db, m)
		return err
	})
	if err != nil {
		return err
	}
	defer c.close()
	if accept != nil {
		if err := accept(Preview{c.identity.Node, c.members, m}); err != nil {
			return err
		}
	}
	if err := f.Rebuild(c.identity, func() error { return c.write(f) }); err != nil {
		return fmt.Errorf("cannot convert the folder to the new format, so it still works with memcas 0.1.0: %w", err)
	}
	return nil
}

func (c *contents) write(f *storage.Folder) error {
	if c.committed.Index > 0 {
		w, err := f.CreateSnapshot(c.committed)
		if err != nil {
			return err
		}
		defer w.Abort()
		if err := c.state.Write(w); err != nil {
			return err
		}
		if err := f.InstallSnapshot(w, nil); err != nil {
			return err
		}
	}
	return f.Save(&raftpb.HardState{Term: &c.term, Vote: &c.vote, Commit: &c.committed.Index}, c.entries)
}

// MarkAsNewer makes release 0.1.0 refuse a folder that was made in format 2 as that of
// a newer release. Without the mark, it would call the folder damaged.
func MarkAsNewer(f *storage.Folder) error {
	if hasDatabase(f.Dir()) {
		return nil
	}
	return replaceDatabase(f.Dir())
}

// replaceDatabase is the step after which the folder is one of format 2.
func replaceDatabase(dir string) error {
	path := filepath.Join(dir, databaseFile)
	if err := writeMigratedDatabase(path + tempSuffix); err != nil {
		return err
	}
	return os.Rename(path+tempSuffix, path)
}

// removeSnapshots deletes the old snapshots, once the new raft.db is certainly on disk.
func removeSnapshots(dir string) error {
	if err := storage.SyncPath(dir); err != nil {
		return err
	}
	snapshots, err := snapshotFolders(dir)
	for _, s := range snapshots {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, s.name)))
	}
	return err
}
