package store

import (
	"cmp"
	"context"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/index"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/snapformat"
)

// A loader adds a snapshot's items to a table.
type loader struct {
	table       *table
	reader      snapformat.Reader
	filter      func(*record) bool // may change the record, or leave it out
	onLastToken func(last uint64)  // makes new tokens rise above last
	strict      bool               // an item that does not fit is an error
}

func (t *table) loadCache(from io.Reader, pinned func(key []byte) bool) error {
	l := loader{table: t, reader: snapformat.Reader{From: from}, onLastToken: t.skipTokens}
	header, err := l.reader.ReadHeader(false)
	if err != nil {
		return err
	}
	// If the wall clock went back, the downtime is unknown, and counts as none.
	downtime := max(t.clock.Date().Sub(time.Unix(0, header.Date)), 0)
	now, used := t.now(), t.everUsed()
	l.filter = func(r *record) bool {
		if used {
			r.Token = 0 // the key may have had a higher one here
		}
		if r.Deadline != clock.Never {
			left := r.Deadline.Time() - time.Duration(header.Now)
			if left <= downtime {
				return false
			}
			r.Deadline = clock.DeadlineAfter(now, left-downtime)
		}
		return !t.tooLarge(r.Size) && !pinned(r.key)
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
	t.clock.SkipTo(last)
	for i := range t.shards {
		s := &t.shards[i]
		s.locked(func() { s.lastToken = max(s.lastToken, last) })
	}
}

// load adds the items on several goroutines. Each of these workers reads every block, and
// takes only the keys of its own shards. So no lock or page moves between cores.
func (l *loader) load(header snapformat.Header) error {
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
	err := l.distribute(failed, inboxes)
	for _, inbox := range inboxes {
		close(inbox)
	}
	return cmp.Or(inserting.Wait(), err)
}

// loadSmall is load without the goroutines, which would cost more than they save.
func (l *loader) loadSmall() error {
	var buf []byte
	for {
		block, last, err := l.reader.ReadBlock(buf)
		if err != nil {
			return err
		}
		l.onLastToken(last)
		if len(block) == snapformat.BlockHeaderSize {
			return nil
		}
		if err := l.insert(block[snapformat.BlockHeaderSize:], 0, 1); err != nil {
			return err
		}
		buf = block
	}
}

// distribute sends the blocks' records to all inboxes.
func (l *loader) distribute(ctx context.Context, inboxes []chan []byte) error {
	// Besides the blocks that wait in an inbox, one is being read and one is being inserted.
	var buffers [readAhead + 2][]byte
	for i := 0; ; i = (i + 1) % len(buffers) {
		block, last, err := l.reader.ReadBlock(buffers[i])
		if err != nil {
			return err
		}
		l.onLastToken(last)
		if len(block) == snapformat.BlockHeaderSize {
			return nil
		}
		buffers[i] = block
		for _, inbox := range inboxes {
			select {
			case inbox <- block[snapformat.BlockHeaderSize:]:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// presize gives an empty table the index that a snapshot will need, which saves
// moving every key several times.
func (t *table) presize(header snapformat.Header) {
	room := float64(t.pool.Limit() * pageSize)
	items := float64(header.Items)
	items *= min(1, room/(max(float64(header.Bytes), items*layout.FixedHeaderSize)+items*pageSize/index.LeafSlots+1))
	leaves := index.PagesFor(int(items) / len(t.shards))
	if leaves <= 1 || !t.pool.Prepare(int64(leaves*len(t.shards))) {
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
			block, err = records[n].parse(block)
			if err != nil {
				return err
			}
			key := records[n].key
			if uint32(t.shard(t.hash(key)).number)%uint32(workers) == uint32(worker) && l.filter(&records[n]) {
				t.startProbe(&probes[n], key)
				n++
			}
		}
		guessItems(probes[:n])
		for i := range n {
			status := r.loadRecord(&records[i], &probes[i])
			if status == Closed || status != OK && l.strict {
				return cmp.Or(t.err(), status.Err())
			}
		}
	}
	return nil
}

// loadRecord adds a saved item, with a new token if it has none, unless its key is present.
func (r *run) loadRecord(rec *record, p *probe) Status {
	return r.withKey(rec.key, p, func() Status {
		if r.item.found() {
			return NotStored
		}
		if !r.reserveRoom(len(rec.key), rec.Size) {
			return NoMemory
		}
		q := probation
		if rec.Marks&markProtected != 0 {
			q = protected
		}
		if rec.Token == 0 {
			rec.Token = r.shard.nextToken()
		}
		r.shard.preserve(r.hash, rec.key, r.item)
		r.shard.insert(r.hash, rec.key, &rec.Header, rec.value, q)
		r.table.observers.notify(rec.key)
		return OK
	})
}
