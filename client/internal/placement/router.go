// Package placement decides which server gets a call. It spreads keys over
// servers, fails over among the nodes of a cluster, and repeats the calls that are
// safe to repeat.
package placement

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/store"
)

// GroupMark ends the part of a key that decides its placement.
const GroupMark = "{memcas}"

// A Router knows a client's servers.
type Router struct {
	nodes []*node

	// modulo is the list of servers as it was given, if cache keys are placed as
	// gomemcache places them.
	modulo []*node

	life     wait.Lifetime
	timeout  time.Duration
	classic  bool
	sessions sessions
}

// A node is a server and what the router knows about it.
type node struct {
	*conn.Server
	seed   uint64 // for the hash
	health health
	writes *semaphore.Weighted // see maxWrites
}

// New returns a router. With likeGomemcache it places cache keys as gomemcache
// does, where a server that is listed twice gets twice the keys.
func New(addresses []string, config conn.Config, likeGomemcache bool) (*Router, error) {
	config.DialTimeout = config.Timeout
	if len(addresses) > 1 {
		config.DialTimeout = min(config.Timeout, 2*ProbeTimeout) // another server may do instead
	}
	r := &Router{life: config.Life, timeout: config.Timeout, classic: config.Classic}
	for _, address := range addresses {
		server, err := conn.NewServer(address, &config)
		if err != nil {
			return nil, err
		}
		n := r.find(server.Address)
		if n == nil {
			n = &node{Server: server, seed: hash([]byte(server.Address)), writes: semaphore.NewWeighted(maxWrites)}
			r.nodes = append(r.nodes, n)
		} else if !likeGomemcache {
			return nil, errs.Invalid("server %q is listed twice", address)
		}
		if likeGomemcache {
			r.modulo = append(r.modulo, n)
		}
	}
	return r, nil
}

// Close ends all connections. The lifetime in the Config must have ended before.
func (r *Router) Close() {
	for _, n := range r.nodes {
		n.Close()
	}
}

// Addresses returns the servers' addresses, in the order in which they were given.
func (r *Router) Addresses() []string {
	addresses := make([]string, len(r.nodes))
	for i, n := range r.nodes {
		addresses[i] = n.Address
	}
	return addresses
}

// Server returns the server with the given address.
func (r *Router) Server(address string) (*conn.Server, error) {
	n := r.find(address)
	if n == nil {
		return nil, errs.Invalid("%q is not one of the client's servers", address)
	}
	return n.Server, nil
}

func (r *Router) find(address string) *node {
	if i := slices.IndexFunc(r.nodes, func(n *node) bool { return n.Address == address }); i >= 0 {
		return r.nodes[i]
	}
	return nil
}

// hash must never change, or clients of two versions would look for one lock on
// two servers.
func hash(data []byte) uint64 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}

// hashKey hashes the part of a key that decides its placement.
func hashKey(key []byte) uint64 {
	group, _, _ := bytes.Cut(key, []byte(GroupMark))
	return hash(group)
}

// score ranks the node for a key's hash. The highest wins (rendezvous hashing),
// so adding or removing a server moves only that server's keys.
func (n *node) score(keyHash uint64) uint64 {
	var pair [16]byte
	binary.BigEndian.PutUint64(pair[:], n.seed)
	binary.BigEndian.PutUint64(pair[8:], keyHash)
	return hash(pair[:])
}

// Owner returns the address of the server that a key hashes to.
func (r *Router) Owner(key []byte) string { return r.owner(key).Address }

func (r *Router) owner(key []byte) *node {
	best := r.nodes[0]
	if len(r.nodes) == 1 {
		return best
	}
	if r.modulo != nil && !r.knownAsPinned(key) {
		return r.modulo[crc32.ChecksumIEEE(key)%uint32(len(r.modulo))]
	}
	keyHash := hashKey(key)
	top := best.score(keyHash)
	for _, n := range r.nodes[1:] {
		if score := n.score(keyHash); score > top {
			best, top = n, score
		}
	}
	return best
}

func hasPinPrefix(key []byte) bool { return prefix.Has(key, store.PinPrefix) }

// knownAsPinned reports whether any server that has been reached pins the key.
func (r *Router) knownAsPinned(key []byte) bool {
	return hasPinPrefix(key) || slices.ContainsFunc(r.nodes, func(n *node) bool {
		id := n.Identity()
		return id != nil && id.Pins(key)
	})
}

// refreshAfter is how long the router believes that a memcas server has no
// transactions. A cluster gets them when its last node has been upgraded.
const refreshAfter = time.Second

// Identity describes a server that holds the key. Where the nodes of a cluster
// differ, it prefers one with transactions.
func (r *Router) Identity(ctx context.Context, key []byte) (*conn.Identity, error) {
	nodes, _, err := r.holders(ctx, key)
	if err != nil {
		return nil, err
	}
	var known *node
	for _, n := range nodes {
		id := n.Identity()
		if id != nil && id.Transactions {
			return id, nil
		}
		if id != nil && known == nil {
			known = n
		}
	}
	if known == nil {
		return nodes[0].Identify(ctx)
	}
	if id := known.Identity(); id.Memcas && id.Age() > refreshAfter {
		_, _ = known.Reidentify(ctx) // failing this, the old answer stands
	}
	return known.Identity(), nil
}

// Location names the cluster or the single server that holds a pinned key. Keys
// with the same location can be in one transaction.
func (r *Router) Location(ctx context.Context, key []byte) (string, error) {
	nodes, cluster, err := r.holders(ctx, key)
	switch {
	case err != nil:
		return "", err
	case cluster != "":
		return "cluster " + cluster, nil
	}
	return nodes[0].Address, nil
}
