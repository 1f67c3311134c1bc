package cluster

import (
	"context"
	"runtime"

	"github.com/memcas/memcas/internal/raftnode"
	"github.com/memcas/memcas/internal/storage"
)

// There is one write to the log at a time, and all that arrives meanwhile shares the next.
//
// Waking a thread costs a good part of a fast disk's sync. So while the disk is fast, the
// goroutine that brings the work also writes it: a server's commit loop, or the reader of
// a peer's entries. All other writes are left to a goroutine of their own, the log writer.

// groupCommit is described at [store.Store.GroupCommit].
func (d *driver) groupCommit(submit func() bool) {
	for {
		d.grouping.Add(1)
		mayCommit := submit()
		d.grouping.Add(-1)

		d.mu.Lock()
		if !mayCommit || !d.writeIfQuick() {
			d.pollAndUnlock()
			return
		}
		out := d.poll()
		d.mu.Unlock()

		// What these callbacks submit joins the next group.
		d.grouping.Add(1)
		out.complete()
		d.grouping.Add(-1)
	}
}

// writeIfQuick does the next write, unless there is none or it may take long.
// The caller holds the mutex, which is released during the write.
func (d *driver) writeIfQuick() (wrote bool) {
	write := d.raft.BeginQuickWrite(d.now())
	if write == nil {
		return false
	}
	out := d.poll()
	d.mu.Unlock()
	out.complete()
	err := d.save(write, nil)
	d.mu.Lock()
	d.raft.EndWrite(d.now(), err)
	return true
}

// writeLog is the log writer. It completes the batches itself, unless more writes are
// waiting. Then the replier does that while the next sync runs.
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

		again := out.WantWrite // out may be reused once it is handed on
		if write != nil && len(out.Done)+len(out.deferred) > 0 {
			out.flush()
			d.replies <- out
		} else {
			out.complete()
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
