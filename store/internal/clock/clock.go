// Package clock has the two things that a table takes from the time: the deadlines
// of its items, and their tokens.
package clock

import (
	"sync/atomic"
	"time"
)

const (
	// TokenTick is the time in which the clock allows one more token.
	TokenTick  = 250 * time.Nanosecond
	tokenEpoch = 1767225600 // 2026-01-01 UTC

	// TokenLag is how far behind the clock a shard's tokens stay when it is not
	// busy. So it can hand out this many before it has to read the clock again.
	TokenLag = uint64(10 * time.Millisecond / TokenTick)
)

// TokenAt returns the highest token that is allowed at t.
func TokenAt(t time.Time) uint64 {
	return uint64(max(t.Sub(time.Unix(tokenEpoch, 0)), 0) / TokenTick)
}

// A Clock tells the time since its start, and the highest token that may be handed out
// by then. No token runs ahead of the clock. So the next process starts above all
// tokens of this one, although nothing was saved.
type Clock struct {
	source     func() time.Time // nil for the system's
	start      time.Time
	firstToken atomic.Uint64
}

// Init starts the clock. If source is nil, it follows the system's clock.
func (c *Clock) Init(source func() time.Time) {
	c.source = source
	c.start = c.Date()
	c.firstToken.Store(TokenAt(c.start))
}

// Now returns the time since the start.
func (c *Clock) Now() time.Duration {
	if c.source == nil {
		return time.Since(c.start)
	}
	return max(c.source().Sub(c.start), 0)
}

// Date returns the wall clock's time. Unlike Now, it jumps when somebody sets that clock.
func (c *Clock) Date() time.Time {
	if c.source == nil {
		return time.Now()
	}
	return c.source()
}

// Token returns the highest token that is allowed at now.
func (c *Clock) Token(now time.Duration) uint64 {
	return c.firstToken.Load() + uint64(now/TokenTick)
}

// SkipTo moves the tokens forward, if need be, so that token is allowed now.
func (c *Clock) SkipTo(token uint64) {
	for {
		first := c.firstToken.Load()
		allowed := first + uint64(c.Now()/TokenTick)
		if allowed >= token || c.firstToken.CompareAndSwap(first, first+token-allowed) {
			return
		}
	}
}

// WaitForToken spins until the clock allows token, and returns that time.
func (c *Clock) WaitForToken(token uint64) time.Duration {
	const maxUnchanged = 1000 // no real clock gives the same time so often
	last := c.Now()
	for unchanged := 0; unchanged < maxUnchanged; unchanged++ {
		now := c.Now()
		if c.Token(now) >= token {
			return now
		}
		if now > last {
			last, unchanged = now, 0
		}
	}
	c.SkipTo(token + TokenLag) // a test's clock stands still
	return c.Now()
}
