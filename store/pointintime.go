package store

import (
	"cmp"
	"io"
	"slices"
	"time"

	"github.com/memcas/memcas/store/internal/index"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/snapformat"
)

const (
	// savedChunkSize bounds the saved items that are copied when their buffer grows.
	savedChunkSize = 64 << 10

	// snapshotTimeSlice is how long a snapshot is written before requests get the core.
	snapshotTimeSlice = time.Millisecond
)

// A tableSnapshot is a replica's table as it was at one instant. It is written
// while the table goes on changing.
//
// It works by copy-on-write, one item at a time. A scan walks each shard in the
// order of its keys' hashes. Before a writer first changes a key that the scan has
// not reached, it saves the old item for the snapshot, and the scan then skips
// that key. So a snapshot needs memory only for the keys that change.
type tableSnapshot struct {
	table     *table // nil if it was closed at the start, and after Close
	header    snapformat.Header
	lastToken uint64
	shards    []shardSnapshot
}

// A shardSnapshot is one shard's part of a tableSnapshot. The shard's lock guards it.
type shardSnapshot struct {
	next    uint64              // the first position that the scan has not reached
	changed map[string]struct{} // the keys that changed before the scan reached them
	saved   [][]byte            // their old items, as records that are not written yet
}

// openSnapshot returns the table's present state, in constant time. No write may
// be under way during the call. The caller must close the snapshot.
func (t *table) openSnapshot() *tableSnapshot {
	if t.closed.Load() || !t.retain() {
		return new(tableSnapshot)
	}
	ts := &tableSnapshot{table: t, header: t.snapshotHeader(), lastToken: t.lastToken()}
	ts.shards = make([]shardSnapshot, len(t.shards))
	for i := range t.shards {
		s := &t.shards[i]
		s.locked(func() { s.snapshots = append(s.snapshots, &ts.shards[i]) })
	}
	return ts
}

// preserve saves what a key holds for the open snapshots. It must come before each
// change of the key. For an absent key, the item is the zero value.
func (s *shard) preserve(h hash, key []byte, it item) {
	for _, part := range s.snapshots {
		part.save(s, h, key, it)
	}
}

func (part *shardSnapshot) save(s *shard, h hash, key []byte, it item) {
	if uint64(h.Position()) < part.next || part.hasChanged(key) {
		return
	}
	if part.changed == nil {
		part.changed = map[string]struct{}{}
	}
	part.changed[string(key)] = struct{}{}
	if !it.found() {
		return
	}
	if n := len(part.saved); n == 0 || len(part.saved[n-1]) >= savedChunkSize {
		part.saved = append(part.saved, nil)
	}
	var hd layout.Header
	it.Decode(&hd)
	last := &part.saved[len(part.saved)-1]
	*last = s.appendItem(*last, it, &hd)
}

func (part *shardSnapshot) hasChanged(key []byte) bool {
	_, changed := part.changed[string(key)]
	return changed
}

// WriteTo writes the snapshot in the format that a loader reads. It may be called
// once, and not during Close.
func (ts *tableSnapshot) WriteTo(to io.Writer) (int64, error) {
	if ts.table == nil {
		return 0, ErrClosed
	}
	w := snapformat.Writer{To: to}
	err := ts.write(&w)
	return w.Written, err
}

func (ts *tableSnapshot) write(w *snapformat.Writer) error {
	if err := w.WriteHeader(ts.header); err != nil {
		return err
	}
	sc := scanner{table: ts.table, values: true}
	block := make([]byte, snapformat.BlockHeaderSize, snapformat.BlockHeaderSize+min(ts.header.Bytes, 2*scanStep)+snapformat.ChecksumSize)
	flush := func(atLeast int) (err error) {
		if len(block)-snapformat.BlockHeaderSize >= atLeast {
			err = w.WriteBlock(block, ts.lastToken)
			block = block[:snapformat.BlockHeaderSize]
		}
		return err
	}
	pause := pacer(snapshotTimeSlice)
	// The shards take turns, so that no lock is taken twice in a row.
	for unfinished := true; unfinished; {
		unfinished = false
		for i := range ts.shards {
			if ts.shards[i].next == index.End {
				continue
			}
			unfinished = true
			saved, err := ts.step(&sc, i, &block)
			err = cmp.Or(err, flush(scanStep/2))
			for ; len(saved) > 0 && err == nil; saved = saved[1:] {
				block = append(block, saved[0]...)
				err = flush(scanStep / 2)
			}
			if err != nil {
				return err
			}
			pause()
		}
	}
	if err := flush(1); err != nil {
		return err
	}
	return flush(0) // an empty block ends the snapshot
}

// step appends a shard's next unchanged items to block, and takes the old items
// that writers have saved since the last step.
func (ts *tableSnapshot) step(sc *scanner, shard int, block *[]byte) (saved [][]byte, err error) {
	s, part := &ts.table.shards[shard], &ts.shards[shard]
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ts.table.err(); err != nil {
		return nil, err
	}
	part.next = sc.visitFrom(s, part.next, time.Duration(ts.header.Now), func(_ hash, it item, hd *layout.Header) {
		if !part.hasChanged(it.Key()) {
			*block = s.appendItem(*block, it, hd)
		}
	})
	if part.next == index.End {
		part.changed = nil
	}
	saved, part.saved = part.saved, nil
	return saved, nil
}

// Close frees what the snapshot holds. Closing again does nothing.
func (ts *tableSnapshot) Close() {
	t := ts.table
	if t == nil {
		return
	}
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		s.snapshots = slices.DeleteFunc(s.snapshots, func(part *shardSnapshot) bool { return part == &ts.shards[i] })
		s.mu.Unlock()
	}
	ts.table, ts.shards = nil, nil
	t.release()
}
