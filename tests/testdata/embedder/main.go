// This program counts to 42, once each through the store, a TCP client and a
// client within the process.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

func main() {
	ctx := context.Background()
	st := must(store.New(store.Options{}))
	srv := server.New(st, server.Config{})
	addrs := must(srv.Listen("127.0.0.1:0"))
	remote := must(client.New(client.Options{Servers: []string{addrs[0].String()}}))
	local := must(client.New(client.Options{Dial: srv.Dial}))

	must(remote.Counter("n", client.Forever).Add(ctx, 40))
	must(st.Incr("pin:n", 1))
	fmt.Println(must(local.Counter("n", client.Forever).Add(ctx, 1)))

	if err := errors.Join(remote.Close(), local.Close(), srv.Shutdown(ctx), st.Close()); err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
