package server_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
	"github.com/memcas/memcas/server"
)

func TestHostAndClientsShareItems(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		c := f.dial()
		for _, key := range []string{"k", "pin:k"} {
			c.Send("set " + key + " 7 0 2\r\n41\r\n")
			c.Expect("STORED\r\n")
			if n, err := f.Store.Incr(key, 1); n != 42 || err != nil {
				t.Fatalf("Incr(%s) = %d, %v", key, n, err)
			}
			c.Send("get " + key + "\r\n")
			c.Expect("VALUE " + key + " 7 2\r\n42\r\nEND\r\n")
		}
	})
}

func TestDialNeedsNoPortOrLogin(t *testing.T) {
	f := start(t, server.Config{Authenticate: func(_, _ []byte) bool { return false }})
	nc, err := f.Server.Server.Dial(t.Context(), "", "")
	if err != nil {
		t.Fatal(err)
	}
	if got := testbed.Wrap(t, nc).Ask("get k"); got != "END" {
		t.Errorf("in process, get gave %q", got)
	}
	if got := f.dial().Ask("get k"); got != "CLIENT_ERROR unauthenticated" {
		t.Errorf("over TCP, get gave %q", got)
	}
}

func TestConnectionLimit(t *testing.T) {
	onBothDrivers(t, server.Config{MaxConns: 1}, func(t *testing.T, f fixture) {
		first := f.dial()
		first.Ask("mn")
		second := f.dial()
		second.Expect("ERROR Too many open connections\r\n")
		second.ExpectClosed()

		first.Close()
		f.await("curr_connections", 0)
		if got := f.dial().Ask("mn"); got != "MN" {
			t.Errorf("after a place came free, mn gave %q", got)
		}
	})
}

func TestShutdownFinishesRepliesInFlight(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		const gets = 24 // more than the sockets' buffers hold
		reply := f.setLarge(1 << 20)
		idle, waiting, reading := f.dial(), f.dial(), f.dial()
		idle.Ask("mn")
		waiting.Send("mg absent W60000\r\n")
		f.await("curr_waiters", 1)
		reading.Send(strings.Repeat("get k\r\n", gets))
		reading.Expect(reply)

		done := make(chan error)
		go func() { done <- f.Server.Server.Shutdown(context.Background()) }()
		idle.ExpectClosed()
		waiting.Expect("EN\r\n")
		waiting.ExpectClosed()
		reading.Send("get unread\r\n") // closing over unread input would reset the connection
		if got := reading.Rest(); got != strings.Repeat(reply, gets-1) {
			t.Errorf("got %d bytes of %d", len(got), (gets-1)*len(reply))
		}
		reading.Close()
		if err := <-done; err != nil {
			t.Errorf("Shutdown: %v", err)
		}
		if c, err := net.Dial("tcp", f.Addr); err == nil {
			c.Close()
			t.Error("the port is still open")
		}
	})
}

func TestShutdownCutsOffWhenItsContextEnds(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		f.setLarge(1 << 20)
		f.dial().Send(strings.Repeat("get k\r\n", 64))
		testbed.Eventually(t, "the reply to stall", func() bool { return f.stat("buffer_bytes") > 0 })
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if err := f.Server.Server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Shutdown = %v", err)
		}
		f.await("curr_connections", 0)
	})
}

func TestServingEndsWithErrServerClosed(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		srv := f.Server.Server
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		results := make(chan error, 4)
		go func() { results <- srv.Serve(ln) }()
		go func() { results <- srv.ListenAndServe("127.0.0.1:0") }()
		testbed.Dial(t, ln.Addr().String()).Ask("mn")
		if err := srv.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		_, err = srv.Listen("127.0.0.1:0")
		results <- err
		_, err = srv.Dial(t.Context(), "", "")
		results <- err
		for range cap(results) {
			if err := <-results; !errors.Is(err, server.ErrServerClosed) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestListenBindsAllOrNothing(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		free := testbed.FreeAddr(t)
		if _, err := f.Server.Server.Listen(free, f.Addr); err == nil || !strings.Contains(err.Error(), f.Addr) {
			t.Fatalf("Listen on a busy port = %v", err)
		}
		if _, err := f.Server.Server.Listen(free); err != nil {
			t.Errorf("the free port stayed bound: %v", err)
		}
	})
}

