package cluster

import (
	"bufio"
	"errors"
	"net"
	"time"

	"github.com/hashicorp/raft"
)

// forwardGrace is how long a deposed leader has to say what became of the commands sent to it.
const forwardGrace = 200 * time.Millisecond

var errLeaderLost = errors.New("lost touch with the leader")

// A link carries a follower's commands to its leader, one batch at a time.
type link struct {
	leader raft.ServerAddress
	conn   net.Conn
	// frames closes when the connection does. Noticing that while idle keeps the
	// next batch from being sent into the void, with an unknown outcome.
	frames chan []byte
}

func (g *group) linkTo(leader raft.ServerAddress) (*link, error) {
	if l := g.link; l != nil && l.leader == leader {
		select {
		case <-l.frames:
		default:
			return l, nil
		}
	}
	g.closeLink()
	conn, err := g.dialMember(leader, forCommands)
	if err != nil {
		return nil, err
	}
	l := &link{leader: leader, conn: conn, frames: make(chan []byte)}
	go func() {
		defer close(l.frames)
		for r := bufio.NewReader(conn); ; {
			payload, err := readFrame(r, anySize)
			if err != nil {
				return
			}
			l.frames <- payload
		}
	}()
	g.link = l
	return l, nil
}

func (g *group) closeLink() {
	if l := g.link; l != nil {
		g.link = nil
		_ = l.conn.Close() // nothing on it is still wanted
		for range l.frames {
			continue
		}
	}
}

// returnForwarded takes requests, and sends back those of nodes that took this one for the leader.
func (g *group) returnForwarded() (theirs, own []*request) {
	theirs, own = partition(g.queue.take(), func(r *request) bool { return r.forwarded })
	g.queue.settleAll(theirs, reply{outcome: again})
	return theirs, own
}

// forward has the leader commit what is queued, and returns how long it can wait for more.
func (g *group) forward(leader raft.ServerAddress) time.Duration {
	theirs, requests := g.returnForwarded()
	if len(requests) == 0 {
		if len(theirs) > 0 {
			return 0
		}
		return forever
	}
	l, err := g.linkTo(leader)
	if err != nil {
		g.queue.settleAll(requests, reply{outcome: again})
		sleep(g.stopping, 2*retryPause)
		return 0
	}
	replies, err := g.exchange(l, requests)
	if err != nil {
		g.closeLink()
		g.queue.settleAll(requests, failure(unknown, errLeaderLost))
	} else if g.queue.settle(requests, func(i int) reply { return replies[i] }) {
		return 0
	}
	sleep(g.stopping, retryPause)
	return 0
}

func (g *group) exchange(l *link, requests []*request) ([]reply, error) {
	e := make(encoder, 0, size(requests)+4*int64(len(requests)))
	for _, r := range requests {
		e.bytes(r.command)
	}
	// Closing the connection ends both a write and a read that are stuck.
	giveUp := time.AfterFunc(requestTimeout, func() { _ = l.conn.Close() })
	defer giveUp.Stop()
	if len(e) < 16<<10 { // fits the socket's empty buffer
		if err := writeFrame(l.conn, e); err != nil {
			return nil, err
		}
	} else {
		go func() { _ = writeFrame(l.conn, e) }() // after an error no reply comes
	}
	for changed := g.changed; ; {
		select {
		case payload := <-l.frames:
			return decodeReplies(payload, len(requests))
		case <-changed:
			if leader, _ := g.raft.LeaderWithID(); leader != l.leader {
				changed = nil
				giveUp.Reset(forwardGrace)
			}
		}
	}
}

func decodeReplies(payload []byte, n int) ([]reply, error) {
	d := decoder{rest: payload}
	replies := make([]reply, n)
	for i := range replies {
		replies[i] = reply{outcome(d.upTo(uint64(unknown))), d.bytes()}
	}
	return replies, d.err
}

// serveCommands is the leader's end of a link.
func (g *group) serveCommands(conn net.Conn) error {
	for r := bufio.NewReader(conn); ; {
		payload, err := readFrame(r, anySize)
		if err != nil {
			return err
		}
		d := decoder{rest: payload}
		commands := d.list()
		if d.err != nil {
			return d.err
		}
		requests := make([]*request, len(commands))
		for i, c := range commands {
			requests[i] = newRequest(c)
			requests[i].forwarded = true
		}
		g.queue.push(requests...)
		var e encoder
		for _, r := range requests {
			rep := <-r.done
			e.uint(uint64(rep.outcome))
			e.bytes(rep.body)
		}
		if err := writeFrame(conn, e); err != nil {
			return err
		}
	}
}
