package process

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

	"github.com/memcas/memcas/internal/ports"
)

// A Server is a server that a [Launch] started.
type Server struct {
	*Process
	Addr string
	TLS  *tls.Config // for its clients; nil without TLS
	dir  string      // holds its log and certificate, and is its {dir}

	reserved *ports.Reservation
}

// A Launch says how to start a server from a shell command.
type Launch struct {
	Command   string // with {port} and the other placeholders of docs/bench.md
	MemoryMiB int
	TLS       bool
	CPUs      []int
	Timeout   time.Duration // for it to start listening
}

// Start starts the server, and waits until it listens.
func (l Launch) Start(ctx context.Context) (*Server, error) {
	reserved, err := ports.Reserve(1)
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: reserved.Addrs[0], reserved: reserved}
	if err := l.startIn(ctx, s); err != nil {
		s.Stop()
		return nil, fmt.Errorf("%q: %w", l.Command, err)
	}
	return s, nil
}

func (l Launch) startIn(ctx context.Context, s *Server) (err error) {
	s.dir, err = os.MkdirTemp("", "memcas-bench-")
	if err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(s.Addr) // A reserved address has a port.
	tlsFlags := ""
	if l.TLS {
		s.TLS, err = writeCertificate(filepath.Join(s.dir, "tls.pem"))
		if err != nil {
			return err
		}
		tlsFlags = `-Z -o ssl_chain_cert="$1/tls.pem",ssl_key="$1/tls.pem"`
	}
	line := strings.NewReplacer(
		"{port}", port, "{mb}", strconv.Itoa(l.MemoryMiB), "{threads}", strconv.Itoa(len(l.CPUs)),
		"{user}", `"$(id -un)"`, "{dir}", `"$1"`, "{tls}", tlsFlags,
	).Replace(l.Command)

	cmd := exec.Command("/bin/sh", "-c", "exec "+line, "sh", s.dir)
	// This keeps the pinned keys of memcas out of the user's own state folder.
	cmd.Env = append(os.Environ(), "STATE_DIRECTORY="+filepath.Join(s.dir, "state"))
	s.Process, err = Start(cmd, l.CPUs, filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	return s.AwaitListening(ctx, s.Addr, l.Timeout)
}

// Stop kills the server and deletes its folder.
func (s *Server) Stop() {
	if s.Process != nil {
		s.Kill()
	}
	s.reserved.Release()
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
