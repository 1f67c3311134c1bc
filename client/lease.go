package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Holder describes who has a lease. The zero value means nobody.
type Holder struct {
	ID    string // random, and different for each lease
	Name  string // the holder's [Options.Name]
	Fence uint64 // see [Lease.Fence]
}

const leaseWord = "lease"

// value is what a lease's key holds. The write that wins the key cannot know its
// own token, so it has the fence 0, which stands for the item's token. The
// width is fixed because a full server would refuse a renewal that grew.
func (h Holder) value() []byte {
	return fmt.Appendf(nil, "%s %s %016d %s", leaseWord, h.ID, h.Fence, h.Name)
}

// Holder reads an item as a lease. If this package did not write it, ok is
// false, and the holder has the whole value as its ID and the token as its fence.
func (it Item) Holder() (h Holder, ok bool) {
	h = Holder{ID: string(it.Value), Fence: it.Token}
	words := strings.SplitN(h.ID, " ", 4)
	if len(words) < 4 || words[0] != leaseWord {
		return h, false
	}
	fence, err := strconv.ParseUint(words[2], 10, 64)
	if err != nil {
		return h, false
	}
	if fence == 0 {
		fence = it.Token
	}
	return Holder{ID: words[1], Name: words[3], Fence: fence}, true
}

// A Lease is the hold on a [Mutex], on a permit of a [Semaphore] or on a thing
// from a [Pool]. It is renewed in the background until Unlock. If its process
// dies, it runs out.
type Lease struct {
	c      *core
	key    string
	holder Holder
	length time.Duration

	token atomic.Uint64             // of the last write, or 0 if that is not known
	until atomic.Pointer[time.Time] // the server keeps the key at least until then

	ctx          context.Context
	cancel       context.CancelCauseFunc
	firstRenewal *time.Timer
	unhook       func() bool // from the client's Close
	unlocked     atomic.Bool
	leave        func()                // lets the next local goroutine try; may be called twice
	released     func(context.Context) // tells those who wait elsewhere
}

// Fence returns the fencing token, which is higher than that of every earlier
// lease on the same key. A holder may be paused at any instruction, so pass the
// token to whatever the lease protects, and have that refuse a lower one than it has seen.
func (l *Lease) Fence() uint64 { return l.holder.Fence }

// Context returns a context that is cancelled before anyone else can get the
// lease, unless its key is deleted: that is noticed at the next renewal. The cause
// is [ErrLeaseLost], [ErrReleased] or [ErrClosed]. It has the values of the
// context that acquired the lease, but does not end with it.
func (l *Lease) Context() context.Context { return leaseContext{l.ctx, l} }

// Unlock ends the lease, and works even if ctx has ended. It gives
// [ErrLeaseLost] if the lease had ended early, and [ErrReleased] the second time.
// After any other error the lease runs out by itself.
func (l *Lease) Unlock(ctx context.Context) (err error) {
	defer annotate(&err, "unlock", l.key)
	if l.unlocked.Swap(true) {
		return ErrReleased
	}
	defer l.leave()
	l.check()
	l.cancel(ErrReleased)
	l.firstRenewal.Stop()
	l.unhook()

	ctx, cancel := l.c.detach(ctx)
	defer cancel()
	removed, attempts := false, 0
	err = l.c.persist(ctx, func() (err error) {
		attempts++
		removed, err = l.remove(ctx)
		return err
	})
	if l.released != nil {
		l.released(ctx)
	}
	switch cause := context.Cause(l.ctx); {
	case !errors.Is(cause, ErrReleased):
		return cause
	case err == nil && !removed && attempts == 1: // else the unanswered attempt did it
		return ErrLeaseLost
	}
	return err
}

// owns reports whether item is this lease.
func (l *Lease) owns(item Item) bool {
	h, _ := item.Holder()
	return h.ID == l.holder.ID
}

func (l *Lease) remove(ctx context.Context) (removed bool, err error) {
	removed, err = l.c.removeIf(ctx, Item{Key: l.key, Token: l.token.Swap(0)}, l.owns)
	if errors.Is(err, ErrCASConflict) {
		err = nil
	}
	return removed, err
}

// abandon frees the key of a lease that never reached a holder.
func (l *Lease) abandon(ctx context.Context) {
	ctx, cancel := l.c.detach(ctx)
	defer cancel()
	if removed, _ := l.remove(ctx); removed && l.released != nil { // failing this, it runs out
		l.released(ctx)
	}
}

// newLease returns a lease that has not been acquired yet.
func (c *core) newLease(key string, length time.Duration) *Lease {
	return &Lease{
		c: c, key: key, length: (length + time.Second - 1).Truncate(time.Second),
		holder: Holder{ID: rand.Text(), Name: c.opts.Name},
		leave:  func() {},
	}
}

// acquire wins the key, or without wait gives ErrLocked if it is taken. If it
// fails, it leaves the key free.
func (l *Lease) acquire(ctx context.Context, wait bool) error {
	const doubtsAllowed = 5
	doubts := 0
	for {
		l.holder.Fence = 0
		l.token.Store(0)
		won, err := l.bid(ctx, wait)
		if errors.Is(err, ErrOutcomeUnknown) {
			if doubts++; doubts <= doubtsAllowed && l.c.ended(ctx) == nil {
				if won, err = l.recover(ctx); err == nil && !won {
					continue
				}
			}
		}
		if ended := l.c.ended(ctx); ended != nil {
			err = ended
		}
		switch {
		case err == nil && won:
			return nil
		case err == nil && wait:
			continue
		case err == nil:
			err = ErrLocked
		}
		if doubts > 0 || l.holder.Fence != 0 {
			l.abandon(ctx)
		}
		return harmless(err)
	}
}

