package client

import (
	"context"
	"errors"
	"strconv"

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
	defer annotate(&err, "create stock", s.key)
	_, err = s.c.swap(ctx, Item{Key: s.key, Value: strconv.AppendUint(nil, n, 10)}, Forever)
	return err
}

// Take takes n things and returns how many are left, or takes none and gives
// [ErrSoldOut]. After [ErrOutcomeUnknown], treat them as not bought: that may
// leave them unsold, but never sells them twice.
func (s *Stock) Take(ctx context.Context, n uint64) (left uint64, err error) {
	defer annotate(&err, "take from stock", s.key)
	if n == 0 {
		return 0, invalid("the number to take is zero")
	}
	if left, err = s.c.adjust(ctx, store.Decr, s.key, n); errors.Is(err, ErrOutOfRange) {
		err = ErrSoldOut
	}
	return left, err
}

// Restock adds n things and returns how many there are then.
func (s *Stock) Restock(ctx context.Context, n uint64) (left uint64, err error) {
	defer annotate(&err, "restock", s.key)
	return s.c.adjust(ctx, store.Incr, s.key, n)
}

// Left returns how many things there are.
func (s *Stock) Left(ctx context.Context) (left uint64, err error) {
	defer annotate(&err, "read stock", s.key)
	item, err := s.c.get(ctx, s.key)
	if err != nil {
		return 0, err
	}
	return parseNumber(item, strconv.ParseUint)
}
