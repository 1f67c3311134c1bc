package cluster

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/raft"
)

// serveAdmin is the node's end of an [Admin] call.
func (g *group) serveAdmin(conn net.Conn, h hello) error {
	if h.Purpose == forStatus {
		return send(conn, answer{Status: new(g.status())})
	}
	// The hello is answered at once, and the request, which may take long, after it.
	if err := sendResult(conn, nil); err != nil {
		return err
	}
	switch h.Purpose {
	case forMembers:
		g.awaitLeader(electionTimeout) // a folder that was just opened has none for a moment
		return send(conn, answer{Members: g.roster()})
	case forBackup:
		return g.sendBackup(impatient{conn})
	case forAdd, forRemove, forRestore:
	default:
		return sendResult(conn, fmt.Errorf("unknown request %q", h.Purpose))
	}
	leader := g.awaitLeader(leaderWait)
	switch {
	case leader == "":
		return sendResult(conn, g.whyNoLeader())
	case leader != g.self().Address:
		return g.relay(conn, leader, h)
	}
	select {
	case g.changing <- struct{}{}:
	case <-time.After(requestTimeout):
		return sendResult(conn, errors.New("another change of members, or a restore, is under way"))
	}
	err := g.change(conn, h)
	<-g.changing
	return sendResult(conn, err)
}

func (g *group) change(conn net.Conn, h hello) error {
	if err := g.catchUp(); err != nil {
		return err
	}
	switch h.Purpose {
	case forAdd:
		return g.add(h.Node)
	case forRemove:
		return g.remove(h.Node)
	}
	if err := sendResult(conn, nil); err != nil {
		return err
	}
	return g.restore(bufio.NewReader(impatient{conn}), h.Replace)
}

func (g *group) awaitLeader(patience time.Duration) raft.ServerAddress {
	for deadline := time.Now().Add(patience); ; {
		if leader, _ := g.raft.LeaderWithID(); leader != "" || time.Now().After(deadline) || !sleep(g.stopping, retryPause) {
			return leader
		}
	}
}

// relay joins the caller to the leader, so that an administrator need reach only one node.
func (g *group) relay(conn net.Conn, leader raft.ServerAddress, h hello) error {
	if h.From != "" { // it has been relayed once
		return sendResult(conn, errors.New("the leader has just changed; try again"))
	}
	onward, _, err := g.dial(hostPort(leader), h)
	if err != nil {
		return sendResult(conn, fmt.Errorf("the leader: %w", err))
	}
	defer func() { _ = onward.Close() }() // all has been said
	g.conns.Go(func() {
		if _, err := io.Copy(onward, conn); err == nil {
			_ = onward.Close() // the caller has gone
		}
	})
	_, err = io.Copy(conn, onward)
	return err
}

// impatient gives up on a caller that stalls, and so would block other changes or
// keep a backup's spool on the disk.
type impatient struct{ conn net.Conn }

const adminPatience = time.Minute

func (c impatient) Write(p []byte) (int, error) {
	if err := c.conn.SetWriteDeadline(time.Now().Add(adminPatience)); err != nil {
		return 0, err
	}
	return c.conn.Write(p)
}

func (c impatient) Read(p []byte) (int, error) {
	if err := c.conn.SetReadDeadline(time.Now().Add(adminPatience)); err != nil {
		return 0, err
	}
	return c.conn.Read(p)
}
