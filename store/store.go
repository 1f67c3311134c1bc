package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// PinPrefix starts a pinned key in every store.
const PinPrefix = "pin:"

// The defaults of [Options].
const (
	DefaultMaxBytes = 64 << 20
	DefaultPinBytes = 64 << 20
	DefaultMaxValue = 1 << 20
)

const maxMaxValue = 1 << 30

// Options configure a [Store]. The zero value gives a working one.
type Options struct {
	// MaxBytes limits the memory of the cache keys, index included. It is taken
	// only as needed. Zero means [DefaultMaxBytes]; the least is 256 KiB.
	MaxBytes int64

	// MaxValue limits the length of a value, to at most half of MaxBytes and
	// 1 GiB. Zero means [DefaultMaxValue], or half of MaxBytes if that is less.
	MaxValue int

	// NoEvict makes a full cache refuse writes instead of evicting.
	NoEvict bool

	// PinPrefixes start pinned keys, besides [PinPrefix].
	PinPrefixes []string

	// PinBytes is the budget of the pinned keys. Each counts as its key, its
	// value (at least 21 bytes) and 32 bytes. Zero means [DefaultPinBytes].
	PinBytes int64

	// Pinned holds the pinned keys. If nil, they are kept in memory. Otherwise
	// PinBytes is not used, and closing the backend is up to the caller.
	Pinned Backend

	// Clock tells the time, for tests. If nil, the system's clock does.
	Clock func() time.Time

	// Logger gets warnings, such as that the pinned budget is nearly used up or that
	// the system refuses memory. If nil, [slog.Default] does.
	Logger *slog.Logger

	// OnFailure, if set, is called once if the cache keys, or the pinned keys in
	// memory, can no longer be served. That happens when a panic interrupts a change.
	// Their operations then give [ErrClosed]. It must not call Close.
	OnFailure func(error)
}

// A Backend holds the pinned keys. Its methods must be safe for concurrent use.
type Backend interface {
	// Do runs the operations that have no result yet. If the batch has NoWait set,
	// it runs only those at the start that need no disk and no other machine.
	Do(*Batch)
	// Submit runs one or more of the operations that have no result yet, without
	// blocking. It then calls done once, before it returns or later, and holds none
	// of its locks meanwhile.
	Submit(b *Batch, done func())
	// GroupCommit is described at [Store.GroupCommit].
	GroupCommit(submit func() bool)
	// Decided looks up a transaction that gave [Pending]; see [Replica.Decided].
	// It does not wait.
	Decided(op *Op, user string) (Result, bool)
	// Scan yields the items, with or without their values.
	Scan(values bool) iter.Seq2[Item, error]
	// Stats does not wait for a disk or another machine.
	Stats() TableStats
	// SetLimit changes the budget.
	SetLimit(int64) error
	// Observe is like [Store.Observe].
	Observe(func(key []byte)) (cancel func())
	// Defer is for a function that Observe has called. It calls f soon, on any goroutine,
	// and holds none of its locks meanwhile. f does not block.
	Defer(f func())
	// WatchPrefixes calls f with the prefixes that the backend pins: at once, and
	// after each change. The store pins them as well as its own. While they are not
	// known, it refuses to add, count or compare-and-swap any other key.
	WatchPrefixes(f func(prefixes []string, known bool)) (cancel func())
}

// A Store is a map of versioned items that is safe for concurrent use.
type Store struct {
	cache   *table
	pinned  Backend
	local   *localBackend // pinned, if that is in memory
	routes  atomic.Pointer[routeTable]
	unwatch func() // stops following the backend's prefixes
	waiters txnWaiters
	loads   loads
	logger  *slog.Logger

	closed  atomic.Bool
	closing sync.Once
	life    context.Context // ends at Close
	endLife context.CancelFunc
	janitor sync.WaitGroup
}

// New returns an empty store. The caller must close it.
func New(o Options) (*Store, error) {
	s := &Store{pinned: o.Pinned, logger: cmp.Or(o.Logger, slog.Default())}
	for _, p := range o.PinPrefixes {
		if p == "" || len(p) > MaxKeyLen {
			return nil, fmt.Errorf("store: PinPrefixes: %w: %q must have 1 to %d bytes", ErrBadOption, p, MaxKeyLen)
		}
	}
	own := slices.Clone(o.PinPrefixes)
	s.routes.Store(newRouteTable(own, true))
	c := tableConfig{limit: cmp.Or(o.MaxBytes, DefaultMaxBytes), evicts: !o.NoEvict, clock: o.Clock}
	c.maxValue = cmp.Or(o.MaxValue, int(min(DefaultMaxValue, c.limit/2)))
	if most := min(c.limit/2, maxMaxValue); o.MaxValue < 0 || o.MaxValue > 0 && int64(o.MaxValue) > most {
		return nil, fmt.Errorf("store: MaxValue: %w: %d bytes is not between 1 and %d (half of the memory, at most 1 GiB)",
			ErrBadOption, o.MaxValue, most)
	}
	var err error
	s.cache, err = newTable(c)
	if err != nil {
		return nil, fmt.Errorf("store: MaxBytes: %w", err)
	}
	if s.pinned == nil {
		s.local, err = newLocalBackend(cmp.Or(o.PinBytes, DefaultPinBytes), c.maxValue, s.PinPrefixes(), o.Clock)
		if err != nil {
			return nil, fmt.Errorf("store: PinBytes: %w", err)
		}
		s.pinned = s.local
	}
	s.life, s.endLife = context.WithCancel(context.Background())
	s.unwatch = s.pinned.WatchPrefixes(func(prefixes []string, known bool) { s.followPrefixes(own, prefixes, known) })
	s.janitor.Go(func() { s.runJanitor(o.OnFailure) })
	return s, nil
}

