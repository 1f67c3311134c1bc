package storage

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
)

// An Identity says who a node is. It lives and dies with the log, so that a node
// with an emptied folder cannot vote as its old self.
type Identity struct {
	Node    uint64 `json:"node"`    // random, and never zero
	Cluster uint64 `json:"cluster"` // zero until the node founds or joins a cluster
	Run     uint64 `json:"run"`     // higher at each start
	Extra   []byte `json:"extra"`   // the caller's own
}

// The lowest values of a stored Run say how far the folder's creation got.
const (
	unfinishedRun = 0 // the other files may be incomplete
	builtRun      = 1 // Rebuild wrote the files, and no node has used them
	firstRun      = 2
)

// NewID returns a random ID for a node. Raft reserves zero and the two highest numbers.
func NewID() uint64 { return 1 + rand.Uint64N(1<<64-3) }

// A Folder is a node's files, locked against other servers. After [Folder.Start]
// it is safe for concurrent use. Identity, Usage and Err never wait for the disk.
type Folder struct {
	dir   string
	lock  *os.File
	isNew bool // the folder holds nothing that must be kept

	identityMu sync.Mutex // held while the identity is written
	identity   atomic.Pointer[Identity]

	manifestMu sync.Mutex // held while the manifest is written
	manifest   atomic.Pointer[manifest]

	log logWriter

	reserveMu     sync.Mutex   // held to change the reserve, and to measure the free space
	reserved      atomic.Int64 // see Usage.Reserved
	free          atomic.Int64 // see Usage.Free
	live          atomic.Int64 // see SetLive
	liveKnown     atomic.Bool
	pendingBytes  atomic.Int64 // see Usage.Pending
	replacedBytes atomic.Int64 // the part of log.written that the snapshot replaces
	removed       atomic.Pointer[error]

	maintenanceWanted chan struct{}
	stop              context.CancelFunc // nil before Start
	background        sync.WaitGroup
}

// Exists reports whether a node has ever been started in dir, in any format.
func Exists(dir string) bool {
	for _, name := range []string{identityFile, manifestFile, snapshotsDir, "raft.db"} {
		if dir != "" && exists(filepath.Join(dir, name)) {
			return true
		}
	}
	return false
}

// Open makes the folder if it is missing, locks it and reads the identity.
// A folder without data gets a new identity, which [Folder.Start] stores.
func Open(dir string) (*Folder, error) {
	if err := makeDir(dir); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	f := &Folder{dir: dir, lock: lock, maintenanceWanted: make(chan struct{}, 1)}
	err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrInUse
	}
	if err == nil {
		err = f.readIdentity()
	}
	if err != nil {
		return nil, errors.Join(err, unlock(lock))
	}
	f.measureFreeSpace()
	return f, nil
}

// readIdentity reads the identity and advances its Run, in memory only.
func (f *Folder) readIdentity() error {
	id := Identity{Node: NewID()}
	if exists(f.path(identityFile)) || exists(f.path(manifestFile)) {
		var err error
		id, err = readSmallFile[Identity](f, identityFile)
		if err != nil {
			return err
		}
		f.isNew = id.Run == unfinishedRun
	} else {
		f.isNew = !Exists(f.dir)
	}
	id.Run = max(id.Run+1, firstRun)
	f.identity.Store(&id)
	f.manifest.Store(new(manifest))
	return nil
}

// Dir returns the folder's path.
func (f *Folder) Dir() string { return f.dir }

// Identity returns the node's identity, with the Run of this start.
// The caller must not change the bytes of Extra.
func (f *Folder) Identity() Identity { return *f.identity.Load() }

// SetIdentity stores a new identity in one step. Call it only after Start.
func (f *Folder) SetIdentity(id Identity) error {
	f.identityMu.Lock()
	defer f.identityMu.Unlock()
	id.Run = max(id.Run, f.Identity().Run)
	if err := writeSmallFile(f, identityFile, id); err != nil {
		return err
	}
	f.identity.Store(&id)
	return nil
}

// Start makes the folder ready for writing. It stores the Run, and clears what a
// crash left. It needs no free space, except in a new folder. Call Load first.
func (f *Folder) Start() error {
	if f.isNew {
		if err := f.create(); err != nil {
			return err
		}
	}
	if err := f.openLog(); err != nil {
		return err
	}
	// This also syncs the folder, so the manifest that Load saw is now on disk.
	if err := f.SetIdentity(f.Identity()); err != nil {
		return err
	}
	f.isNew = false
	if f.log.conflicts {
		err := f.updateManifest(func(m *manifest) { m.VoidUpTo = m.Synced })
		if err != nil {
			return err
		}
	}
	f.retireUnlisted()
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	f.background.Go(func() { f.maintain(ctx) })
	return nil
}

// create writes an empty folder. Until Start stores a higher Run,
// the next start does it all again.
func (f *Folder) create() error {
	id := f.Identity()
	id.Run = unfinishedRun
	if err := writeSmallFile(f, identityFile, id); err != nil {
		return err
	}
	if err := errors.Join(makeDir(f.path(logDir)), makeDir(f.path(snapshotsDir))); err != nil {
		return err
	}
	first := newSegment(1, minSegmentSize)
	err := f.writeBlank(context.Background(), first)
	if err != nil {
		return err
	}
	f.log.reset(first)
	return f.updateManifest(func(m *manifest) { *m = manifest{Segments: []*segment{first}} })
}

// Rebuild discards all that the folder holds in this format, and calls fill to
// write it again under the given identity. It is for a migration, and takes the
// place of Load and Start. Afterwards the folder is as Open would return it.
func (f *Folder) Rebuild(id Identity, fill func() error) error {
	id.Run = builtRun
	f.identity.Store(&id)
	f.isNew = true
	if err := f.Start(); err != nil {
		return errors.Join(err, f.stopWriting())
	}
	if err := errors.Join(fill(), f.stopWriting()); err != nil {
		return err
	}
	return f.readIdentity()
}

// HasRun reports whether a node has been started on the folder in this format. If
// not, Rebuild discards nothing of value. Call it before Start.
func (f *Folder) HasRun() bool { return f.Identity().Run > firstRun }

// Close records where the log ends, and unlocks the folder. No other call may be
// running. If the disk hangs, so does Close.
func (f *Folder) Close() error {
	return errors.Join(f.stopWriting(), unlock(f.lock))
}

// unlock does more than close the file. A child process that is just being started has
// a copy of the descriptor, and would keep the folder locked for a moment.
func unlock(lock *os.File) error {
	return errors.Join(syscall.Flock(int(lock.Fd()), syscall.LOCK_UN), lock.Close())
}

func (f *Folder) stopWriting() error {
	if f.stop != nil {
		f.stop()
		f.background.Wait()
		f.stop = nil
		// This notes the end of the log, so that the next start can tell if it is lost.
		// If it fails, that start is like one after a crash.
		if f.checkFiles() == nil {
			_ = f.updateManifest(func(*manifest) {})
		}
		f.background.Wait() // for the files that this deletes
	}
	return f.log.close()
}
