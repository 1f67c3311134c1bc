// Package demo gives the examples a server of their own, and runs their work on many goroutines.
package demo

import (
	"context"
	"log/slog"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// A Server is memcas, running inside this program on a loopback port.
type Server struct{ addr string }

// Run calls use with a new server, and then stops it.
func Run(use func(*Server) error) error {
	st, err := store.New(store.Options{})
	if err != nil {
		return err
	}
	defer st.Close()
	srv := server.New(st, server.Config{Logger: slog.New(slog.DiscardHandler)})
	defer srv.Shutdown(context.Background()) //nolint:errcheck // the program is about to end
	addrs, err := srv.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	return use(&Server{addr: addrs[0].String()})
}

// Client returns a new client, which shares nothing with others, as if it were
// on another machine.
func (s *Server) Client() (*client.Client, error) {
	return client.New(client.Options{Servers: []string{s.addr}})
}

// RunJobs does the jobs numbered 0 to jobs-1 on several goroutines, and stops at the first error.
func RunJobs(ctx context.Context, workers, jobs int, do func(ctx context.Context, worker, job int) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for worker := range workers {
		group.Go(func() error {
			for job := int(next.Add(1)) - 1; job < jobs; job = int(next.Add(1)) - 1 {
				if err := do(ctx, worker, job); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
