package monitor

import (
	"cmp"
	"net"
	"slices"
	"sync"
	"time"
)

// slowPerCause is how many requests of each cause a [SlowLog] keeps. So a flood of
// one cause, such as workers that wait for a queue, does not push out the others.
const slowPerCause = 32

// A Cause is why a request was slow.
type Cause string

// The causes. docs/monitoring.md explains them.
const (
	Wait       Cause = "wait"
	Commit     Cause = "commit"
	Quorum     Cause = "quorum"
	Buffers    Cause = "buffers"
	SlowClient Cause = "slow_client"
	LargeValue Cause = "large_value"
	Command    Cause = "command"
	Busy       Cause = "busy"
)

// A SlowRequest is a request, or a batch of them, that took long.
type SlowRequest struct {
	End, Took       time.Duration
	Cause           Cause
	Client          net.Addr // may be nil
	Command, Key    string   // of the request that is the most likely cause
	Requests, Bytes int      // of the whole batch
}

// A SlowLog keeps the latest slow requests. The zero value is ready to use.
type SlowLog struct {
	mu      sync.Mutex
	byCause map[Cause][]SlowRequest // oldest first
}

// Add keeps r, and may drop the oldest request with the same cause.
func (l *SlowLog) Add(r SlowRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byCause == nil {
		l.byCause = make(map[Cause][]SlowRequest)
	}
	kept := l.byCause[r.Cause]
	if len(kept) == slowPerCause {
		kept = kept[1:]
	}
	l.byCause[r.Cause] = append(kept, r)
}

// Read returns the requests, the latest first.
func (l *SlowLog) Read() (all []SlowRequest) {
	l.mu.Lock()
	for _, kept := range l.byCause {
		all = append(all, kept...)
	}
	l.mu.Unlock()
	slices.SortFunc(all, func(a, b SlowRequest) int { return cmp.Compare(b.End, a.End) })
	return all
}

// Reset forgets all requests.
func (l *SlowLog) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byCause = nil
}
