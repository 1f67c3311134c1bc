// Flashsale sells 100 items to 10,000 buyers in five ways, on a server of its
// own. The first way oversells; the others differ in what they cost.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/examples/internal/demo"
)

const (
	items  = 100
	buyers = 10_000
	shops  = 32 // web servers, each with its own client, which serve one buyer at a time
)

func main() {
	if err := demo.Run(compare); err != nil {
		log.Fatal(err)
	}
}

func compare(server *demo.Server) error {
	ctx := context.Background()
	clients := make([]*client.Client, shops)
	for i := range clients {
		c, err := server.Client()
		if err != nil {
			return err
		}
		defer c.Close()
		if _, err := c.Stats(ctx, c.Servers()[0], ""); err != nil { // connect before the clock starts
			return err
		}
		clients[i] = c
	}

	fmt.Printf("%d buyers want one of %d items, through %d shops.\n\n", buyers, items, shops)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "way\tsold\toversold\tround trips\ttime")
	for i, way := range ways {
		key := fmt.Sprint("pin:sale", i)
		if err := clients[0].Stock(key).Create(ctx, items); err != nil {
			return err
		}
		server.RoundTrips.Store(0)
		start := time.Now()
		sold, err := way.sell(ctx, clients, key)
		if err != nil {
			return fmt.Errorf("%s: %w", way.name, err)
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%v\n", way.name, sold, max(sold-items, 0),
			server.RoundTrips.Load(), time.Since(start).Round(time.Millisecond))
	}
	return table.Flush()
}

// A purchase is what a shop does for one buyer. It gives client.ErrSoldOut if nothing is left.
type purchase func(ctx context.Context, c *client.Client, key string) error

// forEachBuyer lets all the buyers in, and counts those who got an item.
func (buy purchase) forEachBuyer(ctx context.Context, clients []*client.Client, key string) (int, error) {
	var sold atomic.Int64
	err := demo.Crowd(ctx, len(clients), buyers, func(ctx context.Context, shop, _ int) error {
		err := buy(ctx, clients[shop], key)
		if err == nil {
			sold.Add(1)
		} else if errors.Is(err, client.ErrSoldOut) {
			return nil
		}
		return err
	})
	return int(sold.Load()), err
}
