package client

import (
	"errors"
	"fmt"
	"strings"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/memcas/memcas/client/internal/errs"
)

// Answers to the plain commands. They are gomemcache's own values, so code that
// already tests for those keeps working.
var (
	// ErrCacheMiss means that the key is absent.
	ErrCacheMiss = memcache.ErrCacheMiss
	// ErrNotStored means that an Add found the key present, or that a Replace,
	// Append or Prepend found it absent.
	ErrNotStored = memcache.ErrNotStored
	// ErrCASConflict means that the item has changed since its token was read.
	ErrCASConflict = memcache.ErrCASConflict
)

// Failures of any call.
var (
	// ErrUnavailable means that no server could do what was asked. Nothing has
	// changed, and it is safe to call again.
	ErrUnavailable = errs.ErrUnavailable
	// ErrOutcomeUnknown means that a write was sent, and may or may not take effect.
	// For a pinned key on memcas, the client repeats the write until it has an answer or
	// the context ends. A cluster that works on without this client for 20 minutes no
	// longer knows the answer.
	ErrOutcomeUnknown = errs.ErrOutcomeUnknown
	// ErrNoReply comes together with ErrUnavailable if a request for a lease got no reply.
	// The caller holds nothing, but others may be kept out until that lease runs out.
	ErrNoReply = errors.New("no reply")
	// ErrInvalid means that an argument or option is wrong.
	ErrInvalid = errs.ErrInvalid
	// ErrLogin means that the server wants a login, or refused the one given.
	ErrLogin = errs.ErrLogin
	// ErrDenied means that the server's rules do not let this user use the key.
	ErrDenied = errs.ErrDenied
	// ErrNoMemory means that the server has no room for the write.
	ErrNoMemory = errs.ErrNoMemory
	// ErrTooLarge means that the value is above the server's limit.
	ErrTooLarge = errs.ErrTooLarge
	// ErrNotNumber means that a counter's key holds something else.
	ErrNotNumber = errs.ErrNotNumber
	// ErrOutOfRange means that a counter would have overflowed or gone below its range.
	ErrOutOfRange = errs.ErrOutOfRange
	// ErrBadValue means that a key holds something that the recipe cannot read.
	ErrBadValue = errs.ErrBadValue
	// ErrClosed means that the client is closed.
	ErrClosed = errs.ErrClosed
)

// Answers of the recipes.
var (
	// ErrSoldOut means that a [Stock] or [Pool] has too little left.
	ErrSoldOut = errors.New("sold out")
	// ErrClaimed means that someone else won a [Client.Claim].
	ErrClaimed = errors.New("already claimed")
	// ErrWrongState means that [Client.Transition] found another state than expected.
	ErrWrongState = errors.New("wrong state")
	// ErrLocked means that a call that does not wait found nothing free.
	ErrLocked = errors.New("held by someone else")
	// ErrDeadlock means that Lock was called under the context of a lease on the same lock.
	ErrDeadlock = errors.New("already held by the caller")
	// ErrFull means that a [Queue] has no room, in a transaction that does not wait.
	ErrFull = errors.New("queue is full")
	// ErrEmpty means that a [Queue] has no message that is due, in a call that does not wait.
	ErrEmpty = errors.New("queue is empty")
	// ErrLimited means that a [TokenBucket] has too few tokens, in a transaction that does not wait.
	ErrLimited = errors.New("rate limit reached")
	// ErrLeaseLost means that a lease or a [Hold] ran out or was taken away.
	ErrLeaseLost = errs.ErrLeaseLost
	// ErrReleased means that a lease has been unlocked.
	ErrReleased = errs.ErrReleased
)

// A callError names the call that failed. It is formatted only when it is
// printed, since a miss is common.
type callError struct {
	call, key string
	err       error
}

func (e *callError) Error() string { return fmt.Sprintf("%s %q: %v", e.call, e.key, e.err) }
func (e *callError) Unwrap() error { return e.err }

func invalid(format string, args ...any) error { return errs.Invalid(format, args...) }

// lostRace reports whether a conditional write failed because another came first.
func lostRace(err error) bool {
	return errors.Is(err, ErrCASConflict) || errors.Is(err, ErrNotStored) || errors.Is(err, ErrCacheMiss)
}

// asNotApplied turns an unknown outcome into [ErrUnavailable]. It is for a write that
// gives the caller nothing even if it happened, such as a lock that will run out
// unused. If the call has ended, the result still says why.
func asNotApplied(err, ended error) error {
	if !errors.Is(err, ErrOutcomeUnknown) {
		return err
	}
	cause := strings.Replace(err.Error(), ErrOutcomeUnknown.Error()+": ", "", 1)
	if ended != nil {
		return fmt.Errorf("%w: %w: %w (%s)", ErrUnavailable, ErrNoReply, ended, cause)
	}
	return fmt.Errorf("%w: %w: %s", ErrUnavailable, ErrNoReply, cause)
}
