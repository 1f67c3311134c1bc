package store

import (
	"fmt"
	"time"

	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/internal/txn/engine"
	"github.com/memcas/memcas/store/internal/clock"
	"github.com/memcas/memcas/store/internal/counter"
	"github.com/memcas/memcas/store/internal/layout"
)

// This file lends a replica's tables and rules to the engine that runs transactions.

type engineTable struct{ table *table }

func (t engineTable) Get(dst, key []byte, upTo int) (_ []byte, h engine.Head, found bool) {
	var r run
	t.table.doKey(&r, key, func() Status {
		found = r.item.found()
		if !found {
			return NotFound
		}
		h = engine.Head{Token: r.header.Token, Deadline: r.header.Deadline.Time(), Flags: r.header.Flags, Size: r.header.Size}
		if h.Size <= upTo {
			dst = r.shard.appendValue(dst, r.item, h.Size)
		}
		return OK
	})
	return dst, h, found
}

func (t engineTable) Put(key, value []byte, h engine.Head) {
	hd := layout.Header{Token: h.Token, Deadline: clock.DeadlineAt(h.Deadline), Flags: h.Flags}
	t.mustSucceed(t.table.putRecord(&record{Header: hd, key: key, value: value}))
}

func (t engineTable) SetDeadline(key []byte, deadline time.Duration) {
	var r run
	t.mustSucceed(t.table.doKey(&r, key, func() Status {
		if !r.item.found() {
			return NotFound
		}
		h := r.header
		h.Deadline = clock.DeadlineAt(deadline)
		return r.storeItem(key, &h, keepValue, nil)
	}))
}

func (t engineTable) Delete(key []byte) { t.table.removeKey(key) }

func (t engineTable) Prefetch(key []byte) {
	h := t.table.hash(key)
	t.table.shard(h).index.Prefetch(h)
}

// mustSucceed stops the replica if a part of a transaction could not be written.
// The engine has tested the budget, so that means that the system refused memory.
func (t engineTable) mustSucceed(status Status) {
	if status == OK {
		return
	}
	cause := t.table.err()
	if cause == nil {
		cause = status.Err()
	}
	t.table.replica.table.Load().fail(fmt.Errorf("writing a transaction: %w", cause))
}

type engineHost struct{ data *table }

func (engineHost) Deadline(now, ttl time.Duration) time.Duration {
	return clock.DeadlineAfter(now, ttl).Time()
}

func (engineHost) Left(now, d time.Duration) time.Duration { return clock.DeadlineAt(d).Left(now) }
func (engineHost) Number(value []byte) (uint64, bool)      { return counter.Parse(value, true) }
func (engineHost) MaxNumberLen() int                       { return counter.MaxLen }
func (engineHost) Charge(keyLen, size int) int64           { return chargeFor(keyLen, size) }

func (h engineHost) MaxValue() int             { return int(h.data.maxValue.Load()) }
func (h engineHost) Budget() int64             { return h.data.budget.Load() }
func (h engineHost) SetExtra(n int64)          { h.data.setExtra(n) }
func (h engineHost) LastToken() uint64         { return h.data.replica.LastToken() }
func (h engineHost) SetLastToken(token uint64) { h.data.replica.lastToken.Store(token) }
func (h engineHost) Notify(key []byte)         { h.data.observers.notify(key) }

// Fits refuses only when no expired item is left, so that all replicas answer alike.
func (h engineHost) Fits(n int64) bool {
	t := h.data
	for t.charged.Load()+n > h.Budget() {
		if !t.dueBound().Passed(t.now()) || t.closed.Load() {
			return false
		}
		t.expire(t.now())
	}
	if n > 0 && t.replica.alone {
		return t.pool.Prepare(n/pageSize+1) && t.replica.records.pool.Prepare(n/pageSize+1)
	}
	return true
}

func (h engineHost) CheckKey(key []byte) error {
	switch {
	case txn.IsKey(key):
		return fmt.Errorf("the key %q is that of a transaction", key)
	case !prefix.Has(key, PinPrefix) && !prefix.Match(h.data.replica.prefixes, key):
		return fmt.Errorf("the key %q is not pinned", key)
	}
	return nil
}

func (h engineHost) CheckCluster(id string) error {
	switch own := h.data.replica.cluster; own {
	case id:
		return nil
	case "":
		return fmt.Errorf("it is for the cluster %q, and this server is in none", id)
	default:
		return fmt.Errorf("it is for the cluster %q, and this is %q", id, own)
	}
}
