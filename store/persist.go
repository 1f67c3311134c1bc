package store

import (
	"cmp"
	"context"
	"io"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxLoaders bounds the goroutines that insert a snapshot's items.
const maxLoaders = 8

// lastToken returns a token that none minted so far is above.
func (t *table) lastToken() uint64 {
	if t.replica != nil {
		return t.replica.LastToken()
	}
	return t.clock.token(t.now())
}

// save writes a snapshot. It gathers one block while it writes another.
func (t *table) save(to io.Writer) error {
	st := t.Stats()
	header := snapshotHeader{
		Pinned: t.pinned, Now: int64(t.now()), Limit: st.Limit, MaxValue: t.maxValue.Load(),
		Items: st.Items, Bytes: st.Bytes,
	}
	if t.replica == nil {
		header.Date = max(t.clock.date().UnixNano(), 0)
	}
	w := snapshotWriter{w: to}
	if err := w.header(header); err != nil {
		return err
	}
	var writing errgroup.Group
	block, spare := make([]byte, blockHeaderSize), make([]byte, blockHeaderSize)
	for sc := (scanner{table: t, values: true}); !sc.done(); {
		err := sc.step(func(s *shard, _ hash, it item, h *head, _ time.Duration) {
			if s.flushAt.before(h.deadline) {
				h.deadline = s.flushAt
			}
			if s.queueOf(it) == protected {
				h.marks |= markProtected
			}
			block = s.appendValue(appendRecord(block, it.key(), h), it, h.size)
		})
		if err == nil && (len(block) == blockHeaderSize || len(block) < scanStep/2 && !sc.done()) {
			continue
		}
		if err := cmp.Or(writing.Wait(), err); err != nil {
			return err
		}
		full, last := block, t.lastToken()
		writing.Go(func() error { return w.block(full, last) })
		block, spare = spare[:blockHeaderSize], full
	}
	if err := writing.Wait(); err != nil {
		return err
	}
	return w.block(block, t.lastToken())
}

// A loader adds a snapshot's items to a table.
type loader struct {
	table  *table
	reader snapshotReader
	admit  func(*record) bool // may change the record, or leave it out
	tokens func(last uint64)  // makes new tokens rise above last
	strict bool               // an item that does not fit is an error
}

func (t *table) loadCache(from io.Reader, pinned func(key []byte) bool) error {
	l := loader{table: t, reader: snapshotReader{r: from}, tokens: t.skipTokens}
	header, err := l.reader.header(false)
	if err != nil {
		return err
	}
	// If the wall clock went back, the downtime is unknown, and counts as none.
	downtime := max(t.clock.date().Sub(time.Unix(0, header.Date)), 0)
	now := t.now()
	l.admit = func(r *record) bool {
		if r.deadline != never {
			left := r.deadline.time() - time.Duration(header.Now)
			if left <= downtime {
				return false
			}
			r.deadline = deadlineAfter(now, left-downtime)
		}
		return !t.tooLarge(r.size) && !pinned(r.key)
	}
	return l.load(header)
}

func (t *table) skipTokens(last uint64) {
	t.clock.skipTo(last)
	for i := range t.shards {
		s := &t.shards[i]
		s.locked(func() { s.lastToken = max(s.lastToken, last) })
	}
}

// load reads and verifies blocks on the caller's goroutine, and inserts on others.
func (l *loader) load(header snapshotHeader) error {
	l.table.presize(header)
	workers := min(runtime.GOMAXPROCS(0), maxLoaders)
	buffers := make(chan []byte, workers+1)
	for range cap(buffers) {
		buffers <- nil
	}
	inserting, failed := errgroup.WithContext(context.Background())
	for failed.Err() == nil {
		block, last, err := l.reader.block(<-buffers)
		if err == nil {
			l.tokens(last)
		}
		if err != nil || len(block) == blockHeaderSize {
			return cmp.Or(inserting.Wait(), err)
		}
		inserting.Go(func() error {
			defer func() { buffers <- block }()
			return l.insert(block[blockHeaderSize:])
		})
	}
	return inserting.Wait()
}

// presize gives an empty table the index that a snapshot will need, which saves
// moving every key several times.
func (t *table) presize(header snapshotHeader) {
	room := float64(t.pool.limit.Load() * pageSize)
	items := float64(header.Items)
	items *= min(1, room/(max(float64(header.Bytes), items*headerSize)+items*bucketSize/bucketSlots+1))
	leaves := int(items) / len(t.shards) / leafRoomy
	for i := range t.shards {
		s := &t.shards[i]
		s.locked(func() {
			if s.directory.Load() == nil && leaves > 1 {
				s.makeIndex(leaves + 1)
			}
		})
	}
}

func (l *loader) insert(block []byte) error {
	t := l.table
	r := run{table: t}
	defer r.finish()
	var records [window]record
	var probes [window]probe
	for len(block) > 0 {
		n := 0
		for n < window && len(block) > 0 {
			var err error
			if block, err = records[n].parse(block); err != nil {
				return err
			}
			if l.admit(&records[n]) {
				t.aim(&probes[n], records[n].key)
				n++
			}
		}
		overlap(probes[:n])
		for i := range n {
			if status := r.restore(&records[i], &probes[i]); status == Closed || status != OK && l.strict {
				return status.Err()
			}
		}
	}
	return nil
}

// restore adds a saved item, unless its key is present.
func (r *run) restore(rec *record, p *probe) Status {
	for {
		s, status := p.shard, OK
		s.mu.Lock()
		r.shard, r.hash = s, p.hash
		r.lookup(rec.key, p)
		switch {
		case s.closed:
			status = Closed
		case r.item.found():
			status = NotStored
		case !r.admit(len(rec.key), rec.size):
			status = NoMemory
		default:
			q := probation
			if rec.marks&markProtected != 0 {
				q = protected
			}
			s.insert(p.hash, rec.key, &rec.head, rec.value, q)
			r.table.observers.notify(rec.key)
		}
		if !r.unlock() {
			return status
		}
	}
}
