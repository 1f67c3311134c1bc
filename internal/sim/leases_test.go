package sim

import (
	"time"

	"github.com/memcas/memcas/store"
)

// Clients take and renew a lease on this key, and never release it.
const leaseKey = "pin:lease"

func takeLease(ttl time.Duration) store.Op {
	return store.Op{Kind: store.Add, Key: []byte(leaseKey), Value: []byte("mine"), TTL: ttl}
}

func (w *world) randomLeaseOp(ttl time.Duration) store.Op {
	switch w.rng.IntN(8) {
	case 0:
		return store.Op{Key: []byte(leaseKey), Mode: store.SetTTL, TTL: ttl}
	case 1, 2, 3:
		return store.Op{Key: []byte(leaseKey)}
	}
	return takeLease(ttl)
}

// checkLeases makes sure that nobody saw a lease end before its TTL had passed, in
// real time since its holder asked for it. Only a monotonic clock's drift may shorten it.
func (w *world) checkLeases() {
	var calls []*call
	for _, c := range w.ledger.calls {
		if string(c.op.Key) == leaseKey && c.hasOutcome() {
			calls = append(calls, c)
		}
	}
	for _, grant := range calls {
		if grant.result.Status != store.OK || grant.op.TTL == 0 {
			continue
		}
		heldUntil := grant.calledAt + time.Duration(float64(grant.op.TTL)/(1+w.clockDrift))
		for _, c := range calls {
			missing := c.result.Status == store.NotFound && c.called > grant.answered
			passedOn := c.result.Status == store.OK && c.result.Token > grant.result.Token
			if (missing || passedOn) && c.answeredAt < heldUntil {
				w.failf("a lease was cut short by %v:\n%v\n%v", heldUntil-c.answeredAt, grant, c)
			}
		}
	}
}
