package cluster

import (
	"bufio"
	"errors"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// forwardGrace is how long a deposed leader has to say what became of the commands sent to it.
const forwardGrace = 200 * time.Millisecond

var errLeaderLost = errors.New("lost touch with the leader")

// A link carries a follower's commands to its leader. They are numbered, and go
// without waiting for earlier replies, so that each can join the very next entry.
type link struct {
	conn net.Conn

	mu      sync.Mutex
	pending map[uint64]*request // nil once the connection has ended
	serial  uint64
	broken  bool // by a failed write; only send uses it
}

// forward sends what is queued to the leader, and returns how long it can wait for more.
func (g *group) forward(leader raft.ServerAddress) time.Duration {
	runtime.Gosched() // connections that are about to queue a command can share the write
	requests := g.takeOwn()
	if len(requests) == 0 {
		return forever
	}
	if g.link == nil {
		conn, err := g.dialMember(leader, forCommands)
		if err != nil {
			g.queue.putBack(requests)
			sleep(g.stopping, 2*retryPause)
			return 0
		}
		l := &link{conn: conn, pending: map[uint64]*request{}}
		g.link = l
		g.conns.Go(func() { l.receive(&g.queue) })
	}
	if !g.link.send(requests) {
		g.queue.putBack(requests)
		g.link = nil
	}
	return 0
}

// takeOwn takes this node's requests, and sends back those of nodes that took it for the leader.
func (g *group) takeOwn() []*request {
	for {
		theirs, own := partition(g.queue.take(), func(r *request) bool { return r.from != nil })
		g.queue.settleAll(theirs, reply{outcome: again})
		if len(own) > 0 || len(theirs) == 0 {
			return own
		}
	}
}

// dropLink sends no more on the link, and soon ends it.
func (g *group) dropLink() {
	if l := g.link; l != nil {
		g.link = nil
		time.AfterFunc(forwardGrace, func() { l.conn.Close() })
	}
}

// send reports false, having sent nothing, if the link has ended.
func (l *link) send(requests []*request) bool {
	e := make(encoder, 0, size(requests)+8*int64(len(requests)))
	l.mu.Lock()
	if l.pending == nil || l.broken {
		l.mu.Unlock()
		return false
	}
	if len(l.pending) == 0 {
		l.conn.SetReadDeadline(time.Now().Add(requestTimeout))
	}
	for _, r := range requests {
		l.serial++
		l.pending[l.serial] = r
		e.uint(l.serial)
		e.bytes(r.command)
	}
	l.mu.Unlock()
	// A leader that has stopped reading must not keep this node from the next one.
	l.conn.SetWriteDeadline(time.Now().Add(2*electionTimeout + time.Duration(len(e)>>20)*electionTimeout))
	if writeFrame(l.conn, e) != nil {
		l.conn.Close()
		l.broken = true
	}
	return true
}

// receive delivers replies until the connection ends, and then gives up on the rest.
func (l *link) receive(q *queue) {
	for r := bufio.NewReader(l.conn); ; {
		payload, err := readFrame(r, anySize)
		if err != nil {
			break
		}
		requests, replies, err := l.match(payload)
		q.settle(requests, func(i int) reply { return replies[i] })
		if err != nil {
			break
		}
	}
	l.conn.Close()
	l.mu.Lock()
	lost := slices.Collect(maps.Values(l.pending))
	l.pending = nil
	l.mu.Unlock()
	q.settleAll(lost, failure(unknown, errLeaderLost))
}

// match pairs a frame's replies with their requests.
func (l *link) match(payload []byte) (requests []*request, replies []reply, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for d := (decoder{rest: payload}); d.more(); {
		serial, rep := d.uint(), reply{outcome(d.upTo(uint64(unknown))), d.bytes()}
		r := l.pending[serial]
		if d.err != nil || r == nil {
			return requests, replies, errMalformed
		}
		delete(l.pending, serial)
		requests, replies = append(requests, r), append(replies, rep)
	}
	var deadline time.Time
	if len(l.pending) > 0 {
		deadline = time.Now().Add(requestTimeout)
	}
	return requests, replies, l.conn.SetReadDeadline(deadline)
}

// An outbox gathers the replies for one follower, at the leader's end of a link.
type outbox struct {
	ready chan struct{}

	mu      sync.Mutex
	replies encoder
}

func (o *outbox) add(serial uint64, r reply) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.replies.uint(serial)
	o.replies.uint(uint64(r.outcome))
	o.replies.bytes(r.body)
	signal(o.ready)
}

func (o *outbox) sendUntil(done <-chan struct{}, conn net.Conn) {
	for {
		select {
		case <-done:
			return
		case <-o.ready:
		}
		o.mu.Lock()
		replies := o.replies
		o.replies = nil
		o.mu.Unlock()
		conn.SetWriteDeadline(time.Now().Add(requestTimeout))
		if len(replies) > 0 && writeFrame(conn, replies) != nil {
			conn.Close()
			return
		}
	}
}

// serveCommands is the leader's end of a link.
func (g *group) serveCommands(conn net.Conn) error {
	out, done := &outbox{ready: make(chan struct{}, 1)}, make(chan struct{})
	g.conns.Go(func() { out.sendUntil(done, conn) })
	defer close(done)
	defer g.queue.withdraw(out)
	for r := bufio.NewReader(conn); ; {
		payload, err := readFrame(r, anySize)
		if err != nil {
			return err
		}
		var requests []*request
		d := decoder{rest: payload}
		for d.more() {
			requests = append(requests, &request{from: out, serial: d.uint(), command: d.bytes()})
		}
		if d.err != nil {
			return d.err
		}
		g.queue.push(requests...)
	}
}
