package tests

import (
	"bufio"
	"crypto/tls"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/testbed"
)

func commandLogsIn(t *testing.T, addr, login string) bool {
	t.Helper()
	return testbed.Dial(t, addr).Ask("set any 0 0 "+strconv.Itoa(len(login))+"\r\n"+login) == "STORED"
}

func TestCommandReloadsUsers(t *testing.T) {
	file := commandFile(t, filepath.Join(t.TempDir(), "users"), "ann:secret1\r\n")
	s := commandStart(t, "-S", "-Y", file, "-vv")
	admits := func(ann, bob bool) {
		t.Helper()
		if a, b := commandLogsIn(t, s.Addr, "ann secret1"), commandLogsIn(t, s.Addr, "bob secret2"); a != ann || b != bob {
			t.Fatalf("ann gets in: %v, bob: %v; want %v and %v", a, b, ann, bob)
		}
	}
	admits(true, false)
	commandSays(t, testbed.Dial(t, s.Addr), "get k", "CLIENT_ERROR unauthenticated")

	commandFile(t, file, "bob:secret2\nsecret3\n")
	s.Signal(syscall.SIGHUP)
	s.WaitLog("line 2: want user:password")
	admits(true, false)

	commandFile(t, file, "bob:secret2")
	s.Signal(syscall.SIGHUP)
	s.WaitLog("reloaded the users")
	admits(false, true)
	if strings.Contains(s.Log(), "secret") {
		t.Error("the log holds a password")
	}
}

func TestCommandTakesSASLUsersFromTheEnvironment(t *testing.T) {
	cmd := commandCmd(t, "-S")
	cmd.Env = append(cmd.Env, "MEMCACHED_SASL_PWDB="+commandFile(t, filepath.Join(t.TempDir(), "users"), "ann:secret\n"))
	s := commandReady(t, cmd)
	if !commandLogsIn(t, s.Addr, "ann secret") || commandLogsIn(t, s.Addr, "ann other") {
		t.Error("the file's password is not the one that logs in")
	}
}

func commandTLSFlags(certs *testbed.Certs) []string {
	return []string{"-Z", "-o", "ssl_chain_cert=" + certs.ServerCert + ",ssl_key=" + certs.ServerKey + ",ssl_ca_cert=" + certs.CA}
}

// commandTLS makes one request over TLS, and reports whether it was answered.
func commandTLS(t *testing.T, addr string, config *tls.Config) (tls.ConnectionState, bool) {
	t.Helper()
	c, err := tls.Dial("tcp", addr, config)
	if err != nil {
		return tls.ConnectionState{}, false
	}
	defer c.Close()
	commandMust(t, c.SetDeadline(time.Now().Add(testbed.Patience)))
	_, _ = io.WriteString(c, "mn\r\n") // a failure shows in the reply
	reply, _ := bufio.NewReader(c).ReadString('\n')
	return c.ConnectionState(), reply == "MN\r\n"
}

func TestCommandChecksClientCertificates(t *testing.T) {
	certs := testbed.NewCerts(t)
	signed, anonymous, stranger := certs.ClientConfig(), certs.ClientConfig(), certs.ClientConfig()
	anonymous.Certificates = nil
	foreign := testbed.NewCerts(t).ClientConfig().Certificates[0]
	stranger.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &foreign, nil }

	for flags, want := range map[string][3]bool{
		"":                                       {true, true, true},
		"-o ssl_verify_mode=1":                   {true, true, false},
		"-o ssl_verify_mode=2":                   {true, false, false},
		"-o ssl_verify_mode=3":                   {true, false, false},
		"-l mtls:127.0.0.1":                      {true, false, false},
		"-l btls:127.0.0.1 -o ssl_verify_mode=2": {true, true, true},
	} {
		s := commandStart(t, append(commandTLSFlags(certs), strings.Fields(flags)...)...)
		var got [3]bool
		for i, config := range []*tls.Config{signed, anonymous, stranger} {
			_, got[i] = commandTLS(t, s.Addr, config)
		}
		if got != want {
			t.Errorf("%q serves a signed, an anonymous and a foreign client: %v, want %v", flags, got, want)
		}
	}
}

