package cluster

import (
	"slices"
	"sync"
	"time"

	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/store"
)

// Do runs the batch's operations in order. It waits at most a few seconds for
// each group of them, and once one has failed it refuses the rest. With NoWait
// it answers only the reads of a lone node.
func (n *Node) Do(b *store.Batch) {
	b.Unread = 0
	n.answerAtOnce(b)
	if b.NoWait {
		return
	}
	done := make(chan struct{}, 1)
	for hasMoreToRun(b) {
		n.Submit(b, func() { done <- struct{}{} })
		<-done
	}
}

func hasMoreToRun(b *store.Batch) bool {
	full := b.Unread > 0 || b.ValueLimit > 0 && len(b.Values) >= b.ValueLimit
	waits := len(b.Results) > 0 && b.Results[len(b.Results)-1].Status == store.Pending
	return len(b.Results) < len(b.Ops) && !full && !waits
}

// answerAtOnce runs the leading operations that need no disk and no other node.
func (n *Node) answerAtOnce(b *store.Batch) {
	g := n.group.Load()
	if g != nil {
		d := g.serving.Load()
		if d != nil && startsWithGet(b) {
			d.raft.ReadAlone(b, d.now())
		}
	} else if !slices.ContainsFunc(b.Ops[len(b.Results):], leavesState) {
		n.whileEmpty(func() { n.machine.Replica().Apply(b, 0, 0) })
	}
}

// startsWithGet spares a batch of writes the attempt to answer it by a read.
func startsWithGet(b *store.Batch) bool {
	ops := b.Ops[len(b.Results):]
	return len(ops) > 0 && ops[0].Kind == store.Get
}

// leavesState reports whether op can leave something to save when there are no items.
func leavesState(op store.Op) bool {
	return op.Kind == store.Set || op.Kind == store.Add || op.Kind > store.Decr ||
		op.Mode&store.Create != 0 || op.Request != store.RequestID{}
}

// Submit starts one or more of the batch's operations that have no result yet.
// It calls done once, when they have their results. See [store.Backend].
func (n *Node) Submit(b *store.Batch, done func()) {
	d := n.servingDriver()
	if d == nil {
		go n.submitWhenServing(b, done)
		return
	}
	d.group.submit(d, b, done)
}

// GroupCommit is described at [store.Store.GroupCommit].
func (n *Node) GroupCommit(submit func() bool) {
	d := n.servingDriver()
	if d == nil {
		submit()
		return
	}
	d.groupCommit(submit)
}

// Defer is described at [store.Backend]. The next goroutine to poll the Raft node calls f.
// Usually that is the one that is applying the log.
func (n *Node) Defer(f func()) {
	d := n.servingDriver()
	if d == nil {
		go f()
		return
	}
	d.deferred.Lock()
	defer d.deferred.Unlock()
	d.deferred.calls = append(d.deferred.calls, f)
}

// servingDriver returns nil until the node serves.
func (n *Node) servingDriver() *driver {
	g := n.group.Load()
	if g == nil {
		return nil
	}
	return g.serving.Load()
}

// submitWhenServing is for the first write, which makes the folder, and for a
// node that is starting.
func (n *Node) submitWhenServing(b *store.Batch, done func()) {
	var d *driver
	g, err := n.awaitGroup()
	if err == nil {
		d, err = g.awaitServing()
	}
	if err != nil {
		refuse(b, len(b.Ops), err)
		done()
		return
	}
	g.submit(d, b, done)
}

// refuse answers the operations before end that have no result.
func refuse(b *store.Batch, end int, cause error) {
	reason := []byte(cause.Error())
	for len(b.Results) < end {
		b.Results = append(b.Results, store.Result{Status: store.Unavailable, Value: reason})
	}
}

func (g *group) submit(d *driver, b *store.Batch, done func()) {
	r, _ := batchRequests.Get().(*batchRequest)
	if r == nil {
		r = new(batchRequest)
		r.Done = r.finish
	}
	r.Batch, r.done, r.allOps = b, done, b.Ops
	if !g.fitToDisk(b) {
		r.finish()
		return
	}
	if g.cfg.OnCommit != nil && slices.ContainsFunc(b.Ops[len(b.Results):], isWrite) {
		r.onCommit, r.arrivedAt = g.cfg.OnCommit, time.Now()
	}
	d.submit(&r.Request)
}

func isWrite(op store.Op) bool { return !op.IsRead() }

// batchRequests holds finished requests, whose buffers the next ones use.
var batchRequests sync.Pool

// A batchRequest is a batch on its way through the Raft node.
type batchRequest struct {
	raftnode.Request
	done   func()
	allOps []store.Op // The batch may have been cut short, on a nearly full disk.

	onCommit  func(time.Duration) // nil unless the request is timed
	arrivedAt time.Time
}

func (r *batchRequest) finish() {
	if r.onCommit != nil {
		r.onCommit(time.Since(r.arrivedAt))
	}
	done := r.done
	r.Batch.Ops = r.allOps
	r.Batch, r.done, r.allOps, r.onCommit = nil, nil, nil, nil
	batchRequests.Put(r)
	done()
}
