package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/memcas/memcas/internal/machine"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
	"github.com/memcas/memcas/store"
)

var errNoFolder = errors.New("pinned keys have no data folder")

// A Node holds pinned keys durably. It is a [store.Backend], and safe for
// concurrent use. Close it after the store that uses it.
type Node struct {
	cfg         Config
	machine     *machine.Machine
	prefixes    prefixRoutes
	credentials atomic.Pointer[credentials]

	group  atomic.Pointer[group] // nil until there is something to keep
	closed atomic.Bool

	// A lone node starts its group at the first write.
	starts      singleflight.Group
	startMu     sync.RWMutex // held through a start, and read-held to use the machine before that
	starting    atomic.Bool  // A start is under way. It lasts if the disk hangs.
	lastFailure atomic.Pointer[failedStart]
}

type failedStart struct {
	err error
	at  time.Time
}

var _ store.Backend = (*Node)(nil)

// Open starts a node. It checks and loads the data that the folder holds, and
// leaves it as it is if that fails. It does not wait for other nodes.
func Open(cfg Config) (*Node, error) {
	n, err := Start(cfg)
	if err != nil {
		return nil, err
	}
	err = n.Wait()
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// Start is like [Open], but returns while the data is still loading, so that a
// store can serve its cache keys meanwhile. Operations on pinned keys wait for a
// few seconds, and are then refused. Call [Node.Wait] for the result of the load.
func Start(cfg Config) (*Node, error) {
	err := cfg.complete()
	if err != nil {
		return nil, err
	}
	initial := cfg.settings()
	if cfg.offline {
		initial = Settings{} // A new folder takes the settings of the backup.
	}
	n := &Node{cfg: cfg}
	n.machine, err = machine.New(initial)
	if err != nil {
		return nil, err
	}
	n.credentials.Store(newCredentials(cfg.TLS))
	n.prefixes.add(cfg.PinPrefixes, cfg.Addr == "")
	if cfg.Addr == "" && !storage.Exists(cfg.Dir) {
		return n, nil
	}
	g, err := startGroup(n)
	if err != nil {
		return nil, errors.Join(cfg.explainFailedStart(err), n.machine.Close())
	}
	n.group.Store(g)
	return n, nil
}

// Wait waits until the data is loaded. If it returns an error, close the node.
func (n *Node) Wait() error {
	g := n.group.Load()
	if g == nil {
		return nil
	}
	<-g.loaded
	return g.loadErr
}

// awaitGroup returns the group, which it starts if need be. If that fails, the
// next call tries again.
func (n *Node) awaitGroup() (*group, error) {
	g := n.group.Load()
	if g != nil {
		return g, nil
	}
	var err error
	select {
	case result := <-n.starts.DoChan("", func() (any, error) { return nil, n.startLate() }):
		err = result.Err
	case <-time.After(startWait):
		err = inFolder(n.cfg.Dir, fmt.Errorf("the folder is not ready after %v", startWait))
	}
	if err != nil {
		n.lastFailure.Store(&failedStart{err, time.Now()})
		return nil, err
	}
	return n.group.Load(), nil
}

// startLate starts the group of a lone node that had no folder when it was opened.
func (n *Node) startLate() error {
	n.startMu.Lock()
	defer n.startMu.Unlock()
	n.starting.Store(true)
	defer n.starting.Store(false)
	switch {
	case n.closed.Load():
		return raftnode.ErrClosed
	case n.group.Load() != nil:
		return nil
	case n.cfg.Dir == "":
		return errNoFolder
	}
	g, err := startGroup(n)
	if err != nil {
		return n.cfg.explainFailedStart(err)
	}
	<-g.loaded
	if g.loadErr != nil {
		return errors.Join(g.loadErr, g.close())
	}
	n.group.Store(g)
	return nil
}

// explainFailedStart names the folder, and says what to do about damage.
func (c *Config) explainFailedStart(err error) error {
	switch {
	case !errors.Is(err, ErrDamaged):
	case len(c.Peers) > 1:
		err = fmt.Errorf("%w; if the other nodes have a quorum, start this one with an empty folder, and it will join as a new member", err)
	default:
		err = fmt.Errorf("%w; move the folder away, and put a backup in its place with memcasctl restore", err)
	}
	return inFolder(c.Dir, err)
}

func inFolder(dir string, err error) error { return fmt.Errorf("pinned keys in %s: %w", dir, err) }

// whileEmpty runs f, and reports true, if no pinned key has ever been written.
func (n *Node) whileEmpty(f func()) bool {
	if n.group.Load() != nil || !n.startMu.TryRLock() {
		return false
	}
	defer n.startMu.RUnlock()
	if n.group.Load() != nil || n.closed.Load() || storage.Exists(n.cfg.Dir) {
		return false
	}
	f()
	return true
}

// Scan yields the items. It sees every write that was acknowledged before the call.
func (n *Node) Scan(values bool) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		if n.whileEmpty(func() {}) {
			return
		}
		err := n.run(new(raftnode.Request))
		if err != nil {
			yield(store.Item{}, err)
			return
		}
		n.machine.Replica().Scan(values)(yield)
	}
}

