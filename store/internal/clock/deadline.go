package clock

import (
	"math"
	"time"
)

// A Deadline is a time on a table's clock, in milliseconds.
type Deadline int64

const (
	// Never is the deadline of an item that does not expire.
	Never Deadline = 0
	// Past is a deadline that has passed at any time.
	Past Deadline = -1

	maxDeadline = Deadline(math.MaxInt64 / time.Millisecond)
)

// DeadlineAt converts a time. It rounds up, so that nothing expires early. Zero gives [Never].
func DeadlineAt(t time.Duration) Deadline {
	ms := Deadline(t / time.Millisecond)
	if t%time.Millisecond > 0 {
		ms++
	}
	return ms
}

// DeadlineAfter returns the deadline of an item that is given a positive ttl now.
func DeadlineAfter(now, ttl time.Duration) Deadline {
	return min(DeadlineAt(now)+DeadlineAt(ttl), maxDeadline)
}

// Time undoes [DeadlineAt].
func (d Deadline) Time() time.Duration { return time.Duration(d) * time.Millisecond }

// Passed reports whether an item with this deadline has expired by now. It does not call
// Time, so that its callers stay short enough to inline.
func (d Deadline) Passed(now time.Duration) bool {
	return d != Never && time.Duration(d)*time.Millisecond <= now
}

// Before reports whether d comes before other. [Never] comes last.
func (d Deadline) Before(other Deadline) bool { return d != Never && (other == Never || d < other) }

// Left returns the TTL of an item that has not expired. It is never more than
// the TTL that the item was given, rounded up to a millisecond.
func (d Deadline) Left(now time.Duration) time.Duration {
	if d == Never || d == Past {
		return d.Time()
	}
	return max(d-DeadlineAt(now), 1).Time()
}
