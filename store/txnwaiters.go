package store

import (
	"slices"
	"sync"
	"time"

	"github.com/memcas/memcas/internal/prefix"
)

// probePeriod is how often a store with waiting transactions checks that its backend
// can still write. If it cannot, no wait is ever decided, not even by its timeout.
const probePeriod = 2 * time.Second

// txnWaiters finds the waiters whose transactions may have been decided.
type txnWaiters struct {
	observe   sync.Once // the backend is observed only from the first wait on
	unobserve func()

	mu      sync.Mutex // guards the fields below; taken under the backend's locks
	byKey   map[string][]*txnWaiter
	probing bool
}

func (t *txnWaiters) add(s *Store, w *txnWaiter) {
	t.observe.Do(func() {
		t.unobserve = s.pinned.Observe(func(key []byte) { t.changed(s.pinned, key) })
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[string][]*txnWaiter{}
	}
	t.byKey[w.key] = append(t.byKey[w.key], w)
	if !t.probing {
		t.probing = true
		go t.probe(s)
	}
}

func (t *txnWaiters) remove(w *txnWaiter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	others := slices.DeleteFunc(t.byKey[w.key], func(other *txnWaiter) bool { return other == w })
	if len(others) == 0 {
		delete(t.byKey, w.key)
	} else {
		t.byKey[w.key] = others
	}
}

// find returns the waiters for a key. A nil key stands for every key.
func (t *txnWaiters) find(key []byte) (found []*txnWaiter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if key != nil {
		return slices.Clone(t.byKey[string(key)])
	}
	for _, waiters := range t.byKey {
		found = append(found, waiters...)
	}
	return found
}

// changed observes the backend. It runs under the backend's locks, so it defers its work.
func (t *txnWaiters) changed(backend Backend, key []byte) {
	if key != nil && !prefix.Has(key, TxnPrefix) {
		return
	}
	waiters := t.find(key)
	if len(waiters) > 0 {
		backend.Defer(func() { checkAll(waiters, nil) })
	}
}

func checkAll(waiters []*txnWaiter, outage []byte) {
	for _, w := range waiters {
		w.check(outage)
	}
}

// probe sends a write that changes nothing now and then, for as long as anybody waits.
// If that fails, all waits end, so that their clients can go to another node. A read
// would not do, because it needs no disk. Each probe also ends the waits of users who
// have lost their rights.
func (t *txnWaiters) probe(s *Store) {
	for waiting := true; waiting; waiting = t.keepProbing() {
		select {
		case <-s.life.Done():
			return
		case <-time.After(probePeriod):
		}
		detachNobody := Op{Kind: Detach, Key: []byte(TxnPrefix), Mode: Uncounted}
		outage := s.sendDetach(detachNobody, "")
		checkAll(t.find(nil), outage)
	}
}

func (t *txnWaiters) keepProbing() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.probing = len(t.byKey) > 0
	return t.probing
}

// stop ends all waits. The store's life must have ended.
func (t *txnWaiters) stop() {
	t.observe.Do(func() {})
	if t.unobserve != nil {
		t.unobserve()
	}
	checkAll(t.find(nil), nil)
}
