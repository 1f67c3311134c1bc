package main

import (
	"errors"
	"fmt"
	"testing"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/store"
)

func TestAnUnknownOutcomeDecidesTheExitCode(t *testing.T) {
	for _, unknown := range []error{client.ErrOutcomeUnknown, store.ErrUnknown} {
		for _, other := range []error{nil, client.ErrCacheMiss, client.ErrInvalid, client.ErrUnavailable} {
			err := errors.Join(other, fmt.Errorf("restore: %w", unknown))
			if got := exitCodeOf(err); got != exitUnknown {
				t.Errorf("%q gives the exit code %d", err, got)
			}
		}
	}
}
