package client_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

// These tests write keys exactly as release 0.1.0 did.

const oldHead = 1798907236982000 // it numbered messages from the time in microseconds

func oldBody(number int) string { return fmt.Sprint("\xffjob\n", number) }

// writeOldQueue stores a queue with n messages that were never taken. Before them
// are three that were: one that is due, one that is not, and one whose Ack got halfway.
func writeOldQueue(t *testing.T, c *client.Client, n int, newest string) {
	line := fmt.Sprintf(`{"head":%d,"tail":%d,"taken":[{"n":%d,"count":2,"due":0},{"n":%d,"count":1,"due":%d},{"n":%d,"count":1,"due":0}],"inline":true}`,
		oldHead, oldHead+n, oldHead-5, oldHead-3, time.Now().Add(time.Hour).UnixMilli(), oldHead-1)
	items := []client.Item{{Key: "pin:q", Value: fmt.Appendf(nil, "%-1024s\n%s", line, newest)}}
	for number := oldHead - 5; number < oldHead+n-1; number++ {
		if number >= oldHead || number == oldHead-5 || number == oldHead-3 {
			items = append(items, client.Item{Key: fmt.Sprint("pin:q/", number), Value: []byte(oldBody(number))})
		}
	}
	must(t, c.SetMulti(patient(t), items, client.Forever))
}

// drainOldQueue checks that the queue has what writeOldQueue stored, and nothing is left beside it.
func drainOldQueue(t *testing.T, c *client.Client, n int, newest string) {
	q, ctx := c.Queue("q", n+3, time.Hour), patient(t)
	must(t, q.Put(ctx, []byte("new")))
	equal(t, "the length", got(q.Len(ctx))(t), n+3)
	var all []*client.Message
	for len(all) < n+2 {
		all = append(all, got(q.TakeBatch(ctx, 500))(t)...)
	}
	wantError(t, errOf(q.TryTake(ctx)), client.ErrEmpty)
	describe := func(m *client.Message) string { return fmt.Sprint(m.ID, m.Deliveries, string(m.Body)) }
	equal(t, "the message that was due", describe(all[0]), fmt.Sprint(oldHead-5, 3, oldBody(oldHead-5)))
	for i, m := range all[1:n] {
		equal(t, "the message", describe(m), fmt.Sprint(oldHead+i, 1, oldBody(oldHead+i)))
	}
	equal(t, "whether the newest message is whole", string(all[n].Body) == newest, true)
	equal(t, "the new message", fmt.Sprint(string(all[n+1].Body), all[n+1].ID > all[n].ID), "newtrue")
	equal(t, "the keys", fmt.Sprint(listKeys(ctx, c, "pin:")), "[pin:q] <nil>")
}

func TestOldQueueIsTakenOverByRacingClients(t *testing.T) {
	t.Parallel()
	for servers, n := range map[int]int{1: 3000, 3: 100} {
		t.Run(fmt.Sprint(servers, " servers"), func(t *testing.T) {
			opts := at()
			for range servers {
				opts.Servers = append(opts.Servers, servertest.Start(t))
			}
			c := connect(t, opts)
			writeOldQueue(t, c, n, "newest")
			crowd(t, opts, 3, 2, func(c *client.Client, _ int) error { return errOf(c.Queue("q", 1, time.Hour).Len(patient(t))) })
			drainOldQueue(t, c, n, "newest")
		})
	}
}

func TestOldQueueSurvivesACrashAfterEachWrite(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c := connect(t, opts)
		writeOldQueue(t, c, 20, "newest")
		crashes := 0
		for ; keyCount(t, c) > 1; crashes++ {
			crashing, p := throughProxy(t, opts)
			write := p.arm(loseReply, writes)
			counting := later(func() (int, error) { return crashing.Queue("q", 1, time.Hour).Len(patient(t)) })
			waitFor(t, "a write", write.sprung)
			must(t, crashing.Close())
			_, _ = counting()
		}
		equal(t, "the crashes", crashes, 25) // the start, each message, and the end
		drainOldQueue(t, c, 20, "newest")
	})
}

