// Flashsale runs a whole sale on a cluster of three nodes, and kills the leader in
// the middle of it. At the end, every ticket is sold exactly once.
//
// It starts the nodes itself. Read sale.go first: it is what a shop would write.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/examples/internal/demo"
)

const (
	tickets = 500
	buyers  = 1000 // in each crowd
	atOnce  = 32   // buyers who are served at the same time
)

func main() {
	var err error
	if args := os.Args[1:]; len(args) > 4 && args[0] == "node" {
		err = runNode(args[1], args[2], args[3], args[4:])
	} else {
		err = tellStory()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func tellStory() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	nodes, err := startCluster(ctx)
	if err != nil {
		return err
	}
	defer nodes.stop()
	c, err := client.New(client.Options{Servers: nodes.clientAddrs})
	if err != nil {
		return err
	}
	defer c.Close()

	s := &story{sale: newSale(c), nodes: nodes}
	if err := s.tickets.Create(ctx, tickets); err != nil {
		return err
	}
	fmt.Printf("Three nodes are up, and %d tickets are on sale.\n", tickets)

	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.sell(groupCtx) })
	group.Go(func() error {
		for range tickets {
			if err := s.shipNext(groupCtx); err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return s.printTotals(ctx)
}

// A story is the sale, and what its buyers have seen.
type story struct {
	*sale
	nodes *nodes

	mu                             sync.Mutex
	paid, unpaid, refused, soldOut int
}

// count adds one to a counter of the story, and returns the sum.
func (s *story) count(n *int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	*n++
	return *n
}

// sell serves a first crowd of buyers, of which some never pay. Later crowds get the
// tickets that were not paid.
func (s *story) sell(ctx context.Context) error {
	fmt.Printf("%d buyers come. One in five never pays, and the others try to get a second ticket.\n", buyers)
	for crowd := 0; ; crowd++ {
		err := demo.RunJobs(ctx, atOnce, buyers, func(ctx context.Context, i int) error {
			pays := crowd > 0 || i%5 != 0
			return s.visit(ctx, fmt.Sprint("buyer-", crowd*buyers+i), pays)
		})
		if err != nil || s.paid == tickets {
			return err
		}
		fmt.Printf("%d tickets are paid. The others go back on sale %v after they were reserved.\n", s.paid, timeToPay)
		if err := s.awaitUnpaidTickets(ctx); err != nil {
			return err
		}
		fmt.Printf("%d tickets are back, and %d more buyers come.\n", tickets-s.paid, buyers)
	}
}

// visit is what one buyer does.
func (s *story) visit(ctx context.Context, buyer string, pays bool) error {
	err := s.reserve(ctx, buyer)
	if errors.Is(err, client.ErrSoldOut) {
		s.count(&s.soldOut)
		return nil
	}
	if err != nil {
		return err
	}
	if !pays {
		s.count(&s.unpaid)
		return nil
	}
	err = s.pay(ctx, buyer)
	if errors.Is(err, client.ErrLeaseLost) { // The payment came too late.
		s.count(&s.unpaid)
		return nil
	}
	if err != nil {
		return err
	}
	if s.count(&s.paid) == tickets/2 {
		if err := s.nodes.killLeader(ctx); err != nil {
			return err
		}
		fmt.Println("Half of the tickets are paid. The leader is killed, and the sale goes on.")
	}
	err = s.reserve(ctx, buyer)
	if errors.Is(err, client.ErrNotStored) {
		s.count(&s.refused)
		return nil
	}
	return err
}

func (s *story) awaitUnpaidTickets(ctx context.Context) error {
	for {
		left, err := s.tickets.Left(ctx)
		if err != nil || int(left) >= tickets-s.paid {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// printTotals compares what the buyers saw with what the cluster holds.
func (s *story) printTotals(ctx context.Context) error {
	left, leftErr := s.tickets.Left(ctx)
	waiting, waitingErr := s.orders.Len(ctx)
	shipped, shippedErr := s.c.Counter("shipped", client.Forever).Value(ctx)
	if err := errors.Join(leftErr, waitingErr, shippedErr); err != nil {
		return err
	}
	owners := 0
	for _, err := range s.c.Keys(ctx, s.c.Key("buyer/")) {
		if err != nil {
			return err
		}
		owners++
	}
	fmt.Printf(`
The buyers saw:
  paid                    %4d
  reserved but not paid   %4d
  second ticket refused   %4d
  sold out                %4d
The cluster holds:
  buyers with a ticket    %4d
  tickets left            %4d
  orders shipped          %4d
  orders waiting          %4d
`, s.paid, s.unpaid, s.refused, s.soldOut, owners, left, shipped, waiting)
	if owners != tickets || left != 0 || shipped != tickets || waiting != 0 || s.refused != tickets {
		return errors.New("the totals do not agree")
	}
	return nil
}
