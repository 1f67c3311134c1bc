package client

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Claim books name for owner: of all who try, exactly one succeeds, and the
// others get [ErrClaimed]. It returns the winner either way. The winner may
// repeat the call, which succeeds again and leaves the TTL as it was.
func (c *Client) Claim(ctx context.Context, name, owner string, ttl time.Duration) (winner string, err error) {
	key := c.Key(name)
	defer c.trace(&ctx, "claim", key).end(&err)
	if owner == "" {
		return "", invalid("the owner is empty")
	}
	if err := checkTTL(ttl); err != nil {
		return "", err
	}
	err = c.repeatIfUnknown(ctx, func() error {
		item, err := c.update(ctx, Item{Key: key}, ttl, func(old Item) ([]byte, error) {
			if old.Found() {
				return nil, errUnchanged
			}
			return []byte(owner), nil
		})
		winner = string(item.Value)
		return err
	})
	if err == nil && winner != owner {
		err = fmt.Errorf("%w by %.80q", ErrClaimed, winner)
	}
	return winner, err
}

// Unclaim frees name if owner has claimed it. If someone else has, it gives [ErrClaimed].
func (c *Client) Unclaim(ctx context.Context, name, owner string) (err error) {
	key := c.Key(name)
	defer c.trace(&ctx, "unclaim", key).end(&err)
	if owner == "" {
		return invalid("the owner is empty")
	}
	_, err = c.removeIf(ctx, Item{Key: key}, func(item Item) bool { return string(item.Value) == owner })
	if errors.Is(err, ErrCASConflict) {
		return ErrClaimed
	}
	return err
}

// Transition moves a state from one value to another. If the state is not from,
// it gives [ErrWrongState]; an absent key has the state "". Of all who try
// the same move, one succeeds.
func (c *Client) Transition(ctx context.Context, name, from, to string, ttl time.Duration) (err error) {
	key := c.Key(name)
	defer c.trace(&ctx, "transition", key).end(&err)
	if err := checkTTL(ttl); err != nil {
		return err
	}
	_, err = c.update(ctx, Item{Key: key}, ttl, func(old Item) ([]byte, error) {
		if string(old.Value) != from {
			return nil, fmt.Errorf("%w: %.80q, not %q", ErrWrongState, old.Value, from)
		}
		return []byte(to), nil
	})
	return err
}

// removeIf deletes an item if mine accepts it, and gives ErrCASConflict if mine
// refuses it. If the item changes meanwhile, it reads it and asks mine again. If
// guess has a token, the first try uses that token and needs no read.
func (c *core) removeIf(ctx context.Context, guess Item, mine func(Item) bool) (removed bool, err error) {
	for item := guess; ; item.Token = 0 {
		if !item.Found() {
			item, err = c.read(ctx, guess.Key)
			if err != nil || !item.Found() {
				return false, err
			}
			if !mine(item) {
				return false, ErrCASConflict
			}
		}
		if err := c.remove(ctx, item); !lostRace(err) {
			return err == nil, err
		}
	}
}
