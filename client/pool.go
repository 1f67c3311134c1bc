package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// A Pool is a set of named things. It lends each to one borrower at a time, or
// gives it to a buyer for good. It needs memcas.
//
// Each thing has a key, which is locked just as a mutex is. A transaction cannot
// wait for one of many keys, so two more keys keep waiters in order. They queue for
// the mutex KEY/line, and its holder waits for KEY/bell, which each return writes.
type Pool struct {
	c      *core
	key    string
	lease  time.Duration
	things []string
	given  []atomic.Bool // things that this Pool has seen given, and need not read again
	err    error         // what is wrong with the arguments
}

const (
	// A search for a free thing reads firstScan things, then twice as many, up to widestScan.
	firstScan, widestScan = 8, 256

	// lookAgain is how often the first in line looks for a thing whose borrower died,
	// and so rang no bell.
	lookAgain = time.Second

	// lineLease is how long a process that died while first in line holds the line up.
	lineLease = 2 * time.Second

	bellTTL = time.Minute
)

// Pool returns the pool with the given name and things, whose names become part
// of keys. Keep the result: it remembers which things are gone. The lease is as
// in [Client.Mutex].
func (c *Client) Pool(name string, things []string, lease time.Duration) *Pool {
	p := &Pool{c: c.core, key: c.Key(name), lease: lease, things: slices.Clone(things), given: make([]atomic.Bool, len(things))}
	p.err = cmp.Or(p.check(), checkPeriod("lease", lease))
	return p
}

func (p *Pool) thingKey(thing string) string { return p.key + "/thing/" + thing }
func (p *Pool) lineKey() string              { return p.key + "/line" }
func (p *Pool) bellKey() string              { return p.key + "/bell" }

func (p *Pool) check() error {
	if len(p.things) == 0 {
		return invalid("the pool has no things")
	}
	if err := checkKey(p.key); err != nil {
		return err
	}
	seen := make(map[string]bool, len(p.things))
	for _, thing := range p.things {
		if err := cmp.Or(checkKey(thing), checkKey(p.thingKey(thing))); err != nil {
			return fmt.Errorf("thing %q: %w", thing, err)
		}
		if seen[thing] {
			return invalid("thing %q is listed twice", thing)
		}
		seen[thing] = true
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
	for {
		thing, err = p.take(ctx, wait, func(thing string) (err error) {
			l, err = p.lend(ctx, thing)
			return err
		})
		if err != nil || l.Context().Err() == nil {
			return thing, l, err
		}
		_ = l.unlock(ctx) // it was lost while we left the line
	}
}

// lend leases one thing, or gives ErrLocked. Its return rings the bell.
func (p *Pool) lend(ctx context.Context, thing string) (*Lease, error) {
	key := p.thingKey(thing)
	together, err := p.c.areTogether(ctx, key, p.bellKey())
	if err != nil {
		return nil, err
	}
	l := p.c.newLockLease([]string{key}, p.lease)
	record := l.record.(*txnRecord)
	if together {
		record.alsoOnRemove = []Step{SetStep(p.bellKey(), nil, bellTTL).onKey()}
	} else {
		record.afterRemove = func(ctx context.Context) {
			_ = p.c.set(ctx, Item{Key: p.bellKey()}, bellTTL) // failing this, the waiter looks again soon
		}
	}
	return l.acquire(ctx, false)
}

// take calls try for free things until that gives something other than ErrLocked.
// If all are lent it waits, or without wait gives ErrLocked. If all are given
// away it gives ErrSoldOut.
func (p *Pool) take(ctx context.Context, wait bool, try func(thing string) error) (string, error) {
	thing, err := p.scan(ctx, wait, try)
	if !wait || !errors.Is(err, ErrLocked) {
		return thing, err
	}
	first, err := p.c.lockKey(ctx, p.lineKey(), lineLease, true)
	if err != nil {
		return "", err
	}
	defer first.unlock(ctx) //nolint:errcheck // losing the line costs only fairness
	// The bell is read before the things, so that no return can fall between the two.
	bell, err := p.c.read(ctx, p.bellKey())
	for ; err == nil; bell, err = p.c.awaitChange(ctx, bell, lookAgain) {
		if thing, err := p.scan(ctx, false, try); !errors.Is(err, ErrLocked) {
			return thing, err
		}
	}
	return "", err
}

// scan tries each free thing, from a random one on. With respectLine, it gives
// ErrLocked rather than pass those who are in line.
func (p *Pool) scan(ctx context.Context, respectLine bool, try func(thing string) error) (string, error) {
	result, count := ErrSoldOut, len(p.things)
	start := rand.N(count)
	for seen, width := 0, firstScan; seen < count; width = min(2*width, widestScan) {
		var indexes []int
		keys := []string{p.lineKey()}
		for ; seen < count && len(indexes) < width; seen++ {
			if i := (start + seen) % count; !p.given[i].Load() {
				indexes, keys = append(indexes, i), append(keys, p.thingKey(p.things[i]))
			}
		}
		items, err := p.c.readAll(ctx, keys)
		if err != nil {
			return "", err
		}
		for k, i := range indexes {
			line, item := items[0], items[k+1]
			if bytes.HasPrefix(item.Value, []byte(givenWord)) {
				p.given[i].Store(true)
				continue
			}
			if respectLine && line.Found() {
				return "", ErrLocked
			}
			result = ErrLocked
			if item.Found() {
				continue
			}
			if err := try(p.things[i]); err == nil {
				return p.things[i], nil
			} else if !errors.Is(err, ErrLocked) {
				return "", err
			}
		}
	}
	return "", result
}