func TestCommandTLSOptions(t *testing.T) {
	certs, plain := testbed.NewCerts(t), testbed.FreeAddr(t)
	old := certs.ClientConfig()
	old.MaxVersion, old.ClientSessionCache = tls.VersionTLS12, tls.NewLRUClientSessionCache(1)

	s := commandStart(t, append(commandTLSFlags(certs), "-l", "127.0.0.1,notls:"+plain,
		"-o", "ssl_session_cache,ssl_ciphers=ECDHE-ECDSA-CHACHA20-POLY1305")...)
	commandSays(t, testbed.Dial(t, plain), "mn", "MN")
	for _, resumed := range []bool{false, true} {
		state, ok := commandTLS(t, s.Addr, old)
		if !ok || state.DidResume != resumed || state.CipherSuite != tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 {
			t.Errorf("served: %v, resumed: %v (want %v), suite %s", ok, state.DidResume, resumed, tls.CipherSuiteName(state.CipherSuite))
		}
	}
	unencrypted := testbed.Dial(t, s.Addr)
	unencrypted.Send("version\r\n")
	if reply := unencrypted.Rest(); strings.Contains(reply, "VERSION") {
		t.Errorf("the TLS port answered plain text with %q", reply)
	}

	fromNotepad := "\ufeff" + strings.ReplaceAll(commandRead(t, certs.ServerCert)+commandRead(t, certs.ServerKey), "\n", "\r\n")
	oneFile := commandFile(t, filepath.Join(t.TempDir(), "pem"), fromNotepad)
	s = commandStart(t, "-Z", "-o", "ssl_min_version=tlsv1.3,ssl_chain_cert="+oneFile)
	_, servesOld := commandTLS(t, s.Addr, old)
	if _, servesNew := commandTLS(t, s.Addr, certs.ClientConfig()); servesOld || !servesNew {
		t.Errorf("serves TLS 1.2: %v, and TLS 1.3: %v", servesOld, servesNew)
	}
}

func TestCommandReloadsCertificates(t *testing.T) {
	live, second, third := testbed.NewCerts(t), testbed.NewCerts(t), testbed.NewCerts(t)
	s := commandStart(t, append(commandTLSFlags(live), "-o", "ssl_verify_mode=2")...)
	serves := func(want *testbed.Certs) {
		t.Helper()
		for i, certs := range []*testbed.Certs{live, second, third} {
			if _, ok := commandTLS(t, s.Addr, certs.ClientConfig()); ok != (certs == want) {
				t.Fatalf("the client of authority %d is served: %v", i+1, ok)
			}
		}
	}
	install := func(certs *testbed.Certs) {
		commandFile(t, live.ServerCert, commandRead(t, certs.ServerCert))
		commandFile(t, live.ServerKey, commandRead(t, certs.ServerKey))
		commandFile(t, live.CA, commandRead(t, certs.CA))
	}
	raw, err := tls.Dial("tcp", s.Addr, live.ClientConfig())
	commandMust(t, err)
	open := testbed.Wrap(t, raw)

	commandFile(t, live.ServerCert, commandRead(t, second.ServerCert)) // without its key
	s.Signal(syscall.SIGHUP)
	s.WaitLog("could not reload the certificates")
	serves(live)

	install(second)
	s.Signal(syscall.SIGHUP)
	s.WaitLog("reloaded the certificates")
	serves(second)

	install(third)
	commandSays(t, open, "refresh_certs", "OK")
	serves(third)
}

func TestCommandMetrics(t *testing.T) {
	get := func(s *testbed.Server, path string) (int, string) {
		t.Helper()
		reply, err := http.Get("http://" + commandAddrs(s.Process, "serving metrics")[0] + path)
		commandMust(t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		commandMust(t, err)
		return reply.StatusCode, string(body)
	}
	s := commandStart(t, "--metrics-addr", "127.0.0.1:0")
	c := testbed.Dial(t, s.Addr)
	commandSays(t, c, "set pin:k 0 0 1\r\nv", "STORED")
	commandSays(t, c, "get absent", "END")
	commandSays(t, c, "stats reset", "RESET") // which a counter must outlast

	_, page := get(s, "/metrics")
	for _, line := range []string{
		"# TYPE memcas_get_misses_total counter\nmemcas_get_misses_total 1\n",
		"# TYPE memcas_pinned_items gauge\nmemcas_pinned_items 1\n",
		"\nmemcas_build_info{version=", "\ngo_goroutines ",
	} {
		if !strings.Contains(page, line) {
			t.Errorf("/metrics lacks %q:\n%s", line, page)
		}
	}
	if code, body := get(s, "/healthz"); code != http.StatusOK {
		t.Errorf("/healthz: %d %q", code, body)
	}
	self := testbed.FreeAddr(t)
	alone := commandStart(t, "--metrics-addr", "127.0.0.1:0", "--peer-addr", self, "--peers", self+","+testbed.FreeAddr(t))
	health, _ := get(alone, "/healthz")
	if live, _ := get(alone, "/livez"); live != http.StatusOK || health != http.StatusServiceUnavailable {
		t.Errorf("without a quorum /livez gives %d, and /healthz %d", live, health)
	}
	if code, _ := get(s, "/debug/pprof/heap"); code != http.StatusNotFound {
		t.Errorf("the profiler, not asked for, answers %d", code)
	}
	if code, _ := get(commandStart(t, "--metrics-addr", "127.0.0.1:0", "--pprof"), "/debug/pprof/heap"); code != http.StatusOK {
		t.Errorf("the profiler answers %d", code)
	}
}
