package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/errs"
)

// A Counter is a signed 64-bit number, kept as decimal text. An absent one is zero.
//
// It takes no lock. While one write is under way, the calls that arrive through the
// same client wait, and the next write makes all their changes. That is one request on
// memcas. On memcached, and for a value below zero, it is a compare-and-swap.
type Counter struct {
	c  *core
	id counterID
}

type counterID struct {
	key string
	ttl time.Duration
}

// Counter returns the counter with the given name. Each change starts its TTL again.
func (c *Client) Counter(name string, ttl time.Duration) *Counter {
	return &Counter{c.core, counterID{c.Key(name), ttl}}
}

// Value reads the counter.
func (n *Counter) Value(ctx context.Context) (value int64, err error) {
	defer n.c.trace(&ctx, "read counter", n.id.key).end(&err)
	item, err := n.c.read(ctx, n.id.key)
	if err != nil {
		return 0, err
	}
	return parseNumber(item, strconv.ParseInt)
}

// Add adds delta and returns the value that this change produced. After
// [ErrOutcomeUnknown] the change has been counted once or not at all.
func (n *Counter) Add(ctx context.Context, delta int64) (value int64, err error) {
	defer n.c.trace(&ctx, "add to counter", n.id.key).end(&err)
	if err := errors.Join(checkTTL(n.id.ttl), n.c.life.Ended(ctx)); err != nil {
		return 0, err
	}
	a := &addition{delta: delta, done: make(chan struct{})}
	b := n.join(a)
	select {
	case <-a.done:
		return a.value, a.err
	case <-ctx.Done():
	}
	if !b.withdraw(a, errs.OfContext(ctx)) {
		return 0, errs.OfContext(ctx)
	}
	select {
	case <-a.done:
		return a.value, a.err
	case <-time.After(conn.Grace):
		return 0, fmt.Errorf("%w: %w", ErrOutcomeUnknown, errs.OfContext(ctx))
	}
}

// An addition is one call of Add.
type addition struct {
	delta int64

	sent      bool  // it is part of a write that has not been answered
	withdrawn error // why its caller has given up, if it has

	value int64 // value and err are the caller's to read once done is closed
	err   error
	done  chan struct{}
}

// counterBatches has an entry for each counter that a goroutine is sending changes to.
type counterBatches struct {
	mu     sync.Mutex // also guards each batch, and sent and withdrawn in its additions
	active map[counterID]*counterBatch
}

// A counterBatch is the additions to one counter that have no answer yet.
type counterBatch struct {
	mu      *sync.Mutex
	waiting []*addition
	current []*addition // those of the write that is under way
}

func (n *Counter) join(a *addition) *counterBatch {
	all := &n.c.counters
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.active[n.id]
	if b == nil {
		if all.active == nil {
			all.active = make(map[counterID]*counterBatch)
		}
		b = &counterBatch{mu: &all.mu}
		all.active[n.id] = b
		go n.send(b)
	}
	b.waiting = append(b.waiting, a)
	return b
}

// withdraw keeps a out of all later writes, and reports whether it is in one already.
// It removes a from the waiting additions at once, because the write that is under way
// can last as long as an outage.
func (b *counterBatch) withdraw(a *addition, why error) (sent bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a.withdrawn = why
	if i := slices.Index(b.waiting, a); i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
	}
	return a.sent
}

// send writes the batch's additions until no more arrive.
func (n *Counter) send(b *counterBatch) {
	var last Item // as this goroutine wrote it by compare-and-swap, which saves reading it
	for more := true; more; more = n.hasMore(b) {
		err := errNeedsSwap
		if !bytes.HasPrefix(last.Value, []byte("-")) {
			err = n.addOnServer(b)
		}
		if errors.Is(err, errNeedsSwap) {
			last.Key = n.id.key
			last, err = n.c.update(n.c.life, last, n.id.ttl, func(old Item) ([]byte, error) {
				value, err := parseNumber(old, strconv.ParseInt)
				if err != nil {
					return nil, err
				}
				b.mu.Lock()
				defer b.mu.Unlock()
				b.collect()
				return sum(value, b.current)
			})
		} else {
			last = Item{}
		}
		b.finish(err)
	}
}

