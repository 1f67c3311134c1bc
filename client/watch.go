package client

import (
	"bytes"
	"context"
	"iter"

	"github.com/memcas/memcas/client/internal/wait"
)

// Watch yields an item as it is now, and then each time that it is written,
// deleted or expires; see [Item.Found]. Changes in quick succession may be seen
// as one, but the latest is never missed.
//
// After [ErrUnavailable] the loop may carry on, and Watch tries again. Any other
// error, such as that of ctx, is the last thing yielded.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Item, error] {
	key := c.Key(name)
	return func(yield func(Item, error) bool) {
		var (
			seen  Item
			fresh bool // seen is from a connection that has not failed since
			first = true
			pause wait.Backoff
		)
		for {
			var item Item
			var err error
			if fresh {
				item, err = c.awaitChange(ctx, seen, Forever)
			} else {
				item, err = c.read(ctx, key)
			}
			fresh = err == nil
			if !fresh {
				last := !c.isRetryable(ctx, err)
				err = &callError{"watch", key, err}
				if !yield(Item{Key: key}, err) || last {
					return
				}
				_ = c.life.Sleep(ctx, wait.LongestPause+pause.Next()) // the next read reports an end
				continue
			}
			if first || !item.same(seen) {
				first, seen = false, item
				item.Value = bytes.Clone(item.Value) // the caller's to change
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}
