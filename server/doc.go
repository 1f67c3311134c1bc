// Package server serves a [store.Store] to memcached clients, in the text, meta
// and binary protocols.
//
// It is used like net/http: make a store, make a server, give it a listener or
// an address, and shut it down. The host program and the clients share the
// store's items.
//
//	st, err := store.New(store.Options{MaxBytes: 256 << 20})
//	...
//	srv := server.New(st, server.Config{})
//	addrs, err := srv.Listen("127.0.0.1:0")
//	...
//	err = srv.Shutdown(ctx)
//
// Every connection is one state machine, which a driver runs. The plain driver
// gives it a goroutine. The event loops, which [Config.Loops] turns on, are faster
// for clients that send one request at a time. They never block. A connection that
// needs the disk moves to a commit loop, for as long as it uses only pinned keys.
// One that has to wait for anything else moves to the plain driver for good.
//
// Package servertest starts a server for a test in one line.
package server
