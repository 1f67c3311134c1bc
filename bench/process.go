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
	"syscall"
	"time"
)

// StandardFlags follow a server command that does not mention {port}. Both
// memcached and memcas take them.
const StandardFlags = "-l 127.0.0.1 -p {port} -m {mb} -t {threads} -c 4096 -u {user} {tls}"

// A process is a server that [Compare] started.
type process struct {
	target Target
	cmd    *exec.Cmd
	dir    string // holds its log and certificate, and is its {dir}
	exited chan struct{}
}

// A launch says how to start a server.
type launch struct {
	command   string
	memoryMiB int
	tls       bool
	cpus      []int
}

func (l launch) start(ctx context.Context) (_ *process, err error) {
	p := &process{exited: make(chan struct{})}
	if p.dir, err = os.MkdirTemp("", "memcas-bench-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.stop()
		}
	}()
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	addr := probe.Addr().(*net.TCPAddr)
	p.target.Addrs = []string{addr.String()}
	_ = probe.Close()

	tlsFlags := ""
	if l.tls {
		if p.target.TLS, err = writeCertificate(filepath.Join(p.dir, "tls.pem")); err != nil {
			return nil, err
		}
		tlsFlags = `-Z -o ssl_chain_cert="$1/tls.pem",ssl_key="$1/tls.pem"`
	}
	line := strings.NewReplacer(
		"{port}", strconv.Itoa(addr.Port), "{mb}", strconv.Itoa(l.memoryMiB), "{threads}", strconv.Itoa(len(l.cpus)),
		"{user}", `"$(id -un)"`, "{dir}", `"$1"`, "{tls}", tlsFlags,
	).Replace(l.command)

	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command("/bin/sh", "-c", "exec "+line, "sh", p.dir)
	cmd.Stdout, cmd.Stderr = log, log
	// Keeps a memcas without --in-memory out of the user's own state folder.
	cmd.Env = append(os.Environ(), "STATE_DIRECTORY="+filepath.Join(p.dir, "state"))
	if err := startOn(cmd, l.cpus); err != nil {
		return nil, err
	}
	p.cmd = cmd
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(p.exited)
	}()
	if err := p.await(ctx); err != nil {
		return nil, fmt.Errorf("%q: %w", l.command, p.explain(err))
	}
	return p, nil
}

// await waits until the server accepts connections.
func (p *process) await(ctx context.Context) error {
	deadline := time.Now().Add(DefaultTimeout)
	for {
		conn, err := net.Dial("tcp", p.target.Addrs[0])
		if err == nil {
			return conn.Close()
		}
		select {
		case <-p.exited:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case now := <-time.After(5 * time.Millisecond):
			if now.After(deadline) {
				return fmt.Errorf("not listening after %v: %w", DefaultTimeout, err)
			}
		}
	}
}

// explain adds the server's last words to err, if it has exited.
func (p *process) explain(err error) error {
	select {
	case <-p.exited:
		const tail = 400
		log, _ := os.ReadFile(filepath.Join(p.dir, "log"))
		words := strings.TrimSpace(string(log[max(len(log)-tail, 0):]))
		return fmt.Errorf("the server ended (%v) saying %q: %w", p.cmd.ProcessState, words, err)
	default:
		return err
	}
}

// signal reaches the server and any children that it has.
func (p *process) signal(s syscall.Signal) {
	select {
	case <-p.exited: // its id may be another's by now
	default:
		_ = syscall.Kill(-p.cmd.Process.Pid, s)
	}
}

func (p *process) stop() {
	if p.cmd != nil {
		p.signal(syscall.SIGKILL)
		<-p.exited
	}
	_ = os.RemoveAll(p.dir)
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
