package tests

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

// A clusterFault harms a healthy cluster, sees that a majority serves, and mends it.
type clusterFault struct {
	name string
	run  func(r *clusterRig, leader *clusterNode, followers []*clusterNode)
}

const clusterYear = 365 * 24 * time.Hour

var clusterFaults = []clusterFault{
	{"kill the leader", func(r *clusterRig, leader *clusterNode, followers []*clusterNode) {
		leader.Kill()
		r.timeFailover(followers[0])
		r.start(leader, 0)
	}},
	{"pause the leader", func(r *clusterRig, leader *clusterNode, followers []*clusterNode) {
		leader.Signal(syscall.SIGSTOP)
		r.timeFailover(followers[0])
		leader.Signal(syscall.SIGCONT)
	}},
	{"cut off the leader", func(r *clusterRig, leader *clusterNode, followers []*clusterNode) {
		reader := testbed.Dial(r.t, leader.addr)
		r.isolated.Store(leader)
		reader.Send("get pin:probe\r\n") // while it still takes itself for the leader
		r.timeFailover(followers[0])
		if got := reader.Line(); !strings.HasPrefix(got, "SERVER_ERROR not applied") {
			r.t.Errorf("a read in the minority gave %q", got)
		}
		if got := leader.ask(r.t, "ms cached 0\r\n"); got != "HD" {
			r.t.Errorf("a cache write in the minority gave %q", got)
		}
		r.isolated.Store(nil)
	}},
	{"cut off a follower", func(r *clusterRig, leader *clusterNode, followers []*clusterNode) {
		r.isolated.Store(followers[0])
		time.Sleep(1200 * time.Millisecond) // long enough for it to stand for election
		r.waitServing(leader)
		r.isolated.Store(nil)
	}},
	{"stop the leader gently", func(r *clusterRig, leader *clusterNode, followers []*clusterNode) {
		leader.Stop(syscall.SIGTERM)
		r.timeFailover(followers[0])
		r.start(leader, 0)
	}},
	{"kill all, and restart with clocks years apart", func(r *clusterRig, _ *clusterNode, _ []*clusterNode) {
		for _, n := range r.nodes {
			n.Kill()
		}
		for i, n := range r.nodes {
			r.start(n, []time.Duration{-3 * clusterYear, clusterYear, -time.Hour}[i])
		}
	}},
	{"wipe the leader", func(r *clusterRig, leader *clusterNode, followers []*clusterNode) {
		leader.Kill()
		if err := os.RemoveAll(leader.dir); err != nil {
			r.t.Fatal(err)
		}
		r.start(leader, 0)
		r.timeFailover(followers[0])
		r.waitAllVote()
	}},
	{"leave a follower behind a snapshot", func(r *clusterRig, leader *clusterNode, followers []*clusterNode) {
		followers[0].Kill()
		r.fill(leader, 12)
		time.Sleep(2500 * time.Millisecond) // The leader keeps the log for a follower that it has heard lately.
		r.start(followers[0], 0)
		followers[0].WaitLog("loaded the leader's snapshot")
	}},
}

func (r *clusterRig) timeFailover(through *clusterNode) {
	start := time.Now()
	r.waitServing(through)
	r.t.Logf("writes resumed after %v", time.Since(start).Round(time.Millisecond))
}

// TestClusterUnderFaults runs plain clients, a lock and a flash sale through every
// fault, once in a fixed order, and with MEMCAS_LONG then in random ones.
func TestClusterUnderFaults(t *testing.T) {
	t.Parallel()
	testbed.Build(t, "./tests/testdata/skewednode")
	testbed.Command(t, "memcasctl")
	r := clusterStart(t)
	history, lock, sale := newClusterHistory(), new(clusterLock), newClusterSale(r)
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	for id := range 6 {
		wg.Go(func() { history.run(ctx, id, r.nodes[id%3].addr) })
	}
	for range 3 {
		c := r.client()
		wg.Go(func() { lock.contend(ctx, t, c) })
		wg.Go(func() { sale.sell(ctx, t, c) })
	}

	random, faults := rand.New(rand.NewPCG(5, 5)), slices.Clone(clusterFaults)
	for began, round := time.Now(), 0; !t.Failed() && (round == 0 || time.Since(began) < testbed.Long()); round++ {
		for _, fault := range faults {
			t.Log(fault.name)
			leader, followers := r.roles()
			fault.run(r, leader, followers)
			r.waitHealthy()
			time.Sleep(time.Duration(100+random.IntN(300)) * time.Millisecond)
		}
		random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	}
	stop()
	wg.Wait()
	history.check(t)
	if lock.turns == 0 {
		t.Error("nobody held the lock")
	}
	sale.finish(t, r.client())
}

