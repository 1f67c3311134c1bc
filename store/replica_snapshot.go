package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/memcas/memcas/internal/codec"
	"github.com/memcas/memcas/internal/txn/engine"
	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/snapformat"
)

// A replica's snapshot is this magic, a frame with the engine's counters and
// waiters, the table of items, and the table of the engine's records. In format 1
// it is the table of items alone, which starts with a different magic.
const replicaMagic = "memcas\x00R"

// A Snapshot is a replica's state at one instant: its items, all that transactions
// have left behind, its time, its last token and its limits.
type Snapshot struct {
	engine        *engine.Saved
	data, records *tableSnapshot
}

// Snapshot captures the replica's state. It copies no item, and the replica stays
// in use while the snapshot is written. The caller must close it.
func (r *Replica) Snapshot() *Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &Snapshot{r.engine.Save(), r.table.Load().openSnapshot(), r.records.openSnapshot()}
}

// WriteTo writes the snapshot for [Replica.Load] or [Replica.Restore]. It may be
// called once, and not during Close.
func (s *Snapshot) WriteTo(w io.Writer) (int64, error) {
	head := bytes.NewBufferString(replicaMagic)
	if err := codec.WriteFrame(head, s.engine.Bytes()); err != nil {
		return 0, err
	}
	var total int64
	for _, part := range []io.WriterTo{head, s.data, s.records} {
		n, err := part.WriteTo(w)
		total += n
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

// Close frees what the snapshot holds. Closing again does nothing.
func (s *Snapshot) Close() {
	s.data.Close()
	s.records.Close()
}

// Save writes a [Snapshot] of the replica.
func (r *Replica) Save(w io.Writer) error {
	s := r.Snapshot()
	defer s.Close()
	_, err := s.WriteTo(w)
	return err
}

// Load replaces the replica's state, limits included, with a snapshot's. It reads
// no further than the snapshot's end. After an error the state is unchanged.
func (r *Replica) Load(from io.Reader) error { return r.replace(from, false, 0) }

// Restore replaces the replica's state with a snapshot that was kept as a backup.
// The replica keeps its own time and limits. Every key gets the TTL that it had
// left, and a new token, above floor and above all tokens of both states. The
// waiting transactions of both are dropped.
//
// A backup that does not fit gives [ErrNoMemory]. After an error the state is unchanged.
func (r *Replica) Restore(from io.Reader, floor uint64) error { return r.replace(from, true, floor) }

func (r *Replica) replace(from io.Reader, restore bool, floor uint64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ErrClosed
	}
	saved, from, err := readReplicaHead(from)
	if err != nil {
		return err
	}
	// Until they are whole, the new tables belong to a replica of their own.
	st := staging{Replica: &Replica{prefixes: r.prefixes}}
	if restore {
		st.restoring = r
		st.lastToken.Store(max(r.LastToken(), floor))
	}
	if err := st.fill(from, saved); err != nil {
		if st.records != nil {
			_ = st.Close() // it cannot fail
		}
		return fmt.Errorf("store: loading pinned keys: %w", translateCodec(err))
	}

	r.view.Lock()
	defer r.view.Unlock()
	old, oldRecords := r.table.Load(), r.records
	st.table.Load().inheritCounts(old)
	st.engine.InheritCounts(r.engine)
	r.lastToken.Store(st.LastToken())
	r.now.Store(int64(st.Now()))
	r.adopt(st.table.Load(), st.records, st.engine)
	old.close()
	oldRecords.close()
	r.observers.notify(nil)
	return nil
}

// readReplicaHead returns the engine's frame, or nil in format 1, and a reader of the tables.
func readReplicaHead(from io.Reader) (saved []byte, tables io.Reader, err error) {
	magic, err := io.ReadAll(io.LimitReader(from, int64(len(replicaMagic))))
	if err != nil || string(magic) != replicaMagic {
		return nil, io.MultiReader(bytes.NewReader(magic), from), err
	}
	_, saved, err = codec.ReadFrame(from)
	return saved, from, translateCodec(err)
}

// translateCodec makes an error of package codec match this package's.
func translateCodec(err error) error {
	switch {
	case errors.Is(err, codec.ErrNewerFormat):
		return fmt.Errorf("%w: %w", ErrVersion, err)
	case errors.Is(err, codec.ErrDamaged) && !errors.Is(err, ErrDamaged):
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// A staging is a new replica that is being filled from a snapshot.
type staging struct {
	*Replica
	restoring *Replica // the one that a backup will replace, or nil for an exact load
	savedAt   time.Duration
	loader    *engine.Loader
}

func (st *staging) fill(from io.Reader, saved []byte) error {
	if err := st.fillItems(from); err != nil || saved == nil {
		return err
	}
	if err := cmp.Or(st.fillRecords(from), st.Err()); err != nil {
		return err
	}
	if err := cmp.Or(st.loader.Finish(saved), st.Err()); err != nil {
		return err
	}
	if t := st.table.Load(); t.charged.Load() > t.budget.Load() {
		return ErrNoMemory
	}
	return nil
}

func (st *staging) fillItems(from io.Reader) error {
	l := loader{reader: snapformat.Reader{From: from}, strict: true}
	header, err := l.reader.ReadHeader(true)
	if err != nil {
		return err
	}
	st.savedAt = time.Duration(header.Now)
	l.onLastToken = func(last uint64) { st.lastToken.Store(max(st.LastToken(), last)) }
	if st.restoring != nil {
		return st.restoreItems(&l, header)
	}
	st.now.Store(header.Now)
	if err := st.open(max(header.Limit, header.Bytes), int(header.MaxValue)); err != nil {
		return err
	}
	st.loader, l.table = st.engine.Load(), st.table.Load()
	l.filter = func(rec *record) bool { return !rec.Deadline.Passed(st.savedAt) }
	return l.load(header)
}

// restoreItems uses one goroutine, so that tokens follow the order of the backup.
func (st *staging) restoreItems(l *loader, header snapformat.Header) error {
	r := st.restoring
	st.now.Store(int64(r.Now()))
	if err := st.open(r.table.Load().limit.Load(), r.MaxValue()); err != nil {
		return err
	}
	st.loader, l.table = st.engine.Restore(st.savedAt, r.engine), st.table.Load()
	var tooLarge error
	l.filter = func(rec *record) bool {
		if rec.Deadline.Passed(st.savedAt) {
			return false
		}
		if l.table.tooLarge(rec.Size) && tooLarge == nil {
			tooLarge = fmt.Errorf("%w: the backup holds %q with %d bytes", ErrTooLarge, rec.key, rec.Size)
		}
		rec.Token, rec.Deadline = 0, clock.DeadlineAt(st.loader.Deadline(rec.Deadline.Time()))
		return true
	}
	err := l.loadInOrder(header)
	return cmp.Or(tooLarge, err)
}

func (st *staging) fillRecords(from io.Reader) error {
	l := loader{table: st.records, reader: snapformat.Reader{From: from}, strict: true, onLastToken: func(uint64) {}}
	header, err := l.reader.ReadHeader(true)
	if err != nil {
		return err
	}
	l.filter = func(rec *record) bool {
		if rec.Deadline.Passed(st.savedAt) {
			return false
		}
		rec.Deadline = clock.DeadlineAt(st.loader.Add(rec.key, rec.value, rec.Deadline.Time()))
		return true
	}
	return l.loadInOrder(header)
}

// loadInOrder is like load, but calls the filter from one goroutine, in the snapshot's order.
func (l *loader) loadInOrder(header snapformat.Header) error {
	l.table.presize(header)
	defer l.table.fitIndex()
	return l.loadSmall()
}