func TestPanicClosesOneConnection(t *testing.T) {
	cfg := server.Config{Logger: slog.New(slog.DiscardHandler), OnVerbosity: func(int) { panic("planted") }}
	onBothDrivers(t, cfg, func(_ *testing.T, f fixture) {
		bystander, victim := f.dial(), f.dial()
		victim.Send("set k 0 0 1\r\na\r\nverbosity 1\r\n")
		victim.ExpectClosed()
		bystander.Send("set k 0 0 1\r\nb\r\nget k\r\n")
		bystander.Expect("STORED\r\nVALUE k 0 1\r\nb\r\nEND\r\n")
	})
}

func TestTimeouts(t *testing.T) {
	const short = 100 * time.Millisecond
	t.Run("idle", func(t *testing.T) {
		onBothDrivers(t, server.Config{IdleTimeout: short}, func(t *testing.T, f fixture) {
			waiting, idle := f.dial(), f.dial()
			waiting.Send("mg k v W60000\r\n")
			idle.ExpectClosed()
			f.dial().Send("set k 0 0 1\r\nv\r\n")
			waiting.Expect("VA 1\r\nv\r\n")
			if f.stat("idle_kicks") == 0 {
				t.Error("the closing was not counted")
			}
		})
	})
	t.Run("login", func(t *testing.T) {
		cfg := server.Config{LoginTimeout: short, Authenticate: func(_, _ []byte) bool { return true }}
		onBothDrivers(t, cfg, func(t *testing.T, f fixture) {
			member := f.dial()
			member.Send("set any 0 0 3\r\nu p\r\n")
			member.Expect("STORED\r\n")
			f.dial().ExpectClosed()
			if got := member.Ask("mn"); got != "MN" {
				t.Errorf("after login, mn gave %q", got)
			}
		})
	})
	t.Run("stall", func(t *testing.T) {
		onBothDrivers(t, server.Config{StallTimeout: short}, func(_ *testing.T, f fixture) {
			f.setLarge(1 << 20)
			f.dial().Send(strings.Repeat("get k\r\n", 64))
			f.await("total_connections", 2)
			f.await("curr_connections", 0)
			f.await("buffer_bytes", 0)
		})
	})
}

func TestGetAndSetDoNotAllocate(t *testing.T) {
	if raceEnabled {
		t.Skip("under the race detector, sync.Pool drops items on purpose")
	}
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		c, err := net.Dial("tcp", f.Addr)
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		request := []byte("set k 0 0 1\r\nv\r\nget k absent\r\nms k 1 T60\r\nw\r\nmg k v f t\r\n")
		const want = "STORED\r\nVALUE k 0 1\r\nv\r\nEND\r\nHD\r\nVA 1 f0 t60\r\nw\r\n"
		reply := make([]byte, len(want))
		allocs := testing.AllocsPerRun(200, func() {
			if _, err := c.Write(request); err != nil {
				t.Fatal(err)
			}
			if _, err := io.ReadFull(c, reply); err != nil || string(reply) != want {
				t.Fatalf("got %q, %v", reply, err)
			}
		})
		if allocs != 0 {
			t.Errorf("%v allocations for each exchange", allocs)
		}
	})
}

func TestLateInputLosesNoReplies(t *testing.T) {
	onBothDrivers(t, server.Config{}, func(t *testing.T, f fixture) {
		reply := f.setLarge(900 << 10)
		c := f.dial()
		c.Send("get k\r\nquit\r\n")
		testbed.Eventually(t, "the reply to be written", func() bool { return f.stat("bytes_written") > uint64(len(reply)) })
		c.Send("late\r\n")
		if got := c.Rest(); got != reply {
			t.Errorf("got %d bytes of %d", len(got), len(reply))
		}
	})
}