// run starts the group if need be, and waits for the outcome of a request.
func (n *Node) run(r *raftnode.Request) error {
	g, err := n.awaitGroup()
	if err != nil {
		return notApplied(err)
	}
	return g.run(r)
}

func notApplied(cause error) error { return fmt.Errorf("%w: %w", store.ErrUnavailable, cause) }

// Decided is as [store.Replica.Decided], on this node's copy.
func (n *Node) Decided(op *store.Op, user string) (store.Result, bool) {
	return n.machine.Replica().Decided(op, user)
}

// Stats describes this node's copy, and counts the operations that came in through it.
func (n *Node) Stats() store.TableStats { return n.machine.Replica().Stats() }

// SetLimit changes the budget on every node. The new one lasts until the next
// call, or until the nodes are started with another [Config.PinBytes].
func (n *Node) SetLimit(bytes int64) error {
	if bytes <= 0 {
		return fmt.Errorf("a pinned budget of %d bytes is not positive", bytes)
	}
	return n.run(&raftnode.Request{Command: machine.SetLimit(bytes)})
}

// Observe is as [store.Store.Observe]. It reports changes as this node applies
// them, whichever node they came in through.
func (n *Node) Observe(changed func(key []byte)) (cancel func()) {
	return n.machine.Replica().Observe(changed)
}

// WatchPrefixes tells a store which keys to treat as pinned: those with a prefix
// of this node, of another node, or of the cluster. See [store.Backend].
func (n *Node) WatchPrefixes(f func(prefixes []string, known bool)) (cancel func()) {
	return n.prefixes.watch(f)
}

// SetTLS replaces [Config.TLS] for the connections that follow. Use it when a
// certificate has been renewed.
func (n *Node) SetTLS(c *tls.Config) error {
	switch {
	case c == nil || n.cfg.TLS == nil:
		return fmt.Errorf("%w: TLS cannot be turned on or off while a node runs", ErrConfig)
	case c.RootCAs == nil:
		return fmt.Errorf("%w: %w", ErrConfig, errNoAuthority)
	}
	n.credentials.Store(newCredentials(c))
	return nil
}

// ClientAddrs returns the [Config.ClientAddr] of this node and of the other
// members, sorted. A member stays in the list while it is down, but is missing
// until it has answered once since this node started. It never waits.
func (n *Node) ClientAddrs() []string {
	addrs := []string{n.cfg.ClientAddr}
	g := n.group.Load()
	if g != nil {
		for _, m := range g.members() {
			addrs = append(addrs, g.links.contact(m.ID).clientAddr)
		}
	}
	return distinct(addrs)
}

// Close stops the node. A leader first hands over to another member. Close
// returns within a few seconds, with an error if the disk hangs.
func (n *Node) Close() error {
	if n.closed.Swap(true) {
		return nil
	}
	return finishInTime(func() error {
		n.startMu.Lock()
		g := n.group.Load()
		n.startMu.Unlock()
		var err error
		if g != nil {
			err = g.close()
		}
		return errors.Join(err, n.machine.Close())
	})
}
