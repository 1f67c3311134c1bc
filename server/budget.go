package server

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

// maxStall is how long a large transfer may stall while others wait for room.
const maxStall = time.Second

// A budget bounds the memory that connections hold beyond their allowance.
//
// Many clients that read slowly and many that never read look alike at first, so
// the budget works in two steps. From half of the limit on, it is tight: a connection
// that would start a large transfer queues, and holders that have stalled are closed
// to let it in. Small requests are not affected. Holders can still grow after they
// were let in, so at the full limit the oldest are closed at once.
type budget struct {
	limit int64
	tight atomic.Bool // whether used is at least half of limit

	mu      sync.Mutex // guards the fields below, and every conn's share
	used    int64
	holders list.List // of *conn, oldest first
	queue   list.List // of *conn, oldest first
	grants  int       // counts the grants, for next
}

// A share is one connection's part in the budget.
type share struct {
	bytes       int64
	since       time.Duration // when the present transfer began
	movedBefore uint64        // the bytes that the connection had moved by then
	held        *list.Element // in holders

	wants   int64
	queued  *list.Element // in queue
	granted chan struct{}
}

// hold records that c holds n bytes.
func (b *budget) hold(c *conn, n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.killed.Load() {
		return
	}
	b.set(c, n)
	for b.used > b.limit && b.holders.Len() > 1 {
		oldest := b.holders.Front()
		if oldest == c.share.held {
			oldest = oldest.Next()
		}
		b.evict(connOf(oldest))
	}
	b.grantQueued()
}

// tryHold makes c a holder of n bytes, unless the others make the budget tight.
func (b *budget) tryHold(c *conn, n int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used-c.share.bytes >= b.limit/2 {
		return false
	}
	b.set(c, n)
	b.grantQueued()
	return true
}

func (b *budget) release(c *conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop(c)
	b.grantQueued()
}

// wait gives up c's share, and blocks until it may hold n bytes or is killed.
func (b *budget) wait(c *conn, n int64) {
	granted := make(chan struct{})
	b.mu.Lock()
	b.drop(c)
	c.share.wants, c.share.granted = n, granted
	c.share.queued = b.queue.PushBack(c)
	b.grantQueued()
	b.mu.Unlock()
	select {
	case <-granted:
	case <-c.onKill:
		b.mu.Lock()
		defer b.mu.Unlock()
		if c.share.queued != nil {
			b.queue.Remove(c.share.queued)
		}
	}
}

// evictStalled closes holders that have stalled for maxStall, until the queue is empty.
func (b *budget) evictStalled(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.queue.Len() > 0 && b.holders.Len() > 0 {
		oldest := connOf(b.holders.Front())
		if now-oldest.share.since < maxStall {
			return
		}
		b.evict(oldest)
		b.grantQueued()
	}
}

func (b *budget) held() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

func connOf(e *list.Element) *conn { return e.Value.(*conn) } //nolint:forcetypeassert // the lists hold nothing else

// set makes c a holder of n bytes. It moves to the back of the holders if it is
// new, or if it has transferred maxOutput bytes since it last moved there.
func (b *budget) set(c *conn, n int64) {
	sh, moved := &c.share, c.read.Load()+c.written.Load()
	b.used += n - sh.bytes
	sh.bytes = n
	switch {
	case sh.held == nil:
		sh.held = b.holders.PushBack(c)
	case moved-sh.movedBefore >= maxOutput:
		b.holders.MoveToBack(sh.held)
	default:
		return
	}
	sh.since, sh.movedBefore = c.srv.now(), moved
}

func (b *budget) drop(c *conn) {
	if sh := &c.share; sh.held != nil {
		b.holders.Remove(sh.held)
		b.used -= sh.bytes
		sh.held, sh.bytes = nil, 0
	}
}

func (b *budget) evict(c *conn) {
	b.drop(c)
	if c.kill("its buffers were needed for other clients") {
		c.srv.counts.bufferKicks.Add(1)
	}
}

// grantQueued lets in as many of the queue as there is room for.
func (b *budget) grantQueued() {
	for b.used < b.limit/2 && b.queue.Len() > 0 {
		b.grant(b.next())
	}
	b.tight.Store(b.used >= b.limit/2)
}

// next picks from the queue by three rules in turn:
//
//   - the first in the queue, so that nobody starves;
//   - the last, so that a new client need not wait behind thousands that will each stall;
//   - the oldest connection, so that an established client need not wait behind
//     clients that stall, are closed, and connect again.
func (b *budget) next() *conn {
	c := connOf(b.queue.Front())
	b.grants++
	switch b.grants % 3 {
	case 1:
		c = connOf(b.queue.Back())
	case 2:
		for e := b.queue.Front(); e != nil; e = e.Next() {
			if other := connOf(e); other.id < c.id {
				c = other
			}
		}
	}
	return c
}

func (b *budget) grant(c *conn) {
	b.queue.Remove(c.share.queued)
	c.share.queued = nil
	b.set(c, c.share.wants)
	close(c.share.granted)
}
