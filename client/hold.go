package client

import (
	"context"
	"net/url"
	"time"

	"github.com/memcas/memcas/internal/txn"
)

// A Hold is a part of a [Stock] that is set aside, as for an order that is not paid
// yet. If it is neither confirmed nor released in time, it goes back on sale.
// It needs memcas.
type Hold struct {
	stock *Stock
	id    string
}

// Hold sets n things aside for the given time, or gives [ErrSoldOut]. The id, such
// as an order's number, names the hold for [Stock.HoldNamed]. While a hold with that
// id exists, it gives [ErrNotStored].
func (s *Stock) Hold(ctx context.Context, id string, n uint64, ttl time.Duration) (_ *Hold, err error) {
	defer s.c.trace(&ctx, "hold stock", s.key).end(&err)
	if _, err := s.c.runStep(ctx, s.HoldStep(id, n, ttl)); err != nil {
		return nil, err
	}
	return s.HoldNamed(id), nil
}

// HoldStep is [Stock.Hold] as a step of a transaction. Its result has what is left as Number.
func (s *Stock) HoldStep(id string, n uint64, ttl time.Duration) Step {
	h := s.HoldNamed(id)
	step := Step{key: s.key, wire: txn.Step{Op: txn.Hold, As: []byte(h.Key()), By: n, TTL: ttl, Holder: s.c.holderOfHolds()}, meanings: soldOut}
	return step.withError(h.checkID()).withError(checkAmount(n)).withError(checkPeriod("TTL", ttl))
}

// holderOfHolds returns as much of [Options.Name] as a hold can carry.
func (c *core) holderOfHolds() []byte {
	return []byte(c.opts.Name[:min(len(c.opts.Name), txn.MaxHolderLen)])
}

// HoldNamed returns the hold with the given id, which any process may have made.
// It does not ask the server.
func (s *Stock) HoldNamed(id string) *Hold { return &Hold{s, id} }

// Key returns the hold's key. It holds the amount as decimal text.
func (h *Hold) Key() string { return beside(h.stock.key, "hold/"+url.PathEscape(h.id)) }

func (h *Hold) checkID() error {
	if h.id == "" {
		return invalid("the hold's id is empty")
	}
	return nil
}

// Confirm ends the hold and keeps its things sold. If the hold has run out, or has
// been confirmed or released before, it gives [ErrLeaseLost].
func (h *Hold) Confirm(ctx context.Context) error { return h.run(ctx, "confirm hold", h.ConfirmStep()) }

// Release ends the hold and puts its things back on sale. Its errors are those of Confirm.
func (h *Hold) Release(ctx context.Context) error { return h.run(ctx, "release hold", h.ReleaseStep()) }

// Extend makes the hold last for the given time from now. Its errors are those of Confirm.
func (h *Hold) Extend(ctx context.Context, ttl time.Duration) error {
	return h.run(ctx, "extend hold", h.step(txn.Step{Op: txn.Touch, TTL: ttl}).withError(checkPeriod("TTL", ttl)))
}

// ConfirmStep is [Hold.Confirm] as a step of a transaction.
func (h *Hold) ConfirmStep() Step { return h.step(txn.Step{Op: txn.Confirm}) }

// ReleaseStep is [Hold.Release] as a step of a transaction.
func (h *Hold) ReleaseStep() Step { return h.step(txn.Step{Op: txn.Delete}) }

func (h *Hold) step(wire txn.Step) Step {
	return Step{key: h.Key(), wire: wire, meanings: meansLeaseLost, err: h.checkID()}
}

func (h *Hold) run(ctx context.Context, call string, step Step) (err error) {
	defer h.stock.c.trace(&ctx, call, step.key).end(&err)
	_, err = h.stock.c.runStep(ctx, step)
	return err
}
