package store

import (
	"cmp"
	"context"
	"io"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/store/internal/index"
)

// readAhead is how many blocks a snapshot's file and its workers may be apart.
const readAhead = 6

// workers returns how many goroutines gather or insert a snapshot's items.
func (t *table) workers() int { return min(runtime.GOMAXPROCS(0), len(t.shards), 4) }

// lastToken returns a token that none minted so far is above.
func (t *table) lastToken() uint64 {
	if t.replica != nil {
		return t.replica.LastToken()
	}
	return t.clock.token(t.now())
}

func (t *table) snapshotHeader() snapshotHeader {
	st := t.Stats()
	header := snapshotHeader{
		Pinned: t.pinned, Now: int64(t.now()), Limit: st.Limit, MaxValue: t.maxValue.Load(),
		Items: st.Items, Bytes: st.Bytes,
	}
	if t.replica == nil {
		header.Date = max(t.clock.date().UnixNano(), 0)
	}
	return header
}

// appendItem appends an item with the head h to a block, as a record.
func (s *shard) appendItem(block []byte, it item, h *head) []byte {
	return s.appendValue(appendRecord(block, it.key(), h), it, h.size)
}

// save writes the items. One that changes meanwhile may be saved in either state.
func (t *table) save(to io.Writer) error {
	w := snapshotWriter{w: to}
	if err := w.header(t.snapshotHeader()); err != nil {
		return err
	}
	// Workers gather the blocks of some shards each, and this goroutine writes them.
	workers := t.workers()
	full, empty := make(chan []byte, readAhead), make(chan []byte, workers+readAhead)
	var failed atomic.Bool
	var gathering errgroup.Group
	for worker := range workers {
		sc := scanner{table: t, values: true, shard: worker, stride: workers}
		gathering.Go(func() error {
			for !sc.done() && !failed.Load() {
				block, err := sc.gather(<-empty)
				if full <- block; err != nil {
					return err
				}
			}
			return nil
		})
	}
	for range cap(empty) {
		empty <- make([]byte, blockHeaderSize)
	}
	go func() {
		_ = gathering.Wait() // asked again below
		close(full)
	}()
	var err error
	for block := range full {
		if err == nil && len(block) > blockHeaderSize {
			err = w.block(block, t.lastToken())
			failed.Store(err != nil)
		}
		empty <- block[:blockHeaderSize]
	}
	if err := cmp.Or(err, gathering.Wait()); err != nil {
		return err
	}
	return w.block(make([]byte, blockHeaderSize), t.lastToken())
}

// gather appends the next items to a block, until that is worth writing.
func (sc *scanner) gather(block []byte) (_ []byte, err error) {
	for err == nil && !sc.done() && len(block) < scanStep/2 {
		err = sc.step(func(s *shard, _ hash, it item, h *head, _ time.Duration) {
			if flush := s.flushTime(); flush.before(h.deadline) {
				h.deadline = flush
			}
			if s.queueOf(it) == protected {
				h.marks |= markProtected
			}
			block = s.appendItem(block, it, h)
		})
	}
	return block, err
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
	now, used := t.now(), t.everUsed()
	l.admit = func(r *record) bool {
		if used {
			r.token = 0 // the key may have had a higher one here
		}
		if r.deadline != never {
			left := r.deadline.time() - time.Duration(header.Now)
			if left <= downtime {
				return false
			}
			r.deadline = deadlineAfter(now, left-downtime)
		}
		return !t.tooLarge(r.size) && !pinned(r.key)
	}
	// The load may use the spare pages. Later writes free them again.
	t.resizing.Lock()
	defer t.resizing.Unlock()
	defer t.pool.SetLimit(t.pool.Limit())
	t.pool.SetLimit(t.limit.Load() / pageCost)
	err = l.load(header)
	t.makeRoom(t.now())
	return err
}

// everUsed reports whether the table has ever held an item.
func (t *table) everUsed() (used bool) {
	for i := range t.shards {
		s := &t.shards[i]
		s.locked(func() { used = used || s.everHeld })
	}
	return used
}

func (t *table) skipTokens(last uint64) {
	t.clock.skipTo(last)
	for i := range t.shards {
		s := &t.shards[i]
		s.locked(func() { s.lastToken = max(s.lastToken, last) })
	}
}

