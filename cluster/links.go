package cluster

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
)

// links holds what this node knows of the others, and its streams to them.
type links struct {
	group *group

	mu   sync.Mutex
	byID map[uint64]*link
}

// A contact is the process that has been recognized as a node. Its address is used in
// place of the one in the list of members, because that list needs a quorum to change.
type contact struct {
	addr, clientAddr, process string
}

// A link is the connection to one node. It is replaced when that node's process is.
type link struct {
	contact
	usedAt time.Time

	ctx    context.Context // ends the streams in both directions
	cancel context.CancelFunc

	// Entries have a stream of their own, so that heartbeats and votes do not wait
	// behind them on a narrow network. Both are nil until the first message.
	control, bulk *peers.Stream
}

// get returns the link to a node, and makes it if need be. The caller holds the mutex.
func (ls *links) get(id uint64) *link {
	l := ls.byID[id]
	if l == nil {
		l = &link{usedAt: time.Now()}
		l.ctx, l.cancel = context.WithCancel(ls.group.ctx)
		if ls.byID == nil {
			ls.byID = make(map[uint64]*link)
		}
		ls.byID[id] = l
	}
	return l
}

// contact returns the zero value for a node that has not been recognized.
func (ls *links) contact(id uint64) contact {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.byID[id]
	if l == nil {
		return contact{}
	}
	return l.contact
}

// setContact ends all connections with the process that was known as this node before.
func (ls *links) setContact(id uint64, c contact) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.get(id)
	if l.process != "" && l.process != c.process {
		l.cancel()
		delete(ls.byID, id)
		l = ls.get(id)
	}
	l.contact = c
	l.redial()
}

func (l *link) redial() {
	if l.control != nil {
		l.control.Redial()
		l.bulk.Redial()
	}
}

// session returns a context that lasts as long as the process is recognized as
// the node. It reports false if that is over already.
func (ls *links) session(id uint64, process string) (context.Context, bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.get(id)
	l.usedAt = time.Now()
	l.redial() // The node is up.
	return l.ctx, l.process == process
}

// addrs returns the addresses of the members that have been recognized.
func (ls *links) addrs(members raftnode.Members) []string {
	var addrs []string
	for _, m := range members {
		addrs = append(addrs, ls.contact(m.ID).addr)
	}
	return addrs
}

// queue queues messages, and appends the streams that must now be flushed. It never waits.
func (ls *links) queue(streams []*peers.Stream, messages []raftnode.Message) []*peers.Stream {
	if len(messages) == 0 || ls.group.standing() != active {
		return streams
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, m := range messages {
		l := ls.get(m.To)
		if l.control == nil {
			l.control, l.bulk = ls.startStream(l.ctx, m.To), ls.startStream(l.ctx, m.To)
		}
		stream := l.control
		if m.Bulk() {
			stream = l.bulk
		}
		stream.Send(m.Append) // Raft sends again what is lost.
		streams = append(streams, stream)
	}
	return streams
}

func (ls *links) startStream(ctx context.Context, id uint64) *peers.Stream {
	g := ls.group
	stream := peers.NewStream(func(ctx context.Context) (net.Conn, error) { return g.dialMember(ctx, id, forStream) })
	g.work.Go(func() {
		stream.Run(ctx, func(err error) {
			g.log.Debug("no connection to a peer", "node", formatID(id), "err", err)
			d := g.driver.Load()
			d.update(func(now time.Duration) { d.raft.Unreachable(now, id) })
		})
	})
	return stream
}

// strangerLifetime is how long a link lasts to a node that is not a member as far
// as this node knows. It may be a new leader, of which this node has yet to learn.
const strangerLifetime = time.Minute

// prune closes the links to nodes that have been removed.
func (ls *links) prune(members raftnode.Members, leader uint64) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for id, l := range ls.byID {
		_, isMember := members.Find(id)
		if isMember || id == leader {
			l.usedAt = time.Now()
		} else if time.Since(l.usedAt) > strangerLifetime {
			l.cancel()
			delete(ls.byID, id)
		}
	}
}

// addrOf returns the address at which a node was last seen.
func (g *group) addrOf(id uint64) string {
	if id == g.id() {
		return g.cfg.Addr
	}
	addr := g.links.contact(id).addr
	if addr != "" {
		return addr
	}
	m, _ := g.members().Find(id)
	return m.Addr
}

// dialMember connects to a node, which checks that it is the one meant.
func (g *group) dialMember(ctx context.Context, id uint64, p purpose) (net.Conn, error) {
	conn, a, err := g.dial(ctx, g.addrOf(id), hello{Purpose: p, Node: formatID(id), Caller: g.report()})
	if a.Duplicate != "" {
		g.refuseCopy(duplicateError(a.Duplicate))
	}
	return conn, err
}

// dialTimeout bounds a connection and its handshake. A callee that has to
// recognize the caller makes a connection of its own, and so gets twice as long.
const dialTimeout = 1500 * time.Millisecond

// dial connects to a peer address and greets the node there.
func (g *group) dial(ctx context.Context, addr string, h hello) (net.Conn, answer, error) {
	connecting, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	greeting := connecting
	if h.Caller != nil {
		greeting, cancel = context.WithTimeout(ctx, 2*dialTimeout)
		defer cancel()
	}
	conn, err := peers.Dial(connecting, addr, g.node.tlsConfig())
	if err != nil {
		return nil, answer{}, err
	}
	h.From = g.cfg.Addr
	a, err := greet(greeting, conn, h)
	if err != nil {
		return nil, a, fmt.Errorf("%s: %w", addr, err)
	}
	return conn, a, nil
}
