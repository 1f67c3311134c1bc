// Package errs has the errors that the parts of the client share. Package
// client exports and documents them.
package errs

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// See the variables of the same names in package client.
var (
	ErrUnavailable    = errors.New("not applied")
	ErrOutcomeUnknown = errors.New("outcome unknown")
	ErrInvalid        = errors.New("invalid argument")
	ErrLogin          = errors.New("login failed")
	ErrDenied         = errors.New("access denied")
	ErrNoMemory       = errors.New("server is out of memory")
	ErrTooLarge       = errors.New("value is too large")
	ErrNotNumber      = errors.New("value is not a number")
	ErrOutOfRange     = errors.New("number out of range")
	ErrBadValue       = errors.New("key holds another type of value")
	ErrClosed         = errors.New("client is closed")
	ErrLeaseLost      = errors.New("lease lost")
	ErrReleased       = errors.New("lease released")
)

// Invalid returns an [ErrInvalid] with a description.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Interrupted reports whether the server, or the way to it, failed.
func Interrupted(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOutcomeUnknown)
}

// OfContext returns ctx.Err together with its cause. Unless a lease has ended,
// the cause is added only as text. It may be the error of another call, as in an
// errgroup, and must not be mistaken for the answer to this call.
func OfContext(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	switch {
	case errors.Is(cause, err):
		return err
	case slices.Contains([]error{ErrLeaseLost, ErrReleased, ErrClosed}, cause):
		return fmt.Errorf("%w: %w", err, cause)
	default:
		return fmt.Errorf("%w: %s", err, cause.Error())
	}
}
