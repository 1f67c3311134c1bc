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

// Run starts memcas inside this program, on a loopback port. It calls use with a
// client of that server, and then stops both.
func Run(use func(*client.Client) error) error {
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
	c, err := client.New(client.Options{Servers: []string{addrs[0].String()}})
	if err != nil {
		return err
	}
	defer c.Close()
	return use(c)
}

// RunJobs does the jobs numbered 0 to jobs-1 on several goroutines, and stops at the first error.
func RunJobs(ctx context.Context, workers, jobs int, do func(ctx context.Context, job int) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error {
			for {
				job := int(next.Add(1)) - 1
				if job >= jobs {
					return nil
				}
				if err := do(ctx, job); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}
