package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	// A follower stands for election after one to three of these without a word
	// from its leader, and a leader steps down after one without a majority.
	electionTimeout = 400 * time.Millisecond

	// leaderWait is how long commands wait for an election. After it they are
	// refused at once, so that clients can try another node.
	leaderWait = 2 * time.Second

	retryPause = 10 * time.Millisecond
	forever    = time.Duration(math.MaxInt64 / 4) // Raft adds up to as much again
)

// A group is a running member of a Raft group, which may be a group of one.
type group struct {
	cfg       *Config
	log       *slog.Logger
	machine   *machine
	folder    *folder
	raft      *raft.Raft
	transport *transport
	queue     queue
	listener  net.Listener // or nil
	door      door
	changed   chan raft.Observation // has a value after the leader has changed

	// Work that waits on Raft ends at stopping, since Raft drops its futures when
	// it shuts down. Connections last until stopped, to deliver the last replies.
	stopping, stopped context.Context
	stop, disconnect  context.CancelFunc
	work, conns       sync.WaitGroup

	id       atomic.Pointer[identity]
	joining  sync.Mutex            // guards changes of id
	obstacle atomic.Pointer[error] // why the node is in no cluster yet, or nil
	rival    atomic.Pointer[error] // why the node must not serve, or nil
	reloads  sync.Mutex
	changing chan struct{} // full through a change of members, or a restore

	// Only run uses these.
	reign reign
	link  *link
}

func startGroup(cfg *Config, m *machine) (*group, error) {
	f, err := lockFolder(cfg)
	if err != nil {
		return nil, err
	}
	g := &group{cfg: cfg, log: cfg.Logger, machine: m, folder: f, changed: make(chan raft.Observation, 1)}
	g.queue.ready, g.changing = make(chan struct{}, 1), make(chan struct{}, 1)
	g.stopping, g.stop = context.WithCancel(context.Background())
	g.stopped, g.disconnect = context.WithCancel(context.Background())
	if err := g.start(); err != nil {
		return nil, errors.Join(err, g.close())
	}
	return g, nil
}

func (g *group) start() error {
	c, err := g.load()
	if err != nil {
		return err
	}
	if err := g.listen(); err != nil {
		return err
	}
	if err := g.folder.openForWriting(g.stopping, c); err != nil {
		return err
	}
	g.id.Store(&c.id)
	if err := g.startRaft(c.alone()); err != nil {
		return err
	}
	if c.id.cluster == "" && len(g.cfg.Peers) <= 1 {
		err = g.found([]raft.Server{g.self()})
	} else if c.alone() {
		err = g.standNow()
	}
	if err != nil {
		return err
	}
	g.log.Info("pinned keys are on disk", "dir", g.cfg.Dir, "node", c.id.node, "items", g.machine.replica.Stats().Items)
	g.work.Go(g.run)
	g.work.Go(g.compactWhenDue)
	if g.cfg.Addr != "" {
		g.work.Go(g.survey)
	}
	if g.listener != nil {
		g.conns.Go(g.accept)
	}
	return nil
}

// load checks the folder, and that the configuration suits it.
func (g *group) load() (*contents, error) {
	// The end of a member's log may never commit, so it is replayed only on trial.
	trial, err := newMachine(g.cfg.settings(), "")
	if err != nil {
		return nil, err
	}
	defer func() { _ = trial.replica.Close() }() // it holds only memory
	m := trial
	c, err := g.folder.check(func(c *contents) *machine {
		if c.alone() {
			m = g.machine
		}
		return m
	})
	switch {
	case err != nil:
		return nil, err
	case g.cfg.Addr == "" && c.id.cluster != "" && !c.alone():
		return nil, fmt.Errorf("%w: the folder belongs to a node of a cluster; give its peer address and peers, "+
			"or if the others are lost for good, run memcasctl cluster recover", ErrConfig)
	case g.cfg.offline:
		return c, nil
	}
	return c, m.suits(g.cfg.settings())
}

