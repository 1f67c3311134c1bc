package placement

import (
	"math/rand/v2"
	"sync"

	"github.com/memcas/memcas/store"
)

// sessions gives out request ids. The server keeps the last result of each
// session, and answers a repeated request from that. A session carries one write
// at a time, so a client has as many as it ever had writes under way at once.
type sessions struct {
	mu   sync.Mutex
	free []store.RequestID // the last id of each idle session; the most recently used is last
}

func (s *sessions) next() store.RequestID {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.free) == 0 {
		return store.RequestID{Session: max(rand.Uint64(), 1), Seq: 1}
	}
	id := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	id.Seq++
	return id
}

// release frees an id's session. That is safe even if the request is still on its
// way: the server ignores it once it has seen the session's next one.
func (s *sessions) release(id store.RequestID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free = append(s.free, id)
}
