package bench

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/memcas/memcas/bench/internal/process"
)

// StandardFlags follow a server command that does not mention {port}. Both
// memcached and memcas take them.
const StandardFlags = "-l 127.0.0.1 -p {port} -m {mb} -t {threads} -c 4096 -u {user} {tls}"

// A runningServer is a server that [Compare] started.
type runningServer struct {
	*process.Process
	target Target
	dir    string // holds its log and certificate, and is its {dir}
}

// A launch says how to start a server.
type launch struct {
	command   string
	memoryMiB int
	tls       bool
	cpus      []int
}

func (l launch) start(ctx context.Context) (*runningServer, error) {
	dir, err := os.MkdirTemp("", "memcas-bench-")
	if err != nil {
		return nil, err
	}
	s := &runningServer{dir: dir}
	if err := l.startIn(ctx, s); err != nil {
		s.stop()
		return nil, fmt.Errorf("%q: %w", l.command, err)
	}
	return s, nil
}

func (l launch) startIn(ctx context.Context, s *runningServer) (err error) {
	s.target.Addrs, err = process.FreeAddrs(1)
	if err != nil {
		return err
	}
	addr := s.target.Addrs[0]
	_, port, _ := net.SplitHostPort(addr) // The address came from a listener.
	tlsFlags := ""
	if l.tls {
		s.target.TLS, err = writeCertificate(filepath.Join(s.dir, "tls.pem"))
		if err != nil {
			return err
		}
		tlsFlags = `-Z -o ssl_chain_cert="$1/tls.pem",ssl_key="$1/tls.pem"`
	}
	line := strings.NewReplacer(
		"{port}", port, "{mb}", strconv.Itoa(l.memoryMiB), "{threads}", strconv.Itoa(len(l.cpus)),
		"{user}", `"$(id -un)"`, "{dir}", `"$1"`, "{tls}", tlsFlags,
	).Replace(l.command)

	cmd := exec.Command("/bin/sh", "-c", "exec "+line, "sh", s.dir)
	// This keeps the pinned keys of memcas out of the user's own state folder.
	cmd.Env = append(os.Environ(), "STATE_DIRECTORY="+filepath.Join(s.dir, "state"))
	s.Process, err = process.Start(cmd, l.cpus, filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	return s.AwaitListening(ctx, addr, DefaultTimeout)
}

func (s *runningServer) stop() {
	if s.Process != nil {
		s.Kill()
	}
	_ = os.RemoveAll(s.dir)
}

// writeCertificate writes a new key and its certificate for 127.0.0.1 to one
// file, and returns the settings of a client that trusts it.
func writeCertificate(path string) (*tls.Config, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyBytes, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})...)
	return &tls.Config{RootCAs: roots}, os.WriteFile(path, text, 0o600)
}
