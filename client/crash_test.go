package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
)

// roleVariable makes the test binary a client to be killed or paused.
const roleVariable = "MEMCAS_TEST_ROLE"

const roleLease = 2 * time.Second

func startRole(t *testing.T, role string, opts client.Options) *testbed.Process {
	cmd := exec.Command(got(os.Executable())(t), opts.Servers[0])
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	p := testbed.Start(t, cmd)
	p.WaitLog("ready")
	return p
}

func playRole(role, addr string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	c, err := client.New(at(addr))
	check(err)
	switch role {
	case "holder":
		lease, err := c.Mutex("m", roleLease).Lock(ctx)
		check(err)
		check(errOf(c.Semaphore("s", 1, roleLease).Acquire(ctx)))
		_, _, err = c.Pool("p", []string{"only"}, roleLease).Borrow(ctx)
		check(err)
		check(errOf(c.Queue("q", 1, roleLease).Take(ctx)))
		fmt.Println("ready")
		<-lease.Context().Done()
	case "sleeper":
		lease, err := c.Mutex("m", roleLease).Lock(ctx)
		check(err)
		last := time.Now() // before it says so, since the pause may follow at once
		fmt.Println("ready")
		// It looks at its lease as the very first thing after the pause.
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			now := time.Now()
			if now.Sub(last) > roleLease-roleLease/10 {
				break
			}
			last = now
		}
		fmt.Printf("woke to %v, then %v\n", lease.Context().Err(), lease.Unlock(ctx))
	case "worker":
		queue := c.Queue("q", 1000, roleLease)
		for i := 0; ; i++ {
			check(queue.Put(ctx, []byte(strconv.Itoa(i))))
			m, err := queue.Take(ctx)
			check(err)
			check(m.Ack(ctx))
			if i == 3 {
				fmt.Println("ready")
			}
		}
	}
}

func TestAllThatAKilledProcessHeldComesBack(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		c, ctx := connect(t, opts), patient(t)
		mutex, queue := c.Mutex("m", time.Minute), c.Queue("q", 1, time.Minute)
		must(t, queue.Put(ctx, []byte("job")))
		holder := startRole(t, "holder", opts)
		fence := got(mutex.Holder(ctx))(t).Fence
		wantError(t, errOf(c.Semaphore("s", 1, time.Minute).TryAcquire(ctx)), client.ErrLocked)
		holder.Kill()

		got(c.Semaphore("s", 1, time.Minute).Acquire(ctx))(t)
		if next := got(mutex.Lock(ctx))(t).Fence(); next <= fence {
			t.Errorf("the fence is %d after %d", next, fence)
		}
		equal(t, "the thing", got(c.Pool("p", []string{"only"}, time.Minute).Give(ctx, "me"))(t), "only")
		m := got(queue.Take(ctx))(t)
		equal(t, "the message", fmt.Sprintf("%s %d", m.Body, m.Deliveries), "job 2")
	})
}

func TestPausedHolderKnowsAtOnceAndHarmsNobody(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		sleeper := startRole(t, "sleeper", opts)
		sleeper.Signal(syscall.SIGSTOP)
		lease := got(connect(t, opts).Mutex("m", time.Minute).Lock(patient(t)))(t)
		time.Sleep(roleLease / 2) // so that the pause is long enough for the sleeper to notice
		sleeper.Signal(syscall.SIGCONT)
		sleeper.WaitLog(`woke to context canceled, then unlock "pin:m": lease lost`)
		must(t, lease.Unlock(patient(t)))
	})
}

func TestKilledWorkersDoNotWedgeAQueue(t *testing.T) {
	onMemcas(t, func(t *testing.T, opts client.Options) {
		for range 5 {
			startRole(t, "worker", opts).Kill()
		}
		queue, ctx := connect(t, opts).Queue("q", 1000, time.Minute), patient(t)
		must(t, queue.Put(ctx, []byte("last")))
		sawLast := false
		testbed.Eventually(t, "the queue to drain", func() bool {
			if m, err := queue.Take(within(t, 500*time.Millisecond)); err == nil {
				sawLast = sawLast || string(m.Body) == "last"
				must(t, m.Ack(ctx))
			}
			return got(queue.Len(ctx))(t) == 0
		})
		equal(t, "whether the last message came", sawLast, true)
	})
}
