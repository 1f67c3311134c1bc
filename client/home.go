package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file decides who holds a pinned key. All clients with one list of servers
// must agree on that whichever servers they can reach, so nothing is guessed
// about a server that has not answered. The rule is:
//
//   - If more than half of the list is one cluster, that holds every pinned key.
//   - If not, a key is held by its owner, and the rest of the owner's cluster.
//
// The first part lets a client start while a node is down: it need not know what
// that server is. The price is that a client may use the second part only when it
// has heard from enough servers to rule out the first.

// placed reports whether a server has said which cluster it is in, or that it is in none.
func (id *identity) placed() bool { return id != nil && !id.joining }

// home applies the rule to what is known. It returns the cluster that holds the
// key, or "" if only its owner does.
func (c *core) home(owner *node, key string) (cluster string, known bool) {
	own := owner.identity.Load()
	if c.opts.Classic || own != nil && !own.pins(key) && !strings.HasPrefix(key, pinPrefix) {
		return "", true
	}
	unplaced, sizes := 0, make(map[string]int)
	for _, n := range c.nodes {
		switch id := n.identity.Load(); {
		case !id.placed():
			unplaced++
		case id.cluster != "":
			if sizes[id.cluster]++; sizes[id.cluster] > len(c.nodes)/2 && (own != nil || id.pins(key)) {
				return id.cluster, true
			}
		}
	}
	if !own.placed() {
		return "", false
	}
	rival := 0
	for cluster, size := range sizes {
		if cluster != own.cluster {
			rival = max(rival, size)
		}
	}
	return own.cluster, rival+unplaced <= len(c.nodes)/2
}

// findHome is home, after asking the servers if that is needed. While a cluster
// is still forming it asks again, for up to Timeout.
func (c *core) findHome(ctx context.Context, owner *node, key string) (cluster string, err error) {
	var (
		pause backoff
		asked []*inquiry
	)
	for start := time.Now(); ; {
		over := !slices.ContainsFunc(asked, (*inquiry).pending)
		if cluster, known := c.home(owner, key); known {
			return cluster, nil
		}
		if over && asked != nil {
			forming := slices.ContainsFunc(asked, func(q *inquiry) bool { return q.err == nil && !q.n.identity.Load().placed() })
			if !forming || time.Since(start) >= c.opts.Timeout {
				return "", homeless(owner, asked)
			}
		}
		if over {
			asked = []*inquiry{}
			// If the owner has answered and that is not enough, old answers are in
			// doubt too: a lone node may have grown into a cluster.
			all := owner.identity.Load().placed()
			for _, n := range c.nodes {
				if all || !n.identity.Load().placed() {
					asked = append(asked, n.inquire())
				}
			}
		}
		if err := c.sleep(ctx, pause.next()); err != nil {
			return "", fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
	}
}

// homeless explains why the answers did not show who holds a key.
func homeless(owner *node, asked []*inquiry) error {
	cause := errors.New("they are waiting to form or join a cluster")
	for _, q := range asked {
		if q.err != nil && q.n == owner || errors.Is(q.err, ErrLogin) {
			return q.err
		}
		cause = cmp.Or(q.err, cause)
	}
	return fmt.Errorf("%w: too few of the servers have said what they are to tell which holds the key: %w", ErrUnavailable, cause)
}

// An inquiry is a dial that is made to learn a node's identity.
type inquiry struct {
	n    *node
	err  error // set before done is closed
	done chan struct{}
}

func (q *inquiry) pending() bool {
	select {
	case <-q.done:
		return false
	default:
		return true
	}
}

// inquire starts an inquiry, or joins the one that is under way.
func (n *node) inquire() *inquiry {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.inquiry != nil && n.inquiry.pending() {
		return n.inquiry
	}
	q := &inquiry{n: n, done: make(chan struct{})}
	n.inquiry = q
	go func() {
		defer close(q.done)
		cn, err := n.dial(n.c.life)
		if q.err = err; err == nil {
			n.discard(cn)
		}
	}()
	return q
}

// candidates returns the nodes that are or may be in a cluster, in a key's order of preference.
func (c *core) candidates(cluster, key string) []*node {
	nodes := slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool {
		id := n.identity.Load()
		return id.placed() && id.cluster != cluster
	})
	h := hash(key)
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(b.score(h), a.score(h)) })
	return nodes
}

// within lets talk run only on a connection to the cluster. What answers at an
// address may have changed since the last dial.
func within(cluster string, talk func(*conn) error) func(*conn) error {
	return func(cn *conn) error {
		if cn.cluster != cluster {
			cn.fault = errors.New("not a member of the key's cluster")
			return cn.fault
		}
		return talk(cn)
	}
}
