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
// Every connection is one state machine, which either of two drivers runs. The
// plain driver gives it a goroutine. The event loop, which [Config.Loops] turns
// on, is faster for clients that send one request at a time. It never blocks:
// once a connection has to wait, for a lock, a disk or a slow reader, the loop
// hands it to the plain driver for good. The reply to a write of a pinned key is
// usually sent by the goroutine that completes the write.
//
// Package servertest starts a server for a test in one line.
package server
