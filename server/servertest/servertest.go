// Package servertest starts a memcas server for a test:
//
//	mc := memcache.New(servertest.Start(t))
//
// The server listens on a free loopback port, keeps everything in memory, and
// stops when the test ends.
package servertest

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// A Server is a running server and the store behind it.
type Server struct {
	Addr   string // as "host:port"
	Store  *store.Store
	Server *server.Server
}

// Start starts a server with the default settings, and returns its address.
func Start(t testing.TB) string {
	t.Helper()
	return StartWith(t, store.Options{}, server.Config{}).Addr
}

// StartWith starts a server with the given settings. Unless they name a logger,
// it logs to the test's output.
func StartWith(t testing.TB, options store.Options, config server.Config) *Server {
	t.Helper()
	logger := slog.New(slog.NewTextHandler(t.Output(), nil))
	if options.Logger == nil {
		options.Logger = logger
	}
	if config.Logger == nil {
		config.Logger = logger
	}
	st, err := store.New(options)
	if err != nil {
		t.Fatalf("servertest: %v", err)
	}
	srv := server.New(st, config)
	t.Cleanup(func() {
		// A test may leave a client that does not read. That one is cut off, and
		// the second call waits for it to be gone.
		for _, patience := range []time.Duration{200 * time.Millisecond, 30 * time.Second} {
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			err = srv.Shutdown(ctx)
			cancel()
		}
		if err := errors.Join(err, st.Close()); err != nil {
			t.Errorf("servertest: %v", err)
		}
	})
	addrs, err := srv.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatalf("servertest: %v", err)
	}
	return &Server{Addr: addrs[0].String(), Store: st, Server: srv}
}
