package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/internal/txn"
)

// A Pool is a set of named things. It lends each to one borrower at a time, or
// gives it to a buyer for good. It needs memcas. Callers that wait are served in order,
// if the pool is on one server or cluster; see [Client.Group].
type Pool struct {
	c      *core
	key    string
	lease  time.Duration
	things []string
	err    error // what is wrong with the arguments

	// Each thing has a key, which is locked just as a mutex is. A transaction cannot wait
	// for one of many keys. So a borrower also holds a permit of this semaphore, which
	// has one for each thing, and callers wait for a permit.
	permitsKey string

	given      []atomic.Bool // things that this Pool has seen given, and need not read again
	givenCount atomic.Uint64
	cursor     atomic.Uint64 // the index of the thing that Give tried last
}

// A search for a free thing reads firstScan things, then twice as many, up to widestScan.
const firstScan, widestScan = 8, 256

// errNoPermit is an ErrLocked that says that all permits of a pool are held, or that
// others wait for one. It is then of no use to try another thing.
var errNoPermit = fmt.Errorf("%w", ErrLocked)

// Pool returns the pool with the given name and things, whose names become part
// of keys. Keep the result: it remembers which things are gone. The lease is as
// in [Client.Mutex].
func (c *Client) Pool(name string, things []string, lease time.Duration) *Pool {
	p := &Pool{c: c.core, key: c.Key(name), lease: lease, things: slices.Sorted(slices.Values(things))}
	p.err = cmp.Or(p.check(), checkPeriod("lease", lease))
	// Callers with another list of things have a semaphore of their own.
	p.permitsKey = derivedKey(p.key, "/permits/", strings.Join(p.things, " "))
	p.given = make([]atomic.Bool, len(things))
	p.cursor.Store(uint64(rand.Uint32()))
	return p
}

func (p *Pool) thingKey(i int) string { return p.keyOf(p.things[i]) }

func (p *Pool) keyOf(thing string) string { return p.key + "/thing/" + thing }

func (p *Pool) check() error {
	if len(p.things) == 0 {
		return invalid("the pool has no things")
	}
	if err := checkKey(p.key); err != nil {
		return err
	}
	for i, thing := range p.things {
		if err := cmp.Or(checkKey(thing), checkKey(p.thingKey(i))); err != nil {
			return fmt.Errorf("thing %q: %w", thing, err)
		}
		if i > 0 && thing == p.things[i-1] {
			return invalid("thing %q is listed twice", thing)
		}
	}
	return nil
}

// Borrow waits for a free thing until ctx ends. Unlocking the lease returns the
// thing. If all have been given away, it gives [ErrSoldOut].
func (p *Pool) Borrow(ctx context.Context) (thing string, _ *Lease, _ error) {
	return p.borrow(withMode(ctx, persistent), true)
}

// TryBorrow is like Borrow, but gives [ErrLocked] instead of waiting.
func (p *Pool) TryBorrow(ctx context.Context) (thing string, _ *Lease, _ error) {
	return p.borrow(ctx, false)
}

func (p *Pool) borrow(ctx context.Context, wait bool) (thing string, l *Lease, err error) {
	defer p.c.trace(&ctx, "borrow from", p.key).end(&err)
	if p.err != nil {
		return "", nil, p.err
	}
	if err := p.c.needTransactions(ctx, p.key); err != nil {
		return "", nil, err
	}
	thing, err = p.take(ctx, wait, func(i int, permit *Lease) (err error) {
		l, err = p.lend(ctx, i, permit)
		return err
	})
	return thing, l, err
}

// A taker tries to get the thing with the given index, or gives ErrLocked. The permit
// is nil unless the caller has waited for one.
type taker func(i int, permit *Lease) error

