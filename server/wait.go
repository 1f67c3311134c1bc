package server

import (
	"container/list"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/store"
)

// maxBehindWaiter is how much input may pile up behind a waiting command before
// that gets its timeout reply. The driver must keep reading in order to notice a
// disconnect, and so cannot push back. While the budget is tight the limit is far
// lower, or such input would take all the room ahead of those who queue for it.
const maxBehindWaiter = 1 << 20

// A waiter is a connection's waiting command. It holds no operation: each time
// that it is woken, the command is decoded and run again like any other.
type waiter struct {
	conn     *conn
	deadline time.Duration // of the timeout
	due      time.Duration // when to look again unasked: the deadline, or the item's expiry
	woken    atomic.Bool   // the key may have changed since the last try

	waitQueue *waitQueue
	queue     *list.List    // one of the two lists in waitQueue
	place     *list.Element // guarded by the table
}

// await tries the worker's only operation, a read that waits for a new token or
// an add that waits for a free key. If the wait is over, the operation has its
// result or its refusal. There are behind more bytes of input after it.
func (c *conn) await(w *worker, behind int) (next need, over bool) {
	b, s := &w.Batch, c.srv
	op, now := &b.Ops[0], s.now()
	first, tooMany := c.waiter == nil, false
	if first {
		// Join before the first try, so that no change after it is missed.
		c.waiter, tooMany = s.waits.join(c, op, now+w.Then.Duration)
		c.busy.Store(true)
	} else {
		op.Mode |= store.Uncounted
	}
	wt := c.waiter
	final := c.ending || now >= wt.deadline || c.tooMuchBehindWaiter(behind)
	if woken := wt.woken.Swap(false); !first && !final && !woken && now < wt.due {
		return needInput, false
	}

	// An add whose time is up does not try again: its client may be gone, and
	// would then hold a lock that nobody releases.
	result := store.Result{Status: store.NotStored}
	if op.Kind != store.Add || !b.Allows(op) || (first || !final) && s.waits.isNext(wt) {
		if stop, ok := c.runBatch(w); !ok {
			wt.woken.Store(true)
			return stop, false
		}
		result = b.Results[0]
	}
	b.Results = b.Results[:0]
	switch {
	case final || !mustWait(op, &result):
		b.Results = append(b.Results, result)
	case tooMany:
		w.out.Refused(&w.Then)
		w.Clear()
	default:
		c.timing.waited = true
		wt.due = wt.deadline
		if result.TTL > 0 {
			wt.due = min(wt.deadline, s.now()+result.TTL)
		}
		return needInput, false
	}
	c.stopWaiting()
	return needInput, true
}

func (c *conn) tooMuchBehindWaiter(behind int) bool {
	return behind > maxBehindWaiter || behind > largeTransfer/2 && c.srv.budget.tight.Load()
}

// isReady reports whether the waiter should be tried again.
func (w *waiter) isReady() bool { return w.woken.Load() || w.conn.srv.now() >= w.due }

func mustWait(op *store.Op, r *store.Result) bool {
	switch {
	case op.Kind == store.Add:
		return r.Status == store.NotStored
	case r.Status == store.NotFound:
		return op.Token == 0
	}
	return r.Status == store.OK && r.Token == op.Token && r.State&store.Won == 0
}

func (c *conn) stopWaiting() {
	if c.waiter != nil {
		c.srv.waits.leave(c.waiter)
		c.waiter = nil
		c.endBusy()
	}
}

// endBusy starts the idle time afresh, after the server has kept the client waiting.
func (c *conn) endBusy() {
	c.active.Store(int64(c.srv.now()))
	c.busy.Store(c.waiter != nil)
}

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
	l := t.queues[string(op.Key)]
	if l == nil {
		l = &waitQueue{key: string(op.Key)}
		t.queues[l.key] = l
		t.slot(op.Key).Add(1)
	}
	w = &waiter{conn: c, deadline: deadline, waitQueue: l, queue: &l.readers}
	if op.Kind == store.Add {
		w.queue = &l.adders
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
	l, wasNext := w.waitQueue, w.waitQueue.adders.Front() == w.place
	w.queue.Remove(w.place)
	t.count--
	if wasNext { // the next adder must try, if only to learn when the item expires
		wake(l.adders.Front())
	}
	if l.readers.Len()+l.adders.Len() == 0 {
		delete(t.queues, l.key)
		t.slot([]byte(l.key)).Add(-1)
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
		for _, l := range t.queues {
			l.wake()
		}
	} else if l := t.queues[string(key)]; l != nil {
		l.wake()
	}
}

func (l *waitQueue) wake() {
	for e := l.readers.Front(); e != nil; e = e.Next() {
		wake(e)
	}
	wake(l.adders.Front())
}

func wake(place *list.Element) {
	if place == nil {
		return
	}
	if w, ok := place.Value.(*waiter); ok && !w.woken.Swap(true) {
		w.conn.interrupt()
	}
}
