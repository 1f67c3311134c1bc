package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/cli"
)

var deleteCommand = command{
	name: "delete", args: "KEY... | --prefix PREFIX", max: math.MaxInt, keys: math.MaxInt,
	summary:  "Delete keys, or all that start with a prefix",
	examples: "delete greeting pin:stock\ndelete --prefix session:    # prints how many",
	setup: func(f *pflag.FlagSet) action {
		prefix := f.String("prefix", "", "delete every key, pinned or not, that starts with `text`")
		return func(ctx context.Context, s *session, keys []string) error {
			switch {
			case len(keys) > 0 && *prefix == "":
				return deleteKeys(ctx, s, keys)
			case len(keys) == 0 && *prefix != "":
				return deletePrefix(ctx, s, cli.Undisplay(*prefix))
			}
			return usageError("delete takes either keys or a --prefix")
		}
	},
}

type deletedRecord struct {
	Deleted int64 `json:"deleted"`
}

// deleteKeys goes on past an absent key, and stops at a failure.
func deleteKeys(ctx context.Context, s *session, keys []string) error {
	var r deletedRecord
	var absent error
	for _, key := range keys {
		switch err := deleteKey(ctx, s.client, key); {
		case err == nil:
			r.Deleted++
		case errors.Is(err, client.ErrCacheMiss):
			absent = errors.Join(absent, err)
		default:
			return err
		}
	}
	return errors.Join(s.printWriteResult(r, ""), absent)
}

// deletePrefix deletes each key once, also a pinned key that all nodes of a cluster hold.
// It deletes a key where it was listed, since other clients may spread keys by another hash.
func deletePrefix(ctx context.Context, s *session, prefix string) error {
	clients := make(map[string]*client.Client)
	for _, server := range s.client.Servers() {
		options := s.options
		options.Servers = []string{server}
		c, err := client.New(options)
		if err != nil {
			return err
		}
		defer c.Close()
		clients[server] = c
	}
	var deleted atomic.Int64
	// Deletes of pinned keys share a sync only if they are under way together.
	// One that fails does not cancel the others, whose outcome would be unknown.
	var deletes errgroup.Group
	deletes.SetLimit(32)
	// Wait gives only the first error, which must not hide an unknown outcome.
	var unknown atomic.Pointer[error]
	var listErr error
	for k, err := range s.client.Keys(ctx, prefix) {
		if err != nil {
			listErr = err
			break
		}
		deletes.Go(func() error {
			switch err := deleteKey(ctx, clients[k.Server], k.Key); {
			case err == nil:
				deleted.Add(1)
			case errors.Is(err, client.ErrOutcomeUnknown):
				unknown.Store(&err)
			case !errors.Is(err, client.ErrCacheMiss):
				return err
			}
			return nil
		})
	}
	err := errors.Join(listErr, deletes.Wait())
	if unknownErr := unknown.Load(); unknownErr != nil {
		err = errors.Join(*unknownErr, err)
	}
	return errors.Join(s.printWriteResult(deletedRecord{deleted.Load()}, fmt.Sprintln(deleted.Load())), err)
}

func deleteKey(ctx context.Context, c *client.Client, key string) error {
	ctx, cancel := limitWrite(ctx)
	defer cancel()
	return c.Delete(ctx, key)
}
