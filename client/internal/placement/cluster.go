package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/client/internal/wait"
)

// This file decides who holds a pinned key. All clients with one list of servers
// must agree on that, whichever servers they can reach. So nothing is guessed
// about a server that has not answered. The rule is:
//
//   - If more than half of the list is one cluster, that holds every pinned key.
//   - If not, a key is held by its owner, and the rest of the owner's cluster.
//
// The first part lets a client start while a node is down: it need not know what
// that server is. The price is that a client may use the second part only when it
// has heard from enough servers to rule out the first.

// holders returns the servers that may be asked for a key, the best first. It also
// returns their cluster, or "" if there is only the key's owner.
func (r *Router) holders(ctx context.Context, key []byte) (nodes []*node, cluster string, err error) {
	if len(r.nodes) == 1 {
		return r.nodes, "", nil
	}
	for {
		owner := r.owner(key)
		cluster, err = r.discoverCluster(ctx, owner, key)
		switch {
		case r.modulo != nil && r.owner(key) != owner: // the servers have said that they pin the key
			continue
		case err != nil:
			return nil, "", err
		case cluster == "":
			return []*node{owner}, "", nil
		}
		nodes = r.healthyFirst(r.candidates(cluster, key))
		if len(nodes) == 0 {
			return nil, "", fmt.Errorf("%w: no server is in the key's cluster any more", errs.ErrUnavailable)
		}
		return nodes, cluster, nil
	}
}

// membershipKnown reports whether a server has said which cluster it is in, or that it is in none.
func membershipKnown(id *conn.Identity) bool { return id != nil && !id.Joining }

// clusterOf applies the rule to what is known. It returns the cluster that holds
// the key, or "" if only its owner does.
func (r *Router) clusterOf(owner *node, key []byte) (cluster string, known bool) {
	own := owner.Identity()
	if r.classic || own != nil && !own.Pins(key) && !hasPinPrefix(key) {
		return "", true
	}
	unknown, sizes := 0, make(map[string]int)
	for _, n := range r.nodes {
		id := n.Identity()
		if !membershipKnown(id) {
			unknown++
		} else if id.Cluster != "" {
			sizes[id.Cluster]++
			if sizes[id.Cluster] > len(r.nodes)/2 && (own != nil || id.Pins(key)) {
				return id.Cluster, true
			}
		}
	}
	if !membershipKnown(own) {
		return "", false
	}
	largestOther := 0
	for cluster, size := range sizes {
		if cluster != own.Cluster {
			largestOther = max(largestOther, size)
		}
	}
	return own.Cluster, largestOther+unknown <= len(r.nodes)/2
}

// discoverCluster is clusterOf, after asking the servers if that is needed. While
// a cluster is still forming it asks again, for up to the timeout.
func (r *Router) discoverCluster(ctx context.Context, owner *node, key []byte) (cluster string, err error) {
	var (
		pause wait.Backoff
		asked []*conn.Inquiry
	)
	start := time.Now()
	for {
		allDone := !slices.ContainsFunc(asked, (*conn.Inquiry).Pending) // before their answers are read
		if cluster, known := r.clusterOf(owner, key); known {
			return cluster, nil
		}
		if allDone && asked != nil {
			forming := slices.ContainsFunc(asked, func(q *conn.Inquiry) bool { return q.Err == nil && q.Server.Identity().Joining })
			if !forming || time.Since(start) >= r.timeout {
				return "", discoveryError(owner, asked)
			}
		}
		if allDone {
			asked = r.inquire(owner)
		}
		if err := r.life.Sleep(ctx, pause.Next()); err != nil {
			return "", fmt.Errorf("%w: %w", errs.ErrUnavailable, err)
		}
	}
}

// inquire asks the servers whose membership is not known. If the owner's is known
// and that is not enough, it asks all: a lone node may have grown into a cluster.
func (r *Router) inquire(owner *node) []*conn.Inquiry {
	asked := []*conn.Inquiry{} // not nil, which means that nobody has been asked yet
	all := membershipKnown(owner.Identity())
	for _, n := range r.nodes {
		if all || !membershipKnown(n.Identity()) {
			asked = append(asked, n.Inquire())
		}
	}
	return asked
}

// discoveryError explains why the answers did not show who holds a key.
func discoveryError(owner *node, asked []*conn.Inquiry) error {
	cause := errors.New("they are waiting to form or join a cluster")
	for _, q := range asked {
		if q.Err != nil && q.Server == owner.Server || errors.Is(q.Err, errs.ErrLogin) {
			return q.Err
		}
		cause = cmp.Or(q.Err, cause)
	}
	return fmt.Errorf("%w: too few of the servers have said what they are to tell which holds the key: %w", errs.ErrUnavailable, cause)
}

// candidates returns the nodes that are or may be in a cluster, in a key's order of preference.
func (r *Router) candidates(cluster string, key []byte) []*node {
	nodes := slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool {
		id := n.Identity()
		return membershipKnown(id) && id.Cluster != cluster
	})
	keyHash := hashKey(key)
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(b.score(keyHash), a.score(keyHash)) })
	return nodes
}
