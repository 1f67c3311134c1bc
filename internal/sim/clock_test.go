package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/memcas/memcas/store"
)

func TestLeaseEndsOnTimeOnEveryNode(t *testing.T) {
	scenario(t, 10, func(w *world) {
		w.startCluster(pick(w, 1, 3))
		ttl := pick(w, 30*ms, 5*time.Second)
		grant := pick(w, w.hosts...).expect(store.OK, takeLease(ttl))
		w.runFor(grant.calledAt + ttl - 10*ms - w.now)
		pick(w, w.hosts...).expect(store.OK, get(leaseKey))
		w.runFor(grant.answeredAt + ttl + 5*ms - w.now)
		pick(w, w.hosts...).expect(store.NotFound, get(leaseKey))
	})
}

func TestTTLRunsDownHoweverOftenLeadersChange(t *testing.T) {
	const ttl = 3 * time.Second
	for name, test := range map[string]struct {
		size   int
		every  time.Duration
		change func(leader *host)
	}{
		"hand-overs":              {3, 100 * ms, func(h *host) { handOver(h.world, 0) }},
		"restarts of leaders":     {3, 300 * ms, func(h *host) { h.stop(h.start) }},
		"crashes of a lone node":  {1, 300 * ms, func(h *host) { h.crash(); h.start() }},
		"restarts of a lone node": {1, 40 * ms, func(h *host) { h.stop(h.start) }},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 3, func(w *world) {
				leader, _ := w.startCluster(test.size)
				leader.expect(store.OK, takeLease(ttl))
				for end := w.now + 2*ttl; w.now < end; {
					leader := w.leader()
					if leader != nil {
						test.change(leader)
					}
					w.runFor(test.every)
				}
				w.awaitWell(2 * time.Second)
				w.leader().expect(store.NotFound, get(leaseKey))
			})
		})
	}
}

func TestLeaseOutlastsATimeWithoutALeader(t *testing.T) {
	scenario(t, 5, func(w *world) {
		leader, followers := w.startCluster(3)
		leader.expect(store.OK, takeLease(2*time.Second))
		leader.crash()
		followers[0].crash()
		w.runFor(time.Minute)
		followers[0].start()
		w.await(3*time.Second, "the holder should renew its lease", func() error {
			c := followers[1].do(store.Op{Key: []byte(leaseKey), Mode: store.SetTTL, TTL: time.Second})
			if c.result.Status != store.OK {
				return fmt.Errorf("%v", c)
			}
			return nil
		})
	})
}

func TestNodeWhoseWallClockWentBackStillWrites(t *testing.T) {
	scenario(t, 10, func(w *world) {
		_, followers := w.startCluster(3)
		h := followers[0]
		h.wallOffset = time.Hour
		h.crash()
		h.start()
		w.awaitWell(2 * time.Second)
		h.call(set("pin:k", "from the run with the higher number"), nil)
		h.crash()
		h.wallOffset = 0
		h.start()
		h.expect(store.OK, set("pin:k", "from the later run"))
	})
}
