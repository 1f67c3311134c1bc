// Skewednode is a node of a cluster whose wall clock is wrong. It takes the flags
// that the cluster tests give memcas, and --skew.
package main

import (
	"log"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/cluster"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

func main() {
	var config cluster.Config
	listen, skew := pflag.String("listen", "", ""), pflag.Duration("skew", 0, "")
	pflag.StringVar(&config.Dir, "data-dir", "", "")
	pflag.StringVar(&config.Addr, "peer-addr", "", "")
	pflag.StringVar(&config.Listen, "peer-listen", "", "")
	pflag.StringSliceVar(&config.Peers, "peers", nil, "")
	pflag.Parse()
	config.Now = func() time.Time { return time.Now().Add(*skew) }

	node, err := cluster.Open(config)
	if err != nil {
		log.Fatal(err)
	}
	st, err := store.New(store.Options{Pinned: node, Clock: config.Now})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(server.New(st, server.Config{Cluster: node}).ListenAndServe(*listen))
}
