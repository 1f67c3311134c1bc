package server

import (
	"container/list"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/store"
)

// A waitQueue is all who wait on one key. A change wakes every reader, but only the
// first adder, so a release costs one try however many want the lock.
type waitQueue struct {
	key             string
	readers, adders list.List // of *waiter, in order of arrival
}

// A waitTable finds the waiters on a key that has changed.
type waitTable struct {
	store *store.Store
	limit int

	// filter counts the queues by their key's hash. It lets the writes that nobody
	// waits for, which are nearly all, pass without taking the lock.
	filter [1 << 14]atomic.Int32
	seed   maphash.Seed

	// The store is observed only from the first wait on.
	observe   sync.Once
	unobserve func()

	mu     sync.Mutex // guards the fields below; taken under the store's locks
	queues map[string]*waitQueue
	count  int
}

func (t *waitTable) init(st *store.Store, limit int) {
	t.store, t.limit, t.seed, t.queues = st, limit, maphash.MakeSeed(), make(map[string]*waitQueue)
}

func (t *waitTable) stop() {
	t.observe.Do(func() {})
	t.mu.Lock()
	unobserve := t.unobserve
	t.unobserve = nil
	t.mu.Unlock()
	if unobserve != nil {
		unobserve()
	}
}

func (t *waitTable) slot(key []byte) *atomic.Int32 {
	return &t.filter[maphash.Bytes(t.seed, key)%uint64(len(t.filter))]
}

// join puts c at the end of the queue for op's key. If that makes too many, it
// may still try once, since a command that need not wait costs nothing.
func (t *waitTable) join(c *conn, op *store.Op, deadline time.Duration) (w *waiter, tooMany bool) {
	t.observe.Do(func() { t.unobserve = t.store.Observe(t.changed) })
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count++
	q := t.queues[string(op.Key)]
	if q == nil {
		q = &waitQueue{key: string(op.Key)}
		t.queues[q.key] = q
		t.slot(op.Key).Add(1)
	}
	w = &waiter{conn: c, deadline: deadline, waitQueue: q, queue: &q.readers}
	if op.Kind == store.Add {
		w.queue = &q.adders
	}
	w.place = w.queue.PushBack(w)
	return w, t.count > t.limit
}

func (t *waitTable) isNext(w *waiter) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return w.queue.Front() == w.place
}

func (t *waitTable) leave(w *waiter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q, wasNext := w.waitQueue, w.waitQueue.adders.Front() == w.place
	w.queue.Remove(w.place)
	t.count--
	if wasNext { // the next adder must try, if only to learn when the item expires
		wake(q.adders.Front())
	}
	if q.readers.Len()+q.adders.Len() == 0 {
		delete(t.queues, q.key)
		t.slot([]byte(q.key)).Add(-1)
	}
}

// addTransaction counts a transaction that begins to wait, unless it is one too many.
func (t *waitTable) addTransaction() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count >= t.limit {
		return false
	}
	t.count++
	return true
}

func (t *waitTable) removeTransaction() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count--
}

// waitingFor returns how many commands wait for a key. The store counts the transactions.
func (t *waitTable) waitingFor(key string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	queue := t.queues[key]
	if queue == nil {
		return 0
	}
	return queue.readers.Len() + queue.adders.Len()
}

func (t *waitTable) waiting() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.count
}

// changed is the store's hook. A nil key stands for every key.
func (t *waitTable) changed(key []byte) {
	if key != nil && t.slot(key).Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if key == nil {
		for _, q := range t.queues {
			q.wake()
		}
	} else if q := t.queues[string(key)]; q != nil {
		q.wake()
	}
}

func (q *waitQueue) wake() {
	for e := q.readers.Front(); e != nil; e = e.Next() {
		wake(e)
	}
	wake(q.adders.Front())
}

func wake(place *list.Element) {
	if place == nil {
		return
	}
	if w, ok := place.Value.(*waiter); ok && !w.woken.Swap(true) {
		w.conn.interrupt()
	}
}
