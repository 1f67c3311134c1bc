package tests

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/memcas/memcas/internal/testbed"
)

// The server's settings, in MiB.
const abuseCacheMiB, abusePinnedMiB, abuseBufferMiB = 16, 4, 16

// The parts of the bound on memory that docs/limits.md states.
const (
	abuseProgramBytes = 32 << 20
	abuseFixedBytes   = abuseProgramBytes + (abuseCacheMiB+abusePinnedMiB*5/4+2+4*(abuseBufferMiB+16))<<20
	abuseBusyBytes    = 128 << 10 // for each connection
	abuseQuietBytes   = 8 << 10   // for one that is idle, or has not logged in
)

// abuseBigValue is the size of the item "big".
const abuseBigValue = 1_000_000

// An abuse is the behaviour of a crowd of bad clients. A client may fail in any
// way, as the server is free to drop it. It is called again when it returns,
// and stopped by a reset.
type abuse struct {
	clients int
	login   bool // the server wants one, and the crowd never gives it
	act     func(ctx context.Context, c net.Conn)
}

// abuseHold sends a request, and then neither sends nor reads.
func abuseHold(request string) func(context.Context, net.Conn) {
	data := []byte(request)
	return func(ctx context.Context, c net.Conn) {
		_, _ = c.Write(data)
		<-ctx.Done()
	}
}

// abuseRepeat sends head, and then body for as long as the server takes it.
func abuseRepeat(head, body string, read bool) func(context.Context, net.Conn) {
	data := []byte(strings.Repeat(body, 1+16<<10/len(body)))
	return func(_ context.Context, c net.Conn) {
		if read {
			go func() { _, _ = io.Copy(io.Discard, c) }()
		}
		for _, err := io.WriteString(c, head); err == nil; {
			_, err = c.Write(data)
		}
	}
}

func abuses() map[string]abuse {
	half := strings.Repeat("x", abuseBigValue/5)
	return map[string]abuse{
		"never read":              {2000, false, abuseHold(strings.Repeat("get big\r\n", 100))},
		"never read a multiget":   {500, false, abuseHold("get" + strings.Repeat(" big", 10_000) + "\r\n")},
		"never read in binary":    {500, false, abuseHold(strings.Repeat(packetEncode("@get key=big"), 100))},
		"never read key listings": {500, false, abuseHold(strings.Repeat("lru_crawler metadump all\r\n", 100))},
		"never read stats":        {500, false, abuseHold(strings.Repeat("stats conns\r\nstats\r\n", 1000))},
		"never finish a value":    {2000, false, abuseHold("set k 0 0 1000000\r\n" + half)},
		"never finish in binary":  {1000, false, abuseHold(packetEncode("@set key=k bodylen=1000000 value=" + half))},
		"never start a value":     {2000, false, abuseHold("set k 0 0 1000000\r\n")},
		"never finish a get line": {50, false, abuseRepeat("get ", "absent ", false)},
		"send a value of 2 GB":    {20, false, abuseRepeat("set k 0 0 2000000000\r\n", "x", false)},
		"pipeline and never read": {500, false, abuseRepeat("", "get key1\r\n", false)},
		"pipeline without end":    {12, false, abuseRepeat("", "get key1\r\nset k 0 0 1\r\nx\r\nincr pin:n 1\r\n", true)},
		"pipeline behind a wait":  {500, false, abuseRepeat("mg absent C0 W3600000\r\n", "get big\r\n", false)},
		"wait with a large value": {200, false, abuseHold("ms pin:kept 1000000 ME W3600000\r\n" + strings.Repeat(half, 5) + "\r\n")},
		"send before login":       {1000, true, abuseHold("set k 0 0 1000000\r\n" + half)},
		"send SASL without end":   {1000, true, abuseHold(packetEncode("@sasl_auth key=PLAIN bodylen=1000000 value=" + half))},
		"reset in mid-reply": {100, false, func(_ context.Context, c net.Conn) {
			_, _ = io.WriteString(c, "get big big big\r\n")
			_, _ = c.Read(make([]byte, 100))
		}},
	}
}

// TestAbuse turns each crowd loose on a server of its own. Memory must stay
// within its bounds, stored data intact, and a good client served throughout.
func TestAbuse(t *testing.T) {
	all, clients := abuses(), 0
	for _, a := range all {
		clients += a.clients
	}
	needDescriptors(t, clients)
	for name, a := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // much of the time goes to waiting for stalled clients to be cut off
			a.run(t, max(300*time.Millisecond, testbed.Long()/time.Duration(len(all))))
		})
	}
}

