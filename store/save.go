package store

import (
	"cmp"
	"io"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/layout"
	"github.com/memcas/memcas/store/internal/snapformat"
)

// readAhead is how many blocks may be queued between a snapshot's file and its workers.
const readAhead = 6

// A record is a copy of a whole item.
type record struct {
	layout.Header
	key, value []byte
}

// markProtected joins an item's marks in a snapshot if it was in the protected log.
const markProtected layout.Marks = 1 << 5

// appendRecord appends all of an item but its value to a block of a snapshot.
func appendRecord(block, key []byte, h *layout.Header) []byte {
	saved := snapformat.Record{
		Key: key, ValueLen: h.Size, Token: h.Token, Deadline: int64(h.Deadline), Flags: h.Flags, Marks: uint8(h.Marks),
	}
	return saved.Append(block)
}

// parse reads the record at the start of a block, and returns what follows it.
func (r *record) parse(block []byte) (rest []byte, err error) {
	var saved snapformat.Record
	r.value, rest, err = saved.Parse(block)
	r.key, r.Size, r.Token = saved.Key, saved.ValueLen, saved.Token
	r.Deadline, r.Flags, r.Marks = clock.Deadline(saved.Deadline), saved.Flags, layout.Marks(saved.Marks)
	return rest, err
}

// workers returns how many goroutines gather or insert a snapshot's items.
func (t *table) workers() int { return min(runtime.GOMAXPROCS(0), len(t.shards), 4) }

// lastToken returns an upper bound of the tokens that have been handed out.
func (t *table) lastToken() uint64 {
	if t.replica != nil {
		return t.replica.LastToken()
	}
	return t.clock.Token(t.now())
}

func (t *table) snapshotHeader() snapformat.Header {
	st := t.Stats()
	header := snapformat.Header{
		Pinned: t.pinned, Now: int64(t.now()), Limit: st.Limit, MaxValue: t.maxValue.Load(),
		Items: st.Items, Bytes: st.Bytes,
	}
	if t.replica == nil {
		header.Date = max(t.clock.Date().UnixNano(), 0)
	}
	return header
}

// appendItem appends an item with the header h to a block, as a record.
func (s *shard) appendItem(block []byte, it item, h *layout.Header) []byte {
	return s.appendValue(appendRecord(block, it.Key(), h), it, h.Size)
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
		err = sc.step(func(s *shard, _ hash, it item, h *layout.Header, _ time.Duration) {
			if flush := s.flushTime(); flush.Before(h.Deadline) {
				h.Deadline = flush
			}
			if s.queueOf(it) == protected {
				h.Marks |= markProtected
			}
			block = s.appendItem(block, it, h)
		})
	}
	return block, err
}
