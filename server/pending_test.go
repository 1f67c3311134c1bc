package server_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/server/servertest"
	"github.com/memcas/memcas/store"
)

// A slowDisk is a backend whose writes complete only when a test says so.
type slowDisk struct {
	*store.Replica
	queue chan submitted
	mu    sync.Mutex // orders the writes
}

func newSlowDisk(t *testing.T) *slowDisk {
	t.Helper()
	replica, err := store.NewReplica(store.DefaultPinBytes, store.DefaultMaxValue)
	if err != nil {
		t.Fatal(err)
	}
	disk := &slowDisk{Replica: replica, queue: make(chan submitted, 1024)}
	t.Cleanup(func() { close(disk.queue) })
	return disk
}

type submitted struct {
	batch *store.Batch
	done  func()
}

func (d *slowDisk) Do(b *store.Batch) {
	if b.NoWait {
		d.Read(b, 0)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.Apply(b, 0, 0)
}

func (d *slowDisk) Submit(b *store.Batch, done func()) { d.queue <- submitted{b, done} }

func (d *slowDisk) GroupCommit(submit func() bool) { submit() }

func (d *slowDisk) Defer(f func()) { go f() }

func (d *slowDisk) WatchPrefixes(f func([]string, bool)) func() {
	f(nil, true)
	return func() {}
}

// next waits for a batch, and returns its length and a function that completes it.
func (d *slowDisk) next(t *testing.T) (ops int, complete func()) {
	t.Helper()
	select {
	case s := <-d.queue:
		return len(s.batch.Ops), func() { d.complete(s) }
	case <-time.After(testbed.Patience):
		t.Fatal("no batch was submitted")
		return 0, nil
	}
}

func (d *slowDisk) complete(s submitted) {
	d.Do(s.batch)
	s.done()
}

// run completes every batch from now on.
func (d *slowDisk) run() {
	go func() {
		for s := range d.queue {
			d.complete(s)
		}
	}()
}

// wrapped hides a connection's descriptor, as TLS does.
type wrapped struct{ *net.TCPConn }

type wrappingListener struct{ *net.TCPListener }

func (l wrappingListener) Accept() (net.Conn, error) {
	nc, err := l.AcceptTCP()
	return wrapped{nc}, err
}

// onSlowDisk runs test on each driver, and on connections that hide their descriptor.
func onSlowDisk(t *testing.T, cfg server.Config, test func(t *testing.T, f fixture, disk *slowDisk)) {
	t.Helper()
	t.Parallel()
	for name, loops := range map[string]int{"plain": 0, "loop": 1, "wrapped": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := newSlowDisk(t)
			cfg := cfg
			cfg.Loops = loops
			f := fixture{servertest.StartWith(t, store.Options{Pinned: disk}, cfg), t}
			if name == "wrapped" {
				ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
				if err != nil {
					t.Fatal(err)
				}
				f.Addr = ln.Addr().String()
				go f.Server.Server.Serve(wrappingListener{ln}) //nolint:errcheck // it ends at the shutdown
			}
			test(t, f, disk)
		})
	}
}

func halfClose(t *testing.T, c *testbed.Conn) {
	t.Helper()
	if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
}

func TestRequestsBehindAPendingBatchKeepTheirOrder(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, disk *slowDisk) {
		c := f.dial()
		for i := range 20 {
			value := strings.Repeat(fmt.Sprint(i%10), 1+i*i*20)
			c.Send(fmt.Sprintf("set pin:k 0 0 %d\r\n%s\r\n", len(value), value))
			_, complete := disk.next(t)
			// More input than the buffer takes must not disturb the pending value.
			c.Send(strings.Repeat("mg absent q\r\n", i*i*10) + "mg pin:k v\r\n")
			complete()
			c.Expect(fmt.Sprintf("STORED\r\nVA %d\r\n%s\r\n", len(value), value))
		}
	})
}

func TestDeepPipelineIsOneBatch(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, disk *slowDisk) {
		const depth = 32
		c := f.dial()
		c.Send(strings.Repeat("set pin:k 0 0 1\r\nv\r\nmg pin:k v\r\n", depth))
		ops, complete := disk.next(t)
		complete()
		c.Expect(strings.Repeat("STORED\r\nVA 1\r\nv\r\n", depth))
		if ops != 2*depth {
			t.Errorf("the batch had %d operations", ops)
		}
	})
}

func TestPinnedReadsStayOnTheLoop(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, _ *slowDisk) {
		c := f.dial()
		c.Send("get pin:a b pin:c\r\n")
		c.Expect("END\r\n")
		if n := f.stat("conn_handovers"); n != 0 {
			t.Errorf("%d connections left the loop", n)
		}
	})
}

