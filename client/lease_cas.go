package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/client/internal/conn"
	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/protocol"
)

// A casRecord is a lease as one key that add creates and cas renews. It is for
// keys that cannot be in a transaction: cache keys, and all keys on memcached.
type casRecord struct {
	c      *core
	key    string
	length time.Duration
	server *conn.Identity
	holder Holder
	made   time.Time     // before its first add was sent
	token  atomic.Uint64 // of the last write, or 0 if that is not known
}

// newCASLease returns a lease that has not been acquired yet.
func (c *core) newCASLease(key string, length time.Duration, server *conn.Identity) *Lease {
	length = (length + time.Second - 1).Truncate(time.Second)
	r := &casRecord{c: c, key: key, length: length, server: server, holder: c.newHolder(), made: time.Now()}
	return &Lease{c: c, key: key, locks: []string{key}, length: length, record: r}
}

// owns reports whether item is this lease.
func (r *casRecord) owns(item Item) bool {
	h, _ := item.Holder()
	return h.ID == r.holder.ID
}

func (r *casRecord) create(ctx context.Context, block bool) (fences []uint64, sent time.Time, err error) {
	const maxUnknown = 5 // adds without a reply, in a call that does not wait
	var (
		pause   wait.Backoff
		unknown []error
	)
	waitOnServer := block && r.server.Memcas
	for {
		sent = time.Now()
		err = r.add(ctx, waitOnServer)
		if errors.Is(err, ErrOutcomeUnknown) {
			unknown = append(unknown, err)
			sent = r.made // if the key is ours, any earlier add may have stored it
			err = r.readFence(ctx)
		} else if errors.Is(err, ErrNotStored) && !block {
			return nil, sent, ErrLocked
		}
		switch {
		case err == nil:
			return []uint64{r.holder.Fence}, sent, nil
		case errors.Is(err, protocol.ErrTooManyWaiters):
			waitOnServer = false
			continue
		case errors.Is(err, ErrNotStored) && (block || len(unknown) < maxUnknown):
			err = r.c.life.Sleep(ctx, pause.Next())
		}
		if err != nil && len(unknown) > 0 {
			return nil, sent, unknown[len(unknown)-1]
		}
		if err != nil {
			return nil, sent, err
		}
	}
}

// add makes one attempt at the key.
func (r *casRecord) add(ctx context.Context, waitOnServer bool) error {
	r.holder.Fence = 0
	r.token.Store(0)
	req := requestOf(ctx)
	if waitOnServer {
		req.Wait = protocol.MaxWait
	}
	op := swapOp(Item{Value: r.holder.value()}, atLeast(r.server, r.length))
	result, err := r.c.send(ctx, r.key, &op, req)
	if err != nil {
		return err
	}
	if result.Token != 0 {
		r.holder.Fence = result.Token
		r.token.Store(result.Token)
		return nil
	}
	// A classic add tells no token. The one that is read here is not kept for writes,
	// since tokens start again when memcached does.
	err = r.readFence(ctx)
	if err != nil && !errors.Is(err, ErrNotStored) { // whatever became of the read, the add was applied
		return fmt.Errorf("%w: %s", ErrOutcomeUnknown, err.Error())
	}
	return err
}

// readFence learns the fence from the key, or gives ErrNotStored if that is not this lease.
func (r *casRecord) readFence(ctx context.Context) error {
	item, err := r.c.read(ctx, r.key)
	if err != nil {
		return err
	}
	if !r.owns(item) {
		return ErrNotStored
	}
	h, _ := item.Holder()
	r.holder.Fence = h.Fence
	return nil
}

func (r *casRecord) renew(ctx context.Context) error {
	guess := Item{Key: r.key, Token: r.token.Swap(0), Value: r.holder.value()}
	item, err := r.c.update(ctx, guess, r.length, func(old Item) ([]byte, error) {
		if !r.owns(old) {
			return nil, ErrLeaseLost
		}
		return guess.Value, nil
	})
	r.token.Store(item.Token)
	return err
}

func (r *casRecord) remove(ctx context.Context) error {
	removed, attempts := false, 0
	err := r.c.repeatIfUnknown(ctx, func() (err error) {
		attempts++
		removed, err = r.c.removeIf(ctx, Item{Key: r.key, Token: r.token.Swap(0)}, r.owns)
		if errors.Is(err, ErrCASConflict) {
			return nil
		}
		return err
	})
	if err == nil && !removed && attempts == 1 { // else the attempt without an answer removed it
		return ErrLeaseLost
	}
	return err
}

func (r *casRecord) guard() Step {
	return ExistsStep(r.key).onKey().withError(invalid("the lock %q was not taken with transactions", r.key))
}
