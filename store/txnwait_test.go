package store

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A lockRequest is a batch that reads a cache key, waits for a lock, and reads its receipt.
type lockRequest struct {
	Batch
	done atomic.Bool
}

// requestLock submits the batch, and returns once it waits.
func requestLock(t *testing.T, s *Store, onWait func() error) *lockRequest {
	key := []byte(TxnPrefix + "1")
	r := &lockRequest{Batch: Batch{OnWait: onWait, Ops: []Op{
		{Key: []byte("cached")},
		{Kind: Set, Key: key, Value: []byte(`{"wait": 60, "steps": [{"op": "add", "key": "pin:lock", "value": "mine"}]}`)},
		{Key: key},
	}}}
	done := func() { r.done.Store(true) }
	if !s.Submit(&r.Batch, done) || len(r.Results) != 1 {
		t.Fatalf("the first run gave %d results, and should stop before the wait", len(r.Results))
	}
	if s.Submit(&r.Batch, done) {
		done()
	}
	synctest.Wait()
	return r
}

func (r *lockRequest) want(t *testing.T, status Status, text string) {
	t.Helper()
	synctest.Wait()
	if !r.done.Load() || len(r.Results) != 3 {
		t.Fatalf("the batch has not ended: %+v", r.Results)
	}
	if got := string(r.Results[1].Value) + string(r.Results[2].Value); r.Results[1].Status != status || !strings.Contains(got, text) {
		t.Errorf("got %v and %q, want %v and %q", r.Results[1].Status, got, status, text)
	}
}

// A failingBackend loses its quorum when asked to.
type failingBackend struct {
	*remoteBackend
	failed atomic.Bool
}

func (f *failingBackend) Do(b *Batch) {
	if f.failed.Load() && !b.NoWait {
		b.Results = append(b.Results, Result{Status: Unavailable, Value: []byte("no quorum")})
		return
	}
	f.remoteBackend.Do(b)
}

func TestHowAWaitEnds(t *testing.T) {
	type scenario struct {
		s       *Store
		backend *failingBackend
		request *lockRequest
	}
	for name, c := range map[string]struct {
		onWait func() error
		event  func(scenario)
		status Status
		text   string
	}{
		"a release": {event: func(sc scenario) { _ = sc.s.Delete("pin:lock") }, text: `"token"`},
		"an expiry": {event: func(scenario) { time.Sleep(51 * time.Second) }, text: `"token"`},
		"a release after the node was taken for dead": {event: func(sc scenario) {
			sc.backend.Disconnect(0)
			time.Sleep(10 * time.Second)
			_ = sc.s.Delete("pin:lock")
		}, text: `"token"`},
		"a hang-up": {event: func(sc scenario) { sc.s.Abandon(&sc.request.Batch) }, status: Unavailable, text: "stopped waiting"},
		"a refusal": {onWait: func() error { return errors.New("too many") }, status: Unavailable, text: "too many"},
		"a lost quorum": {event: func(sc scenario) {
			sc.backend.failed.Store(true)
			time.Sleep(2 * probePeriod)
		}, status: Unknown, text: "no quorum"},
		"a hang-up without a quorum": {event: func(sc scenario) {
			sc.backend.failed.Store(true)
			sc.s.Abandon(&sc.request.Batch)
		}, status: Unknown, text: "stopped waiting"},
		"a closed store": {event: func(sc scenario) { _ = sc.s.Close() }, status: Unknown, text: "closed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				backend := &failingBackend{remoteBackend: newBackend(t)}
				s := open(t, Options{Pinned: backend})
				set(t, s, "pin:lock", []byte("theirs"), 50*time.Second)
				request := requestLock(t, s, c.onWait)
				if c.event != nil {
					if request.done.Load() {
						t.Fatal("the transaction did not wait")
					}
					c.event(scenario{s, backend, request})
				}
				request.want(t, c.status, c.text)

				backend.failed.Store(false)
				time.Sleep(detachPeriod)
				synctest.Wait()
				if len(backend.Origins()) > 0 && s.life.Err() == nil {
					t.Error("the transaction can still be granted")
				}
			})
		})
	}
}
