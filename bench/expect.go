package bench

import (
	"fmt"

	"github.com/memcas/memcas/bench/internal/driver"
	"github.com/memcas/memcas/internal/prefix"
	"github.com/memcas/memcas/store"
)

// refused reports whether status is a refusal that a correct server may give to any request.
func refused(status store.Status) bool {
	return status == store.NoMemory || status == store.Unavailable || status == store.Unknown
}

// unexpected describes a result that the workload cannot go on from.
func unexpected(key []byte, r *store.Result) error {
	switch r.Status {
	case store.TooLarge:
		return fmt.Errorf("key %s: the value is too large; lower --value-size or raise the server's -I", key)
	case store.NoMemory:
		return fmt.Errorf("key %s: out of memory; lower --keys or give the server more", key)
	case store.Unavailable, store.Unknown:
		return fmt.Errorf("key %s: not available: %q", key, r.Value)
	case store.NotFound:
		return vanished(key, "key %s has vanished", key)
	case store.NotNumber:
		return driver.Wrong("key %s no longer holds a number", key)
	}
	return driver.Wrong("key %s got a reply that does not fit the request", key)
}

// vanished reports the loss of keys such as key, which is wrong only if they are pinned.
func vanished(key []byte, format string, args ...any) error {
	if isPinned(key) {
		return driver.Wrong(format, args...)
	}
	return fmt.Errorf("%s, perhaps by eviction; use --pinned or fewer --keys", fmt.Sprintf(format, args...))
}

func isPinned(key []byte) bool { return prefix.Has(key, store.PinPrefix) }

// expectOK is a check for [driver.Session.EachOp].
func expectOK(_ int, op *store.Op, r *store.Result) error {
	if r.Status != store.OK {
		return unexpected(op.Key, r)
	}
	return nil
}

// expectStored is like expectOK, but lets a full cache refuse, which shows later as a miss.
func expectStored(i int, op *store.Op, r *store.Result) error {
	if r.Status == store.NoMemory && !isPinned(op.Key) {
		return nil
	}
	return expectOK(i, op, r)
}

// expectGone accepts the results of a delete.
func expectGone(i int, op *store.Op, r *store.Result) error {
	if r.Status == store.NotFound {
		return nil
	}
	return expectOK(i, op, r)
}
