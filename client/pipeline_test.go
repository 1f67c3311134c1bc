package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server/servertest"
)

// countDials makes a client's options count its connections.
func countDials(opts *client.Options) *atomic.Int64 {
	dials := new(atomic.Int64)
	opts.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return dials
}

func TestManyGoroutinesShareFewConnections(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	dials := countDials(&opts)
	crowd(t, opts, 1, 200, func(c *client.Client, id int) error {
		key := []string{"k", "pin:k"}[id%2] + strconv.Itoa(id)
		return writeAndReadBack(t.Context(), c, key, 20, func(int) int { return 10 })
	})
	if n := dials.Load(); n > 16 {
		t.Errorf("200 goroutines took %d connections", n)
	}
}

// writeAndReadBack checks that each reply is the one to its own request.
func writeAndReadBack(ctx context.Context, c *client.Client, key string, rounds int, size func(round int) int) error {
	for i := range rounds {
		value := append(fmt.Append(nil, key, i), make([]byte, size(i))...)
		if err := c.Set(ctx, client.Item{Key: key, Value: value}, client.Forever); err != nil {
			return err
		}
		if item, err := c.Get(ctx, key); !bytes.Equal(item.Value, value) {
			return fmt.Errorf("round %d on %s read %.20q, %w", i, key, item.Value, err)
		}
	}
	return nil
}

func TestCancelledCallsAndLargeValuesBreakNoOtherCall(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		crowd(t, opts, 1, 12, func(c *client.Client, id int) error {
			key := strconv.Itoa(id)
			switch id % 3 {
			case 0:
				return writeAndReadBack(t.Context(), c, key, 300, func(i int) int { return i })
			case 1:
				return writeAndReadBack(t.Context(), c, key, 30, func(i int) int { return []int{1, 50 << 10, 0, 700 << 10}[i%4] })
			}
			for i := range 300 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*time.Microsecond)
				_, err := c.Get(ctx, strconv.Itoa(i%12))
				cancel()
				if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, client.ErrCacheMiss) {
					return err
				}
			}
			return nil
		})
	})
}

func TestStalledPinnedWriteAndWaitHoldUpNothing(t *testing.T) {
	t.Parallel()
	c, p := throughProxy(t, at(servertest.Start(t)))
	ctx := patient(t)
	put(t, c, "pin:n", "1")
	write := p.arm(holdRequest, []string{"ma pin:n"})
	stalled := later(func() (uint64, error) { return c.Incr(ctx, "pin:n", 1) })
	waitFor(t, "the write", write.sprung)
	equal(t, "a write that was sent right behind it", got(c.Incr(ctx, "pin:n", 10))(t), 11)
	taking := later(func() (*client.Message, error) { return c.Queue("q", 1, time.Minute).Take(ctx) })
	waitForWaiters(t, c, 1)

	must(t, writeAndReadBack(ctx, c, "k", 3, func(int) int { return 0 }))
	equal(t, "a pinned read", valueOf(t, c, "pin:n"), "11")
	must(t, c.Queue("q", 1, time.Minute).Put(ctx, nil))
	got(taking())(t)
	close(write.letGo)
	equal(t, "the sum", got(stalled())(t), 12)
	equal(t, "the sum, with both copies of the other write", got(c.Incr(ctx, "pin:n", 0))(t), 12)
}

// A throttledConn stops in the middle of a large reply until the test lets it go on.
// Meanwhile its reads time out, as those of a real connection do at their deadline.
type throttledConn struct {
	net.Conn
	received int
	proceed  <-chan struct{}
}

func (c *throttledConn) Read(p []byte) (int, error) {
	if c.received > 20<<10 {
		select {
		case <-c.proceed:
		case <-time.After(time.Millisecond):
			return 0, os.ErrDeadlineExceeded
		}
	}
	n, err := c.Conn.Read(p[:min(len(p), 8<<10)])
	c.received += n
	return n, err
}

func TestReadsBehindALargeValueGoAround(t *testing.T) {
	t.Parallel()
	opts, ctx := at(servertest.Start(t)), patient(t)
	direct := connect(t, opts)
	put(t, direct, "large", strings.Repeat("x", 40<<10))
	put(t, direct, "small", "v")
	proceed := make(chan struct{})
	opts.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &throttledConn{Conn: conn, proceed: proceed}, err
	}
	c, p := throughProxy(t, opts)
	request := p.arm(holdRequest, []string{"mg large"})
	large := later(func() (client.Item, error) { return c.Get(ctx, "large") })
	waitFor(t, "the request", request.sprung)
	behind := later(func() (client.Item, error) { return c.Get(ctx, "small") })
	time.Sleep(2 * time.Millisecond)
	close(request.letGo)

	equal(t, "the value that was behind", string(got(behind())(t).Value), "v")
	equal(t, "a later value", valueOf(t, c, "small"), "v")
	close(proceed)
	equal(t, "the large value's size", len(got(large())(t).Value), 40<<10)
}

func TestCallsInABusyPipelineEndWithTheirContexts(t *testing.T) {
	t.Parallel()
	opts := at(servertest.Start(t))
	opts.Timeout = time.Hour
	c, p := throughProxy(t, opts)
	must(t, writeAndReadBack(t.Context(), c, "k", 1, func(int) int { return 0 }))
	p.silent.Store(true)
	var calls []func() (bool, error)
	for range 100 {
		calls = append(calls,
			later(func() (bool, error) { return true, c.Delete(within(t, 50*time.Millisecond), "k") }),
			later(func() (bool, error) { return true, errOf(c.Get(within(t, 50*time.Millisecond), "k")) }))
	}
	for _, call := range calls {
		wantError(t, errOf(call()), context.DeadlineExceeded)
	}
}

func TestSilentServerTimesOut(t *testing.T) {
	onBoth(t, func(t *testing.T, opts client.Options) {
		opts.Timeout = time.Second
		c, p := throughProxy(t, opts)
		works := func() bool { return writeAndReadBack(t.Context(), c, "k", 1, func(int) int { return 0 }) == nil }
		testbed.Eventually(t, "a write and a read", works)
		p.silent.Store(true)
		// The write comes first, so that it has the open connection to memcached and is sent.
		wantError(t, c.Delete(t.Context(), "k"), client.ErrOutcomeUnknown)
		wantError(t, errOf(c.Get(context.WithoutCancel(t.Context()), "k")), client.ErrUnavailable, "no answer in time")
		p.silent.Store(false)
		testbed.Eventually(t, "a write and a read", works)
	})
}
