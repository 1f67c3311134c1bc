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

func ExampleClient_Txn() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()
	tickets, orders := c.Stock("tickets"), c.Queue("orders", 1000, time.Minute)
	if err := tickets.Create(ctx, 2); err != nil {
		log.Fatal(err)
	}

	for _, buyer := range []string{"buyer-1", "buyer-1", "buyer-2", "buyer-3"} {
		results, err := c.Txn(ctx,
			client.AddStep("buyer/"+buyer, nil, client.Forever),
			tickets.TakeStep(1),
			orders.PutStep([]byte(buyer)),
		)
		switch {
		case err == nil:
			fmt.Println(buyer, "bought one, left:", results[1].Number)
		case errors.Is(err, client.ErrNotStored):
			fmt.Println(buyer, "has one already")
		case errors.Is(err, client.ErrSoldOut):
			fmt.Println(buyer, "is too late")
		default:
			log.Fatal(err)
		}
	}
	// Output:
	// buyer-1 bought one, left: 1
	// buyer-1 has one already
	// buyer-2 bought one, left: 0
	// buyer-3 is too late
}

func ExampleMessage_AckStep() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()
	payments := c.Queue("payments", 1000, time.Minute)
	if err := payments.Put(ctx, []byte("account-7")); err != nil {
		log.Fatal(err)
	}

	payment, err := payments.Take(ctx)
	if err != nil {
		log.Fatal(err)
	}
	credit := client.IncrStep(string(payment.Body), 10).WithInitial(0, client.Forever)
	for range 2 {
		_, err = c.Txn(ctx, payment.AckStep(), credit)
		fmt.Println("credited:", err == nil)
	}
	// Output:
	// credited: true
	// credited: false
}

func ExampleStock_Hold() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()
	tickets := c.Stock("tickets")
	if err := tickets.Create(ctx, 5); err != nil {
		log.Fatal(err)
	}

	for _, order := range []string{"order-1", "order-2"} {
		if _, err := tickets.Hold(ctx, order, 2, 15*time.Minute); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(tickets.Left(ctx))
	fmt.Println(tickets.HoldNamed("order-1").Confirm(ctx), tickets.HoldNamed("order-2").Release(ctx))
	fmt.Println(tickets.Left(ctx))
	// Output:
	// 1 <nil>
	// <nil> <nil>
	// 3 <nil>
}

func ExampleRWMutex() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()

	prices := c.RWMutex("prices", 10*time.Second)
	for range 2 {
		reader, err := prices.RLock(ctx)
		if err != nil {
			log.Fatal(err)
		}
		defer reader.Unlock(ctx) //nolint:errcheck // failing this, it runs out
	}
	_, err := prices.TryLock(ctx)
	fmt.Println(err)
	// Output: lock "pin:prices": held by someone else
}

func ExampleMultiMutex() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()

	lease, err := c.MultiMutex([]string{"account-1", "account-2"}, 10*time.Second).Lock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	_, err = c.Mutex("account-2", 10*time.Second).TryLock(ctx)
	fmt.Println(err)
	fmt.Println(lease.Unlock(ctx))
	// Output:
	// lock "pin:account-2": held by someone else
	// <nil>
}

func ExampleTokenBucket() {
	c, stop := embedded()
	defer stop()

	logins := c.TokenBucket("logins/user-7", 1.0/60, 2) // one a minute, and two at once
	for range 3 {
		fmt.Println(logins.Allow(context.Background()))
	}
	// Output:
	// true <nil>
	// true <nil>
	// false <nil>
}
