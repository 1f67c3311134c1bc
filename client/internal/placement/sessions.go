package placement

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/memcas/memcas/client/internal/errs"
	"github.com/memcas/memcas/store"
)

const (
	// sessionTTL is how long a server keeps an idle session, by its own clock.
	sessionTTL = 20 * time.Minute

	// maxWrites is how many pinned writes a client has under way to one node. That bounds
	// the memory for its sessions. Waits and urgent writes do not count.
	maxWrites = 1024

	// largeResult is the size above which a session's result is worth replacing soon.
	largeResult = 1 << 10
)

// sessions gives out request ids. The server keeps the last result of each
// session, and answers a repeated request from that. A session carries one write
// at a time, so a client has as many as it ever had writes under way at once.
type sessions struct {
	mu sync.Mutex

	// These have the last id of each idle session, and the most recently used is last.
	// Sessions that hold a large result are used first, because that frees it.
	large, small []store.RequestID
}

func (s *sessions) next() store.RequestID {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, idle := range []*[]store.RequestID{&s.large, &s.small} {
		if last := len(*idle) - 1; last >= 0 {
			id := (*idle)[last]
			*idle = (*idle)[:last]
			return store.RequestID{Session: id.Session, Seq: id.Seq + 1}
		}
	}
	return store.RequestID{Session: max(rand.Uint64(), 1), Seq: 1}
}

// release frees an id's session. That is safe even if the request is still on its
// way: the server ignores it once it has seen the session's next one.
func (s *sessions) release(id store.RequestID, resultSize int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if resultSize > largeResult {
		s.large = append(s.large, id)
	} else {
		s.small = append(s.small, id)
	}
}

// admitWrites waits until count more writes may be under way to a node.
func (r *Router) admitWrites(ctx context.Context, n *node, count int64) error {
	if n.writes.TryAcquire(count) {
		return nil
	}
	bounded, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	if n.writes.Acquire(bounded, count) != nil {
		return fmt.Errorf("%w: %s: %d earlier writes have no answer yet", errs.ErrUnavailable, n.Address, maxWrites)
	}
	return nil
}
