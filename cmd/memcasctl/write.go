package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/client"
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
	if w.ttl < 0 {
		return usageError("--ttl cannot be negative")
	}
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

// limitWrite gives a write a deadline. Without one, the client would repeat a write to
// a pinned key for as long as an outage lasts.
func limitWrite(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, writeTimeout)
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
	summary:  "Subtract 1, or DELTA; a cache key stops at zero, and a pinned key fails below it",
	examples: "decr pin:stock || echo sold out",
	setup:    func(*pflag.FlagSet) action { return count((*client.Client).Decr) },
}

func count(change func(*client.Client, context.Context, string, uint64) (uint64, error)) action {
	return func(ctx context.Context, s *session, args []string) error {
		deltaText := "1"
		if len(args) > 1 {
			deltaText = args[1]
		}
		delta, err := parseNumber("DELTA", deltaText)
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
