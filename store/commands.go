package store

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"github.com/memcas/memcas/store/internal/clock"
)

// An Item is a copy of what a key holds.
type Item struct {
	Key   string
	Value []byte
	Size  int    // of the value, even if that was left out
	Flags uint32 // opaque to the store
	Token uint64 // changes with every write, and only rises

	// TTL is the time that the item has left; zero means that it never expires.
	// Idle is about how long it has gone unused.
	TTL, Idle time.Duration

	State State

	// Only listings, such as [Store.All], set the fields below.
	Type    ItemType
	Number  uint64        // the value of any type but PlainItem, even if Value was left out
	Holder  string        // of a hold, if its step has named one
	Age     time.Duration // of a queue's oldest message
	Waiters int           // the transactions that wait for the key
}

// An ItemType says what a key holds. Only transactions make types other than PlainItem.
// The value of such a key is a decimal number.
type ItemType uint8

// The types of item.
const (
	PlainItem     ItemType = iota
	HoldItem               // its value is the amount that it holds
	SemaphoreItem          // the key of holds that have "of"; its value is the amount left
	QueueItem              // its value is the number of messages that are not acknowledged
	LimitItem              // its value is what the bucket lacked after the last step
)

// String returns the type's name in lower case.
func (t ItemType) String() string {
	names := [...]string{PlainItem: "plain", HoldItem: "hold", SemaphoreItem: "semaphore", QueueItem: "queue", LimitItem: "limit"}
	if int(t) >= len(names) {
		return "type " + strconv.Itoa(int(t))
	}
	return names[t]
}

// doOne runs one operation, and appends what it reads to values.
func (s *Store) doOne(key string, op *Op, res *Result, values []byte) ([]byte, error) {
	op.Key = keyBytes(key)
	if s.routes.Load().of(op) == toCache {
		values = s.cache.doOne(op, res, values)
	} else {
		values = s.doPinned(op, res, values)
	}
	return values, res.err(key)
}

// onePinned holds batches for doPinned, which would otherwise allocate one at each call.
var onePinned = sync.Pool{New: func() any { return new(Batch) }}

func (s *Store) doPinned(op *Op, res *Result, values []byte) []byte {
	b, _ := onePinned.Get().(*Batch)
	b.Ops = append(b.Ops, *op)
	s.Do(b)
	*res = b.Results[0]
	if res.Status == OK {
		values, res.Value = append(values, res.Value...), nil
	} else {
		res.Value = bytes.Clone(res.Value)
	}
	clear(b.Ops)
	b.Reset()
	if cap(b.Values) <= maxKeptBuffer {
		onePinned.Put(b)
	}
	return values
}

// write runs an operation that reads nothing, and returns the key's new token.
func (s *Store) write(key string, op *Op) (uint64, error) {
	var res Result
	_, err := s.doOne(key, op, &res, nil)
	return res.Token, err
}

// Get returns a key's item, or [ErrNotFound].
func (s *Store) Get(key string) (Item, error) {
	var res Result
	value, err := s.doOne(key, &Op{Kind: Get, Mode: Details}, &res, nil)
	if err != nil {
		return Item{}, err
	}
	return Item{
		Key: key, Value: value, Size: res.Size, Flags: res.Flags, Token: res.Token,
		TTL: res.TTL, Idle: res.Idle, State: res.State,
	}, nil
}

// AppendValue appends a key's value to dst, or gives [ErrNotFound]. It is the
// fastest way to read one key, and allocates nothing for a hit if dst has room.
func (s *Store) AppendValue(dst []byte, key string) ([]byte, error) {
	var res Result
	return s.doOne(key, &Op{Kind: Get}, &res, dst)
}

// Set stores a value for ttl, and returns its token. Here and in all methods, a
// zero ttl means for ever, and a negative one that the item has expired already.
// To store flags too, use [Store.Do].
func (s *Store) Set(key string, value []byte, ttl time.Duration) (token uint64, err error) {
	return s.write(key, &Op{Kind: Set, Value: value, TTL: ttl})
}

// Add is like Set, but gives [ErrNotStored] if the key is present.
func (s *Store) Add(key string, value []byte, ttl time.Duration) (token uint64, err error) {
	return s.write(key, &Op{Kind: Add, Value: value, TTL: ttl})
}

