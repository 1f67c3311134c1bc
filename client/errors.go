package client

import (
	"errors"
	"fmt"

	"github.com/bradfitz/gomemcache/memcache"
)

// Answers to the plain commands. They are gomemcache's own values, so code that
// already tests for those keeps working.
var (
	// ErrCacheMiss means that the key is absent.
	ErrCacheMiss = memcache.ErrCacheMiss
	// ErrNotStored means that an Add found the key present.
	ErrNotStored = memcache.ErrNotStored
	// ErrCASConflict means that the item has changed since its token was read.
	ErrCASConflict = memcache.ErrCASConflict
)

// Failures of any call.
var (
	// ErrUnavailable means that no server could do what was asked. Nothing has
	// changed, and it is safe to call again.
	ErrUnavailable = errors.New("not applied")
	// ErrOutcomeUnknown means that a write was sent, and may or may not take effect.
	ErrOutcomeUnknown = errors.New("outcome unknown")
	// ErrInvalid means that an argument or option is wrong.
	ErrInvalid = errors.New("invalid argument")
	// ErrLogin means that the server wants a login, or refused the one given.
	ErrLogin = errors.New("login failed")
	// ErrNoMemory means that the server has no room for the write.
	ErrNoMemory = errors.New("server is out of memory")
	// ErrTooLarge means that the value is above the server's limit.
	ErrTooLarge = errors.New("value is too large")
	// ErrNotNumber means that a counter's key holds something else.
	ErrNotNumber = errors.New("value is not a number")
	// ErrOutOfRange means that a counter would have overflowed or gone below its range.
	ErrOutOfRange = errors.New("number out of range")
	// ErrBadValue means that a key holds something that the recipe cannot read.
	ErrBadValue = errors.New("value does not belong to this recipe")
	// ErrClosed means that the client is closed.
	ErrClosed = errors.New("client is closed")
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
	// ErrDeadlock means that Lock was called under the context of a lease on the same mutex.
	ErrDeadlock = errors.New("already held by the caller")
	// ErrLeaseLost means that a lease ran out or was taken away.
	ErrLeaseLost = errors.New("lease lost")
	// ErrReleased means that a lease has been unlocked.
	ErrReleased = errors.New("lease released")
)

// annotate names the call and its key in *err. Each exported call defers it once.
func annotate(err *error, call, key string) {
	if *err != nil {
		*err = fmt.Errorf("%s %q: %w", call, key, *err)
	}
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// lostRace reports whether a conditional write failed because another came first.
func lostRace(err error) bool {
	return errors.Is(err, ErrCASConflict) || errors.Is(err, ErrNotStored) || errors.Is(err, ErrCacheMiss)
}

// interrupted reports whether the server or the way to it failed.
func interrupted(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOutcomeUnknown)
}

// harmless turns an unknown outcome into "not applied", for a write whose
// effect, if it had one, is none that the caller asked for.
func harmless(err error) error {
	if errors.Is(err, ErrOutcomeUnknown) {
		return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
	}
	return err
}
