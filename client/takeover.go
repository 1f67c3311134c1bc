package client

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/memcas/memcas/client/internal/wait"
	"github.com/memcas/memcas/protocol"
)

// Release 0.1.0 kept queues and semaphores in plain keys. This file and
// takeover_queue.go take over what it stored. Its mutexes and pools have the same
// keys and values as today's.

// takenOver remembers the recipes that have no state of 0.1.0 left. To forget one
// costs only another look.
type takenOver struct {
	mu      sync.RWMutex
	checked map[string]time.Time
}

const (
	maxTakenOver = 10_000
	// recheckAfter is when to look again, in case a client of 0.1.0 was still running.
	recheckAfter = 10 * time.Minute
)

func (t *takenOver) has(key string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	checked, ok := t.checked[key]
	return ok && time.Since(checked) < recheckAfter
}

func (t *takenOver) add(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.checked == nil || len(t.checked) >= maxTakenOver {
		t.checked = make(map[string]time.Time)
	}
	t.checked[key] = time.Now()
}

func (t *takenOver) forget(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.checked, key)
}

// countOldPermits counts the permits that are held as 0.1.0 held them: as leases on
// the keys KEY/0, KEY/1 and so on. They count until they are released or run out.
func (s *Semaphore) countOldPermits(ctx context.Context) (int, error) {
	if s.c.takenOver.has(s.key) {
		return 0, nil
	}
	keys, err := s.oldPermitKeys(ctx)
	if err != nil {
		return 0, err
	}
	items, err := s.c.readAll(ctx, keys)
	if err != nil {
		return 0, err
	}
	held := 0
	for _, item := range items {
		if _, isLease := item.Holder(); isLease {
			held++
		}
	}
	if held == 0 {
		s.c.takenOver.add(s.key)
	}
	return held, nil
}

// oldPermitKeys returns the keys that may be such leases. For a large semaphore it
// asks the server which ones exist, so that the cost does not grow with the permits.
// If the server refuses to list keys, it returns the first maxPermits of them.
func (s *Semaphore) oldPermitKeys(ctx context.Context) (keys []string, err error) {
	const fewPermits, maxPermits = 256, 1 << 16
	prefix := s.key + "/"
	if s.permits > fewPermits {
		keys, err = s.listOldPermits(ctx, prefix)
		_, refused := errors.AsType[protocol.ReplyError](err)
		if !refused || errors.Is(err, ErrUnavailable) {
			return keys, err
		}
	}
	keys = make([]string, min(s.permits, maxPermits))
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys, nil
}

func (s *Semaphore) listOldPermits(ctx context.Context, prefix string) (keys []string, err error) {
	for {
		keys = nil
		err = s.c.router.List(ctx, prefix, func(entry protocol.DumpEntry, _ bool, _ string) bool {
			if _, err := strconv.ParseUint(strings.TrimPrefix(entry.Key, prefix), 10, 64); err == nil {
				keys = append(keys, entry.Key)
			}
			return true
		})
		if !errors.Is(err, ErrUnavailable) || !requestOf(ctx).Persistent || s.c.life.Sleep(ctx, wait.LongestPause) != nil {
			return keys, err
		}
	}
}
