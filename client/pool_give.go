package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// givenWord, and then the buyer, is what the key of a given thing holds.
const givenWord = "given "

// Give hands a thing to buyer for good, or gives [ErrSoldOut]. It waits while
// all that are left are lent. A buyer gets the same thing however often it asks,
// from any process, so after any error it is safe to call again.
func (p *Pool) Give(ctx context.Context, buyer string) (thing string, err error) {
	defer p.c.trace(&ctx, "give from", p.key).end(&err)
	if buyer == "" {
		return "", invalid("the buyer is empty")
	}
	key, sale := p.key+"/buyer/"+url.PathEscape(buyer), []byte(givenWord+buyer)
	if err := cmp.Or(p.err, checkKey(key)); err != nil {
		return "", err
	}
	if err := p.c.needTransactions(ctx, p.key); err != nil {
		return "", err
	}
	ctx = withMode(ctx, persistent)
	// Most buyers are new, and the thing after the last one is mostly free.
	if i, ok := p.nextGuess(); ok {
		err := p.sell(ctx, i, nil, Item{Key: key}, sale)
		if err == nil {
			return p.things[i], nil
		}
		if !lostRace(err) && !errors.Is(err, ErrLocked) {
			return "", err
		}
	}
	for {
		thing, err = p.give(ctx, key, sale)
		if !lostRace(err) {
			return thing, err
		}
	}
}

// nextGuess moves the cursor to the next thing that is not known to be given. Each
// Pool starts at a random place, so different processes seldom try the same thing.
func (p *Pool) nextGuess() (i int, ok bool) {
	count := uint64(len(p.things))
	for tries := count; tries > 0 && p.givenCount.Load() < count; tries-- {
		i = int(p.cursor.Add(1) % count)
		if !p.given[i].Load() {
			return i, true
		}
	}
	return 0, false
}

// give reads before it writes. The buyer's key holds a note, "THING TOKEN". The call
// loses a race if another for the same buyer changes that note meanwhile.
func (p *Pool) give(ctx context.Context, key string, sale []byte) (string, error) {
	note, err := p.c.read(ctx, key)
	if err != nil {
		return "", err
	}
	if note.Found() {
		if thing, err := p.completeSale(ctx, note, sale); !lostRace(err) {
			return thing, err
		}
	}
	thing, err := p.take(ctx, true, func(i int, permit *Lease) error {
		p.cursor.Store(uint64(i))
		return p.sell(ctx, i, permit, note, sale)
	})
	if errors.Is(err, ErrSoldOut) { // the last thing may have gone to this buyer, through another call
		again, readErr := p.c.read(ctx, key)
		if readErr != nil || !again.same(note) {
			return "", cmp.Or(readErr, ErrCASConflict)
		}
	}
	return thing, err
}

// sell is a taker that marks the thing as given and replaces the buyer's note, in one transaction.
func (p *Pool) sell(ctx context.Context, i int, permit *Lease, note Item, sale []byte) error {
	key := p.thingKey(i)
	withNote, noteErr := p.c.areTogether(ctx, key, note.Key)
	withPermits, permitsErr := p.c.areTogether(ctx, key, p.permitsKey)
	if err := cmp.Or(noteErr, permitsErr); err != nil {
		return err
	}
	if !withNote {
		return p.sellAcrossClusters(ctx, i, permit, note, sale)
	}
	value := []byte(p.things[i] + " 1") // the token of a finished sale is never used
	record := AddStep(note.Key, value, Forever)
	if note.Found() {
		record = SetStep(note.Key, value, Forever).IfToken(note.Token)
	}
	steps := []Step{record, AddStep(key, sale, Forever).failingWith(meansLocked)}
	if permit == nil && withPermits { // the buyer must not pass those who wait
		steps = append(steps, p.checkPermitSteps()...)
	}
	_, err := p.c.transact(ctx, steps...)
	if err == nil {
		p.noteGiven(i)
	}
	return withoutStep(err)
}

// sellAcrossClusters takes three writes: lease the thing, note it and the lease's
// token under the buyer's key, and swap that very token for the sale. Whoever reads
// the note can make the last write. If that fails it can never succeed, and only
// then is the note replaced. So no crash or race gives a buyer two things, and a
// thing that is not sold comes back when its lease runs out.
func (p *Pool) sellAcrossClusters(ctx context.Context, i int, permit *Lease, note Item, sale []byte) error {
	l, err := p.lend(ctx, i, permit)
	if err != nil {
		return err
	}
	defer l.drop()
	note.Value = fmt.Appendf(nil, "%s %d", p.things[i], l.Fence())
	if _, err := p.c.swap(ctx, note, Forever); err != nil {
		return err
	}
	_, err = p.completeSale(ctx, note, sale)
	return err
}

// completeSale finishes the sale that a note describes. It loses a race if the thing
// has not gone to this buyer, and now never will through this note.
func (p *Pool) completeSale(ctx context.Context, note Item, sale []byte) (thing string, err error) {
	thing, digits, _ := strings.Cut(string(note.Value), " ")
	token, err := strconv.ParseUint(digits, 10, 64)
	if err != nil || token == 0 {
		return "", fmt.Errorf("%w: %q holds %.80q", ErrBadValue, note.Key, note.Value)
	}
	_, err = p.c.update(ctx, Item{Key: p.keyOf(thing)}, Forever, func(item Item) ([]byte, error) {
		switch {
		case bytes.Equal(item.Value, sale):
			return nil, errUnchanged
		case item.Token != token:
			return nil, ErrCASConflict
		}
		return sale, nil
	})
	if err != nil {
		return "", err
	}
	return thing, nil
}
