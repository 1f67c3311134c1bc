package testbed

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"testing"
	"time"

	"github.com/memcas/memcas/internal/authority"
)

// Certs names the PEM files of a new certificate authority, and of two
// certificates that it signed for localhost, 127.0.0.1 and ::1.
type Certs struct {
	CA                    string
	ServerCert, ServerKey string // also valid as a client's, for peers that dial each other
	ClientCert, ClientKey string // valid only as a client's

	roots          *x509.CertPool
	server, client tls.Certificate
}

// NewCerts writes the files to a temporary folder.
func NewCerts(t testing.TB) *Certs {
	t.Helper()
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	c := &Certs{
		CA:         in("ca.pem"),
		ServerCert: in("server.pem"), ServerKey: in("server.key"),
		ClientCert: in("client.pem"), ClientKey: in("client.key"),
		roots: x509.NewCertPool(),
	}
	ca := issue(t, nil, c.CA, in("ca.key"))
	c.roots.AddCert(ca.Leaf)
	c.server = issue(t, &ca, c.ServerCert, c.ServerKey, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	c.client = issue(t, &ca, c.ClientCert, c.ClientKey, x509.ExtKeyUsageClientAuth)
	return c
}

// ClientConfig trusts the authority and offers the client's certificate.
func (c *Certs) ClientConfig() *tls.Config {
	return &tls.Config{RootCAs: c.roots, Certificates: []tls.Certificate{c.client}}
}

// ServerConfig offers the server's certificate. Set ClientAuth to demand the client's.
func (c *Certs) ServerConfig() *tls.Config {
	return &tls.Config{ClientCAs: c.roots, Certificates: []tls.Certificate{c.server}}
}

// issue writes a certificate and its key. With no ca, it makes an authority.
func issue(t testing.TB, ca *tls.Certificate, certFile, keyFile string, uses ...x509.ExtKeyUsage) tls.Certificate {
	t.Helper()
	pair, err := authority.Issue(ca, authority.Request{
		CertFile: certFile, KeyFile: keyFile, Name: filepath.Base(certFile),
		Hosts: []string{"localhost", "127.0.0.1", "::1"}, Uses: uses, Lifetime: 30 * 24 * time.Hour,
	})
	must(t, err)
	return pair
}
