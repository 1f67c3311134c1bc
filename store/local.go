package store

import (
	"iter"
	"sync"
	"time"

	"github.com/memcas/memcas/store/internal/clock"
)

// A localBackend keeps pinned keys in this process alone. It runs the same [Replica]
// as a cluster does, with a mutex in place of the log and the local clock as the time.
type localBackend struct {
	*Replica
	clock clock.Clock

	mu    sync.Mutex    // orders the writes, and guards the fields below
	timer *time.Timer   // calls tick
	due   time.Duration // when it does, or zero
}

func newLocalBackend(limit int64, maxValue int, prefixes []string, source func() time.Time) (*localBackend, error) {
	replica, err := NewReplica(limit, maxValue)
	if err != nil {
		return nil, err
	}
	replica.alone = true
	replica.SetPrefixes(prefixes)
	m := &localBackend{Replica: replica}
	m.clock.Init(source)
	m.timer = time.AfterFunc(time.Hour, m.tick)
	m.timer.Stop()
	replica.Apply(nil, 0, m.clock.Token(0))
	return m, nil
}

func (m *localBackend) Do(b *Batch) {
	if len(b.Results) < len(b.Ops) && b.Ops[len(b.Results)].IsRead() {
		m.Read(b, m.clock.Now())
	}
	if len(b.Results) < len(b.Ops) && b.Unread == 0 {
		m.apply(b)
	}
}

func (m *localBackend) Submit(b *Batch, done func()) {
	m.Do(b)
	done()
}

func (m *localBackend) GroupCommit(submit func() bool) { submit() }

func (m *localBackend) Defer(f func()) { go f() }

func (m *localBackend) WatchPrefixes(f func([]string, bool)) (cancel func()) {
	f(nil, true)
	return func() {}
}

// tick lets leases and waits end on time while no write comes.
func (m *localBackend) tick() { m.apply(nil) }

func (m *localBackend) apply(b *Batch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now()
	// Tokens stay behind the clock, so that the next process starts above all of them.
	allowed := m.clock.Token(now)
	m.Apply(b, now, max(allowed, clock.TokenLag)-clock.TokenLag)
	if last := m.LastToken(); last > allowed {
		m.clock.WaitForToken(last)
	}
	if m.due <= now {
		m.due = 0
	}
	if next, ok := m.NextDeadline(); ok && (m.due == 0 || next < m.due) {
		m.due = next
		m.timer.Reset(next - now)
	}
}

// Scan first moves the replica's time, from which the items' TTLs follow.
func (m *localBackend) Scan(values bool) iter.Seq2[Item, error] {
	m.tick()
	return m.Replica.Scan(values)
}

// SetLimit first drops what has expired, so that it does not count.
func (m *localBackend) SetLimit(limit int64) error {
	m.tick()
	return m.Replica.SetLimit(limit)
}

func (m *localBackend) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timer.Stop()
	return m.Replica.Close()
}
