package cluster

import (
	"errors"
	"net"
	"slices"
	"sync"
)

const (
	maxStrangers = 64  // connections that have not yet shown a certificate and a hello
	maxCallers   = 128 // those that have; a peer needs about five
)

var errTooManyCallers = errors.New("too many connections to the peer port")

// A door bounds the peer port's connections. The oldest stranger makes way for a
// new one, so idle strangers cannot keep a peer out, nor end a peer's connection.
type door struct {
	mu        sync.Mutex
	strangers []*visitor // oldest first
	callers   []*visitor
}

// A visitor is a connection that has a place until it is closed.
type visitor struct {
	net.Conn
	door *door
}

func (d *door) enter(conn net.Conn) *visitor {
	v := &visitor{conn, d}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.strangers) == maxStrangers {
		_ = d.strangers[0].Conn.Close() // its reader sees that
		d.strangers = slices.Delete(d.strangers, 0, 1)
	}
	d.strangers = append(d.strangers, v)
	return v
}

// admit makes a stranger a caller.
func (v *visitor) admit() error {
	d := v.door
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.callers) == maxCallers || !slices.Contains(d.strangers, v) {
		return errTooManyCallers
	}
	d.strangers, d.callers = slices.DeleteFunc(d.strangers, v.is), append(d.callers, v)
	return nil
}

func (v *visitor) Close() error {
	d := v.door
	d.mu.Lock()
	d.strangers, d.callers = slices.DeleteFunc(d.strangers, v.is), slices.DeleteFunc(d.callers, v.is)
	d.mu.Unlock()
	return v.Conn.Close()
}

func (v *visitor) is(other *visitor) bool { return v == other }
