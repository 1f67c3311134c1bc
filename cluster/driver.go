package cluster

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

// A driver gives the Raft node its disk, its peers and its clock.
//
// No goroutine owns the node. Whichever has news for it takes the mutex, passes
// the news on, and then does what the node asks for: a client's connection with a
// request, a peer's connection with a message, the log writer after a sync, or the
// timer. The mutex is never held during I/O.
//
// So a write on a lone node meets at most three goroutines. The one that reads its
// connection submits it. The log writer proposes, saves and applies it. The log writer also
// completes it, unless more writes are waiting; then the replier does that while
// the next sync runs.
type driver struct {
	group   *group
	raft    *raftnode.Node
	started time.Time

	writeWanted chan struct{}         // wakes the log writer
	replies     chan *raftnode.Output // from the log writer to the replier
	timer       *time.Timer

	lastStatus atomic.Pointer[timedStatus] // for callers that cannot wait for the mutex

	mu       sync.Mutex              // guards raft, and all below
	tickAt   time.Duration           // the time for which the timer is set
	incoming *storage.SnapshotWriter // the leader's snapshot that the next write installs
}

type timedStatus struct {
	raftnode.Status
	at time.Duration
}

var outputs = sync.Pool{New: func() any { return new(raftnode.Output) }}

// replyQueue is how many rounds of replies may wait for the replier.
const replyQueue = 16

func (d *driver) now() time.Duration { return time.Since(d.started) }

// start runs the driver's goroutines until ctx ends.
func (d *driver) start(ctx context.Context, work *sync.WaitGroup) {
	work.Go(func() { d.writeLog(ctx) })
	work.Go(func() {
		for out := range d.replies {
			complete(out)
		}
	})
	work.Go(func() { d.keepTime(ctx) })
	work.Go(func() { d.compactWhenDue(ctx) })
}

// update calls f with the node locked, and then does what the node asks for.
func (d *driver) update(f func(now time.Duration)) {
	d.mu.Lock()
	f(d.now())
	out := d.poll()
	d.mu.Unlock()
	if out.WantWrite {
		signal(d.writeWanted)
	}
	complete(out)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// poll takes the node's output and queues its messages. That needs the mutex, or
// messages would overtake each other. The caller must then complete the output.
func (d *driver) poll() *raftnode.Output {
	out := outputs.Get().(*raftnode.Output)
	d.raft.Poll(out)
	if len(out.Messages) > 0 {
		d.group.links.send(out.Messages)
	}
	for _, t := range out.Transfers {
		d.group.work.Go(func() { d.sendSnapshot(t) })
	}
	if out.NextTick < d.tickAt {
		d.tickAt = out.NextTick
		d.timer.Reset(out.NextTick - d.now())
	}
	return out
}

// complete answers the finished requests. Their callbacks may submit new ones.
func complete(out *raftnode.Output) {
	for _, r := range out.Done {
		r.Done()
	}
	clear(out.Done)
	clear(out.Messages)
	outputs.Put(out)
}

func (d *driver) submit(r *raftnode.Request) {
	d.update(func(now time.Duration) { d.raft.Submit(now, r) })
}

// run waits for the outcome of a request.
func (d *driver) run(r *raftnode.Request) error {
	done := make(chan struct{})
	r.Done = func() { close(done) }
	d.submit(r)
	<-done
	return r.Err
}

// writeLog is the log writer. All that arrives during one sync shares the next.
func (d *driver) writeLog(ctx context.Context) {
	defer close(d.replies)
	var write *raftnode.Write
	var err error
	for ctx.Err() == nil {
		d.mu.Lock()
		now := d.now()
		if write != nil {
			d.raft.EndWrite(now, err)
		}
		write = d.raft.BeginWrite(now)
		incoming := d.incoming
		out := d.poll()
		d.mu.Unlock()

		again := out.WantWrite
		if write != nil && len(out.Done) > 0 {
			d.replies <- out
		} else {
			complete(out)
		}
		switch {
		case write != nil:
			err = d.save(write, incoming)
		case !again:
			select {
			case <-d.writeWanted:
				// Go runs a woken goroutine next. The connections that are ready go first,
				// so that their writes share this sync.
				runtime.Gosched()
			case <-ctx.Done():
			}
		}
	}
}

func (d *driver) save(write *raftnode.Write, incoming *storage.SnapshotWriter) error {
	if write.Snapshot != nil {
		err := d.installSnapshot(incoming, write.HardState)
		if err != nil {
			return err
		}
	}
	err := d.group.folder.Save(write.HardState, write.Entries)
	d.group.noteLogGrowth()
	return err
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
