package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/memcas/memcas/client/internal/wait"
)

// Update replaces a value by what change makes of it, and loses no concurrent
// update. It returns the value that it stored.
//
// If another write comes between the read and the compare-and-swap, Update
// pauses briefly and calls change again, until ctx ends. An error from change
// stops the update and is returned. The item keeps its flags, and gets the TTL
// anew at each update.
func (c *Client) Update(ctx context.Context, name string, ttl time.Duration,
	change func(old []byte, found bool) ([]byte, error),
) (value []byte, err error) {
	key := c.Key(name)
	defer c.trace(&ctx, "update", key).end(&err)
	if err := checkTTL(ttl); err != nil {
		return nil, err
	}
	item, err := c.update(ctx, Item{Key: key}, ttl, func(old Item) ([]byte, error) {
		return change(old.Value, old.Found())
	})
	return item.Value, err
}

// UpdateJSON is [Client.Update] for a value kept as JSON. Change edits the
// value in place, starting from the zero value if the key is absent.
func UpdateJSON[T any](ctx context.Context, c *Client, name string, ttl time.Duration, change func(*T) error) (T, error) {
	var result T
	_, err := c.Update(ctx, name, ttl, func(old []byte, found bool) ([]byte, error) {
		var value T
		if found {
			if err := json.Unmarshal(old, &value); err != nil {
				return nil, fmt.Errorf("%w: %w", ErrBadValue, err)
			}
		}
		if err := change(&value); err != nil {
			return nil, err
		}
		result = value
		return json.Marshal(&value)
	})
	if err != nil {
		var zero T
		return zero, err
	}
	return result, nil
}

// errUnchanged is what a function passed to update returns to leave the item as it is.
var errUnchanged = errors.New("unchanged")

// update is the one compare-and-swap loop. If guess has a token, it stands in
// for the first read. The result has a token if the server told it.
func (c *core) update(ctx context.Context, guess Item, ttl time.Duration, change func(Item) ([]byte, error)) (Item, error) {
	id, err := c.identity(ctx, guess.Key)
	if err != nil {
		return Item{}, err
	}
	var pause wait.Backoff
	for item := guess; ; item.Token = 0 {
		guessed := item.Found()
		if !guessed {
			item, err = c.read(ctx, guess.Key)
			if err != nil {
				return Item{}, err
			}
		}
		value, err := change(item)
		switch {
		case err != nil && guessed:
			continue // only a write would have shown that the guess was right
		case errors.Is(err, errUnchanged):
			return item, nil
		case err != nil:
			return Item{}, err
		}
		item.Value = value
		item.Token, err = c.swap(ctx, item, atLeast(id, ttl))
		switch {
		case err == nil:
			return item, nil
		case !lostRace(err):
			return Item{}, err
		case !guessed:
			if err := c.life.Sleep(ctx, pause.Next()); err != nil {
				return Item{}, err
			}
		}
	}
}

// updateInTurn is update for the recipes' own functions, which are quick, so
// that goroutines of one process do better to queue than to race.
func (c *core) updateInTurn(ctx context.Context, key string, change func(Item) ([]byte, error)) (Item, error) {
	done, err := c.takeTurn(ctx, "update "+key, 1, true)
	if err != nil {
		return Item{}, err
	}
	defer done()
	return c.update(ctx, Item{Key: key}, Forever, change)
}
