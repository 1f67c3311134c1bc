package client

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/client/internal/placement"
	"github.com/memcas/memcas/client/internal/wait"
)

// A Lease is the possession of a lock, of a permit of a [Semaphore] or of a thing
// from a [Pool]. It is renewed in the background until Unlock. If its process
// dies, it runs out.
type Lease struct {
	c      *core
	key    string   // names it in errors
	locks  []string // the keys on which its holder must not wait again
	length time.Duration
	record leaseRecord
	fences []uint64

	until atomic.Pointer[time.Time] // the server keeps the record at least until then

	ctx          context.Context
	cancel       context.CancelCauseFunc
	firstRenewal *time.Timer
	unwatchClose func() bool // after this, the client's Close no longer cancels ctx
	unlocked     atomic.Bool
	leave        func() // if set, lets the next goroutine of this process try; may be called twice
}

// A leaseRecord is a lease as the server keeps it.
type leaseRecord interface {
	// create writes the record. It returns the fences, and a time before the lease
	// began. Without wait, it gives ErrLocked if others are in the way.
	create(ctx context.Context, wait bool) (fences []uint64, sent time.Time, err error)
	// renew gives ErrLeaseLost if the record is gone. It can neither bring the
	// record back nor touch that of another lease.
	renew(ctx context.Context) error
	// remove gives ErrLeaseLost if the record was gone. It also works after a create
	// whose outcome is unknown.
	remove(ctx context.Context) error
	// guard returns a step that fails if the record is gone.
	guard() Step
}

// Fence returns the fencing token, which is higher than that of every earlier
// lease on the same key. A holder may be paused at any instruction, so pass the
// token to whatever the lease protects, and have that refuse a lower one than it has seen.
func (l *Lease) Fence() uint64 { return l.fences[0] }

// Fences returns a fencing token for each name of a [MultiMutex], in their order.
// For any other lease it returns only [Lease.Fence].
func (l *Lease) Fences() []uint64 { return slices.Clone(l.fences) }

// HeldStep fails with [ErrLeaseLost] unless the lease is still held. With it, a
// holder that was paused for too long can change nothing in a [Client.Txn].
// For a [MultiMutex] it checks the first mutex: they all run out together.
func (l *Lease) HeldStep() Step { return l.record.guard() }

// Context returns a context that is cancelled before anyone else can get the
// lease, unless its key is deleted: that is noticed at the next renewal. The cause
// is [ErrLeaseLost], [ErrReleased] or [ErrClosed]. It has the values of the
// context that acquired the lease, but does not end with it.
func (l *Lease) Context() context.Context { return leaseContext{l.ctx, l} }

// Unlock ends the lease, and works even if ctx has ended. It gives
// [ErrLeaseLost] if the lease had ended early, and [ErrReleased] the second time.
// If no server answers, the client goes on trying in the background, until the lease
// has run out or the client is closed.
func (l *Lease) Unlock(ctx context.Context) (err error) {
	defer l.c.trace(&ctx, "unlock", l.key).end(&err)
	if !l.stop() {
		return ErrReleased
	}
	defer l.leaveLine()
	err = l.remove(ctx)
	if cause := context.Cause(l.ctx); !errors.Is(cause, ErrReleased) {
		return cause
	}
	return err
}

// drop is Unlock for a lease that a recipe took for its own use. It does not keep the
// recipe's caller waiting for a server that hangs.
func (l *Lease) drop() {
	if l.stop() {
		awaitBriefly(l.removeInBackground())
		l.leaveLine()
	}
}

// stop ends the lease's context and its renewals, and leaves the record on the server.
// It reports false the second time.
func (l *Lease) stop() bool {
	if l.unlocked.Swap(true) {
		return false
	}
	l.checkExpiry()
	l.cancel(ErrReleased)
	l.firstRenewal.Stop()
	l.unwatchClose()
	return true
}

func (l *Lease) leaveLine() {
	if l.leave != nil {
		l.leave()
	}
}

// remove removes the record. If the server is away, it goes on in the background, so
// that others need not wait for the lease to run out.
func (l *Lease) remove(ctx context.Context) error {
	least := 3 * placement.ProbeTimeout // enough to go on with another node
	if _, ok := ctx.Deadline(); ok {
		least = placement.ProbeTimeout
	}
	runsOut := time.Now().Add(l.length)
	cleanup, cancel := l.c.cleanupContext(ctx, min(least, l.c.opts.Timeout), l.length)
	defer cancel()
	err := l.record.remove(cleanup)
	noAnswer := errs.Interrupted(err) || err != nil && cleanup.Err() != nil
	if !noAnswer {
		return err
	}
	if time.Now().After(runsOut) {
		return nil // the lease has run out, so there is nothing left to remove
	}
	l.removeInBackground()
	return err
}

// removeInBackground tries to remove the record until a server answers, or the lease has
// run out. Nothing may use the record afterwards.
func (l *Lease) removeInBackground() (done <-chan struct{}) {
	ctx, cancel := context.WithTimeout(withMode(l.c.life, urgent), l.length)
	go func() {
		defer cancel()
		for l.c.isRetryable(ctx, l.record.remove(ctx)) {
			_ = l.c.life.Sleep(ctx, wait.LongestPause) // if ctx has ended, the next try says so
		}
	}()
	return ctx.Done()
}

// awaitBriefly waits for done, but no longer than a server that works needs for a reply.
func awaitBriefly(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(conn.Grace):
	}
}

