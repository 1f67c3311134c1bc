package testbed_test

import (
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

func TestRestartStartsANewProcessOnTheSameAddress(t *testing.T) {
	old := testbed.Memcached(t)
	s := old.Restart("-m", "32")
	c := testbed.Dial(t, old.Addr)
	if !old.Exited() || c.Stat("pid") != int64(s.Pid()) || c.Stat("limit_maxbytes") != 32<<20 {
		t.Errorf("old process ended: %v; stats: %v; want pid %d with 32 MiB", old.Exited(), c.Stats(), s.Pid())
	}
	if rss, peak := s.RSS(), s.PeakRSS(); rss < 1<<20 || rss > 1<<30 || peak < rss/2 {
		t.Errorf("RSS %d and peak %d are not bytes of an idle memcached", rss, peak)
	}
}

func TestAFreePortIsReservedUntilItsTestEnds(t *testing.T) {
	if lock, err := net.ListenPacket("udp", testbed.FreeAddr(t)); err == nil {
		_ = lock.Close()
		t.Error("another process could be given the same port")
	}
}

func TestCertsAuthenticateBothEnds(t *testing.T) {
	certs := testbed.NewCerts(t)
	config := certs.ServerConfig()
	config.ClientAuth = tls.RequireAndVerifyClientCert
	l, err := tls.Listen("tcp", testbed.FreeAddr(t), config)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = l.Close() }()
	go func() {
		if c, err := l.Accept(); err == nil {
			_, _ = io.WriteString(c, "hello\r\n")
			_ = c.Close()
		}
	}()
	raw, err := tls.Dial("tcp", l.Addr().String(), certs.ClientConfig())
	if err != nil {
		t.Fatal(err)
	}
	c := testbed.Wrap(t, raw)
	c.Expect("hello\r\n")
	c.ExpectClosed()
}
