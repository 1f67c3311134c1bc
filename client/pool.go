package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A Pool is a set of named things. It lends each to one borrower at a time, or
// gives it to a buyer for good.
type Pool struct {
	slots  slots
	things []string
	given  []atomic.Bool // things that this Pool has seen given, and need not read again
	err    error         // what is wrong with the arguments
}

// givenWord, and then the buyer, is what the key of a given thing holds.
const givenWord = "given "

// Pool returns the pool with the given name and things, whose names become part
// of keys. Keep the result: it remembers which things are gone. The lease is as
// in [Client.Mutex].
func (c *Client) Pool(name string, things []string, lease time.Duration) *Pool {
	p := &Pool{things: slices.Clone(things), given: make([]atomic.Bool, len(things))}
	p.slots = slots{
		c: c, key: c.Key(name), lease: lease, count: len(things),
		keyOf: func(i int) string { return p.thingKey(p.things[i]) },
		gone: func(i int, item Item) bool {
			if strings.HasPrefix(string(item.Value), givenWord) {
				p.given[i].Store(true)
			}
			return p.given[i].Load()
		},
	}
	p.err = p.check()
	return p
}

func (p *Pool) thingKey(thing string) string { return p.slots.key + "/thing/" + thing }

func (p *Pool) check() error {
	if len(p.things) == 0 {
		return invalid("the pool has no things")
	}
	if err := checkKey(p.slots.key); err != nil {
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
	return p.borrow(ctx, true)
}

// TryBorrow is like Borrow, but gives [ErrLocked] instead of waiting.
func (p *Pool) TryBorrow(ctx context.Context) (thing string, _ *Lease, _ error) {
	return p.borrow(ctx, false)
}

func (p *Pool) borrow(ctx context.Context, wait bool) (_ string, _ *Lease, err error) {
	defer annotate(&err, "borrow from", p.slots.key)
	if p.err != nil {
		return "", nil, p.err
	}
	i, l, err := p.slots.take(ctx, wait)
	if err != nil {
		return "", nil, err
	}
	return p.things[i], l.start(ctx, nil), nil
}

// Give hands a thing to buyer for good, or gives [ErrSoldOut]. It waits while
// all that are left are lent. A buyer gets the same thing however often it asks,
// from any process, so after any error it is safe to call again.
func (p *Pool) Give(ctx context.Context, buyer string) (thing string, err error) {
	defer annotate(&err, "give from", p.slots.key)
	if buyer == "" {
		return "", invalid("the buyer is empty")
	}
	key := p.slots.key + "/buyer/" + url.PathEscape(buyer)
	if err := cmp.Or(p.err, checkKey(key)); err != nil {
		return "", err
	}
	err = p.slots.c.persist(ctx, func() (err error) {
		thing, err = p.give(ctx, key, givenWord+buyer)
		return err
	})
	return thing, err
}

// give takes three writes: lease a thing, note it and the lease's token under
// the buyer's key, and swap that very token for the sale. Whoever reads the note
// can make the last write, and if that fails it can never succeed, so only then
// is the note replaced. Thus no crash or race gives a buyer two things, and a
// thing that is not sold comes back when its lease runs out.
func (p *Pool) give(ctx context.Context, key, sale string) (string, error) {
	c := p.slots.c
	for {
		note, err := c.read(ctx, key)
		if err != nil {
			return "", err
		}
		if note.Found() {
			if thing, err := p.settle(ctx, note, sale); !lostRace(err) {
				return thing, err
			}
		}
		i, l, err := p.slots.take(ctx, true)
		if errors.Is(err, ErrSoldOut) {
			// The last thing may have gone to this buyer, through another call.
			if again, readErr := c.read(ctx, key); readErr != nil || !again.same(note) {
				continue
			}
		}
		if err != nil {
			return "", err
		}
		if thing, err := p.sell(ctx, p.things[i], l, note, sale); !lostRace(err) {
			return thing, err
		}
	}
}

// sell makes the second and third write, or gives up the lease.
func (p *Pool) sell(ctx context.Context, thing string, l *Lease, note Item, sale string) (_ string, err error) {
	c := p.slots.c
	defer func() {
		if err != nil {
			l.abandon(ctx)
		}
	}()
	held, err := c.get(ctx, l.key)
	if err != nil || !l.owns(held) {
		return "", cmp.Or(err, ErrCASConflict)
	}
	note.Value = fmt.Appendf(nil, "%s %d", thing, held.Token)
	if _, err := c.swap(ctx, note, Forever); err != nil {
		return "", err
	}
	return p.settle(ctx, note, sale)
}

// settle completes the sale that a note describes. It loses a race if the thing
// has not gone to this buyer, and now never will through this note.
func (p *Pool) settle(ctx context.Context, note Item, sale string) (thing string, err error) {
	thing, digits, _ := strings.Cut(string(note.Value), " ")
	token, err := strconv.ParseUint(digits, 10, 64)
	if err != nil || token == 0 {
		return "", fmt.Errorf("%w: %q holds %.80q", ErrBadValue, note.Key, note.Value)
	}
	sold := false
	_, err = p.slots.c.update(ctx, Item{Key: p.thingKey(thing)}, Forever, func(item Item) ([]byte, error) {
		switch {
		case string(item.Value) == sale:
			return nil, errUnchanged
		case item.Token != token:
			return nil, ErrCASConflict
		}
		sold = true
		return []byte(sale), nil
	})
	if err != nil {
		return "", err
	}
	if sold {
		p.slots.ring(ctx) // whoever waits for this thing may now be sold out
	}
	return thing, nil
}
