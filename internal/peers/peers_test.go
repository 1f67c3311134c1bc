package peers

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// narrowConn reads at a limited rate, in bytes a second.
type narrowConn struct {
	net.Conn
	rate int
}

func (c narrowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), 1000)])
	time.Sleep(time.Duration(n) * time.Second / time.Duration(c.rate))
	return n, err
}

func send(s *Stream, message []byte) bool {
	defer s.Flush()
	return s.Send(func(b []byte) []byte { return append(b, message...) })
}

func TestStreamKeepsOrderOverANarrowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got [][]byte
		var wg sync.WaitGroup
		s := NewStream(func(context.Context) (net.Conn, error) {
			near, far := net.Pipe()
			wg.Go(func() {
				_ = ReadStream(narrowConn{far, 10_000}, func(messages [][]byte) error {
					for _, m := range messages {
						got = append(got, bytes.Clone(m))
					}
					return nil
				})
			})
			return near, nil
		})
		ctx, stop := context.WithCancel(t.Context())
		wg.Go(func() { s.Run(ctx, func(err error) { t.Errorf("the stream failed: %v", err) }) })
		var want [][]byte
		for i, size := range []int{1, 5, 1 << 20, 3, bufferBytes - 2, bufferBytes, bufferBytes + 1, 2} {
			want = append(want, bytes.Repeat([]byte{byte(i)}, size))
			send(s, want[i])
		}
		time.Sleep(10 * time.Minute) // The largest message alone takes 100 s, and then the stream is idle.
		stop()
		wg.Wait()
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%d messages arrived, and they are not the %d that were sent", len(got), len(want))
		}
	})
}

func TestStreamLeavesASilentPeerAndDialsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials, failures atomic.Int32
		s := NewStream(func(context.Context) (net.Conn, error) {
			dials.Add(1)
			near, _ := net.Pipe()
			return near, nil
		})
		go s.Run(t.Context(), func(error) { failures.Add(1) })
		send(s, []byte("lost"))
		time.Sleep(streamTimeout + redialPause/2)
		if failures.Load() != 1 || send(s, []byte("dropped")) {
			t.Errorf("%d failures were reported, or a message was queued without a connection", failures.Load())
		}
		time.Sleep(redialPause)
		if dials.Load() != 2 {
			t.Errorf("%d dials", dials.Load())
		}
	})
}

func TestTransferTimesOutOnlyWithoutProgress(t *testing.T) {
	data := bytes.Repeat([]byte("snapshot"), 100_000)
	write := func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() {
			download := NewDownload(narrowConn{far, 500})
			got, err := io.ReadAll(download)
			if err == nil && bytes.Equal(got, data) {
				_ = download.Accept()
			}
		}()
		start := time.Now()
		must(t, Transfer(t.Context(), near, write))
		if time.Since(start) < 10*transferTimeout {
			t.Errorf("the transfer took only %v", time.Since(start))
		}

		near, far = net.Pipe()
		go func() { _, _ = io.CopyN(io.Discard, NewDownload(far), 200_000) }()
		err := Transfer(t.Context(), near, write)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a stalled transfer gave %v", err)
		}
	})
}

func TestChunksShowAnEarlyEnd(t *testing.T) {
	var wire bytes.Buffer
	must(t, Upload(&wire, func(w io.Writer) error {
		_, err := io.WriteString(w, "all of it")
		return err
	}))
	for size := range wire.Len() {
		_, err := io.ReadAll(NewChunkReader(bytes.NewReader(wire.Bytes()[:size])))
		if !errors.Is(err, ErrCutOff) {
			t.Errorf("%d of %d bytes gave %v", size, wire.Len(), err)
		}
	}
}

// echoServer answers each hello with itself, and keeps the connection open.
func echoServer(t *testing.T, secure *tls.Config) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s := Server[string]{
		TLS:    func() *tls.Config { return secure },
		Refuse: func(conn net.Conn, err error) { _ = Send(conn, err.Error()) },
		Handle: func(conn net.Conn, hello string) {
			_ = Send(conn, hello)
			_, _ = io.Copy(conn, conn)
		},
	}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() { s.Serve(t.Context(), l) })
	return l.Addr().String()
}

func greet(t *testing.T, addr string, secure *tls.Config) (net.Conn, string) {
	conn, err := Dial(t.Context(), addr, secure)
	if err != nil {
		return nil, err.Error()
	}
	t.Cleanup(func() { conn.Close() })
	_ = Send(conn, "hello")
	answer, err := Receive[string](conn)
	if err != nil {
		return conn, err.Error()
	}
	return conn, answer
}

func TestConnectionLimits(t *testing.T) {
	addr := echoServer(t, nil)
	first, _ := greet(t, addr, nil)
	for range 2 * maxHandshakes {
		idle, err := Dial(t.Context(), addr, nil)
		must(t, err)
		defer idle.Close()
	}
	for i := 1; i < maxConns; i++ {
		_, answer := greet(t, addr, nil)
		if answer != "hello" {
			t.Fatalf("connection %d got %q", i, answer)
		}
	}
	_, answer := greet(t, addr, nil)
	if answer != ErrTooManyConns.Error() {
		t.Errorf("a connection past the limit got %q", answer)
	}
	must(t, Send(first, "still open"))
	answer, err := Receive[string](first)
	if answer != "still open" {
		t.Errorf("the first connection gave %q, %v", answer, err)
	}
}

func TestOnlyPeersAreAccepted(t *testing.T) {
	certs, others := testbed.NewCerts(t), testbed.NewCerts(t)
	roots := certs.ClientConfig().RootCAs
	peer := &tls.Config{RootCAs: roots, Certificates: certs.ServerConfig().Certificates}
	addr := echoServer(t, peer)
	for name, secure := range map[string]*tls.Config{
		"a peer's certificate":            peer,
		"no TLS":                          nil,
		"no certificate":                  {RootCAs: roots},
		"a cache client's certificate":    certs.ClientConfig(),
		"another authority's certificate": {RootCAs: roots, Certificates: others.ServerConfig().Certificates},
	} {
		_, answer := greet(t, addr, secure)
		if (answer == "hello") != (secure == peer) {
			t.Errorf("a caller with %s got %q", name, answer)
		}
	}
	_, notAfter := Validity(peer)
	if days := time.Until(notAfter).Hours() / 24; days < 29 || days > 30 {
		t.Errorf("the certificate is said to expire in %.1f days", days)
	}
}
