package store

import (
	"math"
	"sync/atomic"
	"time"
)

// A deadline is a time on a table's clock, in milliseconds.
type deadline int64

const (
	never deadline = 0
	past  deadline = -1

	maxDeadline = deadline(math.MaxInt64 / time.Millisecond)
)

// ceilMillis rounds up, so that nothing expires early.
func ceilMillis(d time.Duration) deadline {
	ms := deadline(d / time.Millisecond)
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}

func deadlineAfter(now, ttl time.Duration) deadline {
	return min(ceilMillis(now)+ceilMillis(ttl), maxDeadline)
}

func (d deadline) time() time.Duration { return time.Duration(d) * time.Millisecond }

func (d deadline) passed(now time.Duration) bool { return d != never && d.time() <= now }

func (d deadline) before(other deadline) bool { return d != never && (other == never || d < other) }

// left returns the TTL of an item that has not expired. It is never more than
// the TTL that the item was given, rounded up to a millisecond.
func (d deadline) left(now time.Duration) time.Duration {
	if d == never || d == past {
		return d.time()
	}
	return max(d-ceilMillis(now), 1).time()
}

const (
	tokenTick  = 250 * time.Nanosecond
	tokenEpoch = 1767225600 // 2026-01-01 UTC

	// tokenLag is how far behind the clock a shard's tokens stay when it is not
	// busy, and so how many it can hand out before it has to read the clock again.
	tokenLag = uint64(10 * time.Millisecond / tokenTick)
)

// TokenAt returns the token that the clock allows at t: the quarter-microseconds
// since the start of 2026, which stay below 2^53 until 2097.
func TokenAt(t time.Time) uint64 {
	return uint64(max(t.Sub(time.Unix(tokenEpoch, 0)), 0) / tokenTick)
}

// A clock gives a table the time since its start, and the highest token that
// may be handed out by then. No token runs ahead of it, so the next process starts
// above them all without anything having been saved.
type clock struct {
	source     func() time.Time // nil for the system's
	start      time.Time
	firstToken atomic.Uint64
}

func (c *clock) init(source func() time.Time) {
	c.source, c.start = source, time.Now()
	if source != nil {
		c.start = source()
	}
	c.firstToken.Store(TokenAt(c.start))
}

func (c *clock) now() time.Duration {
	if c.source == nil {
		return time.Since(c.start)
	}
	return max(c.source().Sub(c.start), 0)
}

// date returns the wall clock's time, which unlike now may have been set since the start.
func (c *clock) date() time.Time {
	if c.source == nil {
		return time.Now()
	}
	return c.source()
}

func (c *clock) token(now time.Duration) uint64 {
	return c.firstToken.Load() + uint64(now/tokenTick)
}

// skipTo moves the tokens forward, if need be, so that token is allowed now.
func (c *clock) skipTo(token uint64) {
	for {
		first := c.firstToken.Load()
		allowed := first + uint64(c.now()/tokenTick)
		if allowed >= token || c.firstToken.CompareAndSwap(first, first+token-allowed) {
			return
		}
	}
}

// waitForToken returns the time once it allows token.
func (c *clock) waitForToken(token uint64) time.Duration {
	const patience = 1000 // no real clock gives the same time so often
	last := c.now()
	for unchanged := 0; unchanged < patience; unchanged++ {
		now := c.now()
		if c.token(now) >= token {
			return now
		}
		if now > last {
			last, unchanged = now, 0
		}
	}
	c.skipTo(token + tokenLag) // a test's clock stands still
	return c.now()
}

// setTime tells the shard the time.
func (s *shard) setTime(now time.Duration) {
	if now >= s.now {
		s.now, s.tokenLimit = now, s.table.clock.token(now)
		s.lastToken = max(s.lastToken+tokenLag, s.tokenLimit) - tokenLag
		if second := uint32(now / time.Second); second != s.second.Load() {
			s.second.Store(second)
			s.slotsWritten.Store(0)
		}
	}
}

// nextToken returns a token above all that the shard has handed out.
func (s *shard) nextToken() uint64 {
	if r := s.table.replica; r != nil {
		return r.lastToken.Add(1)
	}
	if s.lastToken >= s.tokenLimit {
		s.setTime(s.table.clock.waitForToken(s.lastToken + 1))
	}
	s.lastToken++
	return s.lastToken
}
