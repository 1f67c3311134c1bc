// Package driver sends requests and times their replies. Its loops know no protocol,
// so the load costs the same whichever server it goes to.
//
// A [Script] writes requests and checks replies. A [Pipe] is a [Conn] with one
// script for each request in its pipeline. A [Round] runs pipes on event loops
// for a set time, and returns a [Result].
package driver

import (
	"errors"
	"fmt"
)

// ErrWrong marks a wrong answer from a server.
var ErrWrong = errors.New("wrong result")

// Wrong returns an error that wraps [ErrWrong].
func Wrong(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrWrong, fmt.Errorf(format, args...))
}

// CheckCount compares the updates that a server holds with those that it
// confirmed. An update with an unknown outcome may count or not.
func CheckCount(found, confirmed, unknown int64) error {
	switch {
	case found < confirmed:
		return Wrong("%d of %d confirmed updates were lost", confirmed-found, confirmed)
	case found > confirmed+unknown:
		return Wrong("%d updates were applied, but only %d confirmed", found, confirmed)
	}
	return nil
}
