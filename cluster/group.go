package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

const (
	// startWait is how long a request waits for a node that is starting.
	startWait = 3 * time.Second

	// closeTimeout bounds a stop. Only a hung disk, or the replay of a very long log, takes that long.
	closeTimeout = 4 * time.Second

	pollInterval = 5 * time.Millisecond
)

var errLoading = errors.New("the pinned keys are still being loaded")

// A group is a running member of a Raft group, which may be a group of one. It
// holds the folder, the peer port and the goroutines.
type group struct {
	node    *Node
	cfg     *Config
	log     *slog.Logger
	machine *machine.Machine
	folder  *storage.Folder
	links   links
	process string // tells this process from another with the same node ID
	started time.Time

	ctx  context.Context // ends when the node stops
	stop context.CancelFunc
	work sync.WaitGroup

	loaded      chan struct{} // closed when loading has ended
	loadErr     error
	loadedIndex uint64 // the last entry that the folder had at the start

	nodeID  atomic.Uint64          // zero until it is known
	driver  atomic.Pointer[driver] // nil until the node is in a cluster
	serving atomic.Pointer[driver] // the same, but nil while requests are not served
	state   atomic.Pointer[state]
	stateMu sync.Mutex // held to change state and serving

	identityMu sync.Mutex    // held to change the folder's identity, and to found or join a cluster
	restoring  chan struct{} // full during a restore

	surveyWanted chan struct{}
	lastSurvey   atomic.Pointer[pastSurvey]
	lastClaim    atomic.Pointer[claim]
	listenErr    atomic.Pointer[error]     // why the peer port is not bound yet, or nil
	boundAt      atomic.Pointer[time.Time] // when the peer port was bound, or nil

	spareForData     atomic.Int32 // see spareDisks
	spareForLog      atomic.Int32
	nextCompactCheck atomic.Int64 // the size of the log at which to see if a snapshot is due
	logGrown         chan struct{}
}

// startGroup locks the folder and binds the peer port. The data loads in the background.
func startGroup(n *Node) (*group, error) {
	folder, err := storage.Open(n.cfg.Dir)
	if err != nil {
		return nil, err
	}
	g := &group{
		node: n, cfg: &n.cfg, log: n.cfg.Logger, machine: n.machine, folder: folder,
		process: rand.Text(), started: time.Now(),
		loaded: make(chan struct{}), surveyWanted: make(chan struct{}, 1), logGrown: make(chan struct{}, 1),
		restoring: make(chan struct{}, 1),
	}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.links.group = g
	g.state.Store(&state{loading, errLoading})
	g.lastSurvey.Store(new(pastSurvey))
	err = g.prepare()
	if err != nil {
		return nil, errors.Join(err, g.close())
	}
	g.work.Go(g.monitor)
	g.work.Go(func() {
		defer close(g.loaded)
		err := g.load()
		if err != nil {
			g.loadErr = g.cfg.explainFailedStart(err)
			g.setState(refused, g.loadErr)
		}
	})
	return g, nil
}

func (g *group) id() uint64 { return g.nodeID.Load() }

// members returns the members as this node knows them. The list is empty until it is in a cluster.
func (g *group) members() raftnode.Members {
	d := g.driver.Load()
	if d == nil {
		return nil
	}
	return d.status().Members
}

// awaitServing returns the driver. It waits a little for a node that is starting.
func (g *group) awaitServing() (*driver, error) {
	arrived := time.Now()
	for {
		s, d := g.state.Load(), g.serving.Load()
		if d != nil {
			return d, nil
		}
		starting := time.Since(g.started) < startWait || s.standing == loading && time.Since(arrived) < startWait
		if s.problem != nil && (!starting || s.standing == refused) {
			return nil, s.problem
		}
		if !peers.Sleep(g.ctx, pollInterval) {
			return nil, raftnode.ErrClosed
		}
	}
}

// run waits for the outcome of a request.
func (g *group) run(r *raftnode.Request) error {
	d, err := g.awaitServing()
	if err != nil {
		return notApplied(err)
	}
	return d.run(r)
}

// catchUp waits until this node has applied all that was committed before the call.
func (g *group) catchUp() error { return g.run(new(raftnode.Request)) }

func (g *group) close() error {
	d := g.driver.Load()
	if d != nil {
		d.drain()
	}
	g.stop()
	g.work.Wait()
	return g.folder.Close()
}

// finishInTime returns the result of f, or gives up on it after closeTimeout.
// A sync that hangs cannot be interrupted, and must not keep the process alive.
func finishInTime(f func() error) error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	select {
	case err := <-result:
		return err
	case <-time.After(closeTimeout):
		return fmt.Errorf("stopped without closing the data folder, which has not answered for %v; no acknowledged write is lost", closeTimeout)
	}
}