// acquire wins the lease and starts its renewals. Without wait it gives ErrLocked
// if others are in the way. If it fails, it removes any record that it may have made.
func (l *Lease) acquire(ctx context.Context, wait bool) (*Lease, error) {
	if err := checkPeriod("lease", l.length); err != nil {
		return nil, err
	}
	for {
		var sent time.Time
		var err error
		l.fences, sent, err = l.record.create(ctx, wait)
		created := err == nil || errors.Is(err, ErrOutcomeUnknown)
		if err == nil {
			err = l.establishExpiry(ctx, sent)
		}
		if ended := l.c.life.Ended(ctx); ended != nil && !errs.Interrupted(err) {
			err = ended
		}
		if err == nil {
			l.start(ctx)
			return l, nil
		}
		if !errors.Is(err, ErrLeaseLost) || ctx.Err() != nil {
			if created {
				l.abandon(err)
			}
			return nil, asNotApplied(err, l.c.life.Ended(ctx))
		}
		if created {
			// In the background, this could remove the record of the next try.
			_ = l.record.remove(withMode(ctx, urgent)) // failing this, it runs out
		}
		if !wait {
			return nil, ErrLocked
		}
	}
}

// abandon removes the record of an acquire that has failed with err. It waits briefly
// for the removal, unless the server is known to be silent.
func (l *Lease) abandon(err error) {
	removed := l.removeInBackground()
	// If a transaction's outcome is unknown, its withdrawal has got no reply either.
	_, byTransaction := l.record.(*txnRecord)
	serverIsSilent := byTransaction && errors.Is(err, ErrOutcomeUnknown)
	if !serverIsSilent {
		awaitBriefly(removed)
	}
}

// establishExpiry finds out how long a new lease is sure to last. The lease began
// after its request was sent, so it is safe to count from the sending. That saves a
// round trip. Only after a long wait is the lease renewed first.
func (l *Lease) establishExpiry(ctx context.Context, sent time.Time) error {
	if time.Since(sent) < l.renewalInterval() {
		l.extend(sent)
		return nil
	}
	if err := l.renew(ctx); err != nil {
		return err
	}
	if l.left() <= 0 {
		return ErrLeaseLost
	}
	return nil
}

func (l *Lease) renew(ctx context.Context) error {
	sent := time.Now()
	err := l.record.renew(ctx)
	if err == nil {
		l.extend(sent)
	}
	return err
}

func (l *Lease) renewalInterval() time.Duration { return l.length / 4 }

// safeLength is the part of the lease that its holder relies on. The last tenth is for
// clocks that differ in rate, and for the holder to stop.
func (l *Lease) safeLength() time.Duration { return l.length - l.length/10 }

// extend counts the lease from the sending of a write that worked.
func (l *Lease) extend(sent time.Time) {
	until := sent.Add(l.safeLength())
	l.until.Store(&until)
}

// left is the time that the lease is sure to last. It checks the wall clock too,
// because the monotonic one stands still while a machine is suspended.
func (l *Lease) left() time.Duration {
	until, now := *l.until.Load(), time.Now()
	return min(until.Sub(now), until.Round(0).Sub(now))
}

// checkExpiry ends the lease if its time is up.
func (l *Lease) checkExpiry() {
	if l.left() <= 0 {
		l.cancel(ErrLeaseLost)
	}
}

// start hands an acquired lease to its holder.
//
// Most leases end before their first renewal, so until then there is only a
// timer: waking a goroutine would be a large part of the cost of a hand-over.
func (l *Lease) start(ctx context.Context) {
	l.ctx, l.cancel = context.WithCancelCause(withMode(context.WithoutCancel(ctx), ordinary))
	l.unwatchClose = context.AfterFunc(l.c.life, func() { l.cancel(ErrClosed) })
	l.firstRenewal = time.AfterFunc(l.untilRenewal(), l.keepAlive)
}

// untilRenewal returns the time until the next renewal, which is due one renewalInterval
// after the last write that worked.
func (l *Lease) untilRenewal() time.Duration {
	return l.left() - l.safeLength() + l.renewalInterval()
}

// keepAlive renews the lease until it ends.
func (l *Lease) keepAlive() {
	var pause wait.Backoff
	var next time.Duration // until the next renewal
	for l.c.life.Sleep(l.ctx, min(next, l.left())) == nil {
		switch err := l.renewInTime(); {
		case err == nil:
			next, pause = l.untilRenewal(), wait.Backoff{}
		case errors.Is(err, ErrLeaseLost):
			l.cancel(ErrLeaseLost)
		default:
			next = pause.Next()
		}
	}
	l.cancel(ErrClosed) // if nothing else has ended it
	l.unwatchClose()
	if !l.unlocked.Load() {
		l.leaveLine()
	}
}

// renewInTime makes one renewal. It gives up early enough to leave time for more tries.
func (l *Lease) renewInTime() error {
	l.checkExpiry()
	if l.ctx.Err() != nil {
		return ErrLeaseLost
	}
	expiry := time.AfterFunc(l.left(), l.checkExpiry)
	defer expiry.Stop()
	ctx, cancel := context.WithTimeout(withMode(l.ctx, urgent), l.length/5)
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
	c.lease.checkExpiry()
	return c.Context.Err()
}

func (c leaseContext) Done() <-chan struct{} {
	c.lease.checkExpiry()
	return c.Context.Done()
}

// heldKey finds, in a context, the lease on a key that the context derives from.
type heldKey struct{ scope, key string }

func (c leaseContext) Value(key any) any {
	if held, ok := key.(heldKey); ok && held.scope == c.lease.c.scope && slices.Contains(c.lease.locks, held.key) {
		return c.lease
	}
	return c.Context.Value(key)
}

// checkNotHeld gives ErrDeadlock if ctx derives from a live lease on one of the locks.
func (c *core) checkNotHeld(ctx context.Context, locks ...string) error {
	for _, key := range locks {
		if held, ok := ctx.Value(heldKey{c.scope, key}).(*Lease); ok && held.Context().Err() == nil {
			return ErrDeadlock
		}
	}
	return nil
}
