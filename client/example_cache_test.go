package client_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/memcas/memcas/client"
)

func ExampleClient_GetMulti() {
	c, stop := embedded()
	defer stop()
	ctx := context.Background()

	items := []client.Item{{Key: "price:tea", Value: []byte("3")}, {Key: "price:milk", Value: []byte("2")}}
	if err := c.SetMulti(ctx, items, time.Hour); err != nil {
		log.Fatal(err)
	}
	found, err := c.GetMulti(ctx, []string{"price:tea", "price:gold"})
	fmt.Printf("%d %s %v\n", len(found), found["price:tea"].Value, err)
	// Output: 1 3 <nil>
}

func ExampleClient_GetOrLoad() {
	c, stop := embedded()
	defer stop()

	for range 2 {
		page, err := c.GetOrLoad(context.Background(), "page:home", client.LoadOptions{TTL: time.Minute, Stale: time.Hour},
			func(context.Context) ([]byte, error) {
				fmt.Println("rendering")
				return []byte("welcome"), nil
			})
		fmt.Println(string(page), err)
	}
	// Output:
	// rendering
	// welcome <nil>
	// welcome <nil>
}
