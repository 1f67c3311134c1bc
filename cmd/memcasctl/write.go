package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/cli"
)

var setCommand = command{
	name: "set", args: "KEY VALUE", min: 2, max: 2, keys: 1,
	summary:  "Store a value; - reads it from standard input",
	examples: "set greeting hello --ttl 10m\nset photo - < photo.jpg\nset -- balance -5",
	setup:    func(f *pflag.FlagSet) action { return newWrite(f).set },
}

var addCommand = command{
	name: "add", args: "KEY VALUE", min: 2, max: 2, keys: 1,
	summary:  "Store a value only if the key is absent",
	examples: "add pin:seat:12A alice",
	setup:    func(f *pflag.FlagSet) action { return newWrite(f).add },
}

var casCommand = command{
	name: "cas", args: "KEY TOKEN VALUE", min: 3, max: 3, keys: 1,
	summary:  "Store a value only if the key still has a token; keeps the TTL and flags unless given",
	examples: "inspect pin:state    # shows the token\ncas pin:state 127019230001 shipped",
	setup:    func(f *pflag.FlagSet) action { return newWrite(f).cas },
}

// A write is the flags that set, add and cas share.
type write struct {
	given *pflag.FlagSet
	ttl   time.Duration
	item  client.Item
}

func newWrite(f *pflag.FlagSet) *write {
	w := &write{given: f}
	f.DurationVar(&w.ttl, "ttl", 0, "how long the key lasts, such as 90s or 24h; 0 is for ever")
	f.Uint32Var(&w.item.Flags, "flags", 0, "the item's flags, a `number` that only clients read")
	return w
}

func (w *write) set(ctx context.Context, s *session, args []string) error {
	return w.store(ctx, s, args[0], args[1], s.client.Set)
}

func (w *write) add(ctx context.Context, s *session, args []string) error {
	return w.store(ctx, s, args[0], args[1], s.client.Add)
}

func (w *write) cas(ctx context.Context, s *session, args []string) (err error) {
	w.item.Token, err = parseNumber("TOKEN", args[1])
	if err != nil {
		return err
	}
	return w.store(ctx, s, args[0], args[2], func(ctx context.Context, item client.Item, ttl time.Duration) error {
		old, err := s.client.Inspect(ctx, item.Key)
		if err != nil {
			return err
		}
		if !w.given.Changed("ttl") {
			ttl = max(old.TTL, time.Second)
		}
		if !w.given.Changed("flags") {
			item.Flags = old.Flags
		}
		return s.client.CompareAndSwap(ctx, item, ttl)
	})
}

func (w *write) store(ctx context.Context, s *session, key, value string,
	send func(context.Context, client.Item, time.Duration) error,
) (err error) {
	w.item.Key = key
	w.item.Value, err = readValue(ctx, value)
	if err != nil {
		return err
	}
	ctx, cancel := limitWrite(ctx)
	defer cancel()
	if err := send(ctx, w.item, cmp.Or(w.ttl, client.Forever)); err != nil {
		return err
	}
	return s.printWriteResult(struct {
		keyField
		Stored bool `json:"stored"`
	}{newKeyField(key), true}, "")
}

const writeTimeout = 10 * time.Second

// limitWrite bounds a write. The client repeats that of a pinned key until it has
// an answer or its context ends.
func limitWrite(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, writeTimeout)
}

func deleteKey(ctx context.Context, c *client.Client, key string) error {
	ctx, cancel := limitWrite(ctx)
	defer cancel()
	return c.Delete(ctx, key)
}

// readValue returns arg, or for "-", standard input.
func readValue(ctx context.Context, arg string) ([]byte, error) {
	if arg != "-" {
		return []byte(arg), nil
	}
	const largest = 1 << 30 // that any server takes
	var value []byte
	done := make(chan error, 1)
	go func() { // a read of a terminal cannot be cancelled
		var err error
		value, err = io.ReadAll(io.LimitReader(os.Stdin, largest+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case err := <-done:
		if len(value) > largest {
			err = fmt.Errorf("standard input: %w", client.ErrTooLarge)
		}
		return value, err
	}
}

func parseNumber(name, text string) (uint64, error) {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, usageError("%s is %q, not a whole number from 0 to 2^64-1", name, text)
	}
	return n, nil
}

var incrCommand = command{
	name: "incr", args: "KEY [DELTA]", min: 1, max: 2, keys: 1,
	summary:  "Add 1, or DELTA, to a number and print the result",
	examples: "incr visits\nincr pin:stock 50",
	setup:    func(*pflag.FlagSet) action { return count((*client.Client).Incr) },
}

var decrCommand = command{
	name: "decr", args: "KEY [DELTA]", min: 1, max: 2, keys: 1,
	summary:  "Subtract likewise; below zero a cache key stops, and a pinned key fails",
	examples: "decr pin:stock || echo sold out",
	setup:    func(*pflag.FlagSet) action { return count((*client.Client).Decr) },
}

func count(change func(*client.Client, context.Context, string, uint64) (uint64, error)) action {
	return func(ctx context.Context, s *session, args []string) error {
		delta, err := parseNumber("DELTA", append(args, "1")[1])
		if err != nil {
			return err
		}
		ctx, cancel := limitWrite(ctx)
		defer cancel()
		n, err := change(s.client, ctx, args[0], delta)
		if err != nil {
			return err
		}
		return s.printWriteResult(struct {
			keyField
			Value uint64 `json:"value"`
		}{newKeyField(args[0]), n}, fmt.Sprintln(n))
	}
}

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

// deletePrefix takes the servers one at a time, since other clients may spread keys by another hash.
func deletePrefix(ctx context.Context, s *session, prefix string) (err error) {
	var deleted atomic.Int64
	for _, server := range s.client.Servers() {
		options := s.options
		options.Servers = []string{server}
		err = errors.Join(err, deleteFromServer(ctx, options, prefix, &deleted))
	}
	return errors.Join(s.printWriteResult(deletedRecord{deleted.Load()}, fmt.Sprintln(deleted.Load())), err)
}

func deleteFromServer(ctx context.Context, options client.Options, prefix string, deleted *atomic.Int64) error {
	c, err := client.New(options)
	if err != nil {
		return err
	}
	defer c.Close()
	// Deletes of pinned keys share a sync only if they are under way together.
	// One that fails does not cancel the others, whose outcome would be unknown.
	var deletes errgroup.Group
	deletes.SetLimit(32)
	// Wait gives only the first error, which must not hide an unknown outcome.
	var unknown atomic.Pointer[error]
	var listErr error
	for k, err := range c.Keys(ctx, prefix) {
		if err != nil {
			listErr = err
			break
		}
		deletes.Go(func() error {
			switch err := deleteKey(ctx, c, k.Key); {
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
	err = errors.Join(listErr, deletes.Wait())
	if unknownErr := unknown.Load(); unknownErr != nil {
		return errors.Join(*unknownErr, err)
	}
	return err
}
