package placement

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

// ProbeTimeout is how long a node of a cluster may be silent before it is probed,
// and how long it has to answer the probe.
const ProbeTimeout = time.Second

// health is what the router believes about a node.
type health struct {
	suspect    atomic.Bool // it has failed, and has passed no probe since
	rechecking atomic.Bool

	mu               sync.Mutex // held during a probe
	liveness, quorum probe
}

type probe struct {
	at  time.Time
	err error
}

// probe checks that the node answers, and if asked, that it has a quorum.
// Callers within a short time share one answer.
func (r *Router) probe(n *node, quorum bool) error {
	n.health.mu.Lock()
	defer n.health.mu.Unlock()
	last, key := &n.health.liveness, protocol.ProbeKey
	if quorum {
		last, key = &n.health.quorum, store.TxnPrefix+"probe" // pinned, and every user may read it
	}
	if time.Since(last.at) <= ProbeTimeout/2 {
		return last.err
	}
	ctx, cancel := context.WithTimeout(r.life, ProbeTimeout)
	defer cancel()
	_, err := n.Identify(ctx)
	if err == nil {
		calls := []conn.Call{{Op: store.Op{Kind: store.Get, Key: []byte(key)}}}
		n.Do(ctx, calls, conn.Options{Urgent: true})
		// A node that refuses the key has answered too, and so is alive.
		timedOut := !calls[0].Answered() && ctx.Err() != nil
		if timedOut || errs.Interrupted(calls[0].Err) {
			err = calls[0].Err
		}
	}
	*last = probe{time.Now(), err}
	return err
}

// healthyFirst moves the suspect nodes to the end, and has them probed.
func (r *Router) healthyFirst(nodes []*node) []*node {
	healthy := nodes[:0]
	var suspects []*node
	for _, n := range nodes {
		if n.health.suspect.Load() {
			suspects = append(suspects, n)
			r.recheck(n)
		} else {
			healthy = append(healthy, n)
		}
	}
	return append(healthy, suspects...)
}

// recheck probes a suspect node in the background, and trusts it again if it passes.
func (r *Router) recheck(n *node) {
	if !n.health.rechecking.CompareAndSwap(false, true) {
		return
	}
	go func() {
		if r.probe(n, true) == nil {
			n.health.suspect.Store(false)
		}
		_ = r.life.Sleep(r.life, ProbeTimeout/2)
		n.health.rechecking.Store(false)
	}()
}

// monitor returns a context that ends if a node hangs during a call, or loses its
// quorum while the call waits.
func (r *Router) monitor(ctx context.Context, n *node, waiting bool) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(ProbeTimeout, func() {
		for {
			if err := r.probe(n, waiting); err != nil {
				n.health.suspect.Store(true)
				cancel(errors.New("failed a probe: " + err.Error()))
			}
			if r.life.Sleep(ctx, ProbeTimeout) != nil {
				return
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}
