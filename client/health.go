package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// patience is how long a node of a cluster may be silent before it is probed,
// and how long it has to answer the probe.
const patience = time.Second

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

// soundFirst moves the nodes under suspicion to the end, and has them probed.
func soundFirst(nodes []*node) []*node {
	var sound, suspects []*node
	for _, n := range nodes {
		if n.health.suspect.Load() {
			suspects = append(suspects, n)
			n.revive()
		} else {
			sound = append(sound, n)
		}
	}
	return append(sound, suspects...)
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
	if len(n.c.nodes) == 1 || cn.cluster == "" || !cn.pins(req.key) {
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
