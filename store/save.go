package store

import (
	"cmp"
	"io"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/store/internal/snapformat"
)

// readAhead is how many blocks a snapshot's file and its workers may be apart.
const readAhead = 6

// workers returns how many goroutines gather or insert a snapshot's items.
func (t *table) workers() int { return min(runtime.GOMAXPROCS(0), len(t.shards), 4) }

// lastToken returns a token that no token so far is above.
func (t *table) lastToken() uint64 {
	if t.replica != nil {
		return t.replica.LastToken()
	}
	return t.clock.token(t.now())
}

func (t *table) snapshotHeader() snapformat.Header {
	st := t.Stats()
	header := snapformat.Header{
		Pinned: t.pinned, Now: int64(t.now()), Limit: st.Limit, MaxValue: t.maxValue.Load(),
		Items: st.Items, Bytes: st.Bytes,
	}
	if t.replica == nil {
		header.Date = max(t.clock.date().UnixNano(), 0)
	}
	return header
}

// appendItem appends an item with the header h to a block, as a record.
func (s *shard) appendItem(block []byte, it item, h *itemHeader) []byte {
	return s.appendValue(appendRecord(block, it.key(), h), it, h.size)
}

// save writes the items. One that changes meanwhile may be saved in either state.
func (t *table) save(to io.Writer) error {
	w := snapformat.Writer{To: to}
	if err := w.WriteHeader(t.snapshotHeader()); err != nil {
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
				full <- block
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	for range cap(empty) {
		empty <- make([]byte, snapformat.BlockHeaderSize)
	}
	go func() {
		_ = gathering.Wait() // asked again below
		close(full)
	}()
	var err error
	for block := range full {
		if err == nil && len(block) > snapformat.BlockHeaderSize {
			err = w.WriteBlock(block, t.lastToken())
			failed.Store(err != nil)
		}
		empty <- block[:snapformat.BlockHeaderSize]
	}
	if err := cmp.Or(err, gathering.Wait()); err != nil {
		return err
	}
	return w.WriteBlock(make([]byte, snapformat.BlockHeaderSize), t.lastToken())
}

// gather appends the next items to a block, until that is worth writing.
func (sc *scanner) gather(block []byte) (_ []byte, err error) {
	for err == nil && !sc.done() && len(block) < scanStep/2 {
		err = sc.step(func(s *shard, _ hash, it item, h *itemHeader, _ time.Duration) {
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
