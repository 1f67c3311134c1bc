package bench

import (
	"bytes"
	"fmt"

	"github.com/memcas/memcas/store"
)

// refused reports whether a sound server may answer any request with status.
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
		return wrong("key %s no longer holds a number", key)
	}
	return wrong("key %s got a reply that does not fit the request", key)
}

// vanished reports the loss of keys such as key, which is wrong only if they are pinned.
func vanished(key []byte, format string, args ...any) error {
	if isPinned(key) {
		return wrong(format, args...)
	}
	return fmt.Errorf("%s, perhaps by eviction; use --pinned or fewer --keys", fmt.Sprintf(format, args...))
}

func isPinned(key []byte) bool { return bytes.HasPrefix(key, []byte(pinPrefix)) }

// expectOK is a check for [session.each].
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
