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
	for {
		thing, err = p.give(ctx, key, sale)
		if !lostRace(err) {
			return thing, err
		}
	}
}

// give makes one attempt. The buyer's key holds a note, "THING TOKEN". It loses a
// race if another call for the same buyer changes that note meanwhile.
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
	thing, err := p.take(ctx, true, func(thing string) error { return p.sell(ctx, thing, note, sale) })
	if errors.Is(err, ErrSoldOut) { // the last thing may have gone to this buyer, through another call
		again, readErr := p.c.read(ctx, key)
		if readErr != nil || !again.same(note) {
			return "", cmp.Or(readErr, ErrCASConflict)
		}
	}
	return thing, err
}

// sell marks a free thing as given and replaces the buyer's note, in one transaction.
func (p *Pool) sell(ctx context.Context, thing string, note Item, sale []byte) error {
	key := p.thingKey(thing)
	together, err := p.c.areTogether(ctx, key, note.Key)
	if err != nil {
		return err
	}
	if !together {
		return p.sellAcrossClusters(ctx, thing, note, sale)
	}
	value := []byte(thing + " 1") // the token of a finished sale is never used
	record := AddStep(note.Key, value, Forever)
	if note.Found() {
		record = SetStep(note.Key, value, Forever).IfToken(note.Token)
	}
	_, err = p.c.transact(ctx, record, AddStep(key, sale, Forever).failingWith(meansLocked))
	return withoutStep(err)
}

// sellAcrossClusters takes three writes: lease the thing, note it and the lease's
// token under the buyer's key, and swap that very token for the sale. Whoever reads
// the note can make the last write. If that fails it can never succeed, and only
// then is the note replaced. So no crash or race gives a buyer two things, and a
// thing that is not sold comes back when its lease runs out.
func (p *Pool) sellAcrossClusters(ctx context.Context, thing string, note Item, sale []byte) error {
	l, err := p.lend(ctx, thing)
	if err != nil {
		return err
	}
	defer l.unlock(ctx) //nolint:errcheck // after the sale there is no lease left to end
	note.Value = fmt.Appendf(nil, "%s %d", thing, l.Fence())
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
	_, err = p.c.update(ctx, Item{Key: p.thingKey(thing)}, Forever, func(item Item) ([]byte, error) {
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
