package cluster

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

const (
	logFile      = "raft.db"
	snapshotsDir = "snapshots"
	adminSocket  = "admin.sock"
	tempSuffix   = ".tmp"

	dirMode  = 0o700
	fileMode = 0o600
)

// The last free bytes of a disk are kept for what matters most.
const (
	raftReserve  = 4 << 20  // below it, only terms, votes and membership are stored
	writeReserve = 16 << 20 // below it, and room for a snapshot, only reads and expiry too
)

var identityKey = []byte("memcas")

// An identity says who a node is. It lives and dies with the log, so that a
// wiped node cannot vote as its old self.
type identity struct {
	node    string
	cluster string // the founder's node; empty until this node has founded or joined one
}

func newID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	return hex.EncodeToString(id[:])
}

func (s *logStore) setIdentity(id identity) error {
	var e encoder
	e.bytes([]byte(id.node))
	e.bytes([]byte(id.cluster))
	return s.Set(identityKey, e)
}

func (s *logStore) identity() (identity, error) {
	value, err := s.Get(identityKey)
	if err != nil {
		return identity{}, err
	}
	d := decoder{rest: value}
	id := identity{node: string(d.bytes()), cluster: string(d.bytes())}
	return id, d.err
}

// A folder is a node's files, locked against other servers.
type folder struct {
	cfg       *Config
	lock      *os.File
	logs      *logStore
	snapshots snapshotStore
}

// holdsData reports whether a node has ever been started in dir.
func holdsData(dir string) bool {
	if dir == "" {
		return false
	}
	for _, name := range []string{logFile, snapshotsDir} {
		// Data that cannot be seen is not the same as none.
		if _, err := os.Lstat(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return true
		}
	}
	return false
}

// lockFolder makes the folder and its log if need be, and changes nothing else.
func lockFolder(cfg *Config) (*folder, error) {
	if err := makeDir(cfg.Dir); err != nil {
		return nil, err
	}
	lock, err := os.Open(cfg.Dir)
	if err != nil {
		return nil, err
	}
	f := &folder{cfg: cfg, lock: lock}
	err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrInUse
	}
	if err == nil && !holdsData(cfg.Dir) {
		err = f.create()
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return f, nil
}

func (f *folder) path(name string) string { return filepath.Join(f.cfg.Dir, name) }

// create makes a log with an identity in one step, so that one without is damaged.
func (f *folder) create() error {
	if err := f.needRoom(writeReserve); err != nil {
		return err
	}
	temp := f.path(logFile + tempSuffix)
	if err := os.Remove(temp); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	logs, err := f.openLog(context.Background(), temp, false)
	if err != nil {
		return err
	}
	if err := errors.Join(logs.setIdentity(identity{node: newID()}), logs.SetUint64(termKey, 0), logs.BoltStore.StoreLog(endMark(0)), logs.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp, f.path(logFile)); err != nil {
		return err
	}
	return f.lock.Sync()
}

func (f *folder) openLog(stopping context.Context, path string, readOnly bool) (*logStore, error) {
	bolt, err := raftboltdb.New(raftboltdb.Options{
		Path:                    path,
		MsgpackUseNewTimeFormat: true,
		// After a compaction the list of free pages would be most of each write.
		BoltOptions: &bbolt.Options{ReadOnly: readOnly, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if err != nil {
		return nil, err
	}
	return &logStore{BoltStore: bolt, needRoom: f.needRoom, log: f.cfg.Logger, stopping: stopping}, nil
}

func (f *folder) openSnapshots() error {
	dir := f.path(snapshotsDir)
	if err := makeDir(dir); err != nil {
		return err
	}
	files, err := raft.NewFileSnapshotStoreWithLogger(f.cfg.Dir, 1, hclog.NewNullLogger())
	f.snapshots = snapshotStore{files, dir}
	return err
}

// openForWriting opens a folder that has been checked, and clears up after a crash.
func (f *folder) openForWriting(stopping context.Context, c *contents) (err error) {
	if f.logs, err = f.openLog(stopping, f.path(logFile), false); err != nil {
		return err
	}
	if err := f.openSnapshots(); err != nil {
		return err
	}
	for dir, prefix := range map[string]string{f.cfg.Dir: "spool-", f.snapshots.dir: ""} {
		names, _ := os.ReadDir(dir) // what is not removed now only takes room
		for _, e := range names {
			if strings.HasPrefix(e.Name(), prefix) && strings.HasSuffix(e.Name(), tempSuffix) {
				_ = os.RemoveAll(filepath.Join(dir, e.Name()))
			}
		}
	}
	if err := f.logs.BoltStore.DeleteRange(c.last+1, endIndex-1); err != nil {
		return err
	}
	switch {
	case c.superseded:
		return f.logs.DeleteRange(c.first, c.last)
	case c.id.cluster == "" && len(c.members.Servers) > 0: // it crashed just after founding
		c.id.cluster = c.id.node
		return f.logs.setIdentity(c.id)
	case c.id.cluster == "" && c.term > 0: // or just before
		return f.logs.SetUint64(termKey, 0)
	}
	return nil
}

func (f *folder) close() error {
	var err error
	if f.logs != nil {
		err = f.logs.Close()
	}
	return errors.Join(err, f.lock.Close())
}

var errDiskFull = errors.New("the disk is nearly full")

func (f *folder) needRoom(bytes int64) error {
	free, err := f.cfg.freeBytes(f.cfg.Dir)
	if err == nil && free < bytes {
		return fmt.Errorf("%w: %d MiB are free and %d needed", errDiskFull, free>>20, bytes>>20+1)
	}
	return err
}

func freeBytes(dir string) (int64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	return int64(stat.Bavail * uint64(stat.Bsize)), err
}

// makeDir is os.MkdirAll, with each new name on disk before it returns.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, dirMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