// load shows every block to each worker, which takes the keys of its own
// shards, so that no lock or page moves between cores.
func (l *loader) load(header snapshotHeader) error {
	l.table.presize(header)
	defer l.table.fitIndex()
	if header.Bytes < scanStep {
		return l.loadSmall()
	}
	inserting, failed := errgroup.WithContext(context.Background())
	inboxes := make([]chan []byte, l.table.workers())
	for worker := range inboxes {
		inboxes[worker] = make(chan []byte, readAhead)
		inserting.Go(func() error {
			for block := range inboxes[worker] {
				if err := l.insert(block, worker, len(inboxes)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := l.deal(failed, inboxes)
	for _, inbox := range inboxes {
		close(inbox)
	}
	return cmp.Or(inserting.Wait(), err)
}

// loadSmall is load without the goroutines, which would cost more than they save.
func (l *loader) loadSmall() error {
	var buf []byte
	for {
		block, last, err := l.reader.block(buf)
		if err != nil {
			return err
		}
		l.tokens(last)
		if len(block) == blockHeaderSize {
			return nil
		}
		if err := l.insert(block[blockHeaderSize:], 0, 1); err != nil {
			return err
		}
		buf = block
	}
}

// deal sends the blocks' records to all inboxes.
func (l *loader) deal(ctx context.Context, inboxes []chan []byte) error {
	// Besides those in an inbox, one is being read and one inserted.
	var buffers [readAhead + 2][]byte
	for i := 0; ; i = (i + 1) % len(buffers) {
		block, last, err := l.reader.block(buffers[i])
		if err != nil {
			return err
		}
		if l.tokens(last); len(block) == blockHeaderSize {
			return nil
		}
		buffers[i] = block
		for _, inbox := range inboxes {
			select {
			case inbox <- block[blockHeaderSize:]:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// presize gives an empty table the index that a snapshot will need, which saves
// moving every key several times.
func (t *table) presize(header snapshotHeader) {
	room := float64(t.pool.Limit() * pageSize)
	items := float64(header.Items)
	items *= min(1, room/(max(float64(header.Bytes), items*headerSize)+items*pageSize/index.LeafSlots+1))
	leaves := index.PagesFor(int(items) / len(t.shards))
	if leaves <= 1 {
		return
	}
	// The system is asked first. If it refuses, the index grows as usual.
	pages := int64(leaves * len(t.shards))
	t.pool.Reserve(pages)
	t.pool.Grow()
	granted := t.pool.Granted()
	t.pool.Unreserve(pages)
	if !granted {
		return
	}
	for i := range t.shards {
		s := &t.shards[i]
		s.locked(func() {
			if s.index.Pages() == 0 {
				s.index.Presize(leaves)
			}
		})
	}
}

// fitIndex gives back what presize took for items that expired or never came.
func (t *table) fitIndex() {
	for i := range t.shards {
		s := &t.shards[i]
		for next, open := uint64(0), true; open && next < index.End; {
			open = s.locked(func() {
				next = s.index.Shrink(uint32(next))
				s.version.Add(1)
			})
		}
	}
}

func (l *loader) insert(block []byte, worker, workers int) error {
	t := l.table
	r := run{table: t}
	defer r.finish()
	var records [prefetchWindow]record
	var probes [prefetchWindow]probe
	for len(block) > 0 {
		n := 0
		for n < prefetchWindow && len(block) > 0 {
			var err error
			if block, err = records[n].parse(block); err != nil {
				return err
			}
			t.startProbe(&probes[n], records[n].key)
			if uint32(probes[n].shard.number)%uint32(workers) == uint32(worker) && l.admit(&records[n]) {
				n++
			}
		}
		prefetchBatch(probes[:n])
		for i := range n {
			if status := r.restore(&records[i], &probes[i]); status == Closed || status != OK && l.strict {
				return cmp.Or(t.err(), status.Err())
			}
		}
	}
	return nil
}

// restore adds a saved item, with a new token if it has none, unless its key is present.
func (r *run) restore(rec *record, p *probe) Status {
	return r.withKey(rec.key, p, func() Status {
		if r.item.found() {
			return NotStored
		}
		if !r.admit(len(rec.key), rec.size) {
			return NoMemory
		}
		q := probation
		if rec.marks&markProtected != 0 {
			q = protected
		}
		if rec.token == 0 {
			rec.token = r.shard.mint()
		}
		r.shard.preserve(r.hash, rec.key, r.item)
		r.shard.insert(r.hash, rec.key, &rec.head, rec.value, q)
		r.table.observers.notify(rec.key)
		return OK
	})
}
