package server

import (
	"net"
	"slices"
	"sync"
	"time"
)

// A nodeList is the answer to "config get cluster", by which clients that were
// written for ElastiCache find all nodes from one.
type nodeList struct {
	mu      sync.Mutex
	addrs   []string
	version int64
}

// versionOf returns a number that rises whenever the list changes, since clients take
// up only a list with a higher one. It is the time, so it rises across restarts too.
func (l *nodeList) versionOf(addrs []string) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(addrs, l.addrs) {
		l.addrs, l.version = addrs, max(l.version+1, time.Now().Unix())
	}
	return l.version
}

// nodeAddrs returns the addresses that this client should use, or none if they are unknown.
func (c *conn) nodeAddrs() []string {
	if nodes := c.srv.cfg.Nodes; nodes != nil {
		return nodes()
	}
	if local, ok := c.local.(*net.TCPAddr); ok {
		return []string{local.String()}
	}
	return nil
}
