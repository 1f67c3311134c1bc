package store

import (
	"errors"
	"fmt"

	"github.com/memcas/memcas/store/internal/snapformat"
)

// The errors of this package, for [errors.Is]. Most stand for the [Status] of the same name.
var (
	ErrNotFound    = errors.New("not found")
	ErrNotStored   = errors.New("not stored")
	ErrConflict    = errors.New("token has changed")
	ErrNotNumber   = errors.New("value is not a number")
	ErrOutOfRange  = errors.New("counter would leave its range")
	ErrTooLarge    = errors.New("value is too large")
	ErrNoMemory    = errors.New("out of memory")
	ErrBadKey      = errors.New("key is empty or longer than 250 bytes")
	ErrForbidden   = errors.New("operation is not allowed on this key")
	ErrClosed      = errors.New("store is closed")
	ErrUnavailable = errors.New("not applied")
	ErrUnknown     = errors.New("outcome unknown")
	ErrWrongType   = errors.New("key is a hold, a queue or a limit")
	ErrReused      = errors.New("transaction id is known with another body")
	ErrDenied      = errors.New("access denied")
	ErrSuperseded  = errors.New("request is too old for its session")

	// ErrBadOption means that an option or a limit is out of range.
	ErrBadOption = errors.New("invalid setting")
	// ErrDamaged means that a snapshot is cut short, altered, or not a snapshot.
	ErrDamaged = snapformat.ErrDamaged
	// ErrVersion means that a snapshot is in a format that this program does not know.
	ErrVersion = snapformat.ErrVersion
)

var statusErrors = [...]error{
	NotFound: ErrNotFound, NotStored: ErrNotStored, Conflict: ErrConflict, NotNumber: ErrNotNumber,
	OutOfRange: ErrOutOfRange, TooLarge: ErrTooLarge, NoMemory: ErrNoMemory, BadKey: ErrBadKey,
	Forbidden: ErrForbidden, Closed: ErrClosed, Unavailable: ErrUnavailable, Unknown: ErrUnknown,
	Denied:    ErrDenied,
	WrongType: ErrWrongType, Reused: ErrReused, Superseded: ErrSuperseded, Pending: errors.New("transaction is waiting"),
}

// Err returns the error that stands for s, or nil for [OK].
func (s Status) Err() error {
	if int(s) >= len(statusErrors) {
		return fmt.Errorf("status %d", uint8(s))
	}
	return statusErrors[s]
}

// String describes s in a few words.
func (s Status) String() string {
	if s == OK {
		return "ok"
	}
	return s.Err().Error()
}

// A keyError is formatted only when it is printed, since a miss is common.
type keyError struct {
	key, reason string
	status      Status
}

func (e *keyError) Unwrap() error { return e.status.Err() }

func (e *keyError) Error() string {
	text := fmt.Sprintf("store: key %.*q: %v", MaxKeyLen, e.key, e.status)
	if e.reason != "" {
		text += ": " + e.reason
	}
	return text
}

func (r *Result) err(key string) error {
	if r.Status == OK {
		return nil
	}
	return &keyError{key, string(r.Value), r.Status}
}
