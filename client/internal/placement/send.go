package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/store"
)

const (
	// A repeat is late if it comes lateAfter after the write was first sent. A late repeat
	// asks the server not to run the write if its session may have expired.
	lateAfter = sessionTTL / 2

	// LongestSafeWait is the longest wait that leaves time to repeat a write. One
	// that waits for longer must be harmless if it runs twice.
	LongestSafeWait = lateAfter / 2

	// clockRefresh is the age from which a writer reads a server's clock again.
	clockRefresh = lateAfter / 2
)

// A Request says how calls are sent.
type Request struct {
	// Key decides where the calls go. The default is the first call's key.
	Key []byte
	// Wait and Urgent are as in [conn.Options].
	Wait   time.Duration
	Urgent bool
	// Persistent keeps trying while the servers are away, until the context ends.
	// That does not hold for servers that have never been reached.
	Persistent bool
	// Withdrawal, if set, is sent in place of a write's value when the context has
	// ended and the write's outcome is unknown. It either stops the write or gets its reply.
	Withdrawal []byte
}

// Do sends calls to the holder of one key, and gives each its Result and Err.
//
// In a cluster it goes round the nodes until one serves a call, or may have. It
// gives up after the timeout, or when it reaches none of them. A pinned write gets
// a request id if the server takes one. Then it is repeated after an unknown
// outcome too, until it has an answer or the context ends.
func (r *Router) Do(ctx context.Context, calls []conn.Call, req Request) {
	if req.Key == nil {
		req.Key = calls[0].Op.Key
	}
	if n := r.cacheOwner(req.Key); n != nil && !req.Persistent {
		n.Do(ctx, calls, conn.Options{Wait: req.Wait, Urgent: req.Urgent})
		return
	}
	d := delivery{router: r, req: req, calls: calls}
	for i := range calls {
		d.pending = append(d.pending, &calls[i])
	}
	d.run(ctx)
	d.withdraw(ctx)
	d.finish(ctx)
}

// cacheOwner returns the only server for a key, if that is known to be a cache key.
func (r *Router) cacheOwner(key []byte) *node {
	n := r.owner(key)
	if id := n.Identity(); id == nil || id.Pins(key) || hasPinPrefix(key) {
		return nil
	}
	return n
}

// A delivery is the state of Do between its attempts.
type delivery struct {
	router  *Router
	req     Request
	calls   []conn.Call
	pending []*conn.Call         // those that may be sent again
	unknown map[*conn.Call]error // for each write that may have been applied, why that is unknown
	spent   time.Duration        // on attempts and pauses, without the time spent waiting in line

	// These are from before the first attempt that may have applied a write.
	start time.Time
	clock uint64 // the server's

	// The writes count toward the maxWrites of one node, even if they are repeated on another.
	admittedBy *node
	admitted   int64

	withdrawing bool
}

func (d *delivery) run(ctx context.Context) {
	r := d.router
	var pause wait.Backoff
	for {
		reachedCluster := d.round(ctx)
		if d.isOver(ctx) || !reachedCluster && !d.mustPersist() {
			return
		}
		length := pause.Next()
		d.spent += length
		if r.life.Sleep(ctx, length) != nil {
			return
		}
	}
}

// round tries each holder once, and reports whether it reached a node of a cluster.
func (d *delivery) round(ctx context.Context) (reachedCluster bool) {
	nodes, cluster, err := d.router.holders(ctx, d.req.Key)
	if err != nil {
		d.failPending(err)
	}
	for _, n := range nodes {
		start := time.Now()
		d.attempt(ctx, n, cluster)
		if len(d.pending) == 0 {
			break
		}
		took := time.Since(start)
		if d.req.Wait > 0 {
			took = min(took, ProbeTimeout)
		}
		d.spent += took
		if ctx.Err() == nil || d.req.Wait == 0 { // a caller that gives up a wait has seen no fault
			n.health.suspect.Store(true)
		}
		if d.isOver(ctx) {
			break
		}
		reachedCluster = reachedCluster || cluster != "" && !errors.Is(d.pending[0].Err, conn.ErrDial)
	}
	return reachedCluster
}

func (d *delivery) isOver(ctx context.Context) bool {
	if len(d.pending) == 0 || d.router.life.Ended(ctx) != nil {
		return true
	}
	return !d.mustPersist() && d.spent >= d.router.timeout
}

func (d *delivery) mustPersist() bool {
	everReached := func(n *node) bool { return n.Identity() != nil }
	return len(d.unknown) > 0 || d.req.Persistent && slices.ContainsFunc(d.router.nodes, everReached)
}

// needsRequestID is false for a transaction that the user has stored by a plain write. Its
// key is its ID. With a request id, the server would keep no receipt, and run a repeat again.
func (d *delivery) needsRequestID(call *conn.Call) bool {
	hasOwnID := d.req.Withdrawal == nil && prefix.Has(call.Op.Key, store.TxnPrefix)
	return call.IsWrite() && !call.HasRequestID() && !hasOwnID
}