// Close frees the store's memory. Calls that are under way or come later fail
// with [ErrClosed]. Closing again does nothing.
func (s *Store) Close() error {
	var err error
	s.closing.Do(func() {
		s.closed.Store(true)
		s.endLife()
		s.janitor.Wait()
		s.unwatch()
		s.waiters.stop()
		s.cache.close()
		if s.local != nil {
			err = s.local.Close()
		}
	})
	return err
}

// IsPinned reports whether key starts with one of the pin prefixes, or names a transaction.
func (s *Store) IsPinned(key []byte) bool { return s.routes.Load().pins(key) }

// Flush drops every cache key once delay has passed, also those written in the
// meantime. It replaces an earlier flush that is still to come.
func (s *Store) Flush(delay time.Duration) error { return s.cache.flush(delay) }

// All yields the cache keys and then the pinned keys, in no particular order,
// and stops after an error. A key that is present throughout comes exactly once.
// The loop's body may use the store.
func (s *Store) All() iter.Seq2[Item, error] { return s.scan("", true) }

// Keys is like All, but leaves the values out.
func (s *Store) Keys() iter.Seq2[Item, error] { return s.scan("", false) }

// KeysToSearch is like Keys, but leaves out the cache keys or the pinned keys if none of them
// can start with keyPrefix. So cache keys can be searched without a quorum. The caller picks
// the keys that match, and can do other work during a long search.
func (s *Store) KeysToSearch(keyPrefix string) iter.Seq2[Item, error] {
	return s.scan(keyPrefix, false)
}

func (s *Store) scan(keyPrefix string, values bool) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		routes := s.routes.Load()
		// side yields the items of one side, and reports whether to go on.
		side := func(items iter.Seq2[Item, error], pinned bool) bool {
			for item, err := range items {
				if err != nil {
					yield(item, err)
					return false
				}
				hidden := !pinned && routes.pins(keyBytes(item.Key)) // stored before its prefix was pinned
				if !hidden && !yield(item, nil) {
					return false
				}
			}
			return true
		}
		if !routes.pins(keyBytes(keyPrefix)) && !side(s.cache.Scan(values), false) {
			return
		}
		if routes.prefixes.Overlaps(keyPrefix) {
			side(s.pinned.Scan(values), true)
		}
	}
}

// Stats returns the store's sizes and counts.
func (s *Store) Stats() Stats { return Stats{s.cache.Stats(), s.pinned.Stats()} }

// SetMaxBytes changes the memory limit of the cache keys. When that shrinks, it
// evicts and gives memory back before it returns, while other calls carry on.
// With NoEvict, a limit too small for the present items gives [ErrNoMemory].
func (s *Store) SetMaxBytes(n int64) error { return s.cache.SetLimit(n) }

// SetPinBytes changes the budget of the pinned keys. One too small for the
// present items gives [ErrNoMemory].
func (s *Store) SetPinBytes(n int64) error { return s.pinned.SetLimit(n) }

// MaxValue returns the length of the longest value.
func (s *Store) MaxValue() int { return int(s.cache.maxValue.Load()) }

// Evicts reports whether a full cache evicts, rather than refuses writes.
func (s *Store) Evicts() bool { return s.cache.evicts }

// PinPrefixes returns the prefixes of pinned keys, [PinPrefix] first.
func (s *Store) PinPrefixes() []string { return slices.Clone(s.routes.Load().prefixes) }

// Observe calls f after each change of a key's token or deadline, and after its
// removal for any reason. A nil key means that any key may have changed.
//
// f may run under a lock and on many goroutines at once. It must not block, use
// the store, or change or keep key. A call may still be under way when cancel returns.
func (s *Store) Observe(f func(key []byte)) (cancel func()) {
	cancelCache, cancelPinned := s.cache.Observe(f), s.pinned.Observe(f)
	return func() {
		cancelCache()
		cancelPinned()
	}
}

// Check verifies the structure of the items in this process's memory. It is for
// tests: it locks each shard for as long as it takes to read all of it.
func (s *Store) Check() error {
	if s.local == nil {
		return s.cache.check()
	}
	return errors.Join(s.cache.check(), s.local.Check())
}

// Save writes the cache keys to w, with their tokens, flags and deadlines. The
// store stays in use meanwhile; keys that change may be saved in either state.
func (s *Store) Save(w io.Writer) error { return s.cache.save(w) }

// Load adds the cache keys that Save wrote, and is meant for a store that is not
// in use yet. Time since the save counts toward deadlines, and new tokens are
// above the saved ones. It leaves out keys that are present, pinned here, too
// large, or beyond the memory limit. In a store that has been used before, the
// items get new tokens, so that no key's token falls.
//
// A snapshot in a newer format gives [ErrVersion] and adds nothing. A damaged one,
// or other bytes, give [ErrDamaged]; the items before the damage, which their
// checksums vouch for, stay. Save and Load need no buffering.
func (s *Store) Load(r io.Reader) error { return s.cache.loadCache(r, s.IsPinned) }