func TestOldQueueWithAMessageOfTheLargestSize(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		for _, filler := range []string{"\xff", "\x00"} {
			c, newest := connect(t, opts), strings.Repeat(filler, 1<<20-2048)
			writeOldQueue(t, c, 2, newest)
			drainOldQueue(t, c, 2, newest)
			must(t, c.Delete(patient(t), "pin:q"))
		}
	})
}

func TestOldQueueIsTakenOverWhilePinnedMemoryIsFull(t *testing.T) {
	t.Parallel()
	c := connect(t, at(servertest.StartWith(t, store.Options{PinBytes: 1 << 20}, server.Config{}).Addr))
	writeOldQueue(t, c, 300, "newest")
	fillPinnedMemory(t, c)
	q := c.Queue("q", 1, time.Hour)
	wantError(t, errOf(q.Len(patient(t))), client.ErrNoMemory)
	for range 301 {
		must(t, got(q.Take(patient(t)))(t).Ack(patient(t)))
	}
	equal(t, "the length", got(q.Len(patient(t)))(t), 1)
}

func TestEmptyOldQueueStopsOldClientsToo(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		put(t, c, "pin:q", fmt.Sprintf("%-1024s\n", fmt.Sprintf(`{"head":%d,"tail":%[1]d}`, oldHead)))
		old := got(c.Get(ctx, "pin:q"))(t)
		equal(t, "the length", got(c.Queue("q", 1, time.Hour).Len(ctx))(t), 0)
		equal(t, "what an old client reads", valueOf(t, c, "pin:q"), "0")
		wantError(t, c.CompareAndSwap(ctx, old, client.Forever), client.ErrBadValue)
	})
}

func TestOldPermitsCountUntilTheyEnd(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		for _, permits := range []int{3, 300} {
			c, name := connect(t, opts), fmt.Sprint("pin:s", permits)
			for i := 1; i < permits; i++ {
				put(t, c, fmt.Sprint(name, "/", i), "lease ABCDEFGHIJKLMNOPQRSTUVWXYZ 0000000000000000 web:1")
			}
			s, ctx := c.Semaphore(name, permits, time.Minute), patient(t)
			got(s.TryAcquire(ctx))(t)
			wantError(t, errOf(s.TryAcquire(ctx)), client.ErrLocked)
			waiting := later(func() (*client.Lease, error) { return s.Acquire(ctx) })
			must(t, c.Delete(ctx, name+"/2"))
			got(waiting())(t)
			wantError(t, errOf(s.TryAcquire(ctx)), client.ErrLocked)
		}
	})
}

func TestOldPoolKeepsItsSalesAndLeases(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		const lease = "lease ABCDEFGHIJKLMNOPQRSTUVWXYZ 0000126748213309 web:1"
		put(t, c, "pin:p/thing/t0", "given first buyer")
		put(t, c, "pin:p/buyer/first%20buyer", "t0 17")
		put(t, c, "pin:p/thing/t1", lease) // its sale lacks the last write
		put(t, c, "pin:p/buyer/halfway", fmt.Sprint("t1 ", got(c.Get(ctx, "pin:p/thing/t1"))(t).Token))
		put(t, c, "pin:p/thing/t2", lease) // it is lent, and an earlier sale of it failed
		put(t, c, "pin:p/buyer/unlucky", "t2 17")

		pool := c.Pool("p", things(4), time.Minute)
		for _, sale := range [][2]string{{"first buyer", "t0"}, {"halfway", "t1"}, {"unlucky", "t3"}, {"unlucky", "t3"}} {
			equal(t, sale[0]+"'s thing", got(pool.Give(ctx, sale[0]))(t), sale[1])
		}
		_, _, err := pool.TryBorrow(ctx)
		wantError(t, err, client.ErrLocked)
		equal(t, "the borrower", got(c.Mutex("p/thing/t2", time.Minute).Holder(ctx))(t), client.Holder{ID: "ABCDEFGHIJKLMNOPQRSTUVWXYZ", Name: "web:1", Fence: 126748213309})
	})
}

func TestLargeSemaphoreOnAServerThatListsNoKeys(t *testing.T) {
	t.Parallel()
	c := connect(t, at(servertest.StartWith(t, store.Options{}, server.Config{DisableDump: true}).Addr))
	lease := got(c.Semaphore("s", 1000, time.Minute).TryAcquire(patient(t)))(t)
	must(t, lease.Unlock(patient(t)))
}