// Replace is like Set, but gives [ErrNotStored] if the key is absent.
func (s *Store) Replace(key string, value []byte, ttl time.Duration) (token uint64, err error) {
	return s.write(key, &Op{Kind: Replace, Value: value, TTL: ttl})
}

// CompareAndSwap is like Set, but gives [ErrConflict] unless the key's token is
// still old, and [ErrNotFound] if the key is absent.
func (s *Store) CompareAndSwap(key string, old uint64, value []byte, ttl time.Duration) (token uint64, err error) {
	return s.write(key, &Op{Kind: Set, Mode: IfToken, Token: old, Value: value, TTL: ttl})
}

// Append adds data after a key's value, and keeps its deadline. It gives
// [ErrNotStored] if the key is absent.
func (s *Store) Append(key string, data []byte) (token uint64, err error) {
	return s.write(key, &Op{Kind: Append, Value: data})
}

// Prepend is like Append, but adds data in front.
func (s *Store) Prepend(key string, data []byte) (token uint64, err error) {
	return s.write(key, &Op{Kind: Prepend, Value: data})
}

// Delete removes a key, or gives [ErrNotFound].
func (s *Store) Delete(key string) error {
	_, err := s.write(key, &Op{Kind: Delete})
	return err
}

// CompareAndDelete is like Delete, but gives [ErrConflict] unless the key has this token.
func (s *Store) CompareAndDelete(key string, token uint64) error {
	_, err := s.write(key, &Op{Kind: Delete, Mode: IfToken, Token: token})
	return err
}

// Touch gives a key a new ttl, and keeps its token. It gives [ErrNotFound] if the key is absent.
func (s *Store) Touch(key string, ttl time.Duration) error {
	_, err := s.write(key, &Op{Kind: Get, Mode: SetTTL | NoValue, TTL: ttl})
	return err
}

// Incr adds delta to a key's decimal value, and returns the sum. It gives
// [ErrNotFound] or [ErrNotNumber] if there is no number. Past 2^64-1 a cache key
// wraps, and a pinned key gives [ErrOutOfRange].
func (s *Store) Incr(key string, delta uint64) (uint64, error) { return s.count(Incr, key, delta) }

// Decr is like Incr, but subtracts. Below zero a cache key stops at zero, and a
// pinned key gives [ErrOutOfRange].
func (s *Store) Decr(key string, delta uint64) (uint64, error) { return s.count(Decr, key, delta) }

func (s *Store) count(kind Kind, key string, delta uint64) (uint64, error) {
	var res Result
	if _, err := s.doOne(key, &Op{Kind: kind, Delta: delta}, &res, nil); err != nil {
		return 0, err
	}
	return res.Number, nil
}

// Update changes a key atomically, and returns the item that it stored.
//
// change gets a copy of the item, with a zero Token if the key is absent, and
// edits its Value, Flags or TTL. If another write came first, change runs again
// on the new item, until ctx ends. It runs under no lock. An error from it ends
// the update with nothing stored. If it leaves TTL alone, the deadline stays.
func (s *Store) Update(ctx context.Context, key string, change func(*Item) error) (Item, error) {
	for ctx.Err() == nil {
		item, err := s.Get(key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return Item{}, err
		}
		item.Key = key
		op := Op{Kind: Add, Mode: Details, Token: item.Token}
		ttl := item.TTL
		if err := change(&item); err != nil {
			return Item{}, err
		}
		op.Value, op.Flags, op.TTL = item.Value, item.Flags, item.TTL
		if op.Token != 0 {
			op.Kind, op.Mode = Set, Details|IfToken
			if item.TTL == ttl {
				op.Mode |= KeepTTL
			}
		}
		var res Result
		_, err = s.doOne(key, &op, &res, nil)
		if res.Status == OK {
			return Item{Key: key, Value: op.Value, Size: res.Size, Flags: res.Flags, Token: res.Token, TTL: res.TTL}, nil
		}
		if res.Status != Conflict && res.Status != NotFound && res.Status != NotStored {
			return Item{}, err
		}
	}
	return Item{}, context.Cause(ctx)
}

// keyBytes views a key as bytes without copying it. The store never writes to
// an operation's key.
func keyBytes(key string) []byte {
	return unsafe.Slice(unsafe.StringData(key), len(key))
}

// TokenAt returns the token that the clock allows at t: the quarter-microseconds
// since the start of 2026, which stay below 2^53 until 2097.
func TokenAt(t time.Time) uint64 { return clock.TokenAt(t) }