func (a abuse) run(t *testing.T, duration time.Duration) {
	flags := strings.Fields(fmt.Sprintf("--in-memory -c 4096 -m %d --pin-memory %d --buffer-memory %d",
		abuseCacheMiB, abusePinnedMiB, abuseBufferMiB))
	bound := int64(abuseFixedBytes + a.clients*abuseBusyBytes)
	if a.login {
		flags, bound = append(flags, "-Y"), int64(abuseProgramBytes+a.clients*abuseQuietBytes)
	}
	s := testbed.Memcas(t, withUsersFile(t, flags)...)
	dial := func() *testbed.Conn {
		c := testbed.Dial(t, s.Addr)
		if a.login {
			logIn(c)
		}
		return c
	}
	good, big := dial(), strings.Repeat("b", abuseBigValue)
	toolFill(good, "key", 2000)
	good.Send(fmt.Sprintf("ms big %d\r\n%s\r\nms pin:kept 4\r\nkept\r\n", len(big), big))
	good.Expect("HD\r\nHD\r\n")

	stop := a.start(t, s.Addr)
	defer stop()
	var slowest time.Duration
	for i, end := 0, time.Now().Add(duration); i < 10 || time.Now().Before(end); i++ {
		start := time.Now()
		good.Send(fmt.Sprintf("ms good 6\r\n%06d\r\nmg good v\r\n", i%1e6))
		good.Expect(fmt.Sprintf("HD\r\nVA 6\r\n%06d\r\n", i%1e6))
		slowest = max(slowest, time.Since(start))
		time.Sleep(10 * time.Millisecond)
	}
	// Large values compete with the crowd for buffers.
	start := time.Now()
	good.Send("mg big v\r\n")
	good.Expect(fmt.Sprintf("VA %d\r\n%s\r\n", len(big), big))
	good.Send(fmt.Sprintf("ms good %d\r\n%s\r\n", len(big), big))
	good.Expect("HD\r\n")
	large := time.Since(start)
	newcomer := dial()
	newcomer.Send("mg key7 v\r\n")
	newcomer.Expect("VA 4\r\nkey7\r\n")
	stop()

	testbed.Eventually(t, "the bad clients' connections to end", func() bool {
		return good.Stat("curr_connections") == 2 && good.Stat("curr_waiters") == 0
	})
	good.Send("mg pin:kept v\r\nmg key7 v\r\n")
	good.Expect("VA 4\r\nkept\r\nVA 4\r\nkey7\r\n")
	peak := s.PeakRSS()
	t.Logf("%d clients: peak %d of %d MiB; slowest small reply %v; a large get and set %v",
		a.clients, peak>>20, bound>>20, slowest, large)
	if peak > bound {
		t.Errorf("memory peaked at %d MiB, above %d", peak>>20, bound>>20)
	}
}

// start returns once every client has connected.
func (a abuse) start(t *testing.T, addr string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	dialer := net.Dialer{Timeout: testbed.Patience, Control: abuseShrinkBuffers}
	var running sync.WaitGroup
	var connecting errgroup.Group
	connecting.SetLimit(64) // well within the server's backlog
	for range a.clients {
		connecting.Go(func() error {
			c, err := dialer.DialContext(ctx, "tcp", addr)
			running.Go(func() {
				for err := err; err == nil; c, err = dialer.DialContext(ctx, "tcp", addr) {
					a.once(ctx, c)
				}
			})
			return err
		})
	}
	stop = func() { cancel(); running.Wait() }
	if err := connecting.Wait(); err != nil {
		stop()
		t.Fatal(err)
	}
	return stop
}

func (a abuse) once(ctx context.Context, c net.Conn) {
	defer resetConn(c)
	defer context.AfterFunc(ctx, func() { resetConn(c) })()
	a.act(ctx, c)
}

// abuseShrinkBuffers keeps the kernel from absorbing megabytes per connection,
// which would spare the server and starve the machine.
func abuseShrinkBuffers(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		// Where one is refused, the test is only milder.
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<10)
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF, 32<<10)
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 2<<10)
	})
}

func needDescriptors(t *testing.T, connections int) {
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if want := uint64(connections) + 500; limit.Cur < want {
		testbed.Missing(t, fmt.Sprintf("a limit of %d open files", want))
	}
}
