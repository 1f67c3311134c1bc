package store

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/internal/txn/engine"
	"github.com/memcas/memcas/store/internal/clock"
)

// replicaShards is fixed, so that all replicas accept the same limits.
const replicaShards = 16

// A Replica is the pinned keys of a replicated state machine, with their
// transactions. Replicas that are given the same calls to Apply, Restore,
// Disconnect and the setters give the same results, also if some came by their
// state through Load. It has no goroutine and reads no clock. Only the order of
// Scan and of a snapshot, Stats, and NextDeadline differ between replicas.
//
// Its methods are safe for concurrent use.
type Replica struct {
	now       atomic.Int64
	lastToken atomic.Uint64
	observers observers
	alone     bool // it has no peers, so it may refuse a write for which the system refuses memory

	// A change holds both locks. Load and Restore take view only at their end, so
	// reads go on while they work. Either lock is enough to read the fields below.
	mu   sync.Mutex
	view sync.RWMutex

	table    atomic.Pointer[table] // the ordinary items
	records  *table                // what the engine keeps
	engine   *engine.Engine
	prefixes prefix.Set // besides PinPrefix
	cluster  string
	closed   bool
	answer   []byte    // memory for a result that a session keeps
	calls    lookahead // used only during Apply
}

// NewReplica returns an empty replica with a budget of limit bytes, counted as
// for [Options].PinBytes, for values of up to maxValue bytes.
func NewReplica(limit int64, maxValue int) (*Replica, error) {
	r := new(Replica)
	if err := r.open(limit, maxValue); err != nil {
		return nil, errors.Join(fmt.Errorf("store: pinned budget: %w", err), r.Close())
	}
	if err := r.SetMaxValue(maxValue); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// open gives a new replica empty tables. The caller must close it even after an error.
func (r *Replica) open(limit int64, maxValue int) error {
	data, err := newTable(tableConfig{limit: limit, maxValue: maxValue, shards: replicaShards, pinned: true})
	// The engine keeps its own budgets, so this table gets the highest limit.
	records, recordsErr := newTable(tableConfig{limit: replicaShards * maxShardBytes, shards: replicaShards, pinned: true})
	r.adopt(data, records, engine.New(engineHost{data}, engineTable{data}, engineTable{records}, r.Now()))
	return cmp.Or(err, recordsErr)
}

func (r *Replica) adopt(data, records *table, e *engine.Engine) {
	data.replica, data.observers, records.replica = r, &r.observers, r
	r.table.Store(data)
	r.records, r.engine = records, e
}

func (r *Replica) lock() {
	r.mu.Lock()
	r.view.Lock()
}

func (r *Replica) unlock() {
	r.view.Unlock()
	r.mu.Unlock()
}

// Now returns the latest time that Apply was given.
func (r *Replica) Now() time.Duration { return time.Duration(r.now.Load()) }

// LastToken returns the token that the next one will be above.
func (r *Replica) LastToken() uint64 { return r.lastToken.Load() }

// NextDeadline returns the earliest time at which Apply has something to do without
// a batch, if there is one. That may be the present time.
func (r *Replica) NextDeadline() (time.Duration, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped() {
		return 0, false
	}
	next, found := r.engine.NextDeadline()
	if d := r.table.Load().nextDeadline(); d != clock.Never && (!found || d.Time() < next) {
		return d.Time(), true
	}
	return next, found
}

// Scan yields the items, as [Store.All] does. A Load meanwhile ends it with [ErrClosed].
func (r *Replica) Scan(values bool) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		r.view.RLock()
		data, e := r.table.Load(), r.engine
		r.view.RUnlock()
		for item, err := range data.Scan(values) {
			r.view.RLock()
			item.Waiters = e.Waiters(item.Key)
			r.view.RUnlock()
			if !yield(item, err) || err != nil {
				return
			}
		}
		next, stop := iter.Pull(e.Objects())
		defer stop()
		for {
			item, found := r.nextObject(e, next, values)
			if data.closed.Load() {
				yield(Item{}, ErrClosed)
				return
			}
			if !found || !yield(item, nil) {
				return
			}
		}
	}
}

var itemTypes = [...]ItemType{
	engine.Hold: HoldItem, engine.Semaphore: SemaphoreItem, engine.Queue: QueueItem, engine.Limit: LimitItem,
}

func (r *Replica) nextObject(e *engine.Engine, next func() (engine.Info, bool), values bool) (Item, bool) {
	r.view.RLock()
	defer r.view.RUnlock()
	info, found := next()
	value := strconv.AppendUint(nil, info.Number, 10)
	item := Item{
		Key: info.Key, Size: len(value), Token: info.Token, TTL: clock.DeadlineAt(info.Deadline).Left(r.Now()),
		Type: itemTypes[info.Kind], Waiters: e.Waiters(info.Key), Age: e.Age(info.Key), Number: info.Number,
		Holder: info.Holder,
	}
	if values {
		item.Value = value
	}
	return item, found
}

// Stats returns the replica's sizes and counts. The sizes may include expired items.
func (r *Replica) Stats() TableStats {
	r.view.RLock()
	defer r.view.RUnlock()
	st, records := r.table.Load().Stats(), r.records.Stats()
	st.IndexBytes += records.IndexBytes
	st.ArenaBytes += records.ArenaBytes
	if !r.closed {
		from := r.engine.Stats()
		st.Items += from.Holds + from.Semaphores + from.Queues + from.Limits
		st.Txn = TxnStats(from)
	}
	return st
}

// Usage returns the number of keys, and what they count toward the budget. Unlike
// Stats, it is the same on all replicas, because it first drops all expired items.
func (r *Replica) Usage() (items, bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.table.Load().expireAll(r.Now())
	st := r.Stats()
	return st.Items, st.Bytes
}

// SetLimit changes the budget. One too small for the present items gives [ErrNoMemory].
func (r *Replica) SetLimit(limit int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.table.Load().SetLimit(limit)
}

// SetPrefixes says which keys a transaction may name, besides those with [PinPrefix].
// Load and Restore keep the prefixes.
func (r *Replica) SetPrefixes(prefixes []string) {
	r.lock()
	defer r.unlock()
	r.prefixes = prefix.Union(prefixes)
}

// SetCluster sets the id that a transaction's "cluster" must match. Load and Restore keep it.
func (r *Replica) SetCluster(id string) {
	r.lock()
	defer r.unlock()
	r.cluster = id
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

// JoinsLine guesses whether op is a transaction that would only wait behind others. It
// never waits for a change of the replica that is under way, and then reports false.
func (r *Replica) JoinsLine(op *Op) bool {
	if op.Kind != Txn || !txn.Waits(op.Value) || !r.view.TryRLock() {
		return false
	}
	defer r.view.RUnlock()
	return r.engine.JoinsLine(op.Value)
}

// Observe is like [Store.Observe].
func (r *Replica) Observe(f func(key []byte)) (cancel func()) { return r.observers.add(f) }

// Check is like [Store.Check].
func (r *Replica) Check() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.table.Load().check(), r.records.check(), r.engine.Check())
}

// Err says why the replica has stopped, if it has failed. From then on all operations
// give [Closed], and the results of the Apply in which it failed must not be trusted.
func (r *Replica) Err() error { return r.table.Load().err() }

func (r *Replica) stopped() bool { return r.table.Load().closed.Load() }

// Close frees the replica's memory. Later operations give [Closed].
func (r *Replica) Close() error {
	r.lock()
	defer r.unlock()
	r.closed = true
	r.table.Load().close()
	r.records.close()
	return nil
}
