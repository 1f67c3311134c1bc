// Shop runs the Go code of docs/recipes.md. recipes_languages_test.go describes the roles.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/memcas/memcas/client"
)

func main() {
	c, err := client.New(client.Options{Servers: strings.Split(os.Args[2], ",")})
	if err != nil {
		log.Fatal(err)
	}
	ctx, ttl := context.Background(), time.Duration(number(os.Args[3]))*time.Second
	switch os.Args[1] {
	case "buyer":
		err = runBuyer(ctx, c)
	case "worker":
		err = work(ctx, c, ttl, func(buyer string) { fmt.Println("go ship", buyer) })
	case "locker":
		err = runLocker(ctx, c, os.Args[4], ttl, number(os.Args[5]))
	}
	log.Fatal(err)
}

func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		log.Fatal(err)
	}
	return n
}

func runBuyer(ctx context.Context, c *client.Client) error {
	for {
		var buyer, source, target string
		var amount uint64
		if _, err := fmt.Scanln(&buyer, &source, &target, &amount); err != nil {
			return err
		}
		outcome, err := buy(ctx, c, buyer)
		if err != nil {
			return err
		}
		err = transfer(ctx, c, source, target, amount)
		if err != nil && !errors.Is(err, client.ErrOutOfRange) {
			return err
		}
		fmt.Println("go answer", buyer, outcome)
	}
}

func runLocker(ctx context.Context, c *client.Client, key string, ttl time.Duration, renewals int) error {
	for {
		var fence uint64
		fmt.Println("go wait", key)
		err := withLock(ctx, c, key, ttl, func(_ context.Context, granted uint64) {
			fence = granted
			fmt.Println("go enter", fence)
			time.Sleep(20*time.Millisecond + time.Duration(renewals)*ttl/4)
			fmt.Println("go leave", fence)
		})
		if err == nil {
			fmt.Println("go held", fence)
		} else if fence == 0 { // An error of the release only leaves this turn unconfirmed.
			return err
		}
	}
}
