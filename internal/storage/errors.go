package storage

import (
	"errors"
	"fmt"

	"github.com/memcas/memcas/internal/codec"
)

// Errors that callers can test with [errors.Is]. Errors of the operating system,
// such as those of a full or read-only disk, are passed on and match none of these.
var (
	ErrInUse       = errors.New("another server is using the folder")
	ErrDamaged     = codec.ErrDamaged
	ErrNewerFormat = codec.ErrNewerFormat
	ErrRemoved     = errors.New("removed, replaced or cut short while the server was running")
	ErrNearlyFull  = errors.New("the disk is nearly full")
)

var errNotStarted = errors.New("the folder is not open for writing")

// damaged returns an ErrDamaged that names the file and what is wrong with it.
func damaged(name, format string, args ...any) error {
	return fmt.Errorf("%s: %w: %s", name, ErrDamaged, fmt.Sprintf(format, args...))
}
