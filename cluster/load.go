package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/memcas/memcas/internal/format1"
	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

// prepare does the quick part of a start, whose errors the caller gets at once.
func (g *group) prepare() error {
	if !format1.Present(g.cfg.Dir) {
		g.adoptIdentity()
	}
	if g.cfg.Addr != "" {
		return g.listenForPeers()
	}
	if storage.Exists(g.cfg.Dir) {
		return nil
	}
	return g.folder.Usage().CheckRoom(0)
}

// adoptIdentity takes the node's ID and prefixes from the folder. It needs none of the data.
func (g *group) adoptIdentity() {
	id := g.folder.Identity()
	g.nodeID.Store(id.Node)
	prefixes := notesOf(id).Prefixes
	g.node.prefixes.add(prefixes, len(prefixes) > 0)
}

// load reads the folder and starts the node. It writes nothing until the data
// and the configuration have been checked.
func (g *group) load() error {
	err := format1.Migrate(g.folder, func(old format1.Preview) error {
		g.log.Info("converting the data folder to the present format", "dir", g.cfg.Dir)
		g.node.prefixes.add(old.Machine.Settings().PinPrefixes, len(old.Members) > 0)
		return g.checkConfig(old.Node, old.Members, old.Machine)
	})
	if err != nil {
		return err
	}
	g.adoptIdentity()
	stored, members, err := readFolder(g.ctx, g.folder, g.machine)
	if err != nil {
		return err
	}
	g.loadedIndex = stored.Snapshot.Index + uint64(len(stored.Entries))
	var d *driver
	if len(members) > 0 {
		d, err = g.newDriver(stored)
		if err == nil {
			err = g.checkConfig(g.id(), members, g.machine)
		}
		if err != nil {
			return err
		}
	}
	g.folder.SetLive(g.machine.SnapshotBytes())
	err = g.folder.Start()
	if err != nil {
		return err
	}
	g.work.Go(func() {
		_ = format1.MarkAsNewer(g.folder) // The mark only improves a message, and the next start tries again.
	})
	return g.begin(d, stored, members)
}

// readFolder loads the snapshot into m. It returns what Raft has stored, and the
// last list of members in that.
func readFolder(ctx context.Context, f *storage.Folder, m *machine.Machine) (raftnode.Stored, raftnode.Members, error) {
	state, err := f.Load(loadInto(ctx, m))
	stored := raftnode.Stored{HardState: state.HardState, Entries: state.Entries, Promises: notesOf(f.Identity()).Promises}
	if err != nil || state.Snapshot.Index == 0 {
		return stored, nil, err
	}
	members, err := raftnode.DecodeMembers(state.Snapshot.Members)
	stored.Snapshot = raftnode.SnapshotMeta{Index: state.Snapshot.Index, Term: state.Snapshot.Term, Members: members}
	if err == nil {
		members, err = stored.LastMembers()
	}
	if err != nil {
		return stored, nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	// A transaction may name its cluster, and must have the same outcome when it is replayed.
	_, cluster := logOwner(f.Identity(), stored.Snapshot.Index)
	m.Replica().SetCluster(formatID(cluster))
	return stored, members, nil
}

// checkConfig refuses a configuration that does not suit the folder. A member of
// a cluster may have any settings, since it follows those of the cluster.
func (g *group) checkConfig(id uint64, members raftnode.Members, m *machine.Machine) error {
	alone := members.HasOnly(id)
	switch {
	case g.cfg.Addr == "" && len(members) > 0 && !alone:
		return fmt.Errorf("%w: the folder belongs to a node of a cluster; give its peer address and peers, "+
			"or if the others are lost for good, run memcasctl cluster recover", ErrConfig)
	case alone && !g.cfg.offline:
		return m.Suits(g.cfg.settings())
	}
	return nil
}

// newDriver makes the Raft node, which applies the log that is known to be committed.
func (g *group) newDriver(stored raftnode.Stored) (*driver, error) {
	d := &driver{
		group: g, started: time.Now(), timer: time.NewTimer(time.Hour), tickAt: time.Hour,
		writeWanted: make(chan struct{}, 1), replies: make(chan *output, replyQueue),
	}
	var err error
	d.raft, err = raftnode.New(raftnode.Config{
		ID: g.id(), Machine: g.machine, Nonce: rand.Uint64(), WallClock: g.cfg.Now, StartJob: d.startJob, Clock: d.now,
	}, stored, 0)
	if err != nil {
		return nil, err
	}
	d.started = time.Now() // The replay is no part of any timeout.
	d.lastStatus.Store(&timedStatus{Status: d.raft.Status(0)})
	return d, nil
}

// startJob applies a long entry while the driver's mutex is free.
func (d *driver) startJob(job *raftnode.Job) {
	d.group.work.Go(func() {
		job.Run()
		d.update(d.raft.EndJob)
	})
}

func (g *group) startDriver(d *driver) {
	g.driver.Store(d)
	d.start(g.ctx, &g.work)
	if g.cfg.Addr != "" {
		g.work.Go(func() { g.savePromises(d) })
	}
}

// begin starts a node whose folder has been loaded. d is nil if the folder holds no members.
func (g *group) begin(d *driver, stored raftnode.Stored, members raftnode.Members) error {
	id := g.folder.Identity()
	// A founder that crashed before its first snapshot has told nobody of its cluster.
	hasJoined := id.Cluster != 0 && id.Cluster != id.Node
	var err error
	switch {
	case notesOf(id).Refused != "":
		g.setState(refused, copyError(notesOf(id).Refused))
	case d != nil:
		err = g.resume(d, members)
	case hasJoined && g.cfg.Addr != "":
		d, err = g.newDriver(stored)
		if err == nil {
			err = g.resume(d, nil)
		}
	case hasJoined:
		err = fmt.Errorf("%w: the folder belongs to a node of a cluster, but holds no data yet; give its peer address and peers", ErrConfig)
	case g.cfg.Addr == "":
		err = g.found(raftnode.Members{{ID: g.id(), Voter: true}})
	default:
		g.setState(empty, errWaitingForPeers)
	}
	if err != nil {
		return err
	}
	if g.cfg.Addr == "" {
		g.listenInFolder()
	}
	g.log.Info("pinned keys are on disk", "dir", g.cfg.Dir, "node", formatID(g.id()), "items", g.machine.Replica().Stats().Items)
	g.work.Go(g.surveyForever)
	return nil
}

// resume starts a node that is in a cluster.
func (g *group) resume(d *driver, members raftnode.Members) error {
	// The other members rely on this node's prefixes as soon as it reports them.
	err := g.savePrefixes()
	if err != nil {
		return err
	}
	g.startDriver(d)
	self, isMember := members.Find(g.id())
	switch {
	case len(g.cfg.Peers) <= 1 && members.HasOnly(g.id()):
		g.prepareLoneNode(d)
		g.setState(active, nil)
	case isMember && self.Addr != g.cfg.Addr && notesOf(g.folder.Identity()).MovedTo != g.cfg.Addr:
		g.setState(moved, errCheckingPeers)
	case isMember && members.Voters() == 1:
		g.setState(checking, errCheckingPeers)
	default:
		g.setState(active, nil)
	}
	return nil
}

// prepareLoneNode lets a lone node elect itself and take new settings before it
// serves. If that fails, the status says why, and the survey tries again.
func (g *group) prepareLoneNode(d *driver) {
	if d.run(new(raftnode.Request)) == nil && g.configure(d) == nil {
		g.narrowPrefixes(nil)
	}
}
