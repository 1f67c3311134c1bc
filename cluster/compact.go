package cluster

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

const (
	minLogBytes   = 4 << 20 // a smaller log is not worth a snapshot
	entryOverhead = 512     // charged to each entry, which bounds their number too
	minTrailing   = 8       // more than a deposed leader can have left uncommitted
)

// growth decides when to replace the log by a snapshot: when the log has
// outgrown the live data, or the last snapshot has. So disk use and start time
// follow the live data, and snapshots at most double what is written.
type growth struct {
	due chan struct{}

	mu             sync.Mutex
	entries, bytes int64 // since the last snapshot
	snapshotBytes  int64
}

func (g *growth) add(size int, live int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.entries++
	g.bytes += int64(size) + entryOverhead
	if g.bytes > max(live, minLogBytes) || g.snapshotBytes > 2*live+minLogBytes {
		signal(g.due)
	}
}

func (g *growth) reset(live int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.entries, g.bytes, g.snapshotBytes = 0, 0, live
	select {
	case <-g.due:
	default:
	}
}

// trailing is how many entries to keep for a follower that is a little behind.
func (g *growth) trailing() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return uint64(max(minTrailing, g.entries/4))
}

func (g *group) compactWhenDue() {
	for {
		select {
		case <-g.stopping.Done():
			return
		case <-g.machine.growth.due:
		}
		if err := g.compact(); err != nil {
			g.log.Warn("cannot compact the log of pinned keys", "error", err)
			if sleep(g.stopping, 5*time.Second) {
				signal(g.machine.growth.due)
			}
		}
	}
}

func (g *group) compact() error {
	if err := g.folder.needRoom(2*g.machine.replica.Stats().Bytes + raftReserve); err != nil {
		return err
	}
	trailing := g.machine.growth.trailing()
	if err := g.reload(func(c *raft.ReloadableConfig) { c.TrailingLogs = trailing }); err != nil {
		return err
	}
	if err := g.raft.Snapshot().Error(); !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return err
	}
	return nil
}