// bid makes one attempt at the key.
func (l *Lease) bid(ctx context.Context, wait bool) (won bool, err error) {
	g, err := l.c.addLease(ctx, Item{Key: l.key, Value: l.holder.value()}, l.length, wait)
	switch {
	case errors.Is(err, ErrNotStored):
		return false, nil
	case err != nil:
		return false, err
	}
	l.holder.Fence = g.fence
	l.token.Store(g.token)
	// The lease began at some moment after the add was sent. Counting from then
	// is safe, and saves a round trip unless the wait has used up too much.
	if time.Since(g.sent) < l.renewalInterval() {
		l.extend(g.sent)
		return true, nil
	}
	return l.confirm(ctx)
}

// recover finds out whether a bid that was not answered has won.
func (l *Lease) recover(ctx context.Context) (won bool, err error) {
	item, err := l.c.read(ctx, l.key)
	if err != nil || !l.owns(item) {
		return false, err
	}
	h, _ := item.Holder()
	l.holder.Fence = h.Fence
	return l.confirm(ctx)
}

// confirm dates a lease that began at an unknown time. An answer that comes
// after the lease could have ended wins nothing.
func (l *Lease) confirm(ctx context.Context) (won bool, err error) {
	if err = l.renew(ctx); errors.Is(err, ErrLeaseLost) {
		return false, nil
	}
	return err == nil && l.left() > 0, err
}

// renew is a compare-and-swap, so it can neither revive the lease nor touch another.
func (l *Lease) renew(ctx context.Context) error {
	var sent time.Time
	guess := Item{Key: l.key, Token: l.token.Swap(0), Value: l.holder.value()}
	item, err := l.c.update(ctx, guess, l.length, func(old Item) ([]byte, error) {
		if !l.owns(old) {
			return nil, ErrLeaseLost
		}
		sent = time.Now()
		return guess.Value, nil
	})
	if err == nil {
		l.token.Store(item.Token)
		l.extend(sent)
	}
	return err
}

func (l *Lease) renewalInterval() time.Duration { return l.length / 4 }

// trusted leaves a tenth for clocks that differ in rate, and for the holder to stop.
func (l *Lease) trusted() time.Duration { return l.length - l.length/10 }

// extend counts the lease from the sending of a write that worked.
func (l *Lease) extend(sent time.Time) {
	until := sent.Add(l.trusted())
	l.until.Store(&until)
}

// left is the time that the lease is sure to last. The wall clock has a say
// because the monotonic one stands still while a machine is suspended.
func (l *Lease) left() time.Duration {
	until, now := *l.until.Load(), time.Now()
	return min(until.Sub(now), until.Round(0).Sub(now))
}

// check ends the lease if its time is up.
func (l *Lease) check() {
	if l.left() <= 0 {
		l.cancel(ErrLeaseLost)
	}
}

// start hands an acquired lease to its holder. When it ends, leave is called.
//
// Most leases end before their first renewal, so until then there is only a
// timer: waking a goroutine would be a large part of the cost of a hand-over.
func (l *Lease) start(ctx context.Context, leave func()) *Lease {
	l.ctx, l.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	if leave != nil {
		l.leave = sync.OnceFunc(leave)
	}
	l.unhook = context.AfterFunc(l.c.life, func() { l.cancel(ErrClosed) })
	l.firstRenewal = time.AfterFunc(l.untilRenewal(), l.keep)
	return l
}

// untilRenewal counts a quarter of the length from the last write that worked.
func (l *Lease) untilRenewal() time.Duration {
	return l.left() - l.trusted() + l.renewalInterval()
}

// keep renews the lease until it ends.
func (l *Lease) keep() {
	var pause backoff
	for next := time.Duration(0); l.c.sleep(l.ctx, min(next, l.left())) == nil; {
		switch err := l.renewInTime(); {
		case err == nil:
			next, pause = l.untilRenewal(), backoff{}
		case errors.Is(err, ErrLeaseLost):
			l.cancel(ErrLeaseLost)
		default:
			next = pause.next()
		}
	}
	l.cancel(ErrClosed) // if nothing else has ended it
	if l.unhook(); !l.unlocked.Load() {
		l.leave()
	}
}

// renewInTime is one renewal, cut short so that others can follow it.
func (l *Lease) renewInTime() error {
	if l.check(); l.ctx.Err() != nil {
		return ErrLeaseLost
	}
	expiry := time.AfterFunc(l.left(), l.check)
	defer expiry.Stop()
	ctx, cancel := context.WithTimeout(context.WithValue(l.ctx, leaseTraffic{}, true), l.length/5)
	defer cancel()
	return l.renew(ctx)
}

// A leaseContext looks at the clock whenever it is asked, since a process that
// wakes from a pause may run the holder's code before any timer.
type leaseContext struct {
	context.Context
	lease *Lease
}

func (c leaseContext) Err() error {
	c.lease.check()
	return c.Context.Err()
}

func (c leaseContext) Done() <-chan struct{} {
	c.lease.check()
	return c.Context.Done()
}

// heldKey finds, in a context, the lease on a key that the context derives from.
type heldKey struct{ scope, key string }

func (c leaseContext) Value(key any) any {
	if key == (heldKey{c.lease.c.scope, c.lease.key}) {
		return c.lease
	}
	return c.Context.Value(key)
}
