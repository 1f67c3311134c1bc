package raftnode

import (
	"fmt"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
)

const (
	quickWrite  = time.Millisecond // after a longer write, the next one is not expected to be quick
	slowDisk    = time.Second      // after a write has taken this long, a leader hands over
	stalledDisk = 2 * time.Second  // and after this long, the node refuses writes

	diskProbeInterval = 1500 * time.Millisecond
	diskRetryPause    = 100 * time.Millisecond

	// maxHeldMessages bounds the messages to peers that wait for a stalled disk.
	maxHeldMessages = 4096
)

// A Write is what the host must put on disk, with one sync. It must sync even if
// there are no entries and the hard state has not changed: that is how an idle node
// tests its disk.
type Write struct {
	// Snapshot, if not nil, is the one that [Node.ReceiveSnapshot] accepted. First
	// make it the folder's snapshot, drop the whole log, and load it into the machine.
	// The node does not use the machine meanwhile.
	Snapshot *SnapshotMeta

	// Entries replace any that have their indexes or higher ones.
	Entries []*raftpb.Entry

	HardState *raftpb.HardState
}

// A writeBatch gathers the library's requests to write, so that they share a sync.
type writeBatch struct {
	needed   bool
	snapshot *SnapshotMeta
	entries  []*raftpb.Entry
	held     []*raftpb.Message // to deliver when this batch and those before it are on disk
}

// add appends a later write to the batch.
func (b *writeBatch) add(snapshot *SnapshotMeta, entries []*raftpb.Entry) {
	b.needed = true
	if snapshot != nil {
		b.snapshot, b.entries = snapshot, b.entries[:0]
	}
	if len(entries) > 0 && len(b.entries) > 0 {
		first := b.entries[0].GetIndex()
		b.entries = b.entries[:max(entries[0].GetIndex(), first)-first]
	}
	b.entries = append(b.entries, entries...)
}

func (b *writeBatch) reset() {
	*b = writeBatch{entries: slices.Delete(b.entries, 0, len(b.entries)), held: slices.Delete(b.held, 0, len(b.held))}
}

// diskState tracks the one write that the host may be doing, and the next.
type diskState struct {
	active, queued writeBatch
	write          Write
	savedCommit    uint64 // the commit index that is on disk

	beganAt, endedAt time.Duration
	lastTook         time.Duration
	err              error // of the last write
}

func (d *diskState) busy() bool { return d.active.needed || d.queued.needed }

// waited returns how long the present write has taken so far.
// Loading a snapshot does not count, since that takes long on a good disk too.
func (d *diskState) waited(now time.Duration) time.Duration {
	if !d.active.needed || d.active.snapshot != nil {
		return 0
	}
	return now - d.beganAt
}

// problem says why nothing can be written, or returns nil.
func (d *diskState) problem(now time.Duration) error {
	switch {
	case d.err != nil:
		return fmt.Errorf("%w: %w", ErrDisk, d.err)
	case d.waited(now) > stalledDisk:
		return fmt.Errorf("%w: a sync has not returned for more than %v", ErrDisk, stalledDisk)
	}
	return nil
}

// queueWrite takes the library's MsgStorageAppend. A new commit index alone is not worth a write.
func (n *Node) queueWrite(m *raftpb.Message, mustSave bool) {
	var snapshot *SnapshotMeta
	if m.GetSnapshot() != nil {
		snapshot = n.snapshots.offered
		n.snapshots.installing = true
		n.lastIndex = snapshot.Index
	}
	entries := m.GetEntries()
	if len(entries) > 0 {
		n.lastIndex = entries[len(entries)-1].GetIndex()
	}
	if mustSave || snapshot != nil || len(entries) > 0 {
		n.disk.queued.add(snapshot, entries)
	}
	for _, response := range m.GetResponses() {
		n.afterWrite(response)
	}
}

// afterWrite delivers a message once all that is queued so far is on disk.
func (n *Node) afterWrite(m *raftpb.Message) {
	d := &n.disk
	switch {
	case d.queued.needed:
		d.queued.held = append(d.queued.held, m)
	case d.active.needed:
		d.active.held = append(d.active.held, m)
	default:
		n.deliver(m)
	}
}

// probeDisk makes an idle node write, so that it notices a bad disk before a client does.
func (n *Node) probeDisk() {
	if !n.disk.busy() && n.now-n.disk.endedAt >= diskProbeInterval && len(n.members) > 0 {
		n.disk.queued.needed = true
	}
}

func (n *Node) wantsWrite() bool {
	d := &n.disk
	if n.halted != nil || d.active.needed || d.err != nil && n.now-d.endedAt < diskRetryPause {
		return false
	}
	return d.queued.needed || n.canCutEntry()
}

// BeginWrite returns the next write, or nil if there is none or one is under way.
// On a leader, this is the moment at which all waiting proposals become one entry.
// Poll before doing the write, so that the followers get the entry meanwhile.
// The Write is valid until [Node.EndWrite].
func (n *Node) BeginWrite(now time.Duration) *Write {
	n.setTime(now)
	n.advance()
	if !n.wantsWrite() {
		return nil
	}
	if n.canCutEntry() {
		n.cutEntry()
		n.advance()
	}
	d := &n.disk
	if n.halted != nil || !d.queued.needed {
		return nil
	}
	d.active, d.queued = d.queued, d.active
	d.beganAt = now
	// Applied entries are on disk already, so this commit index is true even if the write is torn.
	hardState := &raftpb.HardState{Term: new(n.term), Vote: new(n.vote), Commit: new(n.applied)}
	d.write = Write{Snapshot: d.active.snapshot, Entries: d.active.entries, HardState: hardState}
	return &d.write
}

// BeginQuickWrite is like [Node.BeginWrite], but returns nil if the write may take long.
func (n *Node) BeginQuickWrite(now time.Duration) *Write {
	n.setTime(now)
	n.advance()
	d := &n.disk
	if d.lastTook > quickWrite || d.err != nil || d.queued.snapshot != nil {
		return nil
	}
	return n.BeginWrite(now)
}

// EndWrite reports the outcome of the write. After an error the node offers the
// same write again, with whatever has been added, until it succeeds.
func (n *Node) EndWrite(now time.Duration, err error) {
	defer n.haltOnLibraryError()
	n.setTime(now)
	d := &n.disk
	d.lastTook = d.waited(now)
	d.endedAt, d.err = now, err
	if err != nil {
		d.active.add(d.queued.snapshot, d.queued.entries)
		d.active.held = append(d.active.held, d.queued.held...)
		d.active, d.queued = d.queued, d.active
	} else if n.halted == nil {
		n.finishWrite()
	}
	d.active.reset()
}

func (n *Node) finishWrite() {
	d := &n.disk
	d.savedCommit = d.write.HardState.GetCommit()
	if d.active.snapshot != nil {
		n.finishInstall(*d.active.snapshot)
	}
	n.log.append(d.active.entries)
	for _, m := range d.active.held {
		n.deliver(m)
	}
}
