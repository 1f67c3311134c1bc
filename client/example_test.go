package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// embedded returns a client of a server inside this program, with no port.
func embedded() (c *client.Client, stop func()) {
	st, err := store.New(store.Options{})
	if err != nil {
		log.Fatal(err)
	}
	srv := server.New(st, server.Config{})
	c, err = client.New(client.Options{Dial: srv.Dial})
	if err != nil {
		log.Fatal(err)
	}
	return c, func() {
		if err := errors.Join(c.Close(), srv.Shutdown(context.Background()), st.Close()); err != nil {
			log.Fatal(err)
		}
	}
}

func ExampleMutex() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()
	writeReport := func(ctx context.Context, fence uint64) {
		fmt.Println("writing:", ctx.Err() == nil, "fenced:", fence > 0)
	}

	lease, err := c.Mutex("report", 10*time.Second).Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	writeReport(lease.Context(), lease.Fence())
	if err := lease.Unlock(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: writing: true fenced: true
}

func ExampleUpdateJSON() {
	c, stop := embedded()
	defer stop()

	type cart struct{ Items []string }
	for _, item := range []string{"tea", "milk"} {
		now, err := client.UpdateJSON(context.Background(), c, "cart:7", time.Hour, func(cart *cart) error {
			cart.Items = append(cart.Items, item)
			return nil
		})
		fmt.Println(now.Items, err)
	}
	// Output:
	// [tea] <nil>
	// [tea milk] <nil>
}

func ExampleCounter() {
	c, stop := embedded()
	defer stop()

	balance := c.Counter("balance", client.Forever)
	fmt.Println(balance.Add(context.Background(), 5))
	fmt.Println(balance.Add(context.Background(), -8))
	// Output:
	// 5 <nil>
	// -3 <nil>
}

func ExampleStock() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()

	tickets := c.Stock("tickets")
	if err := tickets.Create(ctx, 3); err != nil {
		log.Fatal(err)
	}
	fmt.Println(tickets.Take(ctx, 2))
	fmt.Println(tickets.Take(ctx, 2))
	// Output:
	// 1 <nil>
	// 0 take from stock "pin:tickets": sold out
}

func ExampleClient_Claim() {
	c, stop := embedded()
	defer stop()

	for _, guest := range []string{"guest-1", "guest-2"} {
		winner, err := c.Claim(context.Background(), "seat:12A", guest, 15*time.Minute)
		fmt.Println(winner, errors.Is(err, client.ErrClaimed))
	}
	// Output:
	// guest-1 false
	// guest-1 true
}

func ExamplePool_Give() {
	c, stop := embedded()
	defer stop()

	orders := c.Pool("orders", []string{"order-1"}, 10*time.Second)
	for _, buyer := range []string{"buyer-1", "buyer-1", "buyer-2"} {
		order, err := orders.Give(context.Background(), buyer)
		fmt.Printf("%s: %q %v\n", buyer, order, err)
	}
	// Output:
	// buyer-1: "order-1" <nil>
	// buyer-1: "order-1" <nil>
	// buyer-2: "" give from "pin:orders": sold out
}

func ExampleQueue() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()

	jobs := c.Queue("jobs", 1000, time.Minute)
	if err := jobs.Put(ctx, []byte("resize photo 7")); err != nil {
		log.Fatal(err)
	}
	job, err := jobs.Take(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s, delivery %d\n", job.Body, job.Deliveries)
	if err := job.Ack(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: resize photo 7, delivery 1
}

func ExampleClient_Watch() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()

	for item, err := range c.Watch(ctx, "sale") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%v %q\n", item.Found(), item.Value)
		if item.Found() {
			break
		}
		if err := c.Transition(ctx, "sale", "", "open", client.Forever); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// false ""
	// true "open"
}
