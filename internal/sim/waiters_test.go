package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/txn"
	"github.com/memcas/memcas/store"
)

const lockKey = "pin:lock"

// waitForLock is a transaction that takes a lock, and gives it the holder's name as its value.
func waitForLock(holder string) store.Op {
	t := txn.Txn{Wait: time.Minute, Steps: []txn.Step{{Op: txn.Add, Key: []byte(lockKey), Value: []byte(holder), TTL: time.Minute}}}
	return store.Op{Kind: store.Txn, Key: []byte(store.TxnPrefix + holder), Value: t.AppendForm(nil)}
}

// releaseTo releases the lock, which must go to a waiter in the same entry.
func (h *host) releaseTo(holder string) {
	w := h.world
	w.t.Helper()
	h.expect(store.OK, store.Op{Kind: store.Delete, Key: []byte(lockKey)})
	b := store.Batch{Ops: []store.Op{get(lockKey)}}
	h.machine.Read(&b, 0)
	if string(b.Results[0].Value) != holder {
		w.failf("the lock went to %q, and not to %q", b.Results[0].Value, holder)
	}
}

func TestWaitersOfANodeThatIsGoneArePassedOver(t *testing.T) {
	for name, test := range map[string]struct {
		size  int
		fault func(*host)
	}{
		"crash":                  {3, (*host).crash},
		"partition":              {3, func(h *host) { h.world.network.partition(h) }},
		"quick restart":          {3, func(h *host) { h.crash(); h.start() }},
		"restart of a lone node": {1, func(h *host) { h.crash(); h.start() }},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 6, func(w *world) {
				w.startCluster(test.size)
				gone := pick(w, w.hosts...)
				other := w.hosts[0]
				if test.size > 1 {
					other = without(w.hosts, gone)[0]
				}
				other.expect(store.OK, waitForLock("first"))
				gone.expect(store.Pending, waitForLock("gone"))
				test.fault(gone)
				w.runFor(3 * time.Second)
				other.expect(store.Pending, waitForLock("next"))
				other.releaseTo("next")
			})
		})
	}
}

func TestWaitersKeepTheirOrderThroughAFailover(t *testing.T) {
	scenario(t, 5, func(w *world) {
		leader, followers := w.startCluster(3)
		leader.expect(store.OK, waitForLock("first"))
		for i := range 4 {
			followers[i%2].expect(store.Pending, waitForLock(fmt.Sprint("waiter", i)))
		}
		leader.crash()
		w.runFor(10 * time.Second)
		for i := range 4 {
			followers[0].releaseTo(fmt.Sprint("waiter", i))
		}
	})
}
