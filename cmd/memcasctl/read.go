package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/cli"
)

// An itemRecord is an item in JSON. That of an absent key has no value.
type itemRecord struct {
	keyField
	Found bool `json:"found"`
	valueField
	Flags uint32 `json:"flags"`
	Token uint64 `json:"token"`
}

func newItemRecord(item client.Item) itemRecord {
	r := itemRecord{keyField: newKeyField(item.Key), Found: item.Found(), Flags: item.Flags, Token: item.Token}
	if item.Found() {
		r.valueField = newValueField(item.Value)
	}
	return r
}

var getCommand = command{
	name: "get", args: "KEY", min: 1, max: 1, keys: 1,
	summary:  "Print a value: its exact bytes to a file or pipe, and quoted to a terminal if it is not text",
	examples: "get greeting\nget photo > photo.jpg\n--json get pin:stock",
	setup:    func(*pflag.FlagSet) action { return get },
}

func get(ctx context.Context, s *session, args []string) error {
	item, err := s.client.Get(ctx, args[0])
	if err != nil {
		return err
	}
	return s.print(newItemRecord(item), s.valueText(item.Value))
}

// valueText returns a value's exact bytes for a file or pipe. For a terminal it
// ends the line, and quotes what is not text.
func (o output) valueText(value []byte) string {
	text := string(value)
	switch {
	case !o.isTerminal():
		return text
	case cli.Printable(strings.NewReplacer("\n", "", "\t", "").Replace(text)):
		return strings.TrimSuffix(text, "\n") + "\n"
	}
	return cli.Display(text) + "\n"
}

var inspectCommand = command{
	name: "inspect", args: "KEY", min: 1, max: 1, keys: 1,
	summary:  "Show whether a key is pinned, its token and TTL, and who holds it if it is a lock",
	examples: "inspect session:42\ninspect pin:backup",
	setup:    func(*pflag.FlagSet) action { return inspect },
}

type holderRecord struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Fence uint64 `json:"fence"`
}

func inspect(ctx context.Context, s *session, args []string) error {
	d, err := s.client.Inspect(ctx, args[0])
	if err != nil {
		return err
	}
	r := struct {
		itemRecord
		Pinned bool          `json:"pinned"`
		Size   int           `json:"size"`
		TTL    *int64        `json:"ttl"` // in seconds; null for none
		Holder *holderRecord `json:"holder,omitempty"`
	}{itemRecord: newItemRecord(d.Item), Pinned: d.Pinned, Size: len(d.Value)}

	ttl := "none"
	if d.TTL != client.Forever {
		r.TTL, ttl = new(int64(d.TTL/time.Second)), d.TTL.String()
	}
	const longestShown = 200
	value := displayStart(string(d.Value), longestShown)
	text := fmt.Sprintf("key     %s\npinned  %t\ntoken   %d\nttl     %s\nflags   %d\nsize    %d\nvalue   %s\n",
		cli.Display(d.Key), d.Pinned, d.Token, ttl, d.Flags, r.Size, value)
	if h, isLease := d.Holder(); isLease {
		r.Holder = &holderRecord{h.ID, h.Name, h.Fence}
		text += fmt.Sprintf("holder  %s\nfence   %d\n", cli.Display(h.Name), h.Fence)
	}
	return s.print(r, text)
}

var watchCommand = command{
	name: "watch", args: "KEY", min: 1, max: 1, keys: 1,
	summary:  "Print a key's token and value, now and whenever it changes",
	examples: "watch pin:stock\nwatch --count 2 pin:config    # returns at the next change",
	setup: func(f *pflag.FlagSet) action {
		count := f.UintP("count", "c", 0, "stop after this `number` of lines (default never)")
		return func(ctx context.Context, s *session, args []string) error { return watch(ctx, s, args[0], *count) }
	},
}

func watch(ctx context.Context, s *session, key string, count uint) error {
	var printed uint
	var down bool
	for item, err := range s.client.WithPrefix("").Watch(ctx, key) {
		switch {
		case ctx.Err() != nil:
			return nil
		case printed > 0 && errors.Is(err, client.ErrUnavailable):
			if !down {
				cli.Complain("memcasctl", err.Error()+"; trying again")
			}
			down = true
			continue
		case err != nil:
			return err
		}
		down = false
		text := "absent\n"
		if item.Found() {
			text = fmt.Sprintln(item.Token, cli.Display(string(item.Value)))
		}
		if err := s.print(newItemRecord(item), text); err != nil {
			return err
		}
		printed++
		if printed == count {
			break
		}
	}
	return nil
}