// A clusterLock watches the holders of one mutex.
type clusterLock struct {
	mu    sync.Mutex
	last  *client.Lease
	turns int
}

func (l *clusterLock) contend(ctx context.Context, t *testing.T, c *client.Client) {
	for ctx.Err() == nil {
		lease, err := c.Mutex("lock", 2*time.Second).Lock(ctx)
		if err != nil {
			time.Sleep(20 * time.Millisecond)
			continue
		}
		l.mu.Lock()
		if lease.Context().Err() == nil {
			if l.last != nil && (l.last.Context().Err() == nil || l.last.Fence() >= lease.Fence()) {
				t.Errorf("lease %d began after lease %d, which ended with %v", lease.Fence(), l.last.Fence(), l.last.Context().Err())
			}
			l.last = lease
			l.turns++
		}
		l.mu.Unlock()
		time.Sleep(30 * time.Millisecond)
		_ = lease.Unlock(ctx) // failing that, it runs out
	}
}

// A clusterSale sells from a Stock, whose count is exact but for the takes of
// unknown outcome, and from a Pool, where a buyer may ask again and none is in doubt.
type clusterSale struct {
	things               []string
	taken, doubts, buyer atomic.Int64
	owners               sync.Map // from a thing to its buyer
}

const clusterStock = 1_000_000

func newClusterSale(r *clusterRig) *clusterSale {
	s := new(clusterSale)
	for i := range 200 {
		s.things = append(s.things, fmt.Sprint("order", i))
	}
	if err := r.client().Stock("stock").Create(r.t.Context(), clusterStock); err != nil {
		r.t.Fatal(err)
	}
	return s
}

func (s *clusterSale) sell(ctx context.Context, t *testing.T, c *client.Client) {
	pool := c.Pool("orders", s.things, time.Minute)
	for i := 0; ctx.Err() == nil; i++ {
		switch _, err := c.Stock("stock").Take(t.Context(), 1); {
		case err == nil:
			s.taken.Add(1)
		case errors.Is(err, client.ErrOutcomeUnknown):
			s.doubts.Add(1)
		case !errors.Is(err, client.ErrUnavailable):
			t.Errorf("take: %v", err)
		}
		time.Sleep(10 * time.Millisecond)
		if i%10 == 0 {
			s.buy(t, pool)
		}
	}
}

// buy serves one new buyer, and reports whether anything was left.
func (s *clusterSale) buy(t *testing.T, pool *client.Pool) bool {
	buyer := fmt.Sprint("buyer", s.buyer.Add(1))
	for t.Context().Err() == nil && !t.Failed() {
		switch thing, err := pool.Give(t.Context(), buyer); {
		case err == nil:
			if other, sold := s.owners.LoadOrStore(thing, buyer); sold {
				t.Errorf("%s was sold to %s and %s", thing, other, buyer)
			}
			return true
		case errors.Is(err, client.ErrSoldOut):
			return false
		case !errors.Is(err, client.ErrOutcomeUnknown) && !errors.Is(err, client.ErrUnavailable):
			t.Errorf("give: %v", err)
		}
	}
	return false
}

func (s *clusterSale) finish(t *testing.T, c *client.Client) {
	left, err := c.Stock("stock").Left(t.Context())
	if gone := clusterStock - int64(left); err != nil || gone == 0 || gone < s.taken.Load() || gone > s.taken.Load()+s.doubts.Load() {
		t.Errorf("%d left the stock, with %d takes confirmed and %d in doubt: %v", gone, s.taken.Load(), s.doubts.Load(), err)
	}
	for pool := c.Pool("orders", s.things, time.Minute); s.buy(t, pool); {
		continue
	}
	for _, thing := range s.things {
		if _, sold := s.owners.Load(thing); !sold {
			t.Errorf("sold out, but nobody has %s", thing)
		}
	}
}
