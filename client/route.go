package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// patience is how long a node of a cluster may be silent before it is probed,
// and how long it has to answer the probe.
const patience = time.Second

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

// run does an exchange with the key's owner, or if that fails and the key is
// pinned, with another node of the owner's cluster. No other key ever moves.
func (c *core) run(ctx context.Context, req request, talk func(*conn) error) error {
	if err := c.checkSendable(req.key); err != nil {
		return err
	}
	owner := c.owner(req.key)
	if len(c.nodes) == 1 {
		return owner.run(ctx, req, talk)
	}
	var err error
	if !owner.health.suspect.Load() {
		if err = owner.run(ctx, req, talk); !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return err
		}
	}
	if group := c.group(ctx, owner, req.key); len(group) > 1 {
		return c.failOver(ctx, group, req, talk)
	}
	if err == nil {
		owner.health.suspect.Store(false)
		err = owner.run(ctx, req, talk)
	}
	return err
}

// failOver goes round a cluster's nodes until one of them serves the request,
// or may have. It gives up after Timeout, or when it reaches none of them.
func (c *core) failOver(ctx context.Context, group []*node, req request, talk func(*conn) error) error {
	var (
		pause backoff
		spent time.Duration
	)
	for {
		var sound, suspects []*node
		for _, n := range group {
			if n.health.suspect.Load() {
				suspects = append(suspects, n)
				n.revive()
			} else {
				sound = append(sound, n)
			}
		}
		var err error
		reached := false
		for _, n := range append(sound, suspects...) {
			start := time.Now()
			if err = n.run(ctx, req, talk); !errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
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
		start := time.Now()
		if !reached {
			return err
		}
		if ended := c.sleep(ctx, pause.next()); ended != nil {
			return errors.Join(err, ended)
		}
		spent += time.Since(start)
	}
}

// group returns the nodes that hold the same item under key as owner does, in
// the key's order of preference.
func (c *core) group(ctx context.Context, owner *node, key string) []*node {
	id := owner.identity.Load()
	if id != nil && (!id.pins(key) || id.cluster == "" && !id.clustered) {
		return nil
	}
	c.survey(ctx)
	if id = owner.identity.Load(); id == nil || id.cluster == "" {
		id = c.soleCluster()
	}
	if id == nil || !id.pins(key) {
		return nil
	}
	// Lone nodes that were started from copies of one folder have one id too.
	group := slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool {
		other := n.identity.Load()
		return n != owner && (other == nil || other.cluster != id.cluster || !other.clustered)
	})
	h := hash(key)
	slices.SortFunc(group, func(a, b *node) int { return cmp.Compare(b.score(h), a.score(h)) })
	return group
}

// soleCluster places a server that has never told this client its cluster. It
// returns the cluster that the list of servers evidently describes: most of them
// are in it, none is known to be outside, and it has a member for each.
func (c *core) soleCluster() *identity {
	var found *identity
	members := 0
	for _, n := range c.nodes {
		switch id := n.identity.Load(); {
		case id == nil || id.clustered && id.cluster == "":
		case id.members < len(c.nodes) || found != nil && id.cluster != found.cluster:
			return nil
		default:
			found = id
			members++
		}
	}
	if members <= len(c.nodes)/2 {
		return nil
	}
	return found
}

// survey asks the nodes that are not under suspicion what they are now.
func (c *core) survey(ctx context.Context) {
	c.surveyMu.Lock()
	defer c.surveyMu.Unlock()
	if time.Since(c.surveyed) < patience {
		return
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var wg sync.WaitGroup
	for _, n := range c.nodes {
		if id := n.identity.Load(); id != nil && (!id.memcas || id.members >= len(c.nodes)) {
			continue
		}
		if n.health.suspect.Load() {
			n.revive()
			continue
		}
		wg.Go(func() {
			if cn, err := n.dial(brief); err != nil {
				n.health.suspect.Store(true)
			} else {
				n.discard(cn)
			}
		})
	}
	wg.Wait()
	if ctx.Err() == nil {
		c.surveyed = time.Now()
	}
}

// health is what a client believes of a node.
type health struct {
	suspect  atomic.Bool // it has failed, and passed no probe since
	reviving atomic.Bool

	mu     sync.Mutex // held during a probe
	probed [2]probe   // without and with a quorum
}

type probe struct {
	at  time.Time
	err error
}

// probe checks that the node answers, and if asked, that it has a quorum.
// Callers within a short time share one answer.
func (n *node) probe(quorum bool) error {
	n.health.mu.Lock()
	defer n.health.mu.Unlock()
	last, key := &n.health.probed[0], "probe"
	if quorum {
		last, key = &n.health.probed[1], pinPrefix+"probe"
	}
	if time.Since(last.at) > patience/2 {
		ctx, cancel := context.WithTimeout(n.c.life, patience)
		defer cancel()
		err := n.attempt(ctx, request{}, func(cn *conn) error {
			_, err := cn.getMany([]string{key})
			return err
		})
		*last = probe{time.Now(), err}
	}
	return last.err
}

// revive lifts the suspicion from a node if it passes a probe, for which no caller waits.
func (n *node) revive() {
	if n.health.reviving.CompareAndSwap(false, true) {
		go func() {
			if n.probe(true) == nil {
				n.health.suspect.Store(false)
			}
			_ = n.c.sleep(n.c.life, patience/2)
			n.health.reviving.Store(false)
		}()
	}
}

// watch returns a context that ends if a cluster's node hangs during a request,
// or loses its quorum during a wait, when other nodes could serve it.
func (n *node) watch(ctx context.Context, cn *conn, req request) (_ context.Context, stop func()) {
	if len(n.c.nodes) == 1 || cn.members < 2 || !cn.pins(req.key) {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(patience, func() {
		for ctx.Err() == nil {
			if err := n.probe(req.wait > 0); err != nil {
				n.health.suspect.Store(true)
				cancel(errors.New("failed a probe: " + err.Error()))
			}
			if n.c.sleep(ctx, patience) != nil {
				return
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}
