package client

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// hash must never change, or clients of two versions would look for one lock on
// two servers.
func hash(s string) uint64 {
	sum := sha256.Sum256([]byte(s))
	return binary.BigEndian.Uint64(sum[:])
}

// score ranks the node for a key's hash. The highest wins (rendezvous hashing),
// so adding or removing a server moves only that server's keys.
func (n *node) score(keyHash uint64) uint64 {
	var pair [16]byte
	binary.BigEndian.PutUint64(pair[:], n.seed)
	binary.BigEndian.PutUint64(pair[8:], keyHash)
	return hash(string(pair[:]))
}

func (c *core) owner(key string) *node {
	best := c.nodes[0]
	if len(c.nodes) == 1 {
		return best
	}
	h := hash(key)
	top := best.score(h)
	for _, n := range c.nodes[1:] {
		if s := n.score(h); s > top {
			best, top = n, s
		}
	}
	return best
}

// run does an exchange with whoever holds the key. In a cluster it goes round the
// nodes until one of them serves the request, or may have. It gives up after
// Timeout, or when it reaches none of them.
func (c *core) run(ctx context.Context, req request, talk func(*conn) error) error {
	if err := c.checkSendable(req.key); err != nil {
		return err
	}
	owner := c.owner(req.key)
	if len(c.nodes) == 1 {
		return owner.run(ctx, req, talk)
	}
	var (
		pause backoff
		spent time.Duration
	)
	for {
		cluster, err := c.findHome(ctx, owner, req.key)
		if err != nil {
			return err
		}
		if cluster == "" {
			return owner.run(ctx, req, talk)
		}
		reached := false
		err = fmt.Errorf("%w: no server is in the key's cluster any more", ErrUnavailable)
		for _, n := range soundFirst(c.candidates(cluster, req.key)) {
			start := time.Now()
			if err = n.run(ctx, req, within(cluster, talk)); !errors.Is(err, ErrUnavailable) || c.ended(ctx) != nil {
				return err
			}
			reached = reached || !errors.Is(err, errDial)
			took := time.Since(start)
			if req.wait > 0 {
				took = min(took, patience) // the rest was spent in line
			}
			if spent += took; spent >= c.opts.Timeout {
				return err
			}
		}
		if !reached {
			return err
		}
		start := time.Now()
		if ended := c.sleep(ctx, pause.next()); ended != nil {
			return errors.Join(err, ended)
		}
		spent += time.Since(start)
	}
}
