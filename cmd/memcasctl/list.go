package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/cli"
	"github.com/memcas/memcas/store"
)

var listCommand = command{
	name: "list", args: "[PREFIX]", max: 1, keys: 1,
	summary:  "List the keys that start with a prefix, on all servers and in no order",
	examples: "list pin:\nlist --long pin:\n--json list session:",
	setup: func(f *pflag.FlagSet) action {
		long := f.BoolP("long", "l", false, "also show types, sizes and TTLs, and each queue's depth and oldest message")
		return func(ctx context.Context, s *session, args []string) error {
			return list(ctx, s, strings.Join(args, ""), *long)
		}
	},
}

// A listRecord is one listed key. Its times are in seconds.
type listRecord struct {
	keyField
	Pinned  bool      `json:"pinned"`
	Token   uint64    `json:"token"`
	Expires time.Time `json:"expires,omitzero"`
	Server  string    `json:"server"`
	Type    string    `json:"type"`
	Size    int       `json:"size"`
	TTL     *float64  `json:"ttl"` // null for none
	Depth   *uint64   `json:"depth,omitempty"`
	Oldest  *float64  `json:"oldest,omitempty"`
}

// longFormat has fixed widths, since a listing is printed as it arrives.
const longFormat = "%-9s %9s %12s %8s %12s  %s\n"

func list(ctx context.Context, s *session, prefix string, long bool) error {
	header := fmt.Sprintf(longFormat, "TYPE", "SIZE", "TTL", "DEPTH", "OLDEST", "KEY")
	for k, err := range s.client.Keys(ctx, prefix) {
		if err != nil {
			return err
		}
		r := listRecord{
			keyField: newKeyField(k.Key), Pinned: k.Pinned, Token: k.Token, Expires: k.Expires.UTC(), Server: k.Server,
			Type: cmp.Or(k.Type, store.PlainItem.String()), Size: k.Size, TTL: timeLeft(k),
		}
		if k.Type == store.QueueItem.String() {
			r.Depth = new(k.Number)
		}
		if r.Depth != nil && k.Number > 0 {
			r.Oldest = new(k.Oldest.Seconds())
		}
		text := cli.Display(k.Key) + "\n"
		if long {
			text = header + fmt.Sprintf(longFormat, cli.Display(r.Type), strconv.Itoa(r.Size),
				showSeconds(r.TTL), showNumber(r.Depth), showSeconds(r.Oldest), cli.Display(k.Key))
			header = ""
		}
		if err := s.print(r, text); err != nil {
			return err
		}
	}
	return nil
}

// timeLeft returns the whole seconds until a key expires, or nil if it never does.
func timeLeft(k client.KeyInfo) *float64 {
	if k.Expires.IsZero() {
		return nil
	}
	return new(max(time.Until(k.Expires).Round(time.Second), 0).Seconds())
}

// absent stands in a table for a value that does not apply, or is not known.
const absent = "-"

func showSeconds(seconds *float64) string {
	if seconds == nil {
		return absent
	}
	return time.Duration(*seconds * float64(time.Second)).Round(time.Second).String()
}

func showNumber(n *uint64) string {
	if n == nil {
		return absent
	}
	return strconv.FormatUint(*n, 10)
}
