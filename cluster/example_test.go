package cluster_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/memcas/memcas/cluster"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// Pinned keys outlive the program that wrote them.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	for range 2 {
		node, err := cluster.Open(cluster.Config{Dir: dir})
		if err != nil {
			log.Fatal(err)
		}
		st, err := store.New(store.Options{Pinned: node})
		if err != nil {
			log.Fatal(err)
		}
		runs := store.Batch{Ops: []store.Op{{Kind: store.Incr, Mode: store.Create, Key: []byte("pin:runs"), Initial: 1, Delta: 1}}}
		st.Do(&runs)
		fmt.Println("run", runs.Results[0].Number)
		st.Close()
		node.Close()
	}
	// Output:
	// run 1
	// run 2
}

// One of three nodes, which also serves memcached clients.
func ExampleOpen() {
	secure, err := cluster.LoadTLS("a.pem", "a.key", "ca.pem")
	if err != nil {
		log.Fatal(err)
	}
	node, err := cluster.Open(cluster.Config{
		Dir:   "/var/lib/shop",
		Addr:  "a.example:7000",
		Peers: []string{"a.example:7000", "b.example:7000", "c.example:7000"},
		TLS:   secure,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	st, err := store.New(store.Options{Pinned: node})
	if err != nil {
		log.Fatal(err)
	}
	defer st.Close()
	log.Print(server.New(st, server.Config{Cluster: node}).ListenAndServe("127.0.0.1:11211"))
}

func ExampleAdmin_Backup() {
	var backup bytes.Buffer
	items, err := cluster.Admin{Dir: "/var/lib/shop"}.Backup(context.Background(), &backup)
	fmt.Println(items, err)
}