// errNeedsSwap means that the server's own counting cannot make a change.
var errNeedsSwap = errors.New("it needs a compare-and-swap")

// addOnServer writes the additions as one incr or decr, which cannot lose a race.
func (n *Counter) addOnServer(b *counterBatch) error {
	// Within these limits, no sum on the way can overflow.
	const largestDelta, largestValue = 1 << 32, 1 << 62
	id, err := n.c.identity(n.c.life, n.id.key)
	if err != nil {
		return err
	}
	if !id.Transactions || !id.Pins([]byte(n.id.key)) {
		return errNeedsSwap
	}
	b.mu.Lock()
	b.collect()
	b.mu.Unlock()
	var total int64
	for _, a := range b.current {
		if a.delta > largestDelta || a.delta < -largestDelta {
			return errNeedsSwap
		}
		total += a.delta
	}
	if len(b.current) == 0 {
		return nil
	}
	count := IncrStep(n.id.key, uint64(total))
	if total < 0 {
		count = DecrStep(n.id.key, uint64(-total))
	}
	count = count.WithInitial(0, Forever).WithMax(largestValue)
	results, err := n.c.transact(n.c.life, count, TouchStep(n.id.key, n.id.ttl))
	if errors.Is(err, ErrOutOfRange) || errors.Is(err, ErrNotNumber) {
		return errNeedsSwap
	}
	if err != nil {
		return withoutStep(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	_, err = sum(int64(results[0].Number)-total, b.current)
	return err
}

// collect makes the waiting additions part of the next write, and drops those that
// have been withdrawn. The caller holds b.mu.
func (b *counterBatch) collect() {
	b.current = slices.DeleteFunc(append(b.current, b.waiting...), (*addition).dropIfWithdrawn)
	b.waiting = b.waiting[:0]
	for _, a := range b.current {
		a.sent = true
	}
}

// finish answers the additions of a write. If that failed before it had any, those that wait fail.
func (b *counterBatch) finish(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil && len(b.current) == 0 {
		b.current, b.waiting = b.waiting, b.current
	}
	for _, a := range b.current {
		if err != nil {
			a.value, a.err = 0, err
		}
		close(a.done)
	}
	b.current = b.current[:0]
}

// hasMore reports whether more additions have arrived. If none has, it removes the
// batch from the active ones.
func (n *Counter) hasMore(b *counterBatch) bool {
	runtime.Gosched() // the callers that were just answered tend to call again
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) == 0 {
		delete(n.c.counters.active, n.id)
	}
	return len(b.waiting) > 0
}

func (a *addition) dropIfWithdrawn() bool {
	if a.withdrawn == nil {
		return false
	}
	a.value, a.err = 0, a.withdrawn
	close(a.done)
	return true
}

// sum applies the additions to value in order, and gives each its own result.
func sum(value int64, adds []*addition) ([]byte, error) {
	changed := false
	for _, a := range adds {
		next := value + a.delta
		overflows := (next < value) != (a.delta < 0)
		a.sent = !overflows
		if overflows {
			a.value, a.err = 0, fmt.Errorf("%w: %d%+d", ErrOutOfRange, value, a.delta)
			continue
		}
		a.value, a.err = next, nil
		value, changed = next, true
	}
	if !changed {
		return nil, errUnchanged
	}
	return strconv.AppendInt(nil, value, 10), nil
}

// parseNumber reads a decimal value, which memcached's decr may have padded.
// An absent item is zero.
func parseNumber[N int64 | uint64](item Item, parse func(string, int, int) (N, error)) (N, error) {
	if !item.Found() {
		return 0, nil
	}
	n, err := parse(string(bytes.TrimSpace(item.Value)), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%w: it holds %.40q", ErrOutOfRange, item.Value)
	case err != nil:
		return 0, fmt.Errorf("%w: %.40q", ErrNotNumber, item.Value)
	}
	return n, nil
}
