package main

import (
	"context"
	"errors"
	"time"

	"github.com/memcas/memcas/client"
)

// timeToPay is how long a ticket stays reserved. A real shop would allow minutes.
const timeToPay = 3 * time.Second

// A sale has three transactions: reserve, pay and ship. None of them has code for
// a node that dies. The client repeats each on another node, and it counts once.
type sale struct {
	c       *client.Client
	tickets *client.Stock
	orders  *client.Queue
}

func newSale(c *client.Client) *sale {
	return &sale{c: c, tickets: c.Stock("tickets"), orders: c.Queue("orders", tickets, 10*time.Second)}
}

// reserve sets a ticket aside. If the buyer does not pay in time, it goes back on
// sale by itself. It gives ErrNotStored if the buyer has a ticket, and ErrSoldOut
// if no ticket is left.
func (s *sale) reserve(ctx context.Context, buyer string) error {
	_, err := s.c.Txn(ctx,
		client.AddStep("buyer/"+buyer, []byte("reserved"), timeToPay),
		s.tickets.HoldStep(buyer, 1, timeToPay),
	)
	return err
}

// pay makes the reserved ticket the buyer's for good, and queues the order. It
// gives ErrLeaseLost if the reservation has run out.
func (s *sale) pay(ctx context.Context, buyer string) error {
	_, err := s.c.Txn(ctx,
		s.tickets.HoldNamed(buyer).ConfirmStep(),
		client.SetStep("buyer/"+buyer, []byte("paid"), client.Forever),
		s.orders.PutStep([]byte(buyer)),
	)
	return err
}

// shipNext is the worker's job: it waits for an order and ships it. An order can be
// delivered twice, but the steps beside its acknowledgement happen exactly once.
func (s *sale) shipNext(ctx context.Context) error {
	for {
		order, err := s.orders.Take(ctx)
		if err != nil {
			return err
		}
		_, err = s.c.Txn(ctx,
			order.AckStep(),
			client.SetStep("buyer/"+string(order.Body), []byte("shipped"), client.Forever),
			client.IncrStep("shipped", 1).WithInitial(0, client.Forever),
		)
		if !errors.Is(err, client.ErrLeaseLost) { // That error means that the order has gone out again.
			return err
		}
	}
}
