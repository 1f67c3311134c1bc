package cluster

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/store"
)

var (
	errClosed   = errors.New("the node is shutting down")
	errNoFolder = errors.New("pinned keys have no data folder")
)

// A Node holds pinned keys durably. It is a [store.Backend], and safe for
// concurrent use. Close it after the store that uses it.
type Node struct {
	cfg     Config
	machine *machine
	group   atomic.Pointer[group] // nil until there is something to keep

	mu      sync.Mutex // guards the start of the group, and all below
	closed  bool
	failure error // of the last start
}

var _ store.Backend = (*Node)(nil)

// Open starts a node. It checks and loads the data that the folder holds, and
// leaves it as it is if that fails. It does not wait for other nodes.
func Open(cfg Config) (*Node, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	m, err := newMachine(cfg.settings(), cfg.Dir)
	if err != nil {
		return nil, err
	}
	n := &Node{cfg: cfg, machine: m}
	if cfg.Addr != "" || holdsData(cfg.Dir) {
		if _, err := n.start(); err != nil {
			return nil, errors.Join(err, m.replica.Close())
		}
	}
	return n, nil
}

// start returns the group, which it starts if need be.
func (n *Node) start() (*group, error) {
	if g := n.group.Load(); g != nil {
		return g, nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	switch g := n.group.Load(); {
	case g != nil:
		return g, nil
	case n.closed:
		return nil, errClosed
	case n.cfg.Dir == "":
		return nil, errNoFolder
	case n.failure != nil && n.machine.index.Load() > 0:
		return nil, n.failure // the machine holds part of a folder that was then refused
	}
	g, err := startGroup(&n.cfg, n.machine)
	if err != nil {
		n.failure = fmt.Errorf("pinned keys in %s: %w", n.cfg.Dir, err)
		return nil, n.failure
	}
	n.group.Store(g)
	return g, nil
}

// whileEmpty runs f, and reports true, if no pinned key has ever been written.
func (n *Node) whileEmpty(f func()) bool {
	if n.group.Load() != nil {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.group.Load() != nil || n.closed || n.machine.index.Load() > 0 || holdsData(n.cfg.Dir) {
		return false
	}
	f()
	return true
}

func (n *Node) submit(c command) reply {
	g, err := n.start()
	if err != nil {
		return failure(refused, err)
	}
	return g.queue.submit(c, requestTimeout)
}

// Do runs the batch's operations in order. It waits at most a few seconds for
// each group of them, and once one has failed it refuses the rest.
func (n *Node) Do(b *store.Batch) {
	b.Unread = 0 // ReadLimit is not applied to what goes through the log
	if b.NoWait {
		return
	}
	if !slices.ContainsFunc(b.Ops[len(b.Results):], creates) && n.whileEmpty(func() { n.machine.replica.Apply(b, 0, 0) }) {
		return
	}
	maxValue := max(n.cfg.MaxValue, n.machine.settings().MaxValue)
	for len(b.Results) < len(b.Ops) {
		room := commandBytes
		if b.ValueLimit > 0 {
			if room = min(room, b.ValueLimit-len(b.Values)); room <= 0 {
				return
			}
		}
		c, sent := opsCommand(n.machine.run, b.Ops[len(b.Results):], room, maxValue)
		end := len(b.Results) + sent
		r := n.submit(c)
		if r.outcome == applied && !takeResults(b, r.body, end) {
			r = failure(unknown, errMalformed)
		}
		if r.outcome != applied {
			failRest(b, r, end)
		}
	}
}

// takeResults appends at least one result from a reply, and none past end.
func takeResults(b *store.Batch, body []byte, end int) bool {
	for d := (decoder{rest: body}); ; {
		r := d.result()
		if d.err != nil || len(b.Results) == end {
			return false
		}
		at := len(b.Values)
		b.Values = append(b.Values, r.Value...)
		r.Value = b.Values[at:len(b.Values):len(b.Values)]
		b.Results = append(b.Results, r)
		if !d.more() {
			return true
		}
	}
}

// failRest answers all that is left. The operations from sent on never left this node.
func failRest(b *store.Batch, r reply, sent int) {
	for i := len(b.Results); i < len(b.Ops); i++ {
		status := store.Unavailable
		if r.outcome == unknown && i < sent && changes(&b.Ops[i]) {
			status = store.Unknown
		}
		b.Results = append(b.Results, store.Result{Status: status, Value: r.body})
	}
}

// Scan yields the items. It sees every write that was acknowledged before the call.
func (n *Node) Scan(values bool) iter.Seq2[store.Item, error] {
	return func(yield func(store.Item, error) bool) {
		if n.whileEmpty(func() {}) {
			return
		}
		g, err := n.start()
		if err == nil {
			err = g.catchUp()
		}
		if err != nil {
			yield(store.Item{}, fmt.Errorf("%w: %w", store.ErrUnavailable, err))
			return
		}
		n.machine.replica.Scan(values)(yield)
	}
}

// catchUp waits until this node has applied all that was committed before the call.
func (g *group) catchUp() error {
	r := g.queue.submit(command{cmdSync}, requestTimeout)
	if r.outcome != applied {
		return errors.New(string(r.body))
	}
	d := decoder{rest: r.body}
	index := d.uint()
	for deadline := time.Now().Add(requestTimeout); g.machine.index.Load() < index; {
		if time.Now().After(deadline) || !sleep(g.stopping, time.Millisecond) {
			return errors.New("this node is behind the leader")
		}
	}
	return nil
}

// Stats describes this node's copy, and counts the operations that came in through it.
func (n *Node) Stats() store.TableStats { return n.machine.replica.Stats() }

// SetLimit changes the budget on every node. The new one lasts until the next
// call, or until the nodes are started with another [Config.PinBytes].
func (n *Node) SetLimit(bytes int64) error {
	if bytes <= 0 {
		return fmt.Errorf("a pinned budget of %d bytes is not positive", bytes)
	}
	return n.submit(numberCommand(cmdSetLimit, uint64(bytes))).err()
}

// Observe is as [store.Store.Observe]. It reports changes as this node applies
// them, whichever node they came in through.
func (n *Node) Observe(changed func(key []byte)) (cancel func()) {
	return n.machine.replica.Observe(changed)
}

// Close stops the node. A leader first hands over to another member.
func (n *Node) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil
	}
	n.closed = true
	var err error
	if g := n.group.Load(); g != nil {
		err = g.close()
	}
	return errors.Join(err, n.machine.replica.Close())
}

// Submit runs Do on a goroutine.
func (n *Node) Submit(b *store.Batch, done func()) {
	go func() {
		n.Do(b)
		done()
	}()
}

// Decided looks up a waiting transaction.
func (n *Node) Decided(op *store.Op, user string) (store.Result, bool) {
	return n.machine.replica.Decided(op, user)
}

// WatchPrefixes reports the configured prefixes.
func (n *Node) WatchPrefixes(f func([]string, bool)) (cancel func()) {
	f(n.cfg.PinPrefixes, true)
	return func() {}
}