func (g *group) startRaft(loaded bool) error {
	conf := raftConfig(g.self().ID, g.log)
	conf.NoSnapshotRestoreOnStart = loaded
	logs, err := raft.NewLogCache(minTrailing, g.folder.logs)
	if err != nil {
		return err
	}
	g.transport = newTransport(g, conf.Logger)
	g.folder.logs.onStore = g.transport.sendEarly
	if g.raft, err = raft.NewRaft(conf, g.machine, logs, g.folder.logs, g.folder.snapshots, g.transport); err != nil {
		return err
	}
	close(g.transport.started)
	g.conns.Go(g.transport.screen)
	g.raft.RegisterObserver(raft.NewObserver(g.changed, false, func(o *raft.Observation) bool {
		_, ok := o.Data.(raft.LeaderObservation)
		return ok
	}))
	return nil
}

func raftConfig(id raft.ServerID, log *slog.Logger) *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID = id
	conf.HeartbeatTimeout = electionTimeout + 1 // see standNow
	conf.ElectionTimeout = electionTimeout + 1
	conf.LeaderLeaseTimeout = electionTimeout
	conf.CommitTimeout = 100 * time.Millisecond // see transport.announce
	conf.MaxAppendEntries = 16
	conf.SnapshotInterval = forever // see growth
	conf.TrailingLogs = minTrailing
	conf.ShutdownOnRemove = false
	conf.NoLegacyTelemetry = true
	// Raft reports every failed call as an error, many times a second. What an
	// operator needs to know is logged by this package.
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: hclog.Off, Output: io.Discard})
	logger.RegisterSink(debugSink{log})
	conf.Logger = logger
	return conf
}

type debugSink struct{ log *slog.Logger }

func (s debugSink) Accept(_ string, _ hclog.Level, msg string, args ...any) {
	s.log.Debug("raft: "+msg, args...)
}

func (g *group) reload(change func(*raft.ReloadableConfig)) error {
	g.reloads.Lock()
	defer g.reloads.Unlock()
	c := g.raft.ReloadableConfig()
	change(&c)
	return g.raft.ReloadConfig(c)
}

// standNow starts the first election without waiting to hear from a leader that
// cannot exist. Raft looks at its timer whenever the timeout is shortened.
func (g *group) standNow() error {
	return g.reload(func(c *raft.ReloadableConfig) { c.HeartbeatTimeout = electionTimeout })
}

// run moves commands from the queue to the leader's log, one batch at a time.
// Whatever arrives meanwhile makes the next batch, so the busier the node, the
// more writes share a sync.
func (g *group) run() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var known raft.ServerAddress
	changedAt := time.Now()
	for g.stopping.Err() == nil {
		leader, id := g.raft.LeaderWithID()
		if leader != known {
			known, changedAt = leader, time.Now()
			g.dropLink()
			g.logLeader(leader)
		}
		wait := forever
		switch rival := g.rival.Load(); {
		case rival != nil:
			g.queue.refuse(*rival)
			wait = time.Second
		case id == g.self().ID:
			wait = g.lead()
		case leader != "":
			wait = g.forward(leader)
		case time.Since(changedAt) < leaderWait:
			g.queue.putBack(g.takeOwn())
			wait = leaderWait - time.Since(changedAt)
		default:
			g.queue.refuse(g.whyNoLeader())
		}
		if wait <= 0 {
			continue
		}
		timer.Reset(wait)
		select {
		case <-g.queue.ready:
		case <-g.changed:
		case <-timer.C:
		case <-g.stopping.Done():
		}
	}
	g.queue.close()
	g.resign()
}

func (g *group) logLeader(leader raft.ServerAddress) {
	switch {
	case g.cfg.Addr == "":
	case leader == "":
		g.log.Warn("the cluster has no leader")
	default:
		g.log.Info("the cluster has a leader", "leader", hostPort(leader), "term", g.raft.CurrentTerm())
	}
}

func (g *group) close() error {
	g.stop()
	g.work.Wait()
	g.disconnect()
	var errs []error
	if g.listener != nil {
		errs = append(errs, g.listener.Close())
	}
	g.conns.Wait()
	if g.raft != nil {
		errs = append(errs, g.raft.Shutdown().Error())
	}
	if g.transport != nil {
		errs = append(errs, g.transport.Close())
	}
	return errors.Join(append(errs, g.folder.close())...)
}
