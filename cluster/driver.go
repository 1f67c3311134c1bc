package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/internal/peers"
	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

// A driver gives the Raft node its disk, its peers and its clock.
//
// No goroutine owns the node. Whichever has news for it takes the mutex, passes
// the news on, and then does what the node asks for: a client's connection with a
// request, a peer's connection with a message, the log writer after a sync, or the
// timer. The mutex is never held during I/O.
type driver struct {
	group   *group
	raft    *raftnode.Node
	started time.Time

	writeWanted chan struct{} // wakes the log writer
	replies     chan *output  // from the log writer to the replier
	timer       *time.Timer

	lastStatus atomic.Pointer[timedStatus] // for callers that cannot wait for the mutex
	grouping   atomic.Int32                // how many calls of groupCommit are collecting writes

	// These are the calls from [Node.Defer], which the next poll takes. They have their own
	// mutex, because the machine's observers run both with and without mu.
	deferred struct {
		sync.Mutex
		calls []func()
	}

	mu       sync.Mutex              // guards raft, and all below
	tickAt   time.Duration           // the time for which the timer is set
	incoming *storage.SnapshotWriter // the leader's snapshot that the next write installs
}

type timedStatus struct {
	raftnode.Status
	at time.Duration
}

// An output is the work that is left after a poll of the node.
type output struct {
	raftnode.Output
	streams  []*peers.Stream // have the output's messages in their queues
	deferred []func()
}

var outputs = sync.Pool{New: func() any { return new(output) }}

// replyQueue is how many rounds of replies may wait for the replier.
const replyQueue = 16

func (d *driver) now() time.Duration { return time.Since(d.started) }

// start runs the driver's goroutines until ctx ends.
func (d *driver) start(ctx context.Context, work *sync.WaitGroup) {
	work.Go(func() { d.writeLog(ctx) })
	work.Go(func() {
		for out := range d.replies {
			out.complete()
		}
	})
	work.Go(func() { d.keepTime(ctx) })
	work.Go(func() { d.compactWhenDue(ctx) })
}

// update calls f with the node locked, and then does what the node asks for.
func (d *driver) update(f func(now time.Duration)) {
	d.mu.Lock()
	f(d.now())
	d.pollAndUnlock()
}

func (d *driver) pollAndUnlock() {
	out := d.poll()
	d.mu.Unlock()
	if out.WantWrite {
		signal(d.writeWanted)
	}
	out.complete()
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// poll takes the node's output and queues its messages. That needs the mutex, or
// messages would overtake each other. The caller must then complete the output.
func (d *driver) poll() *output {
	out := outputs.Get().(*output)
	d.raft.Poll(&out.Output)
	out.streams = d.group.links.queue(out.streams, out.Messages)
	d.deferred.Lock()
	out.deferred, d.deferred.calls = d.deferred.calls, out.deferred
	d.deferred.Unlock()
	for _, t := range out.Transfers {
		d.group.work.Go(func() { d.sendSnapshot(t) })
	}
	if out.NextTick < d.tickAt {
		d.tickAt = out.NextTick
		d.timer.Reset(out.NextTick - d.now())
	}
	return out
}

func (out *output) flush() {
	for _, stream := range out.streams {
		stream.Flush()
	}
	out.streams = slices.Delete(out.streams, 0, len(out.streams))
}

// complete sends the messages, and answers the finished requests. Their callbacks may
// submit new ones.
func (out *output) complete() {
	out.flush()
	for _, f := range out.deferred {
		f()
	}
	out.deferred = slices.Delete(out.deferred, 0, len(out.deferred))
	for _, r := range out.Done {
		r.Done()
	}
	clear(out.Done)
	clear(out.Messages)
	outputs.Put(out)
}

// submit starts a request. While a groupCommit collects writes, submit leaves the poll
// to it. Otherwise the log writer would wake, and write the first one alone.
func (d *driver) submit(r *raftnode.Request) {
	d.mu.Lock()
	d.raft.Submit(d.now(), r)
	if d.grouping.Load() > 0 {
		d.mu.Unlock()
		return
	}
	d.pollAndUnlock()
}

// receive passes a peer's messages to the node. If they are entries or forwarded writes, it
// may also write them to the disk. That holds up no heartbeat, since those come on another stream.
func (d *driver) receive(messages []raftnode.Message) {
	d.mu.Lock()
	now := d.now()
	for _, m := range messages {
		d.raft.Receive(now, m)
	}
	if messages[0].Bulk() {
		d.writeIfQuick()
	}
	d.pollAndUnlock()
}

// run waits for the outcome of a request.
func (d *driver) run(r *raftnode.Request) error {
	done := make(chan struct{})
	r.Done = func() { close(done) }
	d.submit(r)
	<-done
	return r.Err
}

// keepTime calls Tick whenever the node has asked for it.
func (d *driver) keepTime(ctx context.Context) {
	defer d.timer.Stop()
	defer d.halt() // Without ticks, no request would time out.
	for {
		d.update(func(now time.Duration) {
			d.tickAt = now + time.Hour
			d.timer.Reset(time.Hour)
			d.raft.Tick(now)
			d.lastStatus.Store(&timedStatus{d.raft.Status(now), now})
		})
		select {
		case <-d.timer.C:
		case <-ctx.Done():
			return
		}
	}
}

// busyLimit is how long the node may be locked before that counts as a problem.
const busyLimit = 2 * time.Second

// status never waits. If the node is locked, it returns the status at the last tick.
func (d *driver) status() raftnode.Status {
	if d.mu.TryLock() {
		defer d.mu.Unlock()
		now := d.now()
		s := &timedStatus{d.raft.Status(now), now}
		d.lastStatus.Store(s)
		return s.Status
	}
	last := *d.lastStatus.Load()
	if d.now()-last.at > busyLimit && last.Problem == nil {
		last.Problem = fmt.Errorf("%w: it has been applying the log for more than %v", raftnode.ErrBehind, busyLimit)
	}
	return last.Status
}

// drainTimeout bounds the wait for requests in flight, and for a successor.
const drainTimeout = 1500 * time.Millisecond

// drain lets the node finish its requests and hand over, and then stops it.
func (d *driver) drain() {
	d.update(d.raft.Drain)
	deadline := time.Now().Add(drainTimeout)
	for {
		var drained bool
		d.update(func(time.Duration) { drained = d.raft.Drained() })
		if drained || time.Now().After(deadline) {
			break
		}
		time.Sleep(pollInterval)
	}
	d.halt()
}

// halt stops the node, and fails the requests that still wait.
func (d *driver) halt() {
	d.update(func(time.Duration) { d.raft.Close() })
}
