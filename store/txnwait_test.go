package store

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A release and a client's disconnect race to end each wait.
func TestAWaitEndsOnceAndAgreesWithTheLock(t *testing.T) {
	s := open(t, Options{Pinned: newBackend(t)})
	const lock = PinPrefix + "lock"
	body := []byte(`{"wait": 600, "steps": [{"op": "add", "key": "` + lock + `", "value": "waiter", "ttl": 600}]}`)
	waiting, done := make(chan struct{}, 1), make(chan struct{}, 2)
	var completions atomic.Int64
	var b Batch // It is used again at once, so that a late call would hit the next wait.
	const waits = 500
	for i := range waits {
		set(t, s, lock, []byte("holder"), 0)
		b.Reset()
		b.Ops = append(b.Ops, Op{Kind: Set, Key: fmt.Append(nil, TxnPrefix, i), Value: body})
		b.OnWait = func() error {
			waiting <- struct{}{}
			return nil
		}
		finished := s.Submit(&b, func() {
			completions.Add(1)
			done <- struct{}{}
		})
		if finished {
			t.Fatalf("wait %d gave %v at once", i, b.Results[0].Status)
		}
		<-waiting
		var racers sync.WaitGroup
		racers.Go(func() { s.Abandon(&b, io.EOF) })
		racers.Go(func() { _ = s.Delete(lock) }) // the Get below shows what it did
		racers.Wait()
		<-done

		item, _ := s.Get(lock) // A miss has no value.
		receipt, _ := s.Get(string(b.Ops[0].Key))
		granted := b.Results[0].Status == OK
		if granted != (string(item.Value) == "waiter") || granted != strings.Contains(string(receipt.Value), `"ok":true`) {
			t.Fatalf("wait %d gave %v, but the lock holds %q and the receipt is %q", i, b.Results[0].Status, item.Value, receipt.Value)
		}
	}
	if left := len(s.waiters.find(nil)); left > 0 || completions.Load() != waits {
		t.Errorf("%d waits had %d completions, and left %d waiters", waits, completions.Load(), left)
	}
}

// A readOnlyBackend is like a lone node whose disk can hang: then it still answers reads.
type readOnlyBackend struct {
	*remoteBackend
	hung atomic.Bool
}

func (r *readOnlyBackend) Do(b *Batch) {
	if b.NoWait || b.Ops[0].IsRead() || !r.hung.Load() {
		r.remoteBackend.Do(b)
		return
	}
	b.Results = append(b.Results, Result{Status: Unavailable, Value: []byte("the disk hangs")})
}

func TestAWaitEndsWhenTheBackendCannotWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &readOnlyBackend{remoteBackend: newBackend(t)}
		s := open(t, Options{Pinned: backend})
		set(t, s, PinPrefix+"lock", []byte("holder"), 0)
		body := `{"wait": 600, "steps": [{"op": "add", "key": "pin:lock", "value": "waiter"}]}`
		b := Batch{Ops: []Op{{Kind: Set, Key: []byte(TxnPrefix + "a"), Value: []byte(body)}}}
		var ended atomic.Bool
		s.Submit(&b, func() { ended.Store(true) })

		time.Sleep(3 * probePeriod)
		if ended.Load() {
			t.Fatalf("the wait gave %v while the backend worked", b.Results[0].Status)
		}
		backend.hung.Store(true)
		time.Sleep(2 * probePeriod)
		if !ended.Load() || b.Results[0].Status != Unknown || string(b.Results[0].Value) != "the disk hangs" {
			t.Errorf("ended: %v, with the results %v", ended.Load(), b.Results)
		}
	})
}
