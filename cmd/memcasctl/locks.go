package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/cli"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/protocol"
	"github.com/memcas/memcas/store"
)

var locksCommand = command{
	name: "locks", args: "[PREFIX]", max: 1, keys: 1,
	summary:  "List locks and holds, with their holder, age, time left and waiters",
	examples: "locks\nlocks pin:jobs/\n--json locks",
	setup:    func(*pflag.FlagSet) action { return locks },
}

const (
	// longestLock is the size above which a key's value is not read as a holder.
	longestLock = 1024
	// readAtOnce is how many values one request reads.
	readAtOnce = 256
	// holderWidth is how many bytes of a holder the table shows.
	holderWidth = 80
)

// A lockRecord is a lock, a hold, a semaphore, or another key that may be a lock or
// that somebody waits for. Its times are in seconds.
type lockRecord struct {
	keyField
	Type    string   `json:"type"`
	Holder  string   `json:"holder,omitempty"`
	Amount  *uint64  `json:"amount,omitempty"` // that a hold has, or a semaphore has left
	Fence   *uint64  `json:"fence,omitempty"`
	Age     *float64 `json:"age,omitempty"`
	Left    *float64 `json:"left,omitempty"`
	Waiters int      `json:"waiters"`
}

func locks(ctx context.Context, s *session, prefixes []string) error {
	if len(prefixes) == 0 {
		prefixes = pinnedPrefixes(ctx, s)
	}
	candidates := make(map[string]client.KeyInfo)
	for _, keyPrefix := range prefixes {
		for k, err := range s.client.Keys(ctx, keyPrefix) {
			if err != nil {
				return err
			}
			if k.Waiters > 0 || mayBeLock(k) || k.Type == store.HoldItem.String() || k.Type == store.SemaphoreItem.String() {
				candidates[k.Key] = k
			}
		}
	}

	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tTYPE\tHOLDER\tAMOUNT\tAGE\tLEFT\tWAITERS")
	for keys := range slices.Chunk(slices.Sorted(maps.Keys(candidates)), readAtOnce) {
		toRead := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !mayBeLock(candidates[key]) || !isReadable(key) })
		items, err := s.client.GetMulti(ctx, toRead)
		if err != nil {
			return err
		}
		for _, key := range keys {
			r, listed := describeLock(candidates[key], items[key])
			if !listed {
				continue
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%d\n", cli.Display(key), cli.Display(r.Type),
				displayStart(cmp.Or(r.Holder, absent), holderWidth), showNumber(r.Amount), showSeconds(r.Age), showSeconds(r.Left), r.Waiters)
			if err := s.print(r, ""); err != nil {
				return err
			}
		}
	}
	if s.json {
		return nil
	}
	table.Flush()
	return s.printf("%s", &text)
}

// pinnedPrefixes returns the prefixes that any server pins. A server that cannot
// be reached adds none, and the listing then reports it.
func pinnedPrefixes(ctx context.Context, s *session) []string {
	prefixes := []string{store.PinPrefix}
	for _, sample := range takeSamples(ctx, s, "settings") {
		prefixes = prefix.Union(prefixes, prefix.Decode(sample.stats["pin_prefixes"]))
	}
	return prefixes
}

// mayBeLock reports whether k is an ordinary key with a TTL and a short value.
func mayBeLock(k client.KeyInfo) bool {
	return k.Type == "" && !k.Expires.IsZero() && k.Size <= longestLock
}

// isReadable is false for a key that a meta command must send as base64, and that is too
// long for that. A transaction or the binary protocol can store such a key.
func isReadable(key string) bool {
	_, err := protocol.Codec{Syntax: protocol.MetaSyntax}.AppendRequest(nil, &store.Op{Key: []byte(key)})
	return err == nil
}

// describeLock reports whether a key belongs in the list. item has its value if it may be a lock.
func describeLock(k client.KeyInfo, item client.Item) (r lockRecord, listed bool) {
	r = lockRecord{keyField: newKeyField(k.Key), Type: cmp.Or(k.Type, store.PlainItem.String()), Left: timeLeft(k), Waiters: k.Waiters}
	holder, isLease := item.Holder()
	switch {
	case k.Type == store.HoldItem.String():
		r.Holder, r.Amount, r.Fence = k.Holder, new(k.Number), new(k.Token)
	case k.Type == store.SemaphoreItem.String():
		r.Amount = new(k.Number)
	case isLease:
		r.Type, r.Holder, r.Fence = "lock", cmp.Or(holder.Name, holder.ID), new(holder.Fence)
	case item.Found(): // A lock that was taken with add looks like any other key with a TTL.
		r.Holder, r.Fence = holder.ID, new(holder.Fence)
	case mayBeLock(k) && !isReadable(k.Key):
		r.Fence = new(k.Token)
	case k.Waiters == 0:
		return r, false
	}
	if r.Fence != nil && k.Pinned {
		r.Age = ageOfToken(*r.Fence)
	}
	return r, true
}

// ageOfToken returns the seconds since a pinned key got a token. Tokens follow the
// leader's clock, and a renewal keeps the fence. The age is not known while tokens
// are far ahead of the clock, as after a recovery.
func ageOfToken(token uint64) *float64 {
	const allowedSkew = 5 // seconds
	now := time.Now()
	current, perSecond := store.TokenAt(now), store.TokenAt(now.Add(time.Second))-store.TokenAt(now)
	age := (float64(current) - float64(token)) / float64(perSecond)
	if age < -allowedSkew {
		return nil
	}
	return new(max(age, 0))
}
