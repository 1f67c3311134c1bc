package server_test

import (
	"context"
	"fmt"
	"log"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// The host program and any memcached client share the same items.
func Example() {
	st, err := store.New(store.Options{})
	if err != nil {
		log.Fatal(err)
	}
	srv := server.New(st, server.Config{})
	addrs, err := srv.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}

	mc := memcache.New(addrs[0].String())
	if err := mc.Set(&memcache.Item{Key: "visits", Value: []byte("41")}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(st.Incr("visits", 1))

	fmt.Println(srv.Shutdown(context.Background()), st.Close())
	// Output:
	// 42 <nil>
	// <nil> <nil>
}