// lend is a taker that leases the thing. The lease takes over the permit, or gets a new
// one. A thing on another server than the semaphore is lent without a permit.
func (p *Pool) lend(ctx context.Context, i int, permit *Lease) (*Lease, error) {
	together, err := p.c.areTogether(ctx, p.thingKey(i), p.permitsKey)
	if err != nil {
		return nil, err
	}
	r := p.c.newLockRecord([]string{p.thingKey(i)}, p.lease)
	switch {
	case together && permit == nil:
		p.addPermit(r)
	case together:
		r.addExisting(permit.record.(*txnRecord).keys[0])
	}
	l, err := r.lease().acquire(ctx, false)
	if err == nil && together && permit != nil {
		permit.stop()
	}
	return l, err
}

// permitStep takes n permits under the key own.
func (p *Pool) permitStep(own string, n uint64) Step {
	total := uint64(len(p.things))
	return p.c.holdStep(p.permitsKey, own, min(n, total), total, p.lease).failingWith(meanings{txn.OutOfRange: errNoPermit})
}

// checkPermitSteps returns steps that fail, or wait, unless a permit is free. The
// semaphore still has a permit for each given thing, so they take those too. Then they
// release all that they took.
func (p *Pool) checkPermitSteps() []Step {
	own := newHoldKey(p.permitsKey)
	return []Step{p.permitStep(own, 1+p.givenCount.Load()), DeleteStep(own).onKey()}
}

// addPermit makes a new permit a part of r.
func (p *Pool) addPermit(r *txnRecord) {
	own := newHoldKey(p.permitsKey)
	r.keys = append(r.keys, own)
	r.steps = slices.Concat(p.checkPermitSteps(), r.steps, []Step{p.permitStep(own, 1)})
}

// take returns a free thing that try has got. If all are lent it waits, or without
// wait gives ErrLocked. If all are given away it gives ErrSoldOut.
func (p *Pool) take(ctx context.Context, wait bool, try taker) (string, error) {
	thing, err := p.scan(ctx, try, nil)
	for wait && errors.Is(err, ErrLocked) {
		thing, err = p.takeAfterWait(ctx, try)
	}
	return thing, err
}

// takeAfterWait waits for a permit, and then looks for the free thing. It gives
// ErrLocked if the permit has turned out to be that of a given thing.
func (p *Pool) takeAfterWait(ctx context.Context, try taker) (string, error) {
	given := p.givenCount.Load()
	r := &txnRecord{c: p.c, length: p.lease, line: "pool " + p.permitsKey}
	p.addPermit(r)
	permit, err := r.lease().acquire(ctx, true)
	if err != nil {
		return "", err
	}
	defer permit.drop()
	// Some borrowers have no permit: those of a thing on another server, those with
	// another list of things, and those of release 0.1.0. Only polling shows their returns.
	var pause wait.Backoff
	for {
		thing, err := p.scan(ctx, try, permit)
		if !errors.Is(err, ErrLocked) || p.givenCount.Load() != given || permit.Context().Err() != nil {
			return thing, err
		}
		if err := p.c.life.Sleep(ctx, pause.Next()); err != nil {
			return "", err
		}
	}
}

// scan tries each free thing, from a random one on.
func (p *Pool) scan(ctx context.Context, try taker, permit *Lease) (string, error) {
	result, count := ErrSoldOut, len(p.things)
	start := rand.N(count)
	for seen, width := 0, firstScan; seen < count; width = min(2*width, widestScan) {
		var indexes []int
		var keys []string
		for ; seen < count && len(indexes) < width; seen++ {
			if i := (start + seen) % count; !p.given[i].Load() {
				indexes = append(indexes, i)
				keys = append(keys, p.thingKey(i))
			}
		}
		items, err := p.c.readAll(ctx, keys)
		if err != nil {
			return "", err
		}
		for k, i := range indexes {
			if bytes.HasPrefix(items[k].Value, []byte(givenWord)) {
				p.noteGiven(i)
				continue
			}
			result = ErrLocked
			if items[k].Found() {
				continue
			}
			err := try(i, permit)
			if err == nil {
				return p.things[i], nil
			}
			if errors.Is(err, errNoPermit) || !errors.Is(err, ErrLocked) {
				return "", err
			}
		}
	}
	return "", result
}

func (p *Pool) noteGiven(i int) {
	if !p.given[i].Swap(true) {
		p.givenCount.Add(1)
	}
}