// attempt sends the pending calls to one node.
func (d *delivery) attempt(ctx context.Context, n *node, cluster string) {
	id, err := n.Identify(ctx)
	if err != nil {
		d.failPending(err)
		return
	}
	opts := conn.Options{Pinned: id.Pins(d.req.Key), Cluster: cluster, Wait: d.req.Wait, Urgent: d.req.Urgent, NoGrace: d.withdrawing}
	if opts.Pinned && id.Transactions {
		if err := d.prepareWrites(ctx, n, id); err != nil {
			d.failPending(err)
			return
		}
	}
	monitored := ctx
	if cluster != "" {
		var stop func()
		monitored, stop = d.router.monitor(ctx, n, d.req.Wait > 0)
		defer stop()
	}
	d.send(monitored, n, opts)
	if monitored.Err() != nil && ctx.Err() == nil {
		for _, call := range d.pending {
			if errors.Is(call.Err, context.Canceled) && !errs.Interrupted(call.Err) { // it was still queueing
				call.Err = fmt.Errorf("%w: %s: %w", errs.ErrUnavailable, n.Address, call.Err)
			}
		}
	}
	d.keepRepeatable()
}

// prepareWrites gives the pending writes request ids, or marks those of a late repeat.
func (d *delivery) prepareWrites(ctx context.Context, n *node, id *conn.Identity) error {
	var fresh int64
	for _, call := range d.pending {
		if d.needsRequestID(call) {
			fresh++
		}
	}
	if fresh > 0 && d.admittedBy == nil && d.req.Wait == 0 && !d.req.Urgent {
		if err := d.router.admitWrites(ctx, n, fresh); err != nil {
			return err
		}
		d.admittedBy, d.admitted = n, fresh
	}
	if fresh > 0 && id.Age() > clockRefresh {
		n.Inquire()
	}
	if len(d.unknown) == 0 {
		d.start, d.clock = time.Now(), id.Clock
	}
	late := len(d.unknown) > 0 && d.isLate()
	for _, call := range d.pending {
		switch {
		case d.needsRequestID(call):
			call.Op.Request = d.router.sessions.next()
		case late && call.HasRequestID():
			call.Op.Request.Until = d.clock + uint64(sessionTTL/time.Second)
		}
	}
	return nil
}

// isLate checks the wall clock too, because the monotonic one stands still while a
// machine is suspended.
func (d *delivery) isLate() bool {
	return d.req.Wait <= LongestSafeWait && max(time.Since(d.start), time.Since(d.start.Round(0))) >= lateAfter
}

func (d *delivery) send(ctx context.Context, n *node, opts conn.Options) {
	if len(d.pending) == len(d.calls) {
		n.Do(ctx, d.calls, opts)
		return
	}
	subset := make([]conn.Call, len(d.pending))
	for i, call := range d.pending {
		subset[i] = *call
	}
	n.Do(ctx, subset, opts)
	for i, call := range d.pending {
		*call = subset[i]
	}
}

func (d *delivery) failPending(err error) {
	for _, call := range d.pending {
		call.Err = err
	}
	d.keepRepeatable()
}

// keepRepeatable keeps pending only the calls that failed and are safe to send again.
func (d *delivery) keepRepeatable() {
	d.pending = slices.DeleteFunc(d.pending, func(call *conn.Call) bool {
		switch {
		case errors.Is(call.Err, errs.ErrDenied): // it says nothing about an earlier attempt
			return true
		case call.Answered():
			delete(d.unknown, call)
			return true
		case errors.Is(call.Err, errs.ErrOutcomeUnknown) && call.HasRequestID():
			if d.unknown == nil {
				d.unknown = make(map[*conn.Call]error)
			}
			d.unknown[call] = call.Err
			return false
		}
		return !errors.Is(call.Err, errs.ErrUnavailable)
	})
}

// withdraw makes one short try to learn the outcome of a write whose caller has given up.
func (d *delivery) withdraw(ctx context.Context) {
	if d.req.Withdrawal == nil || len(d.unknown) == 0 || ctx.Err() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), conn.Grace)
	defer cancel()
	call := &d.calls[0]
	call.Op.Value = d.req.Withdrawal
	d.pending = []*conn.Call{call}
	d.req.Wait, d.req.Urgent = 0, true
	d.withdrawing = true
	d.round(ctx)
}

// finish frees the sessions, and makes sure that no later failure hides an unknown outcome.
func (d *delivery) finish(ctx context.Context) {
	if d.admittedBy != nil {
		defer d.admittedBy.writes.Release(d.admitted)
	}
	for i := range d.calls {
		call := &d.calls[i]
		if call.HasRequestID() {
			d.router.sessions.release(call.Op.Request, len(call.Result.Value))
			call.Op.Request = store.RequestID{}
		}
		if err, ok := d.unknown[call]; ok {
			call.Err = err
		}
		if call.Answered() || errors.Is(call.Err, errs.ErrClosed) {
			continue
		}
		ended := d.router.life.Ended(ctx)
		if ended != nil && !errors.Is(call.Err, ctx.Err()) {
			call.Err = fmt.Errorf("%w: %w", call.Err, ended)
		}
	}
}
