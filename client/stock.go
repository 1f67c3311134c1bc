package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

// A Stock is a number of things for sale that never goes below zero. It is kept
// as decimal text, so clients in other languages can sell from it with decr.
//
// An absent key gives [ErrCacheMiss]. Only Create makes one, so that a lost key
// never turns into a fresh stock.
type Stock struct {
	c   *core
	key string
}

// Stock returns the stock with the given name.
func (c *Client) Stock(name string) *Stock {
	return &Stock{c.core, c.Key(name)}
}

// Create opens the stock with n things. If it exists, that gives [ErrNotStored].
func (s *Stock) Create(ctx context.Context, n uint64) (err error) {
	defer s.c.trace(&ctx, "create stock", s.key).end(&err)
	_, err = s.c.swap(ctx, Item{Key: s.key, Value: strconv.AppendUint(nil, n, 10)}, Forever)
	return err
}

// Take takes n things and returns how many are left, or takes none and gives
// [ErrSoldOut]. After [ErrOutcomeUnknown] they may have been taken. To record
// the buyer in the same step, use [Stock.TakeStep].
func (s *Stock) Take(ctx context.Context, n uint64) (left uint64, err error) {
	defer s.c.trace(&ctx, "take from stock", s.key).end(&err)
	if err := checkAmount(n); err != nil {
		return 0, err
	}
	left, err = s.c.adjust(ctx, store.Decr, s.key, n)
	if errors.Is(err, ErrOutOfRange) {
		err = ErrSoldOut
	}
	return left, err
}

// Restock adds n things and returns how many there are then.
func (s *Stock) Restock(ctx context.Context, n uint64) (left uint64, err error) {
	defer s.c.trace(&ctx, "restock", s.key).end(&err)
	return s.c.adjust(ctx, store.Incr, s.key, n)
}

// Left returns how many things there are.
func (s *Stock) Left(ctx context.Context) (left uint64, err error) {
	defer s.c.trace(&ctx, "read stock", s.key).end(&err)
	item, err := s.c.get(ctx, s.key)
	if err != nil {
		return 0, err
	}
	return parseNumber(item, strconv.ParseUint)
}

var soldOut = meanings{txn.OutOfRange: ErrSoldOut}

// TakeStep is [Stock.Take] as a step of a transaction. Its result has what is left as Number.
func (s *Stock) TakeStep(n uint64) Step {
	return DecrStep(s.key, n).onKey().withError(checkAmount(n)).failingWith(soldOut)
}

// RestockStep is [Stock.Restock] as a step of a transaction.
func (s *Stock) RestockStep(n uint64) Step { return IncrStep(s.key, n).onKey() }

func checkAmount(n uint64) error {
	if n == 0 {
		return invalid("the number to take is zero")
	}
	return nil
}

// adjust is an incr or decr that gives ErrOutOfRange instead of wrapping or stopping at zero.
func (c *core) adjust(ctx context.Context, kind store.Kind, key string, delta uint64) (n uint64, err error) {
	id, err := c.identity(ctx, key)
	if err != nil {
		return 0, err
	}
	if id.Pins([]byte(key)) {
		return c.count(ctx, kind, key, delta)
	}
	_, err = c.updateInTurn(ctx, key, func(item Item) ([]byte, error) {
		old, err := parseNumber(item, strconv.ParseUint)
		switch {
		case !item.Found():
			err = ErrCacheMiss
		case err != nil:
			err = fmt.Errorf("%w: %.40q", ErrNotNumber, item.Value)
		case kind == store.Incr && old+delta >= old:
			n = old + delta
		case kind == store.Decr && old >= delta:
			n = old - delta
		default:
			err = ErrOutOfRange
		}
		return strconv.AppendUint(nil, n, 10), err
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}
