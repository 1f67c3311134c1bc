package store

import (
	"fmt"
	"io"
	"iter"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// replicaShards is fixed, so that all replicas accept the same limits.
const replicaShards = 16

// A Replica is a table of pinned keys for a replicated state machine. Replicas
// that are given the same calls to Apply and its setters give the same results,
// also if some came by their state through Save and Load. It has no goroutine and
// reads no clock. Only the order of Scan and Save, and the counts and physical
// sizes in Stats, differ between replicas.
//
// Its methods are safe for concurrent use.
type Replica struct {
	table     atomic.Pointer[table] // replaced by Load
	now       atomic.Int64
	lastToken atomic.Uint64
	observers observers

	mu     sync.Mutex // serializes changes, and guards closed
	closed bool
}

// NewReplica returns an empty replica with a budget of limit bytes, counted as
// for [Options].PinBytes, for values of up to maxValue bytes.
func NewReplica(limit int64, maxValue int) (*Replica, error) {
	r := new(Replica)
	t, err := r.newTable(limit, maxValue)
	if err != nil {
		return nil, fmt.Errorf("store: pinned budget: %w", err)
	}
	t.observers = &r.observers
	r.table.Store(t)
	if err := r.SetMaxValue(maxValue); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Replica) newTable(limit int64, maxValue int) (*table, error) {
	t, err := newTable(tableConfig{limit: limit, maxValue: maxValue, shards: replicaShards, pinned: true})
	t.replica = r
	return t, err
}

// Apply moves the replica's time forward to now, drops all that has expired by
// then, and runs the operations of b that have no result yet. New tokens count
// up from the last one or from floor, whichever is higher. b may be nil.
func (r *Replica) Apply(b *Batch, now time.Duration, floor uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.table.Load()
	r.lastToken.Store(max(r.LastToken(), floor))
	if now > r.Now() {
		r.now.Store(int64(now))
		t.sweep(now, math.MaxInt, nil)
	}
	if b != nil {
		t.Do(b)
	}
}

// Now returns the latest time that Apply was given.
func (r *Replica) Now() time.Duration { return time.Duration(r.now.Load()) }

// LastToken returns the token that the next one will be above.
func (r *Replica) LastToken() uint64 { return r.lastToken.Load() }

// NextDeadline returns the earliest time at which Apply would drop an item, if there is one.
func (r *Replica) NextDeadline() (time.Duration, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, next := r.table.Load(), never
	for i := range t.shards {
		s := &t.shards[i]
		s.locked(func() {
			if _, bound := s.due.earliest(); bound.before(next) {
				if d := s.nextDeadline(r.Now()); d.before(next) {
					next = d
				}
			}
		})
	}
	return next.time(), next != never
}

// Save writes the replica's state at one instant: its items, time, last token
// and limits. Apply waits meanwhile, so w should be quick, such as a buffer.
func (r *Replica) Save(w io.Writer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.table.Load().save(w)
}

// Load replaces the replica's state, limits included, with one that Save wrote.
// It reads no further than Save wrote. After an error the state is unchanged.
func (r *Replica) Load(from io.Reader) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ErrClosed
	}
	var lastToken uint64
	l := loader{reader: snapshotReader{r: from}, strict: true, tokens: func(last uint64) { lastToken = last }}
	header, err := l.reader.header(true)
	if err != nil {
		return err
	}
	l.admit = func(rec *record) bool { return !rec.deadline.passed(time.Duration(header.Now)) }

	// Until it is whole, the new table follows a replica of its own, at the saved time.
	old, staging := r.table.Load(), new(Replica)
	staging.now.Store(header.Now)
	if l.table, err = staging.newTable(max(header.Limit, header.Bytes), int(header.MaxValue)); err == nil {
		err = l.load(header)
	}
	if err != nil {
		l.table.close()
		return fmt.Errorf("store: loading pinned keys: %w", err)
	}
	l.table.replica, l.table.observers = r, &r.observers
	r.lastToken.Store(lastToken)
	r.now.Store(header.Now)
	r.table.Store(l.table)
	old.close()
	r.observers.notify(nil)
	return nil
}

// Scan yields the items, as [Store.All] does. A Load meanwhile ends it with [ErrClosed].
func (r *Replica) Scan(values bool) iter.Seq2[Item, error] { return r.table.Load().Scan(values) }

// Stats returns the replica's sizes, and its counts since it was made or loaded.
func (r *Replica) Stats() TableStats { return r.table.Load().Stats() }

// SetLimit changes the budget. One too small for the present items gives [ErrNoMemory].
func (r *Replica) SetLimit(limit int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.table.Load().SetLimit(limit)
}

// SetMaxValue changes the length of the longest value that may be written.
func (r *Replica) SetMaxValue(n int) error {
	if n <= 0 || n > maxMaxValue {
		return fmt.Errorf("store: longest value: %w: %d bytes is not between 1 and %d", ErrBadOption, n, maxMaxValue)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.table.Load().maxValue.Store(int64(n))
	return nil
}

// MaxValue returns the length of the longest value that may be written.
func (r *Replica) MaxValue() int { return int(r.table.Load().maxValue.Load()) }

// Observe is like [Store.Observe].
func (r *Replica) Observe(f func(key []byte)) (cancel func()) { return r.observers.add(f) }

// Check is like [Store.Check].
func (r *Replica) Check() error { return r.table.Load().check() }

// Close frees the replica's memory. Later operations give [Closed].
func (r *Replica) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.table.Load().close()
	return nil
}