func TestHalfClosedClientGetsItsPinnedReplies(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, disk *slowDisk) {
		disk.run()
		for i := range 50 { // the end of the input comes before, with and after the last read
			c := f.dial()
			c.Ask("md pin:k")
			c.Send(strings.Repeat("ms pin:k 1\r\nv\r\nmn\r\n", i%3) + "ms pin:k 1\r\nv\r\n")
			halfClose(t, c)
			c.Expect(strings.Repeat("HD\r\nMN\r\n", i%3) + "HD\r\n")
			c.ExpectClosed()
		}
	})
}

func TestResetThatComesWithTheLastRequestIsNoticed(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, disk *slowDisk) {
		if _, err := f.Store.Set("held", nil, 0); err != nil {
			t.Fatal(err)
		}
		disk.Do(&store.Batch{Ops: []store.Op{{Kind: store.Set, Key: []byte("pin:lock")}}})
		lastRequests := []string{
			"get unfinished", "set k 0 0 1 noreply\r\nv\r\n", "delete pin:k noreply\r\n", "md pin:k\r\n",
			"ms held 1 ME W600000\r\nw\r\n", setTxn("a", lockTxn),
		}
		var completions []func()
		for _, request := range lastRequests {
			// The server reads nothing while this batch is pending, as a command follows it.
			c := f.dial()
			c.Send("delete pin:k noreply\r\nverbosity 0 noreply\r\n")
			_, complete := disk.next(t)
			completions = append(completions, complete)
			c.Send(request)
			if err := c.Conn.(*net.TCPConn).SetLinger(0); err != nil {
				t.Fatal(err)
			}
			c.Close()
		}
		disk.run()
		for _, complete := range completions {
			complete()
		}
		f.await("curr_connections", 0)
	})
}

func TestPendingBatchIsNotIdleAndOutlastsAShutdown(t *testing.T) {
	onSlowDisk(t, server.Config{IdleTimeout: 500 * time.Millisecond}, func(t *testing.T, f fixture, disk *slowDisk) {
		c := f.dial()
		c.Send("set pin:k 0 0 1\r\nv\r\n")
		_, complete := disk.next(t)
		f.dial().ExpectClosed()                           // a later connection has been idle for too long
		go f.Server.Server.Shutdown(context.Background()) //nolint:errcheck // the fixture checks its own call
		testbed.Eventually(t, "the shutdown to begin", func() bool {
			nc, err := f.Server.Server.Dial(t.Context(), "", "")
			return err != nil || nc.Close() != nil
		})
		complete()
		c.Expect("STORED\r\n")
		c.ExpectClosed()
	})
}

func TestConnectionIsIdleAfterItsPendingBatch(t *testing.T) {
	onSlowDisk(t, server.Config{IdleTimeout: 500 * time.Millisecond}, func(_ *testing.T, f fixture, disk *slowDisk) {
		disk.run()
		c := f.dial()
		c.Ask("md pin:k")
		c.Ask("md pin:k")
		c.ExpectClosed()
	})
}

func TestCompletionDoesNotWaitForAClientThatDoesNotRead(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(t *testing.T, f fixture, disk *slowDisk) {
		const rounds = 100
		value := strings.Repeat("v", 10_000)
		c := f.inProcess()
		c.Send(fmt.Sprintf("set pin:k 0 0 %d noreply\r\n%s\r\n", len(value), value))
		_, complete := disk.next(t)
		complete()
		disk.run()
		for range rounds { // far more replies than a socket pair takes
			c.Send("gat 0 pin:k\r\n")
			f.dial().Ask("md pin:other")
		}
		c.Expect(strings.Repeat(fmt.Sprintf("VALUE pin:k 0 %d\r\n%s\r\nEND\r\n", len(value), value), rounds))
	})
}

func TestLargePinnedResultsComeInSeveralBatches(t *testing.T) {
	onSlowDisk(t, server.Config{}, func(_ *testing.T, f fixture, disk *slowDisk) {
		disk.run()
		value := strings.Repeat("v", 200_000)
		c := f.dial()
		c.Send(fmt.Sprintf("set pin:k 0 0 %d\r\n%s\r\ngat 0%s\r\n", len(value), value, strings.Repeat(" pin:k", 8)))
		c.Expect("STORED\r\n" + strings.Repeat(fmt.Sprintf("VALUE pin:k 0 %d\r\n%s\r\n", len(value), value), 8) + "END\r\n")
	})
}
